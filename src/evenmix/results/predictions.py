"""The table of predictions that a run, `evaluate` and `predict` write."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evenmix.errors import EvenmixError
from evenmix.spreadsheet import unescape, write_csv

if TYPE_CHECKING:
    from evenmix.data.pictures import PictureSet
    from evenmix.results.findings import Predictions

COLUMNS = ("path", "label", "predicted", "confidence")
DECIMALS = 6


def prediction_header(classes: Sequence[str], labelled: bool) -> list[str]:
    """Every heading is unique: the column of a class called `label` is headed `p(label)`."""
    taken = {*COLUMNS, *classes}

    def renamed(name: str) -> str:
        return renamed(f"p({name})") if name in taken else name

    fixed = [column for column in COLUMNS if labelled or column != "label"]
    return fixed + [renamed(name) if name in COLUMNS else name for name in classes]


def prediction_rows(
    names: Sequence[str], classes: Sequence[str], probabilities: np.ndarray, labels: np.ndarray | None = None
) -> Iterator[list[object]]:
    """A row per picture. `labels` are indices into `classes`."""
    for position, (name, row) in enumerate(zip(names, probabilities, strict=True)):
        label = [] if labels is None else [classes[labels[position]]]
        best, rounded = row.argmax(), row.astype(float).round(DECIMALS).tolist()
        yield [name, *label, classes[best], rounded[best], *rounded]


def write_predictions(path: Path, pictures: "PictureSet", predictions: "Predictions") -> None:
    names = [pictures.names[index] for index in predictions.indices]
    labels = pictures.labels[predictions.indices]
    rows = prediction_rows(names, pictures.classes, predictions.probabilities, labels)
    write_csv(path, prediction_header(pictures.classes, labelled=True), rows)


def read_predictions(path: Path) -> tuple[list[str], list[str], list[str]]:
    """The path, label and predicted class of each picture in a run's predictions.csv."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            rows = [[unescape(row[key]) for key in COLUMNS[:3]] for row in csv.DictReader(stream)]
        names, labels, predicted = map(list, zip(*rows, strict=True))
    except (OSError, ValueError, KeyError, AttributeError, csv.Error) as error:
        raise EvenmixError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error
    return names, labels, predicted
