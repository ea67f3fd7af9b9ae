"""The figures of the published examples."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, PercentFormatter

from evenmix.console import shortened
from evenmix.results.drawing import BLUE, GREY, INK, ORANGE, saved, style
from evenmix.results.findings import (
    Findings,
    MixedSamples,
    class_shares,
    confident_mistakes,
    smallest_classes,
)
from evenmix.results.metrics import confusion

PICTURES = 6
LINE = 0.17  # inches that a line of text takes
CURVE_POINTS = 150
MAX_CELLS_WITH_NUMBERS = 500

# panel: curve of the history: (legend, colour)
PANELS = {
    "Loss": {
        "loss/train": ("training", GREY),
        "loss/val_mixed": ("validation, mixed", ORANGE),
        "loss/val": ("validation", BLUE),
    },
    "Accuracy": {
        "accuracy/train": ("training", GREY),
        "balanced_accuracy/val": ("validation, balanced", ORANGE),
        "accuracy/val": ("validation", BLUE),
    },
    "Learning rate": {"learning_rate": ("", INK)},
}


def draw_figures(findings: Findings, training: np.ndarray) -> dict[str, bytes]:
    """Files by name, for the figures that apply. The blend is of two pictures out of `training`."""
    pictures, test, counts = findings.pictures, findings.test, findings.metrics["counts"]
    labels = pictures.labels[test.indices]
    with style():
        names = [shortened(name) for name in pictures.classes]
        figures = {
            "blend": blend_figure(findings, training, names),
            "confusion": confusion_figure(labels, test.probabilities, names),
        }
        if len(mistakes := confident_mistakes(labels, test.probabilities)[:PICTURES]):
            figures["mistakes"] = mistakes_figure(findings, mistakes, names)
        if any(findings.history.values()):
            figures["curves"] = curves_figure(findings.history)
        if findings.mixed is not None:
            figures["mixed"] = mixed_figure(findings.mixed, names)
        if "train" in counts:
            figures["counts"] = counts_figure(counts, dict(zip(pictures.classes, names, strict=True)))
        files = {f"{name}.png": saved(figure) for name, figure in figures.items()}
        return files | {"confusion.svg": saved(figures["confusion"], "svg")}


def blend_figure(findings: Findings, training: np.ndarray, names: list[str]) -> Figure:
    labels = findings.pictures.labels[training]
    pair = [0, int((labels != labels[0]).argmax())]
    first, second = findings.pictures.pixels[training[pair]]
    blend = ((first.astype(np.uint16) + second) // 2).astype(np.uint8)
    titles = [*([names[label]] for label in labels[pair]), ["half of each"]]
    return _picture_grid(np.stack([first, second, blend]), titles)


def mixed_figure(mixed: MixedSamples, names: list[str]) -> Figure:
    return _picture_grid(
        mixed.pixels[:PICTURES], [class_shares(row, names) for row in mixed.shares[:PICTURES]]
    )


def mistakes_figure(findings: Findings, rows: np.ndarray, names: list[str]) -> Figure:
    indices = findings.test.indices[rows]
    titles = [
        [f"true: {names[label]}", f"predicted: {names[row.argmax()]}", f"{row.max():.0%} sure"]
        for label, row in zip(
            findings.pictures.labels[indices], findings.test.probabilities[rows], strict=True
        )
    ]
    return _picture_grid(findings.pictures.pixels[indices], titles)


def curves_figure(history: Mapping[str, list[tuple[int, float]]]) -> Figure:
    panels = {title: curves for title, curves in PANELS.items() if any(map(history.get, curves))}
    figure = Figure(figsize=(3.4 * len(panels) + 0.4, 3.5), layout="constrained")
    for axes, (title, curves) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for key, (legend, colour) in curves.items():
            if points := history.get(key):
                # The figure of a single batch is mostly noise: average runs of steps.
                runs = np.array_split(np.array(points, float), min(len(points), CURVE_POINTS))
                steps, values = np.array([run.mean(axis=0) for run in runs]).T
                axes.plot(steps, values, color=colour, label=legend, marker="." if len(runs) < 30 else "")
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.grid(axis="y")
        if title == "Accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.set_ylim(top=min(axes.get_ylim()[1], 1.005))
        else:
            axes.set_ylim(bottom=0)
        if len(curves) > 1:
            axes.legend()
    return figure


def counts_figure(counts: Mapping[str, Mapping[str, int]], names: Mapping[str, str]) -> Figure:
    shown = smallest_classes(counts["train"])
    pitch = 0.4 if len(shown) <= 20 else LINE
    figure, axes = _chart(5, max(pitch * len(shown), 1.2), [names[name] for name in shown], bottom=0.55)
    for part, legend, colour, shift in (("train", "before", GREY, -0.2), ("balanced", "after", BLUE, 0.2)):
        sizes = [counts[part].get(name, 0) for name in shown]
        bars = axes.barh(np.arange(len(shown)) + shift, sizes, 0.4, color=colour, label=f"{legend} balancing")
        if pitch > LINE:
            axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
    some = f", for the {len(shown)} smallest of {len(names):,} classes" if len(shown) < len(names) else ""
    axes.set(xlabel=f"training pictures{some}", ylim=(len(shown) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.margins(x=0.1)
    axes.grid(axis="x")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return figure


def confusion_figure(labels: np.ndarray, probabilities: np.ndarray, names: list[str]) -> Figure:
    chart = confusion(labels, probabilities)
    rows, columns = chart.headings(names)
    cell = float(np.clip(6 / len(rows), LINE, 1.4))  # inches
    margin = _text_width(columns)
    figure, axes = _chart(cell * len(columns), cell * len(rows), rows, bottom=margin + 0.5)
    colours = colormaps["Oranges"](0.12 + 0.8 * chart.shares)
    diagonal = np.diag_indices(len(rows))
    colours[diagonal] = colormaps["Blues"](0.12 + 0.8 * chart.shares[diagonal])
    colours[chart.counts == 0] = (0.97, 0.975, 0.98, 1)
    axes.pcolormesh(
        np.arange(len(columns) + 1) - 0.5,
        np.arange(len(rows) + 1) - 0.5,
        colours,
        edgecolors="white",
        lw=0.5,
        rasterized=True,
    )
    # Text is what takes time to draw, so a crowded chart has numbers only in its fullest cells.
    size = min(12, 105 * cell / max(3, len(str(chart.counts.max()))))
    for row, column in chart.filled_cells()[:MAX_CELLS_WITH_NUMBERS]:
        colour = "white" if chart.shares[row, column] > 0.55 else INK
        axes.text(column, row, chart.counts[row, column], ha="center", va="center", color=colour, size=size)
    axes.set_xticks(range(len(columns)), columns, rotation=90)
    some = (
        f"{len(rows)} most confused of {len(names):,} classes" if len(rows) < len(names) else "Test pictures"
    )
    axes.set(xlabel="predicted", ylabel="true", ylim=(len(rows) - 0.5, -0.5))
    axes.set_title(some, y=1)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure


def _chart(width: float, height: float, rows: list[str], bottom: float) -> tuple[Figure, Axes]:
    """Axes of this size in inches, with a name beside each row. A layout engine would double the time."""
    left = _text_width(rows) + 0.5
    size = np.array([left + width + 0.3, bottom + height + 0.45])
    figure = Figure(figsize=(size[0], size[1]))
    axes = figure.add_axes((*[left, bottom] / size, *[width, height] / size))
    axes.set_yticks(range(len(rows)), rows)
    return figure, axes


def _picture_grid(pixels: np.ndarray, titles: list[list[str]]) -> Figure:
    """Rows of three, each picture under its lines of title."""
    side = max(2.1, _text_width([line for title in titles for line in title]))  # inches
    columns, rows = min(len(pixels), 3), -(-len(pixels) // 3)
    cell = np.array([side + 0.2, side + LINE * max(map(len, titles)) + 0.3])
    size = cell * [columns, rows]
    figure = Figure(figsize=tuple(size))
    for position, (picture, title) in enumerate(zip(pixels, titles, strict=True)):
        corner = cell * [position % 3, rows - 1 - position // 3] + 0.1
        axes = figure.add_axes((*corner / size, *side / size))
        axes.imshow(picture)
        axes.set_title("\n".join(title), y=1, size=9)
        axes.set_axis_off()
    return figure


def _text_width(lines: list[str]) -> float:
    """Of the widest line, in inches."""
    font = FontProperties()
    return max(text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines) / 72
