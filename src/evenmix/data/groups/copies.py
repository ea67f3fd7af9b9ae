"""Near duplicates (resized, re-encoded, mirrored) from thumbnails, in time and memory near linear.

Hashing proposes pairs whose coarse structure agrees. A pair is accepted when its thumbnails differ little
anywhere, and little compared with the fine detail that they hold: two plain skies share their gradient,
but not their detail.
"""

import numpy as np

from evenmix.data.pixels.store import THUMBNAIL_SIDE
from evenmix.data.rows import Rows, chunks

FREQUENCIES = 8  # per axis, in the descriptor
TABLES, HASH_BITS, NEIGHBOURS = 16, 32, 3
MIN_COSINE = 0.95
# Copies meet one of these: the largest difference at any pixel (of 255), and the share of detail that
# differs. The first admits heavy compression, the second a tint or a watermark.
TOLERANCES = [(24, 0.5), (60, 0.2)]
CHUNK = 2048


def near_pairs(thumbnails: Rows | np.ndarray) -> np.ndarray:
    """The near duplicates, [m, 2]."""
    descriptors = np.empty((len(thumbnails), FREQUENCIES, FREQUENCIES), np.float32)
    for rows in chunks(len(thumbnails), CHUNK):
        descriptors[rows] = _describe(thumbnails[rows])
    candidates = _propose(descriptors)
    accepted = np.empty(len(candidates), bool)
    for rows in chunks(len(candidates), CHUNK):
        pairs, mirrored = candidates[rows, :2], candidates[rows, 2] == 1
        left, right = thumbnails[pairs[:, 0]], thumbnails[pairs[:, 1]]
        right[mirrored] = right[mirrored, :, ::-1]
        accepted[rows] = _are_copies(left, right)
    return candidates[accepted, :2]


def _describe(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors of low DCT coefficients, [n, vertical, horizontal], weighted to count about equally."""
    frequencies = np.arange(FREQUENCIES)
    basis = np.cos(np.pi * np.outer(frequencies, np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE)
    coefficients = basis @ _grey(thumbnails) @ basis.T * np.hypot(*np.meshgrid(frequencies, frequencies))
    return coefficients / (np.linalg.norm(coefficients, axis=(1, 2), keepdims=True) + 1e-3)


def _propose(descriptors: np.ndarray) -> np.ndarray:
    """[m, 3]: two pictures, and whether one is mirrored. They are neighbours in the order of some hash."""
    count = len(descriptors)
    mirror_signs = np.resize(np.array([1, -1], np.float32), FREQUENCIES)
    vectors = np.concatenate([descriptors, descriptors * mirror_signs]).reshape(2 * count, -1)
    random = np.random.default_rng(0)
    found = []
    for _ in range(TABLES):
        planes = random.standard_normal((vectors.shape[1], HASH_BITS), np.float32)
        order = np.argsort(np.packbits(vectors @ planes > 0, axis=1).view(">u4")[:, 0], kind="stable")
        ordered = vectors[order]
        for step in range(1, NEIGHBOURS + 1):
            close = np.flatnonzero(np.einsum("ij,ij->i", ordered[:-step], ordered[step:]) > MIN_COSINE)
            sides, ends = np.divmod([order[close], order[close + step]], count)
            found.append((ends.min(axis=0) * count + ends.max(axis=0)) * 2 + (sides[0] != sides[1]))
    pairs, mirrored = np.divmod(np.unique(np.concatenate(found)), 2)
    first, second = np.divmod(pairs, count)
    return np.stack([first, second, mirrored], axis=1)[first != second]


def _are_copies(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    difference = (np.maximum(left, right) - np.minimum(left, right)).max(axis=(1, 2, 3))
    one, other = _detail(left), _detail(right)
    mismatch, detail = _norm(one - other), np.minimum(_norm(one), _norm(other))
    return np.any([(difference <= most) & (mismatch < share * detail) for most, share in TOLERANCES], axis=0)


def _grey(thumbnails: np.ndarray) -> np.ndarray:
    return thumbnails.astype(np.float32) @ np.array([0.299, 0.587, 0.114], np.float32)


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    """The Laplacian, which is zero on any smooth gradient."""
    grey = _grey(thumbnails)
    return np.diff(grey, 2, axis=1)[:, :, 1:-1] + np.diff(grey, 2, axis=2)[:, 1:-1]


def _norm(maps: np.ndarray) -> np.ndarray:
    return np.linalg.norm(maps, axis=(1, 2))
