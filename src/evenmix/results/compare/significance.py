"""Intervals for the difference in balanced accuracy between two settings, paired seed by seed.

Seeds test the same pictures again, so their differences are correlated, and the variance of their mean is

    (sample variance over seeds) / seeds  +  (covariance between two seeds).

The first term is known only from the few seeds and gets Student's quantile. The second does not shrink with
more seeds; it is known from many pictures and gets the normal quantile. Weighting each term by its own
quantile (Banerjee, 1961) keeps the level with three seeds, where Satterthwaite's degrees of freedom do not.
"""

import numpy as np
from scipy.special import ndtri, stdtrit

from evenmix.data.groups.partitions import count_groups

CONFIDENCE = 0.95  # that all the intervals of one table hold together


def margin_from_pictures(
    gains: np.ndarray,
    labels: np.ndarray,
    comparisons: int,
    group_size: float = 1.0,
    groups: np.ndarray | None = None,
) -> float:
    """Half the width of the interval. With one seed it covers the choice of test pictures alone.

    `gains` [seeds, pictures] is 1 where only the setting is right, -1 where only the baseline is, 0 where
    they agree and NaN where that seed did not test the picture. Each picture is tested at least once, and
    `labels` [pictures] count from 0 without gaps. Pictures with one number in `groups` [pictures] may err
    together. Where those are not known, `group_size` pictures are taken to be worth only one.
    """
    seeds, tested, class_sizes = len(gains), ~np.isnan(gains), np.bincount(labels)
    gains = np.where(tested, gains, 0)
    counts = np.array([np.bincount(labels, row) for row in tested])  # [seeds, classes]
    class_weights = 1 / (counts.clip(1) * (counts > 0).sum(axis=1, keepdims=True))
    weights = tested * class_weights[:, labels]  # each row adds up to 1
    class_means = np.bincount(labels, (weights * gains).sum(axis=0)) / np.bincount(
        labels, weights.sum(axis=0)
    )
    bessel = np.sqrt(class_sizes / (class_sizes - 1).clip(1))
    residuals = weights * (gains - class_means[labels]) * bessel[labels]
    if groups is not None:
        residuals = np.array([np.bincount(groups, row) for row in residuals])
    within_seeds = (residuals**2).sum()
    if seeds == 1:
        lasting = within_seeds
    else:
        lasting = max((residuals.sum(axis=0) ** 2).sum() - within_seeds, 0) / (seeds * (seeds - 1))
    class_groups = class_sizes if groups is None else count_groups(groups, labels)
    lasting = group_size * (lasting + _one_disagreement(class_groups))
    return _margin((weights * gains).sum(axis=1), 1 / seeds, lasting, comparisons)


def margin_from_scores(
    differences: np.ndarray, class_sizes: np.ndarray, share: float, comparisons: int
) -> float:
    """The same from each seed's score alone, where two or more seeds each drew `share` of the pictures anew.

    The covariance cannot be measured then, and is taken from the overlap (Nadeau and Bengio, 2003).
    """
    factor = 1 / len(differences) + share / (1 - share)
    return _margin(differences, factor, _one_disagreement(class_sizes) / len(differences), comparisons)


def _one_disagreement(class_sizes: np.ndarray) -> float:
    """The variance that one more disputed picture would add: a few that agree do not prove there is none."""
    return float(np.mean(1 / (len(class_sizes) * class_sizes) ** 2))


def _margin(differences: np.ndarray, seed_factor: float, picture_variance: float, comparisons: int) -> float:
    quantile = (1 + CONFIDENCE ** (1 / comparisons)) / 2  # Šidák
    square = ndtri(quantile) ** 2 * picture_variance
    if len(differences) > 1:
        square += stdtrit(len(differences) - 1, quantile) ** 2 * differences.var(ddof=1) * seed_factor
    return float(np.sqrt(square))
