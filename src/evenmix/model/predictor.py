"""The one way from pixels to features, probabilities and an answer, for a run's test and for a saved model alike."""

import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import distributed
from torch.nn import functional

from evenmix.backbones.frozen import FrozenBackbone
from evenmix.backbones.own import OWN
from evenmix.data.pictures import PictureSet
from evenmix.data.pixels.store import DECODER_VERSION
from evenmix.data.rows import Rows, RowStore
from evenmix.errors import EvenmixError
from evenmix.hardware import Hardware, exact_float32
from evenmix.model.decision import Decision
from evenmix.model.familiarity import embed
from evenmix.model.linear import CHUNK
from evenmix.model.network import Network

MAP_SIDE = 28  # of a class activation map
READOUT_VERSION = "2"  # change it whenever a backbone would give other features


@dataclass(frozen=True)
class Features:
    """`features[rows]` is float32 [n, width], read from the cache a few rows at a time."""

    tables: list[Rows | np.ndarray]  # one per backbone

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.concatenate([table[rows] for table in self.tables], axis=1)


class Judged(NamedTuple):
    probabilities: np.ndarray  # float32 [n, classes]
    answers: np.ndarray  # the number of a class, or one past the last for `unfamiliar`
    strangeness: np.ndarray  # above 1 for an unfamiliar picture


class Predictor:
    """A network on the CPU whose backbones no longer change, and run on `hardware`.

    `cached` keeps the features of a PictureSet, which pays while the backbones are as published.
    """

    def __init__(
        self, network: Network, hardware: Hardware, cached: bool = False, decision: Decision | None = None
    ) -> None:
        self.network, self.hardware, self.cached = network, hardware, cached
        self.decision = decision or Decision()
        self.size, self.levels = network.blueprint.size, network.blueprint.levels
        self._backbones = [FrozenBackbone(part, hardware) for part in network.parts]
        self.batch_size = min(frozen.batch_size for frozen in self._backbones)

    @property
    def classes(self) -> list[str]:
        return self.network.blueprint.classes

    @property
    def prior(self) -> list[float]:
        return self.network.blueprint.prior

    @property
    def normal(self) -> int | None:
        return self.decision.point.normal

    def describe(self) -> dict[str, str]:
        return self.hardware.describe()

    def but(self, network: Network | None = None, decision: Decision | None = None) -> Self:
        """With another head on the same backbones, or another decision. The backbones are not made ready again."""
        other = copy.copy(self)
        other.network, other.decision = network or self.network, decision or self.decision
        return other

    def __call__(self, pixels: np.ndarray) -> Judged:
        """From uint8 [n, size, size, 3]."""
        return self._decide(np.concatenate([frozen(pixels) for frozen in self._backbones], axis=1))

    def judge(self, pictures: PictureSet, indices: np.ndarray) -> Judged:
        found = (self._decide(self.features(pictures, chunk)[:]) for chunk in _chunks(indices))
        return Judged(*map(np.concatenate, zip(*found, strict=True)))

    def embeddings(self, pictures: PictureSet, indices: np.ndarray) -> torch.Tensor:
        return torch.cat(
            [
                embed(self.network, torch.from_numpy(self.features(pictures, chunk)[:]))
                for chunk in _chunks(indices)
            ]
        )

    def explain(
        self, pixels: np.ndarray, classes: np.ndarray | None = None
    ) -> tuple[Judged, torch.Tensor, np.ndarray]:
        """From one pass, also the embeddings, and where the deepest layers find evidence, [n, MAP_SIDE, MAP_SIDE].

        The evidence is for `classes`, or else for the answer.
        """
        passes = [frozen.read(pixels) for frozen in self._backbones]
        features = np.concatenate([found for _, found in passes], axis=1)
        judged = self._decide(features)
        if classes is None:
            classes = np.where(
                judged.answers < len(self.classes), judged.answers, judged.probabilities.argmax(axis=1)
            )
        shares = self.network.class_weights(classes).split([part.width for part in self.network.parts], dim=1)
        evidence = sum(
            functional.interpolate(frozen.evidence(maps, share)[:, None], MAP_SIDE, mode="bilinear")
            for frozen, (maps, _), share in zip(self._backbones, passes, shares, strict=True)
        )
        return judged, embed(self.network, torch.from_numpy(features)), np.asarray(evidence)[:, 0]

    def activation_maps(self, pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return self.explain(pixels, classes)[2]

    def features(self, pictures: PictureSet, indices: np.ndarray) -> Features:
        """On shared hardware, all processes must call this. Each computes its share and gets the whole."""
        if not self.hardware.is_shared:
            return Features([self._table(frozen, pictures, indices) for frozen in self._backbones])
        processes = distributed.get_world_size()
        mine = np.array_split(indices, processes)[distributed.get_rank()]
        tables: list[Rows | np.ndarray] = []
        for frozen in self._backbones:
            shares = [np.empty(0)] * processes
            distributed.all_gather_object(shares, self._table(frozen, pictures, mine)[:])
            tables.append(np.concatenate(shares))
        return Features(tables)

    @torch.no_grad()
    @exact_float32()
    def _decide(self, features: np.ndarray) -> Judged:
        return Judged(*(one.numpy() for one in self.decision(self.network, torch.from_numpy(features))))

    def _table(self, frozen: FrozenBackbone, pictures: PictureSet, indices: np.ndarray) -> Rows | np.ndarray:
        backbone, read = frozen.backbone, pictures.pixels.__getitem__
        title = f"Showing the pictures to {backbone.name.split('.')[0]}"
        # The code of the user's own module can change while its weights stay.
        if not self.cached or not len(indices) or backbone.name == OWN:
            none = np.empty((0, backbone.width), np.float32)
            return np.concatenate([none, *frozen.in_batches(read, indices, title)])
        device, precision = self.hardware.device.type, self.hardware.precision
        settings = backbone.name, backbone.readout, backbone.taps, self.size, device, precision
        key = ascii((READOUT_VERSION, DECODER_VERSION, frozen.digest, settings))
        return RowStore("features", key, [backbone.width], np.float32).rows(
            [pictures.keys[index] for index in indices],
            lambda missing: map(_finite, frozen.in_batches(read, indices[missing], title)),
        )


def _chunks(indices: np.ndarray) -> list[np.ndarray]:
    return np.split(indices, range(CHUNK, len(indices), CHUNK))


def _finite(features: np.ndarray) -> np.ndarray:
    if not np.isfinite(features).all():
        raise EvenmixError("A backbone gives features that are not finite. Check model.weights.")
    return features
