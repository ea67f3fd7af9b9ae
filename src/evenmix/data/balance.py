"""Balancing chooses the rows of an epoch's plan: how often each training picture is shown."""

from dataclasses import dataclass

import numpy as np

from evenmix.methods import Method


@dataclass
class Balancing(Method, name="none"):
    """Every picture once."""

    def targets(self, counts: np.ndarray) -> np.ndarray:
        """Samples per epoch for each class, given its pictures."""
        return counts

    def draw(self, members: np.ndarray, target: int, rng: np.random.Generator) -> np.ndarray:
        """`target` of a class's pictures, each as often as the others, give or take one."""
        return np.resize(rng.permutation(members), target)

    def draw_number(self, epoch: int) -> int:
        """Epochs with the same number share one draw."""
        return epoch


@dataclass
class Oversample(Balancing, name="oversample"):
    """Each class at the size of the largest."""

    keep_all: bool = True  # false draws with replacement, and so misses some pictures
    redraw: bool = True  # false keeps the first epoch's draw

    def targets(self, counts: np.ndarray) -> np.ndarray:
        return np.full_like(counts, counts.max())

    def draw(self, members: np.ndarray, target: int, rng: np.random.Generator) -> np.ndarray:
        return super().draw(members, target, rng) if self.keep_all else rng.choice(members, target)

    def draw_number(self, epoch: int) -> int:
        return epoch if self.redraw else 0


@dataclass
class Undersample(Balancing, name="undersample"):
    """Each class at the size of the smallest."""

    def targets(self, counts: np.ndarray) -> np.ndarray:
        return np.full_like(counts, counts.min())


@dataclass
class SquareRoot(Balancing, name="sqrt"):
    """Shares in proportion to the square root of the class size (Mahajan et al., arXiv:1805.00932)."""

    def targets(self, counts: np.ndarray) -> np.ndarray:
        return np.rint(np.sqrt(counts * counts.max())).astype(counts.dtype)
