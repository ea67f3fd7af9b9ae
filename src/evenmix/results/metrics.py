"""How good a set of predictions is."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evenmix.results.intervals import accuracy_interval, balanced_accuracy_interval

CALIBRATION_BINS = 15


def score(
    labels: np.ndarray,
    probabilities: np.ndarray,
    classes: Sequence[str],
    groups: np.ndarray | None = None,
    prior: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """Scores of `probabilities` [pictures, classes], ready for JSON. What cannot be known is None.

    Pictures with the same number in `groups` are not taken to be independent. `prior` is each class's share
    in the population that the probabilities are meant for; without it, that is these pictures.
    Averages over classes leave out the classes that have no picture here, and need two that have one.
    """
    groups = np.arange(len(labels)) if groups is None else groups
    predicted = probabilities.argmax(axis=1)
    correct = predicted == labels
    counts = np.bincount(labels, minlength=len(classes))
    shares = counts if prior is None else np.array([prior[name] for name in classes])
    bins = _calibration_bins(probabilities.max(axis=1), correct, shares[labels] / counts[labels])
    per_class = {
        name: _class_scores(correct[labels == index], groups[labels == index], int(called))
        for index, (name, called) in enumerate(
            zip(classes, np.bincount(predicted, minlength=len(classes)), strict=True)
        )
    }
    present = [scores for scores in per_class.values() if scores["count"]]
    several = len(present) > 1
    true_probabilities = probabilities[np.arange(len(labels)), labels].astype(float)
    return {
        "accuracy": float(correct.mean()),
        "accuracy_interval": accuracy_interval(correct, groups),
        "balanced_accuracy": float(np.mean([scores["recall"] for scores in present])) if several else None,
        "balanced_accuracy_interval": balanced_accuracy_interval(correct, labels, groups)
        if several
        else None,
        "macro_f1": float(np.mean([scores["f1"] for scores in present])) if several else None,
        "majority_accuracy": float(counts.max() / len(labels)),
        "log_loss": float(-np.log(true_probabilities.clip(np.finfo(np.float32).eps)).mean()),
        "calibration_error": sum(b["share"] * abs(b["accuracy"] - b["confidence"]) for b in bins),
        "pictures": len(labels),
        "groups": len(np.unique(groups)),
        "per_class": per_class,
        "calibration": bins,
    }


def _class_scores(correct: np.ndarray, groups: np.ndarray, called: int) -> dict[str, Any]:
    """`correct` and `groups` are for the class's own pictures; `called` pictures were given its name."""
    count, found = len(correct), int(correct.sum())
    return {
        "precision": found / called if called else None,
        "recall": found / count if count else None,
        "f1": 2 * found / (count + called) if count else None,
        "count": count,
        "groups": len(np.unique(groups)),
        "recall_interval": accuracy_interval(correct, groups) if count else None,
    }


def _calibration_bins(
    confidence: np.ndarray, correct: np.ndarray, weights: np.ndarray
) -> list[dict[str, Any]]:
    """The equal-width bins of confidence that hold any weight, in rising order."""
    positions = np.ceil(confidence.astype(float) * CALIBRATION_BINS).clip(1, CALIBRATION_BINS)
    members = [positions == position for position in np.unique(positions[weights > 0])]
    return [
        {
            "confidence": float(np.average(confidence[inside], weights=weights[inside])),
            "accuracy": float(np.average(correct[inside], weights=weights[inside])),
            "share": float(weights[inside].sum() / weights.sum()),
            "pictures": int(inside.sum()),
        }
        for inside in members
    ]
