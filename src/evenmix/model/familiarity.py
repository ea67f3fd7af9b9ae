"""Whether a picture is like any that the model learnt from.

The measure is the least Mahalanobis distance to a class's mean, with one covariance for all classes, on embeddings
of unit length (after Müller and Hein, arXiv:2505.18032).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor
from torch.nn import functional

from evenmix.data.stratify import assign_folds
from evenmix.model.network import Network

FLAGGED = 0.01  # share of the user's own pictures that are called unfamiliar
SHRINKAGE = 0.1  # of the mean variance, added to each
FOLDS = 5


def embed(network: Network, features: Tensor) -> Tensor:
    """[n, width]. Transformers tell things apart best, so a convolutional network counts only without one."""
    places = [
        place for place, part in zip(network.embeddings, network.parts, strict=True) if part.kind != "stages"
    ]
    return torch.cat(
        [functional.normalize(features[:, place]) for place in places or network.embeddings], dim=1
    )


@dataclass(frozen=True)
class Familiarity:
    whitening: Tensor  # [width, width]
    means: Tensor  # whitened, [classes, width]

    def strangeness(self, embeddings: Tensor) -> Tensor:
        """[n], above 1 for an unfamiliar picture."""
        points = embeddings @ self.whitening
        nearest = (self.means.square().sum(dim=1) - 2 * points @ self.means.T).amin(dim=1)
        return points.square().sum(dim=1) + nearest

    def widened(self, factor: float) -> Familiarity:
        return replace(self, whitening=self.whitening / factor**0.5, means=self.means / factor**0.5)


def fit_familiarity(
    embeddings: Tensor, labels: np.ndarray, groups: np.ndarray, seed: int
) -> tuple[Familiarity | None, np.ndarray]:
    """And each picture's strangeness to a fit without its group. None where nothing can be held out."""
    folds, distances = assign_folds(labels, groups, FOLDS, seed), np.full(len(labels), np.nan)
    for fold in range(FOLDS):
        held_out = (folds == fold) & np.isin(labels, labels[folds != fold])
        if held_out.any():
            rest = _fit(embeddings[folds != fold], labels[folds != fold])
            distances[held_out] = rest.strangeness(embeddings[held_out]).numpy()
    if (is_known := ~np.isnan(distances)).sum() < 3:
        return None, np.zeros(len(labels))
    limit = usual_limit(distances[is_known])
    return _fit(embeddings, labels).widened(limit), np.nan_to_num(distances / limit)


def usual_limit(distances: Sequence[float] | np.ndarray) -> float:
    """The distance that FLAGGED of further pictures pass. Too few to show that are taken to be log-normal."""
    logs, count = np.log(np.clip(distances, 1e-9, None)), len(distances)
    limit = np.quantile(logs, 1 - FLAGGED, method="weibull")
    if 1 < count < 1 / FLAGGED:
        limit = max(
            limit, logs.mean() + stdtrit(count - 1, 1 - FLAGGED) * logs.std(ddof=1) * (1 + 1 / count) ** 0.5
        )
    return float(np.exp(limit))


def _fit(embeddings: Tensor, labels: np.ndarray) -> Familiarity:
    _, classes, counts = torch.from_numpy(labels).unique(return_inverse=True, return_counts=True)
    means = torch.zeros(len(counts), embeddings.shape[1]).index_add_(0, classes, embeddings) / counts[:, None]
    residuals = embeddings - means[classes]
    covariance = (residuals.T @ residuals / len(labels)).double()
    covariance.diagonal().add_(SHRINKAGE * covariance.diagonal().mean() + 1e-7)
    factor = torch.linalg.cholesky(covariance)
    whitening = torch.linalg.solve_triangular(
        factor, torch.eye(len(factor), dtype=factor.dtype), upper=False
    ).T.float()
    return Familiarity(whitening.contiguous(), means @ whitening)
