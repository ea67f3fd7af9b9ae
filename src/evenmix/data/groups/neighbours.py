"""Each picture's nearest other things, by features whitened to the set at hand."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenmix.data.rows import Rows, chunks
from evenmix.pca import principal_axes

NEIGHBOURS = 40
MAX_FITTED, FITTED_PER_THING = 1024, 8  # pictures that the whitening is fitted to
PICTURES_PER_AXIS = 5  # with more axes than that, whitening makes all distances equal
BLOCK, CHUNK = 32, 512


class Neighbours(NamedTuple):
    pictures: np.ndarray  # [n, up to NEIGHBOURS], the nearest first
    distances: np.ndarray


def nearest_things(features: Rows | np.ndarray, things: np.ndarray, axes: int) -> Neighbours:
    """`things` [n] names for each picture the one that stands for it. Only those are neighbours."""
    stand_ins, own = np.unique(things, return_inverse=True)
    order = np.argsort(own, kind="stable")
    turns = np.arange(len(own)) - np.searchsorted(own[order], own[order])  # 0 for the first of each thing
    fitted = order[np.argsort(turns, kind="stable")][: min(MAX_FITTED, (turns < FITTED_PER_THING).sum())]
    vectors = _whitened(features, fitted, axes)
    count = min(NEIGHBOURS, len(stand_ins) - 1)
    others = functional.pad(vectors[torch.from_numpy(stand_ins)], (0, 0, 0, -len(stand_ins) % BLOCK))
    found, cosines = torch.empty(len(vectors), count, dtype=torch.int64), torch.empty(len(vectors), count)
    for rows in chunks(len(vectors), CHUNK):
        similar = others @ vectors[rows].T
        similar[len(stand_ins) :] = similar[own[rows], torch.arange(similar.shape[1])] = -2
        # The nearest lie in the blocks with the highest maxima. Sorting only those is several times faster.
        maxima = similar.view(-1, BLOCK, similar.shape[1]).amax(dim=1).T
        blocks = maxima.topk(min(count, maxima.shape[1])).indices
        near = (blocks[..., None] * BLOCK + torch.arange(BLOCK)).flatten(1)
        best = similar.T.gather(1, near).topk(count)
        found[rows], cosines[rows] = near.gather(1, best.indices), best.values
    return Neighbours(stand_ins[found.numpy()], (2 - 2 * cosines).clamp(min=1e-6).sqrt().numpy())


def _whitened(features: Rows | np.ndarray, fitted: np.ndarray, axes: int) -> Tensor:
    """Unit vectors [n, up to `axes`] of principal components with equal variance, but for the weakest."""
    sample = torch.from_numpy(features[fitted]).double()
    centre = sample.mean(dim=0)
    spread = sample.std(dim=0, correction=0) + 1e-3 * centre.abs() + 1e-4
    vectors, energies = (found.flip(-1)[..., :axes] for found in principal_axes((sample - centre) / spread))
    whitened = len(sample) // PICTURES_PER_AXIS + 1
    energies[whitened:] = energies[:whitened][-1:]
    projection = (vectors / energies.sqrt() / spread[:, None]).float()
    projected = torch.empty(len(features), projection.shape[1])
    for rows in chunks(len(features), 4096):
        projected[rows] = (torch.from_numpy(features[rows]).float() - centre.float()) @ projection
    return functional.normalize(projected)
