"""Scores and differences against the swept value."""

import math
import re
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evenmix.console import shortened
from evenmix.results.compare.differences import Comparison, Result
from evenmix.results.compare.runs import PART_NAMES
from evenmix.results.compare.significance import CONFIDENCE
from evenmix.results.drawing import saved, style

MOST_SERIES = 10  # the colours that matplotlib cycles through


def comparison_png(comparison: Comparison) -> bytes:
    with style():
        return saved(plot_comparison(comparison))


def plot_comparison(comparison: Comparison) -> Figure:
    rows = comparison.rows
    key, values, series = _layout(rows)
    numbers = {value: _number(value) for value in values}
    is_numeric = all(map(math.isfinite, numbers.values()))
    places = _places(numbers) if is_numeric else {value: float(index) for index, value in enumerate(numbers)}
    names = list(dict.fromkeys(series))
    span = (max(places.values()) - min(places.values())) or 1
    dodge = min(0.025 * span, 0.6 * span / len(places) / len(names))

    figure = Figure(figsize=(max(10, min(0.5 * len(places), 24)), 4.4), layout="constrained")
    scores, differences = figure.subplots(1, 2, sharex=True)
    for index, name in enumerate(names):
        points = [
            (places[value] + dodge * (index - (len(names) - 1) / 2), row)
            for row, value, own in zip(rows, values, series, strict=True)
            if own == name
        ]
        points.sort(key=lambda point: point[0])
        _draw_series(scores, differences, points, f"C{index}", _folded(name), is_numeric)

    scores.set_title("Mean, and each seed", loc="left")
    scores.set_ylabel(f"balanced accuracy, {PART_NAMES[comparison.part]} part (%)")
    differences.set_title(f"Difference from the baseline (◇), {CONFIDENCE:.0%} interval", loc="left")
    differences.set_ylabel("points")
    differences.axhline(0, color="0.4", linewidth=0.8, zorder=1)
    ticks = [_folded(value) for value in places]
    is_crowded = len(ticks) * max(map(len, "\n".join(ticks).split("\n"))) > 52
    for axes in (scores, differences):
        axes.set_xticks(
            list(places.values()), ticks, **({"rotation": 35, "ha": "right"} if is_crowded else {})
        )
        axes.set_xlabel(shortened(key))
        axes.margins(x=0.1)
        axes.grid(axis="y")
    if len(names) > 1:
        figure.legend(loc="outside upper center", ncols=min(len(names), 4), frameon=False)
    return figure


def _draw_series(
    scores: Axes, differences: Axes, points: list[tuple[float, Result]], colour: str, name: str, joined: bool
) -> None:
    means = [100 * row.balanced_accuracy.mean for _, row in points]
    scores.plot(
        [x for x, _ in points], means, "o-" if joined else "o", color=colour, markersize=7, label=name
    )
    for x, row in points:
        seeds = [100 * run.balanced_accuracy for run in row.setting.runs]
        scores.plot([x] * len(seeds), seeds, ".", color=colour, alpha=0.4)
        if row.verdict == "baseline":
            differences.plot(x, 0, "D", color=colour, markerfacecolor="white")
        elif row.difference is not None:
            arms = [[100 * abs(end - row.difference)] for end in row.interval] if row.interval else None
            differences.errorbar(x, 100 * row.difference, arms, fmt="o", color=colour, capsize=4)


def _folded(label: str) -> str:
    """A line for each `key=value`, so that shortening cannot cut away what tells two labels apart."""
    return "\n".join(map(shortened, re.split(r" (?=[\w.]+=)", label)))


def _layout(rows: Sequence[Result]) -> tuple[str, list[str], list[str]]:
    """The key along the x axis, and each row's value there and its series."""
    swept = [row.setting.swept for row in rows]
    shared = [key for key in swept[0] if all(key in keys for keys in swept)]
    if shared:  # numbers go along the axis; failing that, the key with the most values
        key = max(
            shared,
            key=lambda key: (
                all(math.isfinite(_number(keys[key])) for keys in swept),
                len({keys[key] for keys in swept}),
            ),
        )
        series = [" ".join(f"{k}={value}" for k, value in keys.items() if k != key) for keys in swept]
        if len(set(series)) <= min(MOST_SERIES, max(len(rows) // 2, 1)):
            return key, [keys[key] for keys in swept], series
    return "", [row.setting.label for row in rows], [""] * len(rows)


def _number(value: str) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan


def _places(numbers: dict[str, float]) -> dict[str, float]:
    """To scale, unless the values span orders of magnitude, as learning rates do: then evenly, in order."""
    sizes = [abs(number) for number in numbers.values() if number]
    if sizes and max(sizes) > 20 * min(sizes):
        return {value: float(rank) for rank, value in enumerate(sorted(numbers, key=numbers.__getitem__))}
    return numbers
