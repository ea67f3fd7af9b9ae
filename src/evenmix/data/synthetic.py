"""A small imbalanced set of synthetic pictures: one large shape among confetti."""

import colorsys
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw

from evenmix.data import cache

SAMPLE_VERSION = "2"  # change it whenever the drawing changes
SAMPLE_COUNTS = {"circle": 200, "square": 90, "triangle": 55, "star": 35, "cross": 25}
SAMPLE_SIDE = 96
OVERSAMPLING = 2  # Pillow draws without antialiasing
STREAMER = np.array([3 + 0.2j, -3 + 0.2j, -3 - 0.2j, 3 - 0.2j])


def draw_sample() -> Path:
    """The folder of the built-in sample, drawn into the cache on first use."""
    entry = cache.claim_entry("synthetic", SAMPLE_VERSION)
    with cache.writing(), FileLock(entry / "lock"):
        if not (entry / "shapes").exists():
            draw_pictures(entry / "unfinished", SAMPLE_COUNTS, SAMPLE_SIDE, seed=0).rename(entry / "shapes")
    return entry / "shapes"


def draw_pictures(folder: Path, counts: Mapping[str, int], side: int, seed: int) -> Path:
    """Fill `folder` with a folder of JPEGs per class. Classes of any name take the shapes in turn."""
    for label, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            picture = _draw(_outline(label), side, np.random.default_rng([seed, label, number]))
            picture.save(folder / name / f"{number:05}.jpg", quality=92, subsampling=0)
    return folder


def _outline(label: int) -> np.ndarray:
    """Corners as complex numbers, about the unit circle."""

    def ring(corners: int, *radii: float) -> np.ndarray:
        return np.resize(radii, corners) * np.exp(2j * np.pi * np.arange(corners) / corners)

    cross = np.outer(ring(4, 1), [1 - 0.38j, 1 + 0.38j, 0.38 + 0.38j]).ravel()
    shapes = [ring(48, 0.88), ring(4, 1.08), ring(3, 1.2), ring(10, 1.15, 0.56), cross]
    return shapes[label] if label < len(shapes) else ring(2 * (label % 12 + 3), 1.1, 0.7)


def _draw(outline: np.ndarray, side: int, random: np.random.Generator) -> Image.Image:
    canvas_side = side * OVERSAMPLING
    hue = random.random()

    def colour(turn: float, saturation: float, value: float) -> tuple[int, ...]:
        return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((hue + turn) % 1, saturation, value))

    corners = np.array([colour(turn, 0.22, 0.97) for turn in random.normal(0, 0.1, 4)], np.uint8)
    canvas = Image.fromarray(corners.reshape(2, 2, 3)).resize((canvas_side,) * 2, Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(canvas, "RGBA")

    def stamp(shape: np.ndarray, radius: float, spread: float, fill: tuple[int, ...]) -> None:
        stretched = shape.real * random.uniform(0.85, 1.15) + 1j * shape.imag
        centre = complex(*random.uniform(0.5 - spread, 0.5 + spread, 2))
        points = (stretched * radius * np.exp(1j * random.uniform(0, math.tau)) + centre) * canvas_side
        pen.polygon(points.view(float).tolist(), fill=fill)

    def confetti(fewest: int, most: int) -> None:
        for _ in range(random.integers(fewest, most + 1)):
            shape = STREAMER if random.random() < 0.4 else _outline(int(random.integers(5)))
            stamp(shape, random.uniform(0.04, 0.1), 0.5, (*colour(random.normal(0.3, 0.25), 0.55, 0.95), 225))

    confetti(6, 14)
    stamp(
        outline,
        random.uniform(0.17, 0.31),
        0.2,
        colour(random.normal(0.5, 0.1), 0.7, random.uniform(0.6, 0.9)),
    )
    confetti(5, 14)
    return canvas.reduce(OVERSAMPLING)
