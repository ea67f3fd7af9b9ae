"""What a decision does to some pictures: in numbers, in words and as a curve."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_curve

from evenmix.console import printable
from evenmix.model.decision import CERTAIN, Point, alarm_odds
from evenmix.results.intervals import accuracy_interval

CURVE_POINTS = 100


def measure_point(
    point: Point,
    classes: Sequence[str],
    probabilities: np.ndarray,
    answers: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
) -> dict[str, Any] | None:
    """For metrics.json: a trade-off for the alarms, or for each class that was named. None if nothing was asked."""
    asked, is_unfamiliar = point.asked, answers == len(classes)
    if point.normal is not None:
        odds = np.where(
            is_unfamiliar, CERTAIN, alarm_odds(torch.from_numpy(probabilities), point.normal).numpy()
        )
        name = classes[1 - point.normal] if len(classes) == 2 else f"not {asked.normal}"
        kinds = [(name, asked.normal, labels != point.normal, answers != point.normal, odds)]
    else:
        kinds = [
            (
                name,
                "other",
                labels == index,
                answers == index,
                np.where(is_unfamiliar, -1, probabilities[:, index]),
            )
            for index, name in enumerate(classes)
            if name in (asked.recall or asked.cost or ())
        ]

    def share(flags: np.ndarray, rows: np.ndarray) -> dict[str, Any] | None:
        if not rows.any():
            return None
        return {
            "share": float(flags[rows].mean()),
            "interval": accuracy_interval(flags[rows], groups[rows]),
            "pictures": int(rows.sum()),
        }

    tradeoffs = [
        {
            "of": name,
            "against": others,
            "caught": share(flags, wanted),
            "flagged": share(flags, ~wanted),
            "curve": _curve(wanted, scores),
        }
        for name, others, wanted, flags, scores in kinds
    ]
    return {**vars(asked), "tradeoffs": tradeoffs, "notes": point.notes} if kinds else None


def in_words(measured: Mapping[str, Any]) -> list[str]:
    def of_100(verb: str, found: Mapping[str, Any] | None, kind: str) -> str:
        if found is None:
            return f"was not tried on {kind} pictures"
        low, high = (100 * end for end in found["interval"])
        return (
            f"{verb} {100 * found['share']:.0f} of 100 {kind} pictures (95% interval {low:.0f} to {high:.0f})"
        )

    return [
        printable(
            f"It {of_100('catches', one['caught'], one['of'])}, and {of_100('flags', one['flagged'], one['against'])}."
        )
        for one in measured["tradeoffs"]
    ]


def _curve(wanted: np.ndarray, scores: np.ndarray) -> list[list[float]]:
    """The shares flagged and caught, at each threshold."""
    if wanted.all() or not wanted.any():
        return []
    points = np.stack(roc_curve(wanted, scores)[:2], axis=1)
    return (
        points[np.unique(np.linspace(0, len(points) - 1, CURVE_POINTS).round().astype(int))].round(4).tolist()
    )
