"""Stratified assignment of pictures to parts or folds, which never breaks a group."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate

import numpy as np

PARTS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
OPEN, LEFT_OUT = -1, -2  # in place of a part
UNTESTED = -1  # in place of a fold


@dataclass(frozen=True, eq=False)
class Split:
    """Ascending int64 indices into a PictureSet. A picture left out because it would leak is in none."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @classmethod
    def of(cls, parts: np.ndarray) -> Split:
        return cls(*(np.flatnonzero(parts == part) for part in (TRAIN, VAL, TEST)))


def in_turns(pictures: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """The first picture of each kind, then the second of each, and so on. Both arrays are [n]."""
    by_kind, turns = np.argsort(kinds, kind="stable"), np.empty(len(kinds), np.int64)
    turns[by_kind] = np.arange(len(kinds)) - np.searchsorted(kinds[by_kind], kinds[by_kind])
    return pictures[np.argsort(turns, kind="stable")]


def part_sizes(count: int, fractions: Sequence[Fraction]) -> list[int]:
    """The boundaries are the cumulative fractions times `count`, rounded half up. The first is at least 1."""
    ends = [max(math.floor(end * count + Fraction(1, 2)), min(count, 1)) for end in accumulate(fractions)]
    return np.diff([0, *ends]).tolist()


def assign_parts(
    labels: np.ndarray, groups: np.ndarray, fractions: Sequence[Fraction], order: np.ndarray
) -> np.ndarray:
    """TRAIN, VAL or TEST for each picture, taking those of each class in `order`, a permutation."""
    counts = np.bincount(labels)
    targets = np.array([part_sizes(count, fractions) for count in counts.tolist()]).reshape(-1, 3)
    if fractions[TEST] and not targets[:, TEST].any():  # every class is tiny
        for label in np.flatnonzero(counts > 1):
            targets[label, VAL if targets[label, VAL] else TRAIN] -= 1
            targets[label, TEST] += 1
    parts = _stratify(labels, groups, targets, order)
    for part in (TRAIN, TEST):
        for label in np.flatnonzero(targets[:, part] * (np.bincount(labels, parts == part) == 0)):
            _lend_group(int(label), part, parts, labels, groups)
    return parts


def assign_folds(labels: np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """The fold of each picture: stratified, with groups whole. Given groups enough, none is empty."""
    targets = np.zeros((labels.max() + 1, folds), np.int64)
    np.add.at(targets, (np.sort(labels), np.arange(len(labels)) % folds), 1)
    assigned = _stratify(labels, groups, targets, np.random.default_rng(seed).permutation(len(labels)))
    for empty in np.flatnonzero(np.bincount(assigned, minlength=folds) == 0):
        ids, first, sizes = np.unique(groups, return_index=True, return_counts=True)
        has_company = np.bincount(assigned[first])[assigned[first]] > 1
        if has_company.any():
            assigned[groups == ids[has_company][sizes[has_company].argmin()]] = empty
    return assigned


def _stratify(labels: np.ndarray, groups: np.ndarray, targets: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Come close to `targets`, [classes, parts]: place groups, largest first, then fill up with the rest."""
    by_class = order[np.argsort(labels[order], kind="stable")]
    parts = np.empty(len(labels), np.int64)
    parts[by_class] = _runs(targets)
    _, group_ids, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    alone = group_sizes[group_ids] == 1

    members = defaultdict(list)
    for picture in order[~alone[order]].tolist():
        members[group_ids[picture]].append(picture)
    wanted, room = targets.tolist(), targets.tolist()
    open_parts = np.flatnonzero(targets.any(axis=0)).tolist()
    for pictures in sorted(members.values(), key=len, reverse=True):
        counts = Counter(labels[pictures].tolist()).items()
        part = parts[min(pictures)]  # where its first picture falls, if the whole group fits there
        if any(count > room[label][part] for label, count in counts):
            # The rise in the squared miss of the targets, relative to their size.
            costs = {
                part: sum(
                    n * (n - 2 * room[label][part]) / max(wanted[label][part], 0.1) for label, n in counts
                )
                for part in open_parts
            }
            fitting = [part for part in open_parts if all(n <= room[label][part] for label, n in counts)]
            part = min(fitting or open_parts, key=costs.__getitem__)
        parts[pictures] = part
        for label, count in counts:
            room[label][part] -= count

    # Where a group overfilled one part, the others share the shortfall.
    ends = np.maximum(room, 0).cumsum(axis=1)
    singles = np.bincount(labels[alone], minlength=len(targets))[:, None]
    ends = (2 * ends * singles + ends[:, -1:]) // np.maximum(2 * ends[:, -1:], 1)
    parts[by_class[alone[by_class]]] = _runs(np.diff(ends, prepend=0))
    return parts


def _runs(sizes: np.ndarray) -> np.ndarray:
    """The part of each picture in class order, from [classes, parts] sizes."""
    return np.repeat(np.tile(np.arange(sizes.shape[1]), len(sizes)), sizes.ravel())


def _lend_group(label: int, part: int, parts: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> None:
    """Move a small group with this class into `part`, unless that takes a class's last training picture."""
    if (parts[labels == label] == part).any():
        return
    ids, sizes = np.unique(groups[np.isin(groups, groups[labels == label])], return_counts=True)
    for group in ids[np.argsort(sizes, kind="stable")]:
        moved = groups == group
        if part == TRAIN or np.isin(labels[moved], labels[(parts == TRAIN) & ~moved]).all():
            parts[moved] = part
            return
