"""How good a set of predictions is, as metrics.json and the report give it."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_DOWN, Context
from importlib.metadata import version
from typing import Any

import numpy as np
from sklearn.metrics import (
    average_precision_score,
    confusion_matrix,
    precision_recall_curve,
    precision_recall_fscore_support,
)

from evenmix.data.pictures import PictureSet
from evenmix.model.decision import Point
from evenmix.results.decision import measure_point
from evenmix.results.findings import Predictions, lowest
from evenmix.results.intervals import accuracy_interval, balanced_accuracy_interval

CALIBRATION_BINS = 15
WANTED_RECALL = 0.95
CURVE_POINTS = 100
BALANCED = ("balanced_accuracy", "balanced_accuracy_interval", "macro_f1")
PACKAGES = ("evenmix", "torch", "timm", "lightning", "numpy", "pillow")


def describe_test(
    pictures: PictureSet,
    test: Predictions,
    is_seen: np.ndarray,
    prior: Sequence[float],
    hardware: dict[str, str],
    point: Point,
) -> dict[str, Any]:
    """What the metrics.json of a run and of an evaluation share. `is_seen` marks look-alikes of training pictures."""
    truest = test.truest(is_seen)
    labels, groups = pictures.labels[truest.indices], pictures.groups[truest.indices]
    return {
        "classes": pictures.classes,
        "test_unseen": score_pictures(pictures, truest, prior)
        if is_seen.any() and not is_seen.all()
        else None,
        "test": score_pictures(pictures, test, prior),
        "decision": measure_point(
            point, pictures.classes, truest.probabilities, truest.answers, labels, groups
        ),
        "only_random": pictures.is_biased,
        "test_seen": int(is_seen.sum()),
        "caveats": pictures.audit.caveats,
        "hardware": hardware | {"system": platform.system()},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
    }


def score_pictures(pictures: PictureSet, found: Predictions, prior: Sequence[float]) -> dict[str, Any]:
    rows, shares = found.indices, dict(zip(pictures.classes, prior, strict=True))
    if not len(rows):
        return dict.fromkeys(["accuracy", "accuracy_interval", *BALANCED]) | {"pictures": 0, "groups": 0}
    unfamiliar = {} if found.decided is None else {"unfamiliar": float((found.answers == len(prior)).mean())}
    scores = score(
        pictures.labels[rows], found.probabilities, pictures.classes, pictures.groups[rows], shares
    )
    if pictures.is_biased and not all(row["count"] for row in scores["per_class"].values()):
        scores |= dict.fromkeys(BALANCED)  # the classes that it lacks are the rare, hard ones
    return scores | unfamiliar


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
    rates = precision_recall_fscore_support(
        labels, predicted, labels=range(len(classes)), average=None, zero_division=np.nan
    )
    per_class = {
        name: _class_scores(correct[labels == index], groups[labels == index], *rate[:3])
        for index, (name, *rate) in enumerate(zip(classes, *rates, strict=True))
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


def _class_scores(
    correct: np.ndarray, groups: np.ndarray, precision: float, recall: float, f1: float
) -> dict[str, Any]:
    """`correct` and `groups` are for the class's own pictures."""
    count = len(correct)
    return {
        "precision": None if np.isnan(precision) else float(precision),
        "recall": float(recall) if count else None,
        "f1": float(f1) if count else None,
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


@dataclass(frozen=True)
class Confusion:
    classes: list[int]  # those shown
    counts: np.ndarray  # [true, predicted]; one more column holds the classes not shown, if there are any
    shares: np.ndarray  # of the true class's pictures

    def headings(self, names: list[str]) -> tuple[list[str], list[str]]:
        """Of the rows and of the columns."""
        shown = [names[index] for index in self.classes]
        return shown, [*shown, "(any other)"][: self.counts.shape[1]]

    def filled_cells(self) -> list[list[int]]:
        """The row and column of each cell that holds a picture, the fullest first."""
        cells = np.argwhere(self.counts)
        return cells[np.argsort(-self.counts[self.counts > 0], kind="stable")].tolist()

    def mix_ups(self) -> list[list[int]]:
        """The filled cells that are mistakes between two of the classes shown."""
        return [[row, column] for row, column in self.filled_cells() if row != column < len(self.classes)]


def confusion(labels: np.ndarray, probabilities: np.ndarray) -> Confusion:
    """Of all classes if they fit, or else of those that take part in the most mistakes."""
    size = probabilities.shape[1]
    counts = confusion_matrix(labels, probabilities.argmax(axis=1), labels=range(size))
    shown = lowest(2 * counts.diagonal() - counts.sum(axis=0) - counts.sum(axis=1))
    totals = counts[shown].sum(axis=1, keepdims=True)
    counts = counts[np.ix_(shown, shown)]
    if len(shown) < size:
        counts = np.hstack([counts, totals - counts.sum(axis=1, keepdims=True)])
    return Confusion(shown, counts, counts / totals.clip(1))


@dataclass(frozen=True)
class Tradeoff:
    """Precision against recall for one class, as the probability that flags a picture is lowered."""

    curve: list[tuple[float, float]]  # (recall, precision), thinned out for drawing
    average_precision: float
    threshold: float  # the highest of three digits that reaches WANTED_RECALL
    false_alarms: int  # at that threshold
    others: int  # the pictures of other classes, which the false alarms are out of


def tradeoff(is_member: np.ndarray, probabilities: np.ndarray) -> Tradeoff:
    """Both are [pictures], and the class has at least one. A picture is flagged at or above the threshold."""
    precision, recall, thresholds = precision_recall_curve(is_member, probabilities)
    corners = np.flatnonzero(np.diff(recall))[::-1]  # where one more member is caught, by falling threshold
    precision, recall, thresholds, others = (
        precision[corners],
        recall[corners],
        thresholds[corners],
        probabilities[~is_member],
    )
    # Rounded down, because the threshold as printed has to catch the picture that set it.
    highest = float(thresholds[(recall >= WANTED_RECALL).argmax()])
    threshold = float(Context(prec=3, rounding=ROUND_DOWN).create_decimal(highest))
    drawn = np.unique(np.linspace(0, len(thresholds) - 1, CURVE_POINTS).round().astype(int))
    return Tradeoff(
        curve=list(zip(recall[drawn].tolist(), precision[drawn].tolist(), strict=True)),
        average_precision=float(average_precision_score(is_member, probabilities)),
        threshold=threshold,
        false_alarms=int((others >= np.float64(threshold)).sum()),
        others=len(others),
    )
