"""Which pictures are most worth a label.

Each one is chosen to stand for as many doubtful pictures as it can, beyond those that the labelled ones stand for
(uncertainty herding; Bae, Oliveira and Sutherland, arXiv:2412.20644). With few labels that finds the typical
picture of each kind, and with many the borders between classes.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenmix.pca import principal_axes

MAX_CANDIDATES = 2000  # and as many labelled pictures; each is compared with each
AXES = 64


def places_of(embeddings: Tensor, sample: np.ndarray) -> Tensor:
    """Unit vectors [n, up to AXES] of half-whitened principal components, so that no one trait rules the distances."""
    some = embeddings[sample[:MAX_CANDIDATES]]
    axes, energies = (one[..., -AXES:] for one in principal_axes(some - some.mean(dim=0)))
    projection = axes / energies**0.25
    return functional.normalize(embeddings @ projection - some.mean(dim=0) @ projection)


def doubt_in(probabilities: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """One less the margin between the two likeliest classes, and more for classes with few labels so far."""
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return ((1 - first + second) * (probabilities @ (counts + 1) ** -0.5)).astype(np.float32)


def choose(
    places: Tensor, doubts: np.ndarray, candidates: np.ndarray, labelled: np.ndarray, count: int
) -> np.ndarray:
    """`places` and `doubts` are of all the pictures."""
    doubt = doubts[candidates]
    if len(candidates) > (limit := max(MAX_CANDIDATES, 2 * count)):  # draw them by their doubt
        draws = np.random.default_rng(len(labelled)).exponential(size=len(doubt)) / (doubt + 1e-9)
        kept = np.argpartition(draws, limit)[:limit]
        candidates, doubt = candidates[kept], np.sqrt(doubt[kept])
    points = places[candidates]
    scale = points.var(dim=0, correction=0).sum() + 1e-9 if points.numel() else 1.0

    def likeness(others: Tensor) -> Tensor:
        return torch.cdist(others, points).square_().div_(-scale).exp_()

    covered = (
        likeness(places[labelled[-MAX_CANDIDATES:]]).amax(dim=0)
        if len(labelled)
        else torch.zeros(len(points))
    )
    alike, weights, chosen = likeness(points), torch.from_numpy(doubt), list[int]()
    gains = (alike - covered).clamp_(min=0) @ weights
    for _ in range(min(count, len(points))):
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        nearer = (alike[chosen[-1]] > covered).nonzero()[:, 0]  # only what these add to each gain changes
        now, before = alike[chosen[-1], nearer, None], covered[nearer, None]
        gains -= weights[nearer] @ (alike[nearer].clamp_(before, now) - before)
        covered[nearer] = now[:, 0]
    return candidates[chosen]


def most_like(embeddings: Tensor, examples: Tensor, others: Tensor) -> np.ndarray:
    """[n], higher for a picture that is near the examples, and not as near to those of other classes."""
    centre = embeddings.mean(dim=0)
    lengths = (
        (embeddings.norm(dim=1).square() - 2 * embeddings @ centre + centre @ centre).clamp(min=1e-9).sqrt()
    )

    def nearest(some: Tensor) -> Tensor:
        directions = functional.normalize(some - centre)
        return (embeddings @ directions.T - directions @ centre).amax(dim=1) / lengths

    return (nearest(examples) - (0.5 * nearest(others) if len(others) else 0)).numpy()
