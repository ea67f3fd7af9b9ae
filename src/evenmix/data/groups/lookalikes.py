"""The rule that joins pictures of one thing, and keeps apart different things in one scene.

Two pictures are look-alikes if they are much closer to each other than to the other things near them: in
appearance, or in their detail once it is aligned. That needs a count of things, so a crowd of nearly equal
pictures is settled first. It is one thing, unless it shows different things; then it is a scene, such as a
conveyor or a form, and its pictures are measured against each other.
"""

from typing import NamedTuple

import numpy as np

from evenmix.data.groups.alignment import align, differ_in_places, turn_invariants
from evenmix.data.groups.neighbours import NEIGHBOURS, Neighbours, nearest_things
from evenmix.data.groups.partitions import connect
from evenmix.data.groups.signatures import Signatures
from evenmix.data.rows import Rows
from evenmix.hardware import exact_float32

APPEARANCE_AXES, INVARIANT_AXES = 128, 48
# The most that a pair's distance may be of the distance to other things.
APPEARANCE_RATIO, SCENE_RATIO, MISMATCH_RATIO = 0.75, 0.55, 0.5
CLOSE = 0.87  # of that most; looser pairs only make small groups
MAX_MISMATCH = 0.2  # of look-alikes by their detail
SAME_VIEW = 0.1  # the mismatch under which pictures form a crowd
RESAMPLING = 0.02  # a mismatch that says nothing of the pictures
CANDIDATES = 5  # to align a picture with, from each kind of feature
CROWD_SHARE, MIN_CROWD = 1 / 6, 3  # of a class, and pictures
STRAYS = 2  # pictures of one thing that may have a wrong label
LARGE_CROWD = 30  # pictures
OUTSIDE_SHARE = 0.1  # the most of a class that lies in no crowd, if its camera is fixed
JUDGED_PAIRS, DIFFERING_SHARE = 64, 0.7
MAX_PIECE = 12  # pictures in a small group


class Lookalikes(NamedTuple):
    """Each is [n], and names the lowest picture of the set that a picture is in."""

    copies: np.ndarray  # without those that only share a scene
    groups: np.ndarray
    scenes: np.ndarray  # -1 outside any


@exact_float32()
def find_lookalikes(files: Signatures, copy_pairs: np.ndarray, stated: np.ndarray) -> Lookalikes:
    """For distinct files, with their `stated` groups. Without appearances, only those and copies are joined."""
    count, labels, squares, appearances = len(files), files.labels, files.squares, files.appearances
    copies = connect(count, copy_pairs)
    if appearances is None or not copies.any():
        # With look-alikes left free, a class is at least not lost to one long run of near copies.
        scenes = _scenes(_crowds(copies, labels), labels, copy_pairs, squares, untestable_too=True)
        copies = np.where(scenes < 0, copies, np.arange(count))
        return Lookalikes(copies, _merged(copies, stated), scenes)

    near = nearest_things(appearances, copies, APPEARANCE_AXES)
    by_detail, same_view = _by_detail(
        squares, [near, nearest_things(turn_invariants(squares), copies, INVARIANT_AXES)]
    )
    views = np.concatenate([copy_pairs, by_detail, same_view])
    of_views = connect(count, views)
    crowds = _crowds(of_views, labels)
    scenes = _scenes(crowds, labels, views, squares)
    copies = np.where(scenes < 0, copies, np.arange(count))
    # Past NEIGHBOURS pictures, the neighbours of each would all be of the same thing.
    is_burst = (crowds >= 0) | (np.bincount(of_views)[of_views] > NEIGHBOURS)
    things = np.where(is_burst & (scenes < 0), of_views, copies)
    if is_burst.any():
        near = nearest_things(appearances, things, APPEARANCE_AXES)
    close, loose = _by_appearance(near, things, labels, scenes)
    # All the pictures of a scene share their detail, so that says nothing there.
    is_in_scene = scenes[by_detail[:, 0]] >= 0
    close = np.concatenate([by_detail[~is_in_scene], close])
    groups = _join(things, stated, close, labels, scenes)
    # Loose links complete a small group or place a single picture, but would chain one bottle to the next.
    groups = _pieces(groups, loose, np.full(count, MAX_PIECE))
    is_single, first = np.bincount(groups)[groups] == 1, loose[:, 0]
    of_singles = loose[is_single[first]]
    nearest = of_singles[np.unique(of_singles[:, 0], return_index=True)[1]]
    return Lookalikes(copies, _merged(groups, connect(count, nearest)), scenes)


def _by_detail(squares: Rows | np.ndarray, near: list[Neighbours]) -> tuple[np.ndarray, np.ndarray]:
    """Pairs [m, 2] that fit far better than their farthest neighbours do, and pairs that fit all but exactly."""
    everyone = np.arange(len(squares))
    partners, mismatch = align(squares, everyone, np.hstack([one.pictures[:, :CANDIDATES] for one in near]))
    pairs, mismatch = (
        _pairs(everyone, partners)[mismatch.ravel() < MAX_MISMATCH],
        mismatch[mismatch < MAX_MISMATCH],
    )
    if not len(pairs):
        return pairs, pairs
    matched, ends = np.unique(pairs, return_inverse=True)
    far = align(squares, matched, np.hstack([one.pictures[matched, -2:] for one in near]))
    usual = np.median(far.mismatch, axis=1)[ends.reshape(-1, 2)].min(axis=1)  # low for plain shapes
    same_view = [pairs[mismatch < SAME_VIEW], _pairs(matched, far.partners)[far.mismatch.ravel() < SAME_VIEW]]
    return pairs[mismatch.clip(min=RESAMPLING) < MISMATCH_RATIO * usual], np.concatenate(same_view)


