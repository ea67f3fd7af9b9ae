"""Ridge and logistic regression along a path of penalties, for all folds at once.

Each path takes a table [n, width], labels [n] and `trains_on`, bool [fits, n], in which one fit leaves out each
row. It yields weights [fits, width, classes] from the strongest penalty to the weakest. The rows have unit length
on average and include a constant, so one set of penalties serves every backbone. The logistic path needs the
table in principal components.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

CHUNK = 8192  # rows at a time, where a copy of all would be large


def minimise(loss: Callable[[Tensor], Tensor], start: Tensor, steps: int) -> Tensor:
    point = start.clone(memory_format=torch.contiguous_format).requires_grad_()
    optimiser = torch.optim.LBFGS(
        [point], max_iter=steps, history_size=8, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        value = loss(point)
        (point.grad,) = (gradient.contiguous() for gradient in torch.autograd.grad(value, point))
        return value.detach()

    optimiser.step(closure)
    return point.detach()


def class_counts(labels: Tensor, classes: int, trains_on: Tensor) -> Tensor:
    """[fits, 1, classes], at least 1."""
    return torch.stack([labels[rows].bincount(minlength=classes) for rows in trains_on]).clamp(min=1)[:, None]


def ridge_path(table: Tensor, labels: Tensor, classes: int, trains_on: Tensor) -> Iterator[Tensor]:
    """Least squares on one-hot targets over the root of the class size, which gives a rare class its say."""
    grams = torch.zeros(len(trains_on), table.shape[1], table.shape[1])
    sums = torch.zeros(len(trains_on), classes, table.shape[1])
    for gram, total, rows in zip(grams, sums, trains_on, strict=True):
        for chunk in (~rows).nonzero()[:, 0].split(CHUNK):
            held_out = table[chunk]
            gram.addmm_(held_out.T, held_out)
            total.index_add_(0, labels[chunk], held_out)
    for totals in (grams, sums):  # from what each fit leaves out to what it trains on
        torch.sub(totals.sum(dim=0), totals, out=totals)
    targets = sums.mT / class_counts(labels, classes, trains_on).sqrt()
    floor = 1e-4 * grams[-1].diagonal()  # covers the rounding in those sums
    for penalty in (10, 3, 1, 0.3, 0.1, 0.03, 0.01):
        factors = (torch.linalg.cholesky(gram + (floor + penalty).diag()) for gram in grams)
        yield torch.stack(
            [target.cholesky_solve(factor) for target, factor in zip(targets, factors, strict=True)]
        )


def logistic_path(components: Tensor, labels: Tensor, classes: int, trains_on: Tensor) -> Iterator[Tensor]:
    """Softmax regression with the log class sizes added in training alone (Menon et al., arXiv:2007.07314)."""
    offsets = class_counts(labels, classes, trains_on).log().mT
    targets = torch.where(trains_on, labels, -100)  # cross_entropy ignores -100
    curvature = 0.03 * components.square().sum(dim=0)

    def solve(penalty: float, start: Tensor) -> Tensor:
        scale = (curvature + penalty).rsqrt()  # with it, L-BFGS needs tens of steps rather than hundreds

        def loss(scaled: Tensor) -> Tensor:
            weights = scaled * scale
            logits = weights @ components.T + offsets
            return (
                functional.cross_entropy(logits, targets, reduction="sum")
                + penalty / 2 * weights.square().sum()
            )

        return minimise(loss, start / scale, steps=25) * scale

    weights = torch.zeros(len(trains_on), classes, components.shape[1])
    for penalty in (1, 0.1, 0.01, 0.001):
        weights = solve(penalty, weights)
        yield weights.mT
