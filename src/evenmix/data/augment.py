"""Augmentation: the random draws. The warp that applies them is in `batch`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from evenmix.methods import Method, require

if TYPE_CHECKING:
    from torch import Tensor


def affine_maps(degrees: np.ndarray, scales: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Rotate clockwise, scale along (x, y), a negative scale being a flip, then shift by shares of the side.

    Returns [n, 2, 3] maps from an output position to its source, both running from -1 to 1.
    """
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    inverse = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1) / scales[:, None, :]
    return np.concatenate([inverse, inverse @ (-2 * shifts[:, :, None])], axis=2)


@dataclass
class Augmentation(Method, name="none"):
    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray | None:
        """Affine maps for `count` pictures, if they are warped."""
        return None

    def retouch(self, pictures: Tensor, seeds: np.ndarray) -> Tensor:
        """Change uint8 pictures [n, 3, side, side] before the warp."""
        return pictures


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

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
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

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        area = rng.uniform(self.min_area, 1, (count, 1))
        aspect = (4 / 3) ** (rng.uniform(-1, 1, (count, 1)) * [1, -1])
        zoom = np.maximum(1, 1 / np.sqrt(area * aspect))
        shifts = rng.uniform(-0.5, 0.5, (count, 2)) * (zoom - 1)
        return affine_maps(np.zeros(count), _mirrored(zoom, self.flip, rng), shifts)


@dataclass
class Strong(Crop, name="strong"):
    """torchvision's TrivialAugmentWide (Müller and Hutter, arXiv:2103.10158), then the crop."""

    def retouch(self, pictures: Tensor, seeds: np.ndarray) -> Tensor:
        import torch
        from torchvision.transforms import v2

        transform = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)
        retouched = torch.empty_like(pictures)
        with torch.random.fork_rng(devices=[]):  # torchvision draws from the global generator
            for position, seed in enumerate(seeds.tolist()):
                torch.default_generator.manual_seed(seed)
                retouched[position] = transform(pictures[position])
        return retouched
