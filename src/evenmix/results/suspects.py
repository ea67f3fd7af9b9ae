"""Pictures whose label looks wrong to a model that was not fitted on them."""

from pathlib import Path

import numpy as np

from evenmix.data.dealing import PARTS, Split
from evenmix.data.pictures import PictureSet
from evenmix.data.split_record import kept_groups
from evenmix.results.findings import Predictions
from evenmix.results.predictions import DECIMALS
from evenmix.spreadsheet import write_csv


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
    if pictures.groups.max() + 1 < len(pictures):
        columns["group"] = (kept_groups(pictures, split) if split else pictures.groups)[order].tolist()
    write_csv(path, list(columns), zip(*columns.values(), strict=True))
