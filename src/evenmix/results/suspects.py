"""Pictures whose label looks wrong to a model that was not fitted on them."""

from pathlib import Path

import numpy as np

from evenmix.data.pictures import PictureSet
from evenmix.data.split import Split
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
    model disagrees would inflate the next score.
    """
    verdicts: dict[int, list[object]] = {
        index: [pictures.classes[suggested], round(value, DECIMALS)]
        for index, suggested, value in most_suspect_first(pictures, out_of_fold)
    }
    if split is None:
        parts: dict[int, list[str]] = {index: [] for index in range(len(pictures))}
    else:
        parts = {
            index: [part] for part in ("train", "val", "test") for index in getattr(split, part).tolist()
        }
    order = [
        *(index for index in verdicts if index in parts),
        *(index for index in parts if index not in verdicts),
    ]
    rows = (
        [
            pictures.names[index],
            pictures.classes[pictures.labels[index]],
            *parts[index],
            *verdicts.get(index, ["", ""]),
        ]
        for index in order
    )
    write_csv(path, ["path", "label", *(["part"] if split else []), "suggested", "suspicion"], rows)
