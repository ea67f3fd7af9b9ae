"""The one way from pixels to features and probabilities, for a run's test and for a saved model alike."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import distributed
from xxhash import xxh3_128

from evenmix.backbones.frozen import FrozenBackbone
from evenmix.backbones.own import OWN
from evenmix.data.pictures import PictureSet
from evenmix.data.pixels.store import DECODER_VERSION
from evenmix.data.rows import Rows, RowStore
from evenmix.hardware import Hardware
from evenmix.model.linear import CHUNK
from evenmix.model.network import Network

READOUT_VERSION = "2"  # change it whenever a backbone would give other features


@dataclass(frozen=True)
class Features:
    """`features[rows]` is float32 [n, width], read from the cache a few rows at a time."""

    tables: list[Rows | np.ndarray]  # one per backbone

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.concatenate([table[rows] for table in self.tables], axis=1)


class Predictor:
    """A network on the CPU whose backbones no longer change, and run on `hardware`.

    `cached` keeps the features of a PictureSet, which pays while the backbones are as published.
    """

    def __init__(self, network: Network, hardware: Hardware, cached: bool = False) -> None:
        self.network, self.hardware, self.cached = network, hardware, cached
        self.classes, self.size = network.blueprint.classes, network.blueprint.size
        self._backbones = [FrozenBackbone(part, hardware) for part in network.parts]
        self.batch_size = min(frozen.batch_size for frozen in self._backbones)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 [n, size, size, 3] to probabilities, float32 [n, classes]."""
        return self._classify(np.concatenate([frozen(pixels) for frozen in self._backbones], axis=1))

    def probabilities(self, pictures: PictureSet, indices: np.ndarray) -> np.ndarray:
        chunks = np.split(indices, range(CHUNK, len(indices), CHUNK))
        return np.concatenate([self._classify(self.features(pictures, chunk)[:]) for chunk in chunks])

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
    def _classify(self, features: np.ndarray) -> np.ndarray:
        return self.network.classify(torch.from_numpy(features)).softmax(dim=1).numpy()

    def _table(self, frozen: FrozenBackbone, pictures: PictureSet, indices: np.ndarray) -> Rows | np.ndarray:
        backbone, read = frozen.backbone, pictures.pixels.__getitem__
        title = f"Showing the pictures to {backbone.name.split('.')[0]}"
        # The code of the user's own module can change while its weights stay.
        if not self.cached or not len(indices) or backbone.name == OWN:
            none = np.empty((0, backbone.width), np.float32)
            return np.concatenate([none, *frozen.in_batches(read, indices, title)])
        weights = xxh3_128()
        for tensor in backbone.state_dict().values():
            weights.update(tensor.contiguous().numpy().data)
        device, precision = self.hardware.device.type, self.hardware.precision
        settings = backbone.name, backbone.deep, backbone.taps, self.size, device, precision
        key = ascii((READOUT_VERSION, DECODER_VERSION, weights.hexdigest(), settings))
        return RowStore("features", key, [backbone.width], np.float32).rows(
            [pictures.keys[index] for index in indices],
            lambda missing: frozen.in_batches(read, indices[missing], title),
        )
