"""95% intervals for accuracy, recall and balanced accuracy, when test pictures may come in groups.

The lower end is found by imagining one more group of pictures, like the one that weighs most but all wrong,
and reading a quantile off the beta distribution with the mean and variance that the score then has. The upper
end mirrors it. For independent pictures of one class this is exactly the Clopper-Pearson interval; Fay and
Feuer (1997) extend the exact Poisson interval to weighted sums by the same step.
"""

import numpy as np
from scipy.special import betaincinv

TAIL = 0.025


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> list[float]:
    return balanced_accuracy_interval(correct, np.zeros(len(correct), int), groups)


def balanced_accuracy_interval(correct: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> list[float]:
    """For the mean recall of the classes in `labels`. All three arrays are [pictures]."""
    labels, groups = (np.unique(values, return_inverse=True)[1] for values in (labels, groups))
    return [_lower_end(correct, labels, groups), 1 - _lower_end(~correct, labels, groups)]


def _lower_end(correct: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    if not correct.any():
        return 0.0
    sizes = np.bincount(labels)
    harm = np.bincount(labels, correct) / sizes / (sizes + 1)  # what one more mistake takes off each recall
    imagined = labels[groups == np.bincount(groups, harm[labels]).argmax()]
    mean, variance = _mean_and_variance(
        np.append(correct, np.zeros_like(imagined)),
        np.append(labels, imagined),
        np.append(groups, np.full_like(imagined, groups.max() + 1)),
    )
    trials = mean * (1 - mean) / variance + 1
    return float(betaincinv(mean * trials, (1 - mean) * trials, TAIL))


def _mean_and_variance(correct: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The mean recall, and its variance with whole groups as the independent draws."""
    sizes = np.bincount(labels)
    recalls = np.bincount(labels, correct) / sizes
    mean = recalls.mean()
    _, cell, cell_sizes = np.unique(groups * len(sizes) + labels, return_inverse=True, return_counts=True)
    others = 1 - cell_sizes[cell] / sizes[labels]  # the share of a picture's class that lies in other groups
    # A group pulls its class's recall towards itself, which hides spread: undo that. A class
    # of one group shows no spread at all, so it is measured against the mean of all classes.
    residuals = np.divide(correct - recalls[labels], np.sqrt(others), out=correct - mean, where=others > 0)
    totals = np.bincount(groups, residuals / sizes[labels] / len(sizes))
    return mean, max(float(totals @ totals), 1e-12)  # groups that span classes can cancel exactly
