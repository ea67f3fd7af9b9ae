"""What is wrong with a set of pictures."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evenmix.data.groups.grouping import Grouping
from evenmix.data.groups.signatures import Signatures
from evenmix.data.groups.stated import CHOSEN, count_groups
from evenmix.data.shortcuts import find_shortcuts

logger = logging.getLogger(__name__)

# A fifth of a smaller class is under five test groups, and even a perfect score on four
# cannot show with 95% confidence that recall is above one half.
SMALL_CLASS = 25
MAX_UNREADABLE_SHARE = 0.1
TURNED_OFF = "data.group_similar is false"
NO_WEIGHTS = "the weights of resnet18.tv_in1k are not at hand, and cannot be downloaded"


@dataclass(frozen=True)
class Audit:
    """Sets of pictures are ascending indices into the PictureSet, and so into `names` and `labels`."""

    names: list[str]
    labels: list[str]
    exact_duplicates: list[list[int]]  # the same bytes
    near_duplicates: list[list[int]]  # resized, re-encoded or mirrored, with any exact copies of those
    label_conflicts: list[list[int]]  # duplicates of either kind under more than one label
    groups: list[list[int]]  # that hold more than duplicates, the largest first
    group_counts: dict[str, int]  # by class, a single picture being a group
    scenes: list[list[int]] = field(default_factory=list)  # all alike, but taken for different things
    sources: list[str] = field(default_factory=list)  # of the groups that the data states
    passed_over: list[str] = field(default_factory=list)  # sources that would leave a class too few groups
    shortcuts: dict[str, list[str]] = field(
        default_factory=dict
    )  # a trait of the files: the classes it tells
    held_out: Counter[str] = field(default_factory=Counter)  # pictures of each class in a given test part
    why_only_copies: str | None = None  # where look-alikes were not sought
    description: str = ""  # the layout that was found
    unreadable: list[tuple[str, str]] = field(default_factory=list)  # name and reason; not in the PictureSet
    unreadable_classes: list[str] = field(default_factory=list)  # with no readable picture

    @property
    def class_counts(self) -> dict[str, int]:
        counts = dict.fromkeys(self.unreadable_classes, 0) | Counter(self.labels)
        return dict(sorted(counts.items()))

    @property
    def imbalance(self) -> float:
        """Outside a given test part."""
        return imbalance(Counter(self.labels) - self.held_out)

    @property
    def small_classes(self) -> list[str]:
        """Classes with too few groups to test."""
        return [name for name in self.class_counts if self.group_counts.get(name, 0) < SMALL_CLASS]

    @property
    def obstacle(self) -> str | None:
        """Why these pictures cannot be trained or tested on, if they cannot."""
        files = len(self.names) + len(self.unreadable)
        if len(self.unreadable) > MAX_UNREADABLE_SHARE * files:
            return f"{len(self.unreadable)} of {files} files are unreadable, which is more than a tenth"
        if self.unreadable_classes:
            return f"No picture of {some_of(self.unreadable_classes)} is readable"
        return None

    @property
    def group_notes(self) -> list[str]:
        notes = []
        if self.groups:
            notes.append(
                f"Groups of related pictures: {len(self.groups):,}, with {sum(map(len, self.groups)):,} pictures; "
                f"the largest has {len(self.groups[0]):,}. A split keeps each in one part."
            )
        if inferred := [source for source in self.sources if source != CHOSEN]:
            notes.append(f"Pictures are grouped by {' and '.join(inferred)}. data.group=none turns that off.")
        return notes

    @property
    def caveats(self) -> list[str]:
        """What must stand beside any score on these pictures."""
        caveats = []
        if self.why_only_copies:
            caveats.append(
                f"Only copies were grouped, not look-alikes: {self.why_only_copies}. If several pictures show the "
                "same thing, the score is too high."
            )
        if self.passed_over:
            caveats.append(
                f"Pictures are not grouped by {' or '.join(self.passed_over)}, since a class would have too few "
                "groups. If that ties related pictures together, the score is too high: set data.group."
            )
        if self.scenes:
            sets = [f"{len(members):,} like {self.names[members[0]]}" for members in self.scenes]
            caveats.append(
                f"Much of a class looks like one picture: {some_of(sets, 3)}. These are taken for different things "
                "in one scene, such as parts before a fixed camera. If they show the same thing, the score is too "
                "high: set data.group, or add other pictures."
            )
        if self.shortcuts:
            told = [
                f"their {trait} alone tells {some_of(classes)}" for trait, classes in self.shortcuts.items()
            ]
            caveats.append(
                f"The files give classes away: {'; '.join(told)}. A model may learn that instead of what the "
                "pictures show, and fail on new ones. Collect and save all classes the same way."
            )
        return caveats

    def to_json(self) -> dict[str, Any]:
        def described(sets: list[list[int]]) -> list[list[dict[str, str]]]:
            return [[{"path": self.names[i], "label": self.labels[i]} for i in members] for members in sets]

        return {
            "format": 1,
            "description": self.description,
            "pictures": len(self.names),
            "class_counts": self.class_counts,
            "group_counts": self.group_counts,
            "imbalance": self.imbalance,
            "small_classes": self.small_classes,
            "unreadable": [{"path": name, "reason": reason} for name, reason in self.unreadable],
            "obstacle": self.obstacle,
            "exact_duplicates": described(self.exact_duplicates),
            "near_duplicates": described(self.near_duplicates),
            "label_conflicts": described(self.label_conflicts),
            "groups": described(self.groups),
            "group_sources": self.sources,
            "scenes": described(self.scenes),
            "shortcuts": self.shortcuts,
            "caveats": self.caveats,
        }

    def log(self) -> None:
        """Say in a few lines what was found. `to_json` has it all."""
        if self.unreadable:
            files = [f"{name} ({reason})" for name, reason in self.unreadable]
            logger.warning(f"Unreadable files, skipped: {len(files)}. {some_of(files, 10)}.")
        if self.exact_duplicates or self.near_duplicates:
            logger.info(
                f"Sets of duplicates: {len(self.exact_duplicates)} exact, {len(self.near_duplicates)} near. "
                "A split keeps each set in one part."
            )
        if self.label_conflicts:
            sets = [" = ".join(self.names[i] for i in members[:3]) for members in self.label_conflicts]
            logger.warning(f"Pictures under more than one label: {len(sets)}. {some_of(sets, 3)}.")
        for note in self.group_notes:
            logger.info(note)
        if self.small_classes:
            logger.warning(
                f"Too small to test well, under {SMALL_CLASS} groups: {some_of(self.small_classes)}."
            )


def audit_pictures(
    names: list[str],
    parts: list[str | None],
    classes: list[str],
    signatures: Signatures,
    grouping: Grouping,
    headers: np.ndarray,
) -> Audit:
    labels, digests = [classes[label] for label in signatures.labels], signatures.digests.tolist()
    copies, groups = _repeated(grouping.copies.tolist()), _repeated(grouping.groups.tolist())
    counts = count_groups(grouping.groups, signatures.labels, len(classes)).tolist()
    shortcuts = find_shortcuts(headers, signatures.labels, grouping.groups) if names else {}
    scenes = [members for members in _repeated(grouping.scenes.tolist()) if grouping.scenes[members[0]] >= 0]
    return Audit(
        names,
        labels,
        exact_duplicates=_repeated(digests),
        near_duplicates=[members for members in copies if len({digests[i] for i in members}) > 1],
        label_conflicts=[members for members in copies if len({labels[i] for i in members}) > 1],
        groups=sorted(
            (members for members in groups if np.ptp(grouping.copies[members])), key=len, reverse=True
        ),
        group_counts={name: count for name, count in zip(classes, counts, strict=True) if count},
        scenes=[members for members in scenes if np.ptp(grouping.groups[members])],
        sources=grouping.sources,
        passed_over=grouping.passed_over,
        shortcuts={trait: [classes[label] for label in told] for trait, told in shortcuts.items()},
        held_out=Counter(label for label, part in zip(labels, parts, strict=True) if part == "test"),
    )


def imbalance(counts: Mapping[str, int]) -> float:
    """The size of the largest class over that of the smallest that has a picture."""
    sizes = [size for size in counts.values() if size]
    return max(sizes, default=1) / min(sizes, default=1)


def some_of(items: Sequence[str], most: int = 5) -> str:
    """A list short enough for a message."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def _repeated(keys: Iterable[Hashable]) -> list[list[int]]:
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    return [members for members in positions.values() if len(members) > 1]
