"""Fitting the linear head on frozen features.

No one model wins everywhere: ridge suits large classes and logistic regression rare ones, a transformer's
class token suits objects and its earlier layers textures. So both are fitted on each view of the features,
and cross-validation by whole groups picks each one's penalty, then the weight of each in a sum. The class
names join as one more model, where a backbone knows text. The sum of linear models is one linear head, and the
size of the weights is its temperature.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenmix.data.stratify import assign_folds
from evenmix.model.heads import Examples
from evenmix.model.linear import CHUNK, logistic_path, minimise, ridge_path
from evenmix.model.network import Network
from evenmix.pca import principal_axes

READS_DEEP = True
FOLDS = 5
MAX_LOGISTIC_WORK = 400_000  # pictures × classes; past it ridge works alone, in closed form
MAX_JUDGED = 2_000_000  # held-out pictures × classes that choose penalties and weights


class FeatureRows(Protocol):
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Fit:
    """logits = (features - centre) / spread @ weight.T + bias"""

    centre: Tensor
    spread: Tensor
    weight: Tensor
    bias: Tensor
    out_of_fold: np.ndarray  # probabilities [pictures, classes], each from fits without its group


class _Member(NamedTuple):
    weights: Tensor  # [fits, view's width + 1, classes], the last row being the bias
    judged: Tensor  # out-of-fold logits [the judge's rows, classes]
    loss: float


def start(network: Network, examples: Examples, seed: int) -> np.ndarray:
    features, labels, groups, class_names = examples
    prior = np.array(network.blueprint.prior)
    fit = fit_head(features(), network.views, labels, groups, prior, seed, class_names())
    network.centre, network.spread = fit.centre, fit.spread
    network.head.load_state_dict({"weight": fit.weight, "bias": fit.bias})
    return fit.out_of_fold


def fit_head(
    features: FeatureRows,
    views: Sequence[slice],
    labels: np.ndarray,
    groups: np.ndarray,
    prior: np.ndarray,
    seed: int,
    class_names: Sequence[tuple[slice, np.ndarray]] = (),
) -> Fit:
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
        centre[view], spread[view], table = _standardised(features, view, len(labels))
        if len(judge.rows):  # else nothing could show that the names mislead
            for vectors in (vectors for place, vectors in class_names if place == view):
                members.append(
                    (view, _by_names(torch.from_numpy(vectors), spread[view], table, labels, judge))
                )
        # Ridge alone gains from principal components only with fewer pictures than features.
        axes = _rotate(table) if logistic_path in paths or len(table) < table.shape[1] else None
        table = table if axes is None else table[:, : axes.shape[1]]
        for path in paths:
            best = _best_on_path(path(table, torch.from_numpy(labels), classes, trains_on), table, judge)
            members.append((view, best if axes is None else best._replace(weights=axes @ best.weights)))
        del table  # before the next one is made

    shares, _ = judge.combine([member.judged for _, member in members])
    weights, biases = torch.zeros(FOLDS + 1, width, classes), judge.log_prior.repeat(FOLDS + 1, 1)
    for share, (view, member) in zip(shares, members, strict=True):
        weights[:, view] += share * member.weights[:, :-1] / (view.stop - view.start) ** 0.5
        biases += share * member.weights[:, -1]
    out_of_fold = torch.empty(len(labels), classes)
    for first in range(0, len(labels), CHUNK):
        rows = slice(first, first + CHUNK)
        logits = _held_out((torch.from_numpy(features[rows]) - centre) / spread, weights, folds[rows])
        out_of_fold[rows] = (logits + biases[folds[rows]]).softmax(dim=1)
    return Fit(centre, spread, weights[-1].T, biases[-1], out_of_fold.numpy())


def _by_names(vectors: Tensor, spread: Tensor, table: Tensor, labels: np.ndarray, judge: _Judge) -> _Member:
    """Each picture's likeness to each class name, as weights on the standardised `table`.

    Some names are near to every picture. So likeness is measured from the mean of the classes' pictures.
    """
    weights = ((vectors - vectors.mean(dim=0)) * spread).T * len(spread) ** 0.5
    likeness, fits = table[:, :-1] @ weights, []
    for fold in range(FOLDS + 1):
        rows = judge.folds != fold
        shares = torch.from_numpy(rows / np.bincount(labels, rows).clip(1)[labels]).float()
        fits.append(torch.cat([weights, -(shares @ likeness / shares.sum().clamp(min=1))[None]]))
    return _best_on_path(iter([torch.stack(fits)]), table, judge)


def _standardised(features: FeatureRows, view: slice, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Centre, spread, and a table [count, width + 1] of rows of unit length on average, then a constant."""
    width = view.stop - view.start
    table = torch.ones(count, width + 1)
    for first in range(0, count, CHUNK):
        table[first : first + CHUNK, :width] = torch.from_numpy(features[first : first + CHUNK][:, view])
    values = table[:, :width]
    centre = values.mean(dim=0)
    deviation = values.sub_(centre).norm(dim=0) / count**0.5
    spread = deviation + 1e-3 * centre.abs() + 1e-4  # a feature that hardly varies is not blown up
    values.div_(spread * width**0.5)
    return centre, spread, table


def _rotate(table: Tensor) -> Tensor:
    """Put the principal components and the constant in the first columns. Returns axes [width + 1, rank + 1]."""
    axes = torch.block_diag(principal_axes(table[:, :-1])[0], torch.ones(1, 1))
    for chunk in table.split(CHUNK):  # in place, so that only one copy of the features is in memory
        chunk[:, : axes.shape[1]] = chunk @ axes
    return axes


def _held_out(rows: Tensor, weights: Tensor, folds: np.ndarray) -> Tensor:
    """Each row times the weights [fits, width, classes] of the fit that left its fold out."""
    logits = torch.empty(len(rows), weights.shape[2])
    for fold in range(FOLDS):
        logits[folds == fold] = rows[folds == fold] @ weights[fold]
    return logits


def _best_on_path(fits: Iterator[Tensor], table: Tensor, judge: _Judge) -> _Member:
    """Weaken the penalty until the held-out loss stops falling."""
    best = None
    for weights in fits:
        logits = torch.cat(
            [_held_out(table[rows], weights, judge.folds[rows.numpy()]) for rows in judge.rows.split(CHUNK)]
        )
        (temperature,), loss = judge.combine([logits])
        if best is not None and loss >= best.loss:
            break
        best = _Member(weights * temperature, logits * temperature, loss)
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
        self.folds = folds
        self.rows, self.labels = torch.from_numpy(rows), torch.from_numpy(labels[rows])
        self.weights = torch.tensor(weights / weights.sum(), dtype=torch.float32)
        self.log_prior = torch.tensor(np.log(prior), dtype=torch.float32)
        self.tilts = torch.tensor(counts.clip(min=1) ** np.array(tilts)[:, None], dtype=torch.float32)

    def combine(self, members: Sequence[Tensor]) -> tuple[Tensor, float]:
        """The best non-negative weights [members, classes] for the members' logits, and the loss with those."""
        count = len(self.rows)
        if count == 0:  # nothing can be held out
            return torch.full((len(members), len(self.log_prior)), 1 / len(members)), 0.0
        logits = torch.stack([member * tilt for member in members for tilt in self.tilts])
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
