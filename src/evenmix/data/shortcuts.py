"""Classes that the files give away by their size, shape or format, whatever the pictures show."""

import numpy as np

BINS = 12  # of equal count, for a size or a shape
TELLING = 0.75  # the balanced accuracy of one class against the rest, less two standard errors


def find_shortcuts(headers: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> dict[str, list[int]]:
    """For each trait that tells any, the classes that it tells from the others. `headers` are `store.HEADER`."""
    one_each = np.unique(np.stack([groups, labels]), axis=1, return_index=True)[1]
    headers, labels = headers[one_each], labels[one_each]
    width, height = headers["width"].astype(float), headers["height"].astype(float)
    traits = {
        "size": _binned(width * height, labels),
        "shape": _binned(np.log(width / height).round(2), labels),
        "file format": np.unique(np.char.replace(headers["format"], b"MPO", b"JPEG"), return_inverse=True)[1],
    }
    told = {trait: _told_apart(bins, labels) for trait, bins in traits.items()}
    return {trait: classes for trait, classes in told.items() if classes}


def _binned(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Classes count equally in the quantiles, so a rare one can have bins to itself."""
    weights = 1 / np.bincount(labels)[labels]
    bins = max(BINS, 2 * len(np.unique(labels)))
    edges = np.unique(
        np.quantile(values, np.linspace(0, 1, bins + 1), method="inverted_cdf", weights=weights)
    )
    return np.searchsorted(edges, values)


def _told_apart(bins: np.ndarray, labels: np.ndarray) -> list[int]:
    """Call each picture by whether, without it, its bin holds more of the class's share than of the others'."""
    inside = np.zeros((labels.max() + 1, bins.max() + 1))
    np.add.at(inside, (labels, bins), 1)
    outside = inside.sum(axis=0) - inside
    sizes, others = inside.sum(axis=1, keepdims=True), outside.sum(axis=1, keepdims=True)
    # A picture that is alone in its bin is called neither, and counts half.
    found = (inside * (1 + np.sign((inside - 1) * others - outside * (sizes - 1))) / 2).sum(axis=1)
    cleared = (outside * (1 + np.sign((outside - 1) * sizes - inside * (others - 1))) / 2).sum(axis=1)
    counts = np.hstack([sizes, others]).T + 2
    recalls = (np.stack([found, cleared]) + 1) / counts
    errors = np.sqrt((recalls * (1 - recalls) / counts).sum(axis=0)) / 2
    return np.flatnonzero(recalls.mean(axis=0) - 2 * errors > TELLING).tolist()
