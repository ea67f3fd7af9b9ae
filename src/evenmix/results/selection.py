"""Which pictures and classes are shown, where there are too many to show all."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_CLASSES = 80  # in a table or chart
MAX_SHARES = 6  # lines under a mixed picture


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


def _lowest(values: np.ndarray | list[float]) -> list[int]:
    """The positions of the lowest values, as many as are shown, ascending by position."""
    return sorted(np.argsort(values, kind="stable")[:MAX_CLASSES].tolist())


def smallest_classes(counts: Mapping[str, int]) -> list[str]:
    names = list(counts)
    return [names[position] for position in _lowest(list(counts.values()))]


def weakest_classes(per_class: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The rows with the lowest recall. A class with no test picture comes in only if there is room."""
    rows = list(per_class.items())
    recalls = [row["recall"] if row["count"] else np.inf for _, row in rows]
    return dict(rows[position] for position in _lowest(recalls))


def confusion(labels: np.ndarray, probabilities: np.ndarray) -> Confusion:
    """Of all classes if they fit, or else of those that take part in the most mistakes."""
    predicted, size = probabilities.argmax(axis=1), probabilities.shape[1]
    counts = np.bincount(labels * size + predicted, minlength=size * size).reshape(size, size)
    shown = _lowest(2 * counts.diagonal() - counts.sum(axis=0) - counts.sum(axis=1))
    totals = counts[shown].sum(axis=1, keepdims=True)
    counts = counts[np.ix_(shown, shown)]
    if len(shown) < size:
        counts = np.hstack([counts, totals - counts.sum(axis=1, keepdims=True)])
    return Confusion(shown, counts, counts / totals.clip(1))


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
