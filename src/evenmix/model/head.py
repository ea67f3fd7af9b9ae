"""Fitting the linear head on frozen features.

No one model wins everywhere: ridge suits large classes and logistic regression rare ones, a transformer's
class token suits objects and its earlier layers textures. So both are fitted on each view of the features,
and cross-validation by whole groups picks each one's penalty, then the weight of each in a sum. The sum of
linear models is one linear head, and the size of the weights is its temperature.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenmix.data.dealing import assign_folds
from evenmix.model.linear import CHUNK, logistic_path, minimise, principal_axes, ridge_path

FOLDS = 5
MAX_LOGISTIC_WORK = 400_000  # pictures × classes; past it ridge works alone, in closed form
MAX_JUDGED = 2_000_000  # held-out pictures × classes that choose penalties and weights


class FeatureRows(Protocol):
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Head:
    """logits = (features - centre) / spread @ weight.T + bias"""

    centre: Tensor
    spread: Tensor
    weight: Tensor
    bias: Tensor
    out_of_fold: np.ndarray  # probabilities [pictures, classes], each from fits without its group


class _Member(NamedTuple):
    weight: Tensor  # [classes, view's width + 1], the last column being the bias
    out_of_fold: Tensor  # logits [pictures, classes]
    loss: float


def fit_head(
    features: FeatureRows,
    views: Sequence[slice],
    labels: np.ndarray,
    groups: np.ndarray,
    prior: np.ndarray,
    seed: int,
) -> Head:
    """A head whose probabilities are calibrated for classes that occur with the shares `prior`."""
    classes = len(prior)
    folds = assign_folds(labels, groups, FOLDS, seed)
    trains_on = torch.from_numpy(folds != np.arange(FOLDS + 1)[:, None])  # the last fit leaves nothing out
    paths, tilts = [ridge_path, logistic_path], [0.0]
    if len(labels) * classes > MAX_LOGISTIC_WORK:
        # Ridge favours large classes. With no logistic fit to offset that, it may lean towards the small ones.
        paths, tilts = [ridge_path], [0.0, -0.5]
    judge = _Judge(labels, folds, prior, tilts, seed)
    width = max(view.stop for view in views)
    centre, spread = torch.zeros(width), torch.ones(width)
    members = []
    for view in views:
        centre[view], spread[view], axes, components = _principal_components(features, view, len(labels))
        for path in paths:
            fits = path(components, torch.from_numpy(labels), classes, trains_on)
            best = _best_on_path(fits, components, trains_on, judge)
            members.append((view, best._replace(weight=best.weight @ axes.T)))

    shares, _ = judge.combine([member.out_of_fold for _, member in members])
    weight, bias = torch.zeros(classes, width), judge.log_prior
    logits = bias.repeat(len(labels), 1)
    for share, (view, member) in zip(shares, members, strict=True):
        weight[:, view] += share[:, None] * member.weight[:, :-1]
        bias = bias + share * member.weight[:, -1]
        logits.addcmul_(member.out_of_fold, share)
    return Head(centre, spread, weight, bias, logits.softmax(dim=1).numpy())


def _principal_components(
    features: FeatureRows, view: slice, count: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Centre, spread, axes [width + 1, rank + 1] and the components along them, the last being a constant."""
    width = view.stop - view.start
    table = torch.empty(count, width + 1)
    for start in range(0, count, CHUNK):
        table[start : start + CHUNK, :width] = torch.from_numpy(features[start : start + CHUNK][:, view])
    values = table[:, :width]
    centre = values.mean(dim=0)
    deviation = values.sub_(centre).norm(dim=0) / count**0.5
    spread = deviation + 1e-3 * centre.abs() + 1e-4  # a feature that hardly varies is not blown up
    axes = principal_axes(values.div_(spread * width**0.5))
    rank = axes.shape[1]
    for chunk in table.split(CHUNK):  # in place, so that only one copy of the features is in memory
        chunk[:, :rank] = chunk[:, :width] @ axes
    table[:, rank] = 1
    return centre, spread, torch.block_diag(axes / width**0.5, torch.ones(1, 1)), table[:, : rank + 1]


def _best_on_path(fits: Iterator[Tensor], components: Tensor, trains_on: Tensor, judge: "_Judge") -> _Member:
    """Weaken the penalty until the held-out loss stops falling."""
    best = None
    for weights in fits:
        logits = torch.empty(len(components), weights.shape[2])
        for rows, weight in zip(trains_on, weights, strict=True):
            logits[~rows] = components[~rows] @ weight
        (temperature,), loss = judge.combine([logits])
        if best is not None and loss >= best.loss:
            break
        best = _Member(temperature[:, None] * weights[-1].T, logits.mul_(temperature), loss)
    assert best is not None
    return best


class _Judge:
    """Scores held-out logits by log loss, with the classes weighted to the prior.

    A member's weight on a class is a sum over `tilts`, powers of the class's size.
    """

    def __init__(
        self, labels: np.ndarray, folds: np.ndarray, prior: np.ndarray, tilts: list[float], seed: int
    ) -> None:
        classes = len(prior)
        per_fold = np.zeros((classes, FOLDS), np.int64)
        np.add.at(per_fold, (labels, folds), 1)
        counts = per_fold.sum(axis=1)
        # A class that lies in one fold is unknown to the fit that is tested on it.
        rows = np.flatnonzero((per_fold.max(axis=1) < counts)[labels])
        rows = np.sort(np.random.default_rng(seed).permutation(rows)[: MAX_JUDGED // classes])
        weights = prior[labels[rows]] / np.bincount(labels[rows], minlength=classes)[labels[rows]]
        self.rows, self.labels = torch.from_numpy(rows), torch.from_numpy(labels[rows])
        self.weights = torch.tensor(weights / weights.sum(), dtype=torch.float32)
        self.log_prior = torch.tensor(np.log(prior), dtype=torch.float32)
        self.tilts = torch.tensor(counts.clip(min=1) ** np.array(tilts)[:, None], dtype=torch.float32)

    def combine(self, members: Sequence[Tensor]) -> tuple[Tensor, float]:
        """The best non-negative weights [members, classes] for the members' logits, and the loss with those."""
        count = len(self.rows)
        if count == 0:  # nothing can be held out
            return torch.full((len(members), len(self.log_prior)), 1 / len(members)), 0.0
        logits = torch.stack([member[self.rows] * tilt for member in members for tilt in self.tilts])
        logits = (logits - logits.mean(dim=2, keepdim=True)).flatten(1)
        sizes = logits.std(dim=1).clamp(min=1e-6)

        def loss(roots: Tensor) -> Tensor:
            summed = (roots.square() / sizes @ logits).view(count, -1) + self.log_prior
            # The smoothing keeps the temperature finite when every held-out picture is right.
            smoothing = 1 / (count + 2)
            return (
                functional.cross_entropy(summed, self.labels, reduction="none", label_smoothing=smoothing)
                @ self.weights
            )

        roots = minimise(loss, torch.full((len(logits),), (2 / len(logits)) ** 0.5), steps=30)
        return (roots.square() / sizes).view(len(members), -1) @ self.tilts, loss(roots).item()
