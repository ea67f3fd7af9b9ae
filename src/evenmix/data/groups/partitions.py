"""Groups as arrays with a number per picture: linking, joining and counting them."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def connect(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` items, the lowest item that `pairs`, [m, 2], link it to."""
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    components = connected_components(links, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]


def joined(*partitions: np.ndarray) -> np.ndarray:
    """Numbers from 0, shared by any two pictures that share one in any of `partitions`, other than -1."""
    pairs = np.concatenate([equal_pairs(numbers + 1) for numbers in partitions])
    return np.unique(connect(len(partitions[0]), pairs), return_inverse=True)[1].astype(np.int64)


def equal_pairs(numbers: np.ndarray) -> np.ndarray:
    """[m, 2] links from each picture to the first with its number, unless that is 0."""
    _, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    pairs = np.stack([first[inverse], np.arange(len(numbers))], axis=1)
    return pairs[(numbers != 0) & (pairs[:, 0] != pairs[:, 1])]


def count_groups(groups: np.ndarray, labels: np.ndarray, classes: int = 0) -> np.ndarray:
    """How many groups each class has a picture in."""
    return np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0], minlength=classes)
