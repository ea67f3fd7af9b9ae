"""What is wrong with a set of pictures."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evenmix.data.duplicates import dissolve_scenes

logger = logging.getLogger(__name__)

# A fifth of a smaller class is under five test pictures, and even a perfect score on four
# cannot show with 95% confidence that recall is above one half.
SMALL_CLASS = 25
MAX_UNREADABLE_SHARE = 0.1


@dataclass(frozen=True)
class Audit:
    """Sets of pictures are ascending indices into the PictureSet, and so into `names` and `labels`."""

    description: str  # the layout that was found
    names: list[str]
    labels: list[str]
    unreadable: list[tuple[str, str]]  # name and reason; these files are not in the PictureSet
    exact_duplicates: list[list[int]]  # the same bytes
    near_duplicates: list[list[int]]  # resized, re-encoded or mirrored, with any exact copies of those
    label_conflicts: list[list[int]]  # duplicates of either kind under more than one label
    scenes: list[list[int]] = field(default_factory=list)  # all alike, and too many to keep in one part
    unreadable_classes: list[str] = field(default_factory=list)  # with no readable picture

    @property
    def class_counts(self) -> dict[str, int]:
        counts = dict.fromkeys(self.unreadable_classes, 0) | Counter(self.labels)
        return dict(sorted(counts.items()))

    @property
    def imbalance(self) -> float:
        """The size of the largest class over that of the smallest that has a picture."""
        counts = Counter(self.labels).values()
        return max(counts, default=1) / min(counts, default=1)

    @property
    def small_classes(self) -> list[str]:
        """Classes with too few pictures to test."""
        return [name for name, count in self.class_counts.items() if count < SMALL_CLASS]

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
    def scene_warning(self) -> str | None:
        if not self.scenes:
            return None
        sets = [f"{len(members):,} like {self.names[members[0]]}" for members in self.scenes]
        return (
            f"Nearly a whole class looks like one picture: {some_of(sets, 3)}. These are taken for different "
            "things before a fixed camera, and split freely. If they show the same thing, the score will be "
            "too high: set data.group, or add other pictures."
        )

    def to_json(self) -> dict[str, Any]:
        def described(sets: list[list[int]]) -> list[list[dict[str, str]]]:
            return [[{"path": self.names[i], "label": self.labels[i]} for i in members] for members in sets]

        return {
            "format": 1,
            "description": self.description,
            "pictures": len(self.names),
            "class_counts": self.class_counts,
            "imbalance": self.imbalance,
            "small_classes": self.small_classes,
            "unreadable": [{"path": name, "reason": reason} for name, reason in self.unreadable],
            "obstacle": self.obstacle,
            "exact_duplicates": described(self.exact_duplicates),
            "near_duplicates": described(self.near_duplicates),
            "label_conflicts": described(self.label_conflicts),
            "scenes": described(self.scenes),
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
        if self.scene_warning:
            logger.warning(self.scene_warning)
        if self.small_classes:
            logger.warning(
                f"Too small to test well, under {SMALL_CLASS} pictures: {some_of(self.small_classes)}."
            )


def audit_pictures(
    description: str,
    names: list[str],
    labels: list[str],
    unreadable: list[tuple[str, str]],
    classes: Iterable[str],
    digests: list[str],
    copies: np.ndarray,
) -> Audit:
    """`classes` include those of unreadable files. `copies` is an id per picture, which duplicates share."""
    copies, scenes = dissolve_scenes(copies, digests, labels)
    sets = _repeated(copies.tolist())
    return Audit(
        description,
        names,
        labels,
        unreadable,
        exact_duplicates=_repeated(digests),
        near_duplicates=[members for members in sets if len({digests[i] for i in members}) > 1],
        label_conflicts=[members for members in sets if len({labels[i] for i in members}) > 1],
        scenes=scenes,
        unreadable_classes=sorted(set(classes) - set(labels)),
    )


def some_of(items: Sequence[str], most: int = 5) -> str:
    """A list short enough for a message."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def _repeated(keys: Iterable[Hashable]) -> list[list[int]]:
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    return [members for members in positions.values() if len(members) > 1]
