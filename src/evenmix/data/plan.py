"""An epoch as a table of samples. Every draw is a function of the seed and a position, never of a state."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from evenmix.data.balance import Balancing
from evenmix.data.mix import Blend, Mixing
from evenmix.errors import EvenmixError, require


class Purpose(IntEnum):
    BALANCE = 1
    MIX = 2
    AUGMENT = 3
    VALIDATION = 4


def generator(seed: int, purpose: Purpose, position: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, purpose, position])


class Plan(NamedTuple):
    indices: np.ndarray  # [samples, N], into the PictureSet
    blend: Blend

    @classmethod
    def unmixed(cls, indices: np.ndarray) -> Plan:
        ones = np.ones((len(indices), 1))
        return cls(indices[:, None], Blend(ones, ones))

    def take(self, rows: np.ndarray) -> Plan:
        weights, shares, boxes = self.blend
        return Plan(
            self.indices[rows], Blend(weights[rows], shares[rows], None if boxes is None else boxes[rows])
        )


@dataclass
class Planner:
    ways: int = 1  # pictures per sample
    mix: Mixing = field(default_factory=Mixing)
    balance: Balancing = field(default_factory=Balancing)
    seed: int = 0

    def __post_init__(self) -> None:
        require(1 <= self.ways <= 64, "numMixUp", self.ways, "from 1 (no mixing) to 64")
        if self.ways > 1 and not self.mix.is_on(0, float("inf")):
            raise EvenmixError(
                f"numMixUp={self.ways} has no effect with mix={self.mix.name}. Drop one of them."
            )
        if self.ways > 2 and self.mix.pairs_only:
            raise EvenmixError(
                f"mix={self.mix.name} joins two pictures, not {self.ways}. "
                "Use numMixUp=2, or mix=nway or mix=dirichlet."
            )

    def epoch(self, train: np.ndarray, labels: np.ndarray, side: int, epoch: int, epochs: float) -> Plan:
        """Balance the pictures `train`, whose labels are `labels[train]`, then shuffle and mix them."""
        by_class = train[np.argsort(labels[train], kind="stable")]
        counts = np.unique(labels[train], return_counts=True)[1]
        rng = generator(self.seed, Purpose.BALANCE, self.balance.draw_number(epoch))
        classes = zip(np.split(by_class, counts.cumsum()[:-1]), self.balance.targets(counts), strict=True)
        rows = np.concatenate([self.balance.draw(members, target, rng) for members, target in classes])
        rng = generator(self.seed, Purpose.MIX, epoch)
        if self.ways > 1 and self.mix.is_on(epoch, epochs):
            return self.mixed(rows, side, rng)
        return Plan.unmixed(rng.permutation(rows))

    def mixed(self, rows: np.ndarray, side: int, rng: np.random.Generator) -> Plan:
        """Each column is its own permutation of all the rows."""
        indices = np.stack([rng.permutation(rows) for _ in range(self.ways)], axis=1)
        return Plan(indices, self.mix.draw(len(rows), self.ways, side, rng))
