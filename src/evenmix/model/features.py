"""Features of a set's pictures: cached while the backbones are as published, and shared out over processes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import distributed
from xxhash import xxh3_128

from evenmix.data.pictures import PictureSet
from evenmix.data.reading import DECODER_VERSION
from evenmix.data.rows import Rows, RowStore
from evenmix.model.backbone import Backbone
from evenmix.model.frozen import FrozenBackbones
from evenmix.model.hardware import Hardware
from evenmix.model.linear import CHUNK
from evenmix.model.network import Network
from evenmix.terminal import progress_bar

READOUT_VERSION = "2"  # change it whenever a backbone would give other features
ROWS_PER_WRITE = 128


@dataclass(frozen=True)
class Features:
    """`features[rows]` is float32 [n, width], read from the cache a few rows at a time."""

    tables: list[Rows | np.ndarray]  # one per backbone

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.concatenate([table[rows] for table in self.tables], axis=1)


def extract(
    network: Network, pictures: PictureSet, indices: np.ndarray, hardware: Hardware, cached: bool
) -> Features:
    """With several processes, all must call this. Each computes its share and gets the whole."""
    if not distributed.is_initialized():
        return Features([_extract(part, pictures, indices, hardware, cached) for part in network.parts])
    processes = distributed.get_world_size()
    mine = np.array_split(indices, processes)[distributed.get_rank()]
    tables: list[Rows | np.ndarray] = []
    for part in network.parts:
        shares = [np.empty(0)] * processes
        distributed.all_gather_object(shares, _extract(part, pictures, mine, hardware, cached)[:])
        tables.append(np.concatenate(shares))
    return Features(tables)


@torch.no_grad()
def probabilities(network: Network, features: Features, count: int) -> np.ndarray:
    chunks = (torch.from_numpy(features[start : start + CHUNK]) for start in range(0, max(count, 1), CHUNK))
    return torch.cat([network.classify(chunk).softmax(dim=1) for chunk in chunks]).numpy()


def _extract(
    backbone: Backbone, pictures: PictureSet, indices: np.ndarray, hardware: Hardware, cached: bool
) -> Rows | np.ndarray:
    if not cached or not len(indices):
        return np.concatenate(
            [np.empty((0, backbone.width), np.float32), *_compute(backbone, pictures, indices, hardware)]
        )
    weights = xxh3_128()
    for tensor in backbone.state_dict().values():
        weights.update(tensor.contiguous().numpy().data)
    settings = (
        backbone.name,
        backbone.deep,
        backbone.taps,
        pictures.pixels.shape[1],
        hardware.device.type,
        hardware.precision,
    )
    key = ascii((READOUT_VERSION, DECODER_VERSION, weights.hexdigest(), settings))
    return RowStore("features", key, [backbone.width], np.float32).rows(
        [pictures.digests[index] for index in indices],
        lambda missing: _compute(backbone, pictures, indices[missing], hardware),
    )


def _compute(
    backbone: Backbone, pictures: PictureSet, indices: np.ndarray, hardware: Hardware
) -> Iterator[np.ndarray]:
    if not len(indices):
        return
    frozen = FrozenBackbones([backbone], hardware.device, hardware.dtype)
    size = frozen.batch_size
    with progress_bar(passing=True) as progress:
        task = progress.add_task(f"Showing the pictures to {backbone.name.split('.')[0]}", total=len(indices))
        step = size * max(1, ROWS_PER_WRITE // size)
        for start in range(0, len(indices), step):
            chunk = indices[start : start + step]
            # Kernels round by the batch's shape. With full batches alone, what is cached changes no result.
            padded = np.resize(chunk, (-(-len(chunk) // size), size))
            features = torch.cat([frozen(torch.from_numpy(pictures.pixels[batch])) for batch in padded])
            progress.advance(task, len(chunk))
            yield features[: len(chunk)].numpy()
