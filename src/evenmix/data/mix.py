"""Mixing fills the columns of an epoch's plan: how the N pictures of a sample and their labels combine."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from evenmix.errors import require
from evenmix.methods import Method


class Blend(NamedTuple):
    weights: np.ndarray  # [samples, N], of the pictures
    shares: np.ndarray  # [samples, N], of the labels
    # [samples, 4]: top, bottom, left, right, in pixels. Inside its box a sample shows its last picture alone.
    boxes: np.ndarray | None = None


@dataclass
class Mixing(Method, name="nway"):
    """The published N-way mixup: N uniform numbers over their sum."""

    pairs_only: ClassVar[bool] = False
    off_epochs: int = 0  # final epochs without mixing

    def __post_init__(self) -> None:
        require(self.off_epochs >= 0, "mix.off_epochs", self.off_epochs, "0 or more")

    def is_on(self, epoch: int, epochs: float) -> bool:
        return epoch < epochs - self.off_epochs

    def draw(self, samples: int, ways: int, side: int, rng: np.random.Generator) -> Blend:
        weights = 1 - rng.random((samples, ways))  # never 0, so the sum is not
        weights /= weights.sum(axis=1, keepdims=True)
        return Blend(weights, weights)


@dataclass
class NoMixing(Mixing, name="none"):
    def is_on(self, epoch: int, epochs: float) -> bool:
        return False


@dataclass
class Dirichlet(Mixing, name="dirichlet"):
    """For two pictures this is mixup with Beta(α, α) (Zhang et al., arXiv:1710.09412)."""

    alpha: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.alpha > 0, "mix.alpha", self.alpha, "above 0")

    def draw(self, samples: int, ways: int, side: int, rng: np.random.Generator) -> Blend:
        weights = rng.dirichlet([self.alpha] * ways, samples)
        return Blend(weights, weights)


@dataclass
class CutMix(Dirichlet, name="cutmix"):
    """A box of the second picture on the first, labelled by area (Yun et al., arXiv:1905.04899)."""

    pairs_only = True
    alpha: float = 1.0

    def draw(self, samples: int, ways: int, side: int, rng: np.random.Generator) -> Blend:
        area = super().draw(samples, ways, side, rng).shares[:, 1]
        half = (side * np.sqrt(area) / 2).astype(np.int64)
        y, x = rng.integers(side, size=(2, samples))
        top, bottom, left, right = boxes = np.clip([y - half, y + half, x - half, x + half], 0, side)
        pasted = (bottom - top) * (right - left) / side**2
        return Blend(np.tile([1.0, 0.0], (samples, 1)), np.stack([1 - pasted, pasted], axis=1), boxes.T)


@dataclass
class SamplePairing(Mixing, name="sample_pairing"):
    """The average of two pictures under the first one's label (Inoue, arXiv:1801.02929)."""

    pairs_only = True
    off_epochs: int = 1
    epochs_on: int = 8
    epochs_paused: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.epochs_on > 0, "mix.epochs_on", self.epochs_on, "1 or more")
        require(self.epochs_paused >= 0, "mix.epochs_paused", self.epochs_paused, "0 or more")

    def is_on(self, epoch: int, epochs: float) -> bool:
        return super().is_on(epoch, epochs) and epoch % (self.epochs_on + self.epochs_paused) < self.epochs_on

    def draw(self, samples: int, ways: int, side: int, rng: np.random.Generator) -> Blend:
        return Blend(np.full((samples, 2), 0.5), np.tile([1.0, 0.0], (samples, 1)))
