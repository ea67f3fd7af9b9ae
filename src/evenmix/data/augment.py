"""Augmentation: the random draws. The warp that applies them is in `batch`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evenmix.errors import require
from evenmix.methods import Method


def affine_maps(degrees: np.ndarray, scales: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Rotate clockwise, scale along (x, y), a negative scale being a flip, then shift by shares of the side.

    Returns [n, 2, 3] maps from an output position to its source, both running from -1 to 1.
    """
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    inverse = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1) / scales[:, None, :]
    return np.concatenate([inverse, inverse @ (-2 * shifts[:, :, None])], axis=2)


@dataclass(kw_only=True)
class Augmentation(Method, name="none"):
    is_trivial_augment: ClassVar[bool] = False
    # For pictures that have no up, as through a microscope or from the air.
    flip_vertical: bool = False
    right_angles: bool = False

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray | None:
        """Affine maps for `count` pictures, if they are warped."""
        maps = self.warps(count, rng)
        if not (self.flip_vertical or self.right_angles):
            return maps
        signs = np.stack([np.ones(count), rng.choice([1, -1][: 1 + self.flip_vertical], count)], axis=1)
        turns = affine_maps(90 * rng.integers(4, size=count) * self.right_angles, signs, np.zeros((count, 2)))
        return turns.round() if maps is None else turns[:, :, :2] @ maps

    def warps(self, count: int, rng: np.random.Generator) -> np.ndarray | None:
        return None


def _mirrored(scales: np.ndarray, flip: bool, rng: np.random.Generator) -> np.ndarray:
    scales[flip & (rng.random(len(scales)) < 0.5), 0] *= -1
    return scales


@dataclass
class Affine(Augmentation, name="affine"):
    """The published food recipe's: each value is drawn evenly from minus to plus its limit."""

    degrees: float = 30.0
    scale: float = 0.2
    shift: float = 30 / 224  # of the side
    flip: bool = True

    def __post_init__(self) -> None:
        require(0 <= self.scale < 1, "augment.scale", self.scale, "at least 0 and under 1")

    def warps(self, count: int, rng: np.random.Generator) -> np.ndarray:
        draws = rng.uniform(-1, 1, (count, 5))
        scales = _mirrored(1 + self.scale * draws[:, 1:3], self.flip, rng)
        return affine_maps(self.degrees * draws[:, 0], scales, self.shift * draws[:, 3:])


@dataclass
class Crop(Augmentation, name="crop"):
    """A random part of the picture, 3:4 to 4:3, enlarged to the whole."""

    min_area: float = 0.5
    flip: bool = True

    def __post_init__(self) -> None:
        require(0 < self.min_area <= 1, "augment.min_area", self.min_area, "above 0 and at most 1")

    def warps(self, count: int, rng: np.random.Generator) -> np.ndarray:
        area = rng.uniform(self.min_area, 1, (count, 1))
        aspect = (4 / 3) ** (rng.uniform(-1, 1, (count, 1)) * [1, -1])
        zoom = np.maximum(1, 1 / np.sqrt(area * aspect))
        shifts = rng.uniform(-0.5, 0.5, (count, 2)) * (zoom - 1)
        return affine_maps(np.zeros(count), _mirrored(zoom, self.flip, rng), shifts)


@dataclass
class Strong(Crop, name="strong"):
    """torchvision's TrivialAugmentWide (Müller and Hutter, arXiv:2103.10158), then the crop."""

    is_trivial_augment = True
