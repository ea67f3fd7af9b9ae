"""The tables of predictions, and of the labels that look wrong to a model that was not fitted on them."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evenmix import formats
from evenmix.data.split_record import kept_groups
from evenmix.data.stratify import PARTS, Split
from evenmix.files import unescape, write_csv

if TYPE_CHECKING:  # comparing runs needs no torch
    from evenmix.data.pictures import PictureSet
    from evenmix.results.findings import Predictions

COLUMNS = ("path", "label", "predicted", "confidence")
DECIMALS = 6
_RENAMED = re.compile(r"^(?:p\()+(\w+)\)+$")  # as `prediction_header` does


def prediction_header(classes: Sequence[str], labelled: bool) -> list[str]:
    """Every heading is unique: the column of a class called `label` is headed `p(label)`."""
    taken = {*COLUMNS, *classes}

    def renamed(name: str) -> str:
        return renamed(f"p({name})") if name in taken else name

    fixed = [column for column in COLUMNS if labelled or column != "label"]
    return fixed + [renamed(name) if name in COLUMNS else name for name in classes]


def own_answer(word: str, classes: Sequence[str]) -> str:
    """`unfamiliar` or `unsure`, in as many brackets as it takes to differ from every class."""
    return own_answer(f"({word})", classes) if word in classes else word


def answer_names(classes: Sequence[str]) -> list[str]:
    """By the number that a decision gives."""
    return [*classes, own_answer("unfamiliar", classes)]


def confidence_in(probabilities: np.ndarray, answer: int) -> float:
    """The probability of the class that was answered or, for `unfamiliar`, of the likeliest."""
    return float(probabilities[answer] if answer < len(probabilities) else probabilities.max())


def probability_cells(confidence: float, probabilities: np.ndarray) -> list[float]:
    return np.array([confidence, *probabilities], float).round(DECIMALS).tolist()


def write_predictions(path: Path, pictures: PictureSet, found: Predictions) -> None:
    answers = answer_names(pictures.classes)
    rows = (
        [
            pictures.names[index],
            pictures.classes[pictures.labels[index]],
            answers[answer],
            *probability_cells(confidence_in(row, answer), row),
        ]
        for index, answer, row in zip(found.indices, found.answers, found.probabilities, strict=True)
    )
    write_csv(path, prediction_header(pictures.classes, labelled=True), rows)


def read_predictions(path: Path) -> tuple[list[str], list[str], list[str]]:
    """The path, label and likeliest class of each picture in a run's predictions.csv."""
    with formats.reading(path), path.open(encoding="utf-8-sig", newline="") as stream:
        header, *table = ([*map(unescape, row)] for row in csv.reader(stream) if row)
        classes = [
            _RENAMED.sub(r"\1", one)
            if _RENAMED.sub(r"\1", one) in COLUMNS and f"p({one})" not in header
            else one
            for one in header[4:]
        ]
        rows = []
        for name, label, predicted, *cells in table:
            shares = {predicted: 0.0} | dict(zip(classes, map(float, cells[1:]), strict=True))
            # In a tie from rounding, the answer.
            rows.append((name, label, max(shares, key=shares.__getitem__)))
        names, labels, likeliest = map(list, zip(*rows, strict=True))
    return names, labels, likeliest


def suspicion(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """From 0 to 1 per picture: the probability given to all classes other than its label."""
    return 1 - probabilities[np.arange(len(labels)), labels].astype(float)


def most_suspect_first(pictures: PictureSet, out_of_fold: Predictions) -> list[tuple[int, int, float]]:
    """Each picture's index, suggested class and suspicion."""
    values = suspicion(pictures.labels[out_of_fold.indices], out_of_fold.probabilities)
    columns = out_of_fold.indices, out_of_fold.probabilities.argmax(axis=1), values
    order = np.argsort(-values, kind="stable")
    return list(zip(*(column[order].tolist() for column in columns), strict=True))


def write_suspects(path: Path, pictures: PictureSet, out_of_fold: Predictions, split: Split | None) -> None:
    """A label table to correct and train from.

    Validation and test pictures come last, with no suggestion: correcting their labels only where the
    model disagrees would inflate the next score. Where pictures are grouped, a last column keeps them so.
    """
    verdicts = {
        index: (pictures.classes[suggested], round(value, DECIMALS))
        for index, suggested, value in most_suspect_first(pictures, out_of_fold)
    }
    parts = {index: part for part in PARTS for index in getattr(split, part).tolist()} if split else {}
    order = [*verdicts, *(index for index in parts or range(len(pictures)) if index not in verdicts)]
    columns: dict[str, list[object]] = {
        "path": [pictures.names[index] for index in order],
        "label": [pictures.classes[label] for label in pictures.labels[order]],
    }
    if split:
        columns["part"] = [parts[index] for index in order]
    for position, heading in enumerate(["suggested", "suspicion"]):
        columns[heading] = [verdicts[index][position] if index in verdicts else "" for index in order]
    if pictures.is_biased:
        columns["picked"] = [pictures.picked[index] for index in order]
    if pictures.groups.max() + 1 < len(pictures):
        columns["group"] = (kept_groups(pictures, split) if split else pictures.groups)[order].tolist()
    write_csv(path, list(columns), zip(*columns.values(), strict=True))
