"""The labels at one moment: the data's own, with the table's on top, and what they leave for the random share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evenmix.data.pictures import PictureSet
from evenmix.data.sources.naming import spelling
from evenmix.data.sources.reading import CHOSEN, NO_LABEL, RANDOM, SKIPPED
from evenmix.labelling.table import Mark

RANDOM_SHARE = 0.2  # of the groups, and of the pictures shown


@dataclass(frozen=True, eq=False)
class State:
    """Each array but `train` is [pictures]."""

    classes: list[str]
    labels: np.ndarray  # into `classes`; -1 for none
    picked: np.ndarray
    is_reserved: np.ndarray  # for the random share, with all of its group
    train: np.ndarray  # the pictures that the head learns from, the chosen ones last and in their order

    @property
    def is_open(self) -> np.ndarray:
        return (self.labels < 0) & (self.picked != SKIPPED)


def drawing_order(pictures: PictureSet) -> np.ndarray:
    """The pictures, group by group, in an order that is random and yet the same at each start."""
    by_digest = np.argsort(pictures.signatures.digests, kind="stable")
    groups = pictures.groups[by_digest]
    first = by_digest[np.unique(groups, return_index=True)[1]]
    # A large group's first digest is low, so its lot comes from other digits.
    lots = np.array([pictures.digests[one][16:] for one in first])
    return by_digest[np.argsort(lots[groups], kind="stable")]


def state_of(
    pictures: PictureSet,
    marks: Mapping[int, Mark],
    named: Sequence[str],
    order: np.ndarray,
    is_tested: np.ndarray,
) -> State:
    """`named` classes come first. `order` is the `drawing_order`, and `is_tested` marks a given test part."""
    relabelled = {picture: mark.label for picture, mark in marks.items() if mark.label}
    own = np.unique(np.delete(pictures.labels, list(relabelled)))
    classes, number = _classes(
        named, {*relabelled.values(), *(pictures.classes[one] for one in own)} - {NO_LABEL}
    )
    labels = np.array([number.get(name, -1) for name in pictures.classes])[pictures.labels]
    labels[list(relabelled)] = [number[label] for label in relabelled.values()]
    marked, picked = np.fromiter(marks, np.int64, len(marks)), np.full(len(pictures), "", "U7")
    picked[marked] = [mark.picked for mark in marks.values()]
    is_reserved = _reserved(pictures.groups, order, labels >= 0, picked == RANDOM)
    is_chosen, is_learnt = picked == CHOSEN, (labels >= 0) & ~is_reserved & ~is_tested
    in_order = np.concatenate([order[~is_chosen[order]], marked[is_chosen[marked]]])
    return State(classes, labels, picked, is_reserved, in_order[is_learnt[in_order]])


def _classes(named: Sequence[str], used: Collection[str]) -> tuple[list[str], dict[str, int]]:
    """Spelt as the labels have them, and the number of each label that is `used`."""
    by_spelling = {spelling(name): name for name in [*named, *sorted(used)]}
    numbers = {one: number for number, one in enumerate(by_spelling)}
    return list(by_spelling.values()), {name: numbers[spelling(name)] for name in used}


def _reserved(
    groups: np.ndarray, order: np.ndarray, is_labelled: np.ndarray, is_random: np.ndarray
) -> np.ndarray:
    """The first groups to be drawn, but for those that have a label from elsewhere."""
    drawn = groups[order][np.diff(groups[order], prepend=-1) != 0]
    is_reserved = np.zeros(groups.max() + 1, bool)
    is_reserved[drawn[: round(RANDOM_SHARE * len(drawn))]] = True
    is_reserved[groups[is_labelled & ~is_random]] = False
    is_reserved[groups[is_random]] = True
    return is_reserved[groups]
