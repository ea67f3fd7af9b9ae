"""What the report of a run or evaluation is made from, and what is shown where there is too much."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evenmix.data.pictures import PictureSet

MAX_CLASSES = 80  # in a table or chart
MAX_SHARES = 6  # lines under a mixed picture


@dataclass(frozen=True)
class Predictions:
    indices: np.ndarray  # [n], into the PictureSet
    probabilities: np.ndarray  # [n, classes]
    decided: np.ndarray | None = None

    @property
    def answers(self) -> np.ndarray:
        """The number of a class, or one past the last for `unfamiliar`. Without a decision, the likeliest."""
        return self.probabilities.argmax(axis=1) if self.decided is None else self.decided

    def truest(self, is_seen: np.ndarray) -> Predictions:
        """Without the look-alikes of training pictures, unless they all are."""
        kept = ~is_seen | is_seen.all()
        return Predictions(self.indices[kept], self.probabilities[kept], self.answers[kept])


@dataclass(frozen=True)
class MixedSamples:
    pixels: np.ndarray  # uint8 [n, side, side, 3]
    shares: np.ndarray  # [n, classes], the soft labels


@dataclass(frozen=True)
class Findings:
    pictures: PictureSet
    test: Predictions
    metrics: dict[str, Any]  # the content of metrics.json
    # (uint8 [n, side, side, 3], class indices [n]) -> evidence for that class, [n, height, width]
    activation_maps: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    out_of_fold: Predictions | None = None  # for training pictures, each by a head that did not see it
    history: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # curve: (step, value)
    mixed: MixedSamples | None = None


def lowest(values: np.ndarray | list[float]) -> list[int]:
    """The positions of the lowest values, as many as are shown, ascending by position."""
    return sorted(np.argsort(values, kind="stable")[:MAX_CLASSES].tolist())


def smallest_classes(counts: Mapping[str, int]) -> list[str]:
    names = list(counts)
    return [names[position] for position in lowest(list(counts.values()))]


def weakest_classes(per_class: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The rows with the lowest recall. A class with no test picture comes in only if there is room."""
    rows = list(per_class.items())
    recalls = [row["recall"] if row["count"] else np.inf for _, row in rows]
    return dict(rows[position] for position in lowest(recalls))


def confident_mistakes(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The rows that are predicted wrongly, the most confident first."""
    wrong = np.flatnonzero(probabilities.argmax(axis=1) != labels)
    return wrong[np.argsort(-probabilities[wrong].max(axis=1), kind="stable")]


def class_shares(shares: np.ndarray, names: list[str]) -> list[str]:
    """A line per class of a soft label, the largest share first. The last pools those that do not fit."""
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    lines = [f"{shares[index]:.0%} {names[index]}" for index in order]
    if len(lines) > MAX_SHARES:
        rest = order[MAX_SHARES - 1 :]
        lines[MAX_SHARES - 1 :] = [f"{shares[rest].sum():.0%} of {len(rest)} more classes"]
    return lines