def _by_appearance(
    near: Neighbours, things: np.ndarray, labels: np.ndarray, scenes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Close pairs [m, 2] and loose ones, each in order of their distance.

    The yardstick is the farthest neighbour, or that a third of the way through the picture's class or scene.
    So the pictures of a rare class are not joined merely because nothing else looks like them.
    """
    kinds = np.where(scenes < 0, labels + len(labels), scenes)
    rank = np.bincount(kinds[np.unique(things)], minlength=kinds.max() + 1)[kinds] // 3
    is_kin = kinds[near.pictures] == kinds[:, None]
    is_within = is_kin.cumsum(axis=1) - is_kin < rank.clip(min=1)[:, None]
    reach = (near.distances * is_within).max(axis=1, initial=1e-3) * np.where(
        scenes < 0, APPEARANCE_RATIO, SCENE_RATIO
    )
    ratios = (near.distances / np.minimum(reach[:, None], reach[near.pictures])).ravel()
    order = np.flatnonzero(ratios < 1)[ratios[ratios < 1].argsort(kind="stable")]
    pairs = _pairs(np.arange(len(labels)), near.pictures)[order]
    return pairs[ratios[order] < CLOSE], pairs[ratios[order] >= CLOSE]


def _pairs(pictures: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """[n * m, 2], from a row of m partners for each picture."""
    return np.stack([pictures.repeat(partners.shape[1]), partners.ravel()], axis=1)


def _crowds(sets: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`sets`, with -1 for those too small to be a crowd."""
    sizes = np.bincount(sets)
    is_crowd = (sizes >= MIN_CROWD) & (np.bincount(sets, _shares(sets, labels) > CROWD_SHARE) > 0)
    return np.where(is_crowd[sets], sets, -1)


def _shares(sets: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each picture, the share of its class that lies in its set."""
    _, cells, sizes = np.unique(sets * (labels.max() + 1) + labels, return_inverse=True, return_counts=True)
    return sizes[cells] / np.bincount(labels)[labels]


def _is_mixed(labels: np.ndarray) -> bool:
    return len(labels) - int(np.bincount(labels).max()) > STRAYS


def _scenes(
    crowds: np.ndarray,
    labels: np.ndarray,
    pairs: np.ndarray,
    squares: Rows | np.ndarray,
    untestable_too: bool = False,
) -> np.ndarray:
    """`crowds`, with -1 for those that show one thing."""
    is_large = (crowds >= 0) & (np.bincount(crowds + 1)[crowds + 1] > LARGE_CROWD)
    shares = _shares(crowds + 1, labels)
    is_crowded = np.bincount(labels, crowds < 0) <= np.maximum(STRAYS, OUTSIDE_SHARE * np.bincount(labels))
    uniform_classes = len(np.unique(labels[is_large & (shares > 0.4) & is_crowded[labels]]))
    if uniform_classes >= max(2, len(np.unique(labels)) / 2):  # that is how this set's classes look
        return crowds
    scenes, crowd_of_pair = crowds.copy(), crowds[pairs[:, 0]]
    for crowd in np.unique(crowds[crowds >= 0]):
        members, inner = crowds == crowd, pairs[crowd_of_pair == crowd]
        is_whole_class = is_large[members].all() and shares[members].max() == 1
        if _is_mixed(labels[members]) or (untestable_too and is_whole_class):
            continue
        across = labels[inner[:, 0]] != labels[inner[:, 1]]
        judged = np.union1d(
            np.flatnonzero(across)[:JUDGED_PAIRS], np.arange(len(inner))[:: len(inner) // JUDGED_PAIRS + 1]
        )
        differ = differ_in_places(squares, inner[judged])
        if differ.mean() < DIFFERING_SHARE and not differ[across[judged]].any():
            scenes[members] = -1
    return scenes


def _join(
    things: np.ndarray, stated: np.ndarray, pairs: np.ndarray, labels: np.ndarray, scenes: np.ndarray
) -> np.ndarray:
    """Connect `things` and `stated` groups by `pairs`. Cut a crowd that is a chain of different things."""
    things = _merged(things, stated)
    groups = _merged(things, connect(len(things), pairs))
    is_stated = np.bincount(stated)[stated] > 1
    chains, limits = _crowds(groups, labels), np.zeros(len(groups), np.int64)
    for chain in np.unique(chains[chains >= 0]):
        members = chains == chain
        is_varied = _is_mixed(labels[members]) or len(np.unique(things[members & is_stated])) > STRAYS
        if (scenes[members] >= 0).any() or (is_varied and members.sum() > NEIGHBOURS):
            limits[members] = max(MAX_PIECE, members.sum() // 50)
    is_limited = limits[pairs[:, 0]] > 0
    return np.where(limits > 0, _pieces(things, pairs[is_limited], limits), groups)


def _merged(sets: np.ndarray, others: np.ndarray) -> np.ndarray:
    return connect(len(sets), _pairs(np.arange(len(sets)), np.stack([sets, others], axis=1)))


def _pieces(things: np.ndarray, pairs: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Take `pairs` in turn, but for those that would give a picture a group larger than its limit."""
    sizes, leaders = np.bincount(things, minlength=len(things)).tolist(), things.tolist()

    def leader(picture: int) -> int:
        while leaders[picture] != picture:
            picture = leaders[picture]
        return picture

    for pair in pairs.tolist():
        low, high = sorted(map(leader, pair))
        if low != high and sizes[low] + sizes[high] <= limits[low]:
            leaders[high] = low
            sizes[low] += sizes[high]
    return np.array([leader(picture) for picture in range(len(things))])
