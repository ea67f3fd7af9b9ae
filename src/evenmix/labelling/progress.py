"""The score against the number of labels, on the pictures that were drawn at random."""

from collections.abc import Callable
from typing import Any

import numpy as np

from evenmix.console import counted, listed
from evenmix.labelling.learner import MAX_FITTED
from evenmix.results.compare.significance import margin_from_pictures
from evenmix.results.intervals import balanced_accuracy_interval

FEWEST = 10  # labels at the curve's first point
WORTHWHILE = 0.03  # a gain in the score, from twice the labels


def learning_curve(
    guess: Callable[[int], np.ndarray],
    trained: int,
    labels: np.ndarray,
    groups: np.ndarray,
    classes: list[str],
) -> dict[str, Any]:
    """`guess(n)` gives the answers for the random share from the first n of the `trained` labels."""
    absent = [name for number, name in enumerate(classes) if number not in labels]
    measure, notes = "balanced accuracy", []
    if not len(labels) or trained < FEWEST:
        note = (
            f"The score comes once {FEWEST} chosen pictures, and some of those without a guess, have a label."
        )
        return {"measure": measure, "points": [], "notes": [note]}
    strata = np.unique(labels, return_inverse=True)[1]
    if absent:
        measure, strata = "accuracy", np.zeros_like(labels)
        notes.append(f"There is no balanced accuracy yet: the random pictures lack {listed(absent, 4)}.")
    sizes = [*(FEWEST * 2**step for step in range(int(np.log2(trained / FEWEST) + 0.999))), trained]
    right = [guess(size) == labels for size in sizes]
    scores = [float((np.bincount(strata, one) / np.bincount(strata)).mean()) for one in right]
    points = [
        {"labels": size, "score": score, "interval": balanced_accuracy_interval(one, strata, groups)}
        for size, score, one in zip(sizes, scores, right, strict=True)
    ]
    if trained > MAX_FITTED:
        notes.append(
            f"This page learns from {MAX_FITTED:,} labels at most. Train to see what all of them give."
        )
    elif earlier := [number for number, size in enumerate(sizes) if size <= 0.7 * trained][-1:]:
        gains = right[-1].astype(float) - right[earlier[0]]
        gain, margin = (
            scores[-1] - scores[earlier[0]],
            margin_from_pictures(gains[None], strata, 1, groups=groups),
        )
        verdict = f"With {counted(len(labels), 'random picture')}, it is too early to tell whether more labels help."
        if gain > margin:
            verdict = "More labels are still helping."
        elif gain + margin < WORTHWHILE:
            verdict = "More labels have stopped helping much."
        change = f"{100 * gain:+z.0f} points (give or take {100 * margin:.0f})"
        notes.insert(0, f"{verdict} The last {trained - sizes[earlier[0]]:,} labels gave {change}.")
    return {"measure": measure, "points": points, "notes": notes}
