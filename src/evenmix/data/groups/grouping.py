"""From the pictures' signatures to their groups: copies, stated groups and look-alikes, joined."""

from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_128_hexdigest

from evenmix.data.groups.copies import near_pairs
from evenmix.data.groups.lookalikes import find_lookalikes
from evenmix.data.groups.partitions import connect, joined
from evenmix.data.groups.signatures import Signatures
from evenmix.data.groups.stated import choose_ids
from evenmix.data.rows import RowStore

VERSION = "1"  # change it whenever the same pictures would get other groups


@dataclass(frozen=True, eq=False)
class Grouping:
    """Each array has a number per picture, counted from 0 in the pictures' order, that a set shares."""

    copies: np.ndarray  # exact and near
    certain: np.ndarray  # copies and stated groups
    groups: np.ndarray  # those and look-alikes
    scenes: np.ndarray  # different things in one scene; -1 outside any
    sources: list[str]  # of the stated groups
    passed_over: list[str]  # sources that would leave a class too few groups


def group_pictures(signatures: Signatures) -> Grouping:
    if not len(signatures):
        none = np.empty(0, np.int64)
        return Grouping(none, none, none, none, [], [])
    stated, sources, passed_over = choose_ids(signatures.ids, signatures.labels)
    # Each content once and in the order of the digests, so that no name or order of the files has a say.
    by_label = np.argsort(signatures.labels, kind="stable")
    digests, first = np.unique(signatures.digests[by_label], return_index=True)
    content, distinct = np.searchsorted(digests, signatures.digests), signatures.take(by_label[first])
    of_stated = connect(len(distinct), content[stated])

    def compute(_: list[int]) -> list[np.ndarray]:
        return [np.stack(find_lookalikes(distinct, near_pairs(distinct.thumbnails), of_stated))[None]]

    key = xxh3_128_hexdigest(b"".join(part.tobytes() for part in (digests, distinct.labels, of_stated)))
    store = RowStore("groups", f"{VERSION} {distinct.appearances is None}", (3, len(distinct)), np.int64)
    copies, groups, scenes = store.rows([key], compute)[0][:, content]
    return Grouping(
        joined(copies), joined(copies, of_stated[content]), joined(groups), scenes, sources, passed_over
    )


def seen_among(learnt: Signatures, tested: Signatures) -> tuple[np.ndarray, np.ndarray]:
    """Which of the `tested` pictures are copies of `learnt` ones, and which share a group with one."""
    grouping, count = group_pictures(learnt.followed_by(tested)), len(learnt)
    is_copy, is_seen = (np.isin(sets[count:], sets[:count]) for sets in (grouping.copies, grouping.groups))
    return is_copy, is_seen
