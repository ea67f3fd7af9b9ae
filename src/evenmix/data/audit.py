"""What is wrong with a set of pictures."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evenmix.console import counted, listed
from evenmix.data.groups.grouping import Grouping
from evenmix.data.groups.partitions import count_groups
from evenmix.data.groups.signatures import Signatures
from evenmix.data.groups.stated import NAMED_GROUP
from evenmix.data.shortcuts import find_shortcuts
from evenmix.data.sources.reading import CHECKED, CHOSEN, NO_LABEL, RANDOM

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
    # A trait of the files: the classes it tells.
    shortcuts: dict[str, list[str]] = field(default_factory=dict)
    held_out: Counter[str] = field(default_factory=Counter)  # pictures of each class in a given test part
    why_only_copies: str | None = None  # where look-alikes were not sought
    description: str = ""  # the layout that was found
    unreadable: list[tuple[str, str]] = field(default_factory=list)  # name and reason; not in the PictureSet
    unreadable_classes: list[str] = field(default_factory=list)  # with no readable picture
    # Left out: pictures of classes that are all held out.
    untrained: dict[str, int] = field(default_factory=dict)
    picks: Counter[str] = field(default_factory=Counter)  # how `evenmix label` came to show the pictures

    @property
    def class_counts(self) -> dict[str, int]:
        counts = dict.fromkeys(self.unreadable_classes, 0) | Counter(self.labels)
        return {name: count for name, count in sorted(counts.items()) if name != NO_LABEL}

    @property
    def imbalance(self) -> float:
        """Outside a given test part."""
        return imbalance(Counter(self.class_counts) - self.held_out)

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
            return f"No picture of {listed(self.unreadable_classes)} is readable"
        return None

    @property
    def caveats(self) -> list[str]:
        """What must stand beside any score on these pictures."""
        caveats = []
        if self.picks[CHOSEN]:
            caveats.append(
                f"{counted(self.picks[CHOSEN], 'picture')} chosen for labelling are a biased sample, so a run "
                f"does not test on them. {self.picks[RANDOM]:,} were drawn at random to give scores."
            )
        if checked := self.picks[CHECKED]:
            caveats.append(
                f"{counted(checked, 'label')} had a second look because a model doubted them. Where those are tested, "
                "the score leans towards the model."
            )
        if self.why_only_copies:
            caveats.append(
                f"Only copies were grouped, not look-alikes: {self.why_only_copies}. If several pictures show the "
                "same thing, the score is too high."
            )
        if self.untrained:
            classes = listed([f"{name} ({count:,})" for name, count in self.untrained.items()])
            caveats.append(
                f"Left out of the model and the score, since no training picture shows them: {classes}."
            )
        if self.passed_over:
            caveats.append(
                f"Pictures are not grouped by {' or '.join(self.passed_over)}, since a class would have too few "
                "groups. If that ties related pictures together, the score is too high: set data.group."
            )
        if self.scenes:
            sets = [f"{len(members):,} like {self.names[members[0]]}" for members in self.scenes]
            caveats.append(
                f"Much of a class looks like one picture: {listed(sets, 3)}. These are taken for different things "
                "in one scene, such as parts before a fixed camera. If they show the same thing, the score is too "
                "high: set data.group, or add other pictures."
            )
        if self.shortcuts:
            told = [
                f"their {trait} alone tells {listed(classes)}" for trait, classes in self.shortcuts.items()
            ]
            caveats.append(
                f"The files give classes away: {'; '.join(told)}. A model may learn that instead of what the "
                "pictures show, and fail on new ones. Collect and save all classes the same way."
            )
        return caveats

    @property
    def repeating_classes(self) -> list[str]:
        """Those that are mostly the files of several others again, as a folder of favourites is."""
        shared: dict[str, list[set[str]]] = defaultdict(list)
        for members in self.exact_duplicates:
            labels = {self.labels[index] for index in members} - {NO_LABEL}
            for label in labels if len(labels) > 1 else ():
                shared[label].append(labels - {label})
        counts = self.class_counts
        return [
            name
            for name, others in shared.items()
            if 2 * len(others) > counts[name] > 4 and len(set().union(*others)) > 1
        ]

    def notes(self, training: Mapping[str, int] | None = None) -> list[str]:
        """The findings in sentences. `training` has the pictures per class of a run's training part."""
        notes = [f"{self.obstacle}, so a run would stop."] if self.obstacle else []
        if waiting := self.labels.count(NO_LABEL):
            notes.append(f"Without a label: {counted(waiting, 'picture')}. evenmix label helps with those.")
        if len(self.class_counts) > 1:
            where = (
                "In training, the" if training else "Outside the test part, the" if self.held_out else "The"
            )
            ratio = imbalance(training) if training else self.imbalance
            notes.append(f"{where} largest class is {ratio:,.1f} times the size of the smallest.")
        troubles = [
            counted(len(found), singular, plural)
            for found, singular, plural in (
                (self.unreadable, "unreadable file", "unreadable files"),
                (self.exact_duplicates, "set of identical files", "sets of identical files"),
                (self.near_duplicates, "set of near duplicates", "sets of near duplicates"),
                (self.label_conflicts, "picture under different labels", "pictures under different labels"),
            )
            if found
        ]
        notes.append(f"Found {listed(troubles)}." if troubles else "No unreadable files and no duplicates.")
        if self.groups:
            notes.append(
                f"Groups of related pictures: {len(self.groups):,}, with {sum(map(len, self.groups)):,} pictures; "
                f"the largest has {len(self.groups[0]):,}. A split keeps each in one part."
            )
        if inferred := [source for source in self.sources if source != NAMED_GROUP]:
            notes.append(f"Pictures are grouped by {' and '.join(inferred)}. data.group=none turns that off.")
        if small := [f"{name} ({self.group_counts.get(name, 0)})" for name in self.small_classes]:
            in_groups = (
                "" if self.group_counts.items() <= self.class_counts.items() else ", counted in groups"
            )
            notes.append(f"Too small to test{in_groups}: {listed(small)}.")
        return notes

    def examples(self) -> dict[str, list[str]]:
        """A line for each finding, by its kind, the worst kinds first."""

        def described(sets: list[list[int]]) -> list[str]:
            return [
                listed([f"{self.names[i]} ({self.labels[i] or 'no label'})" for i in members], 3)
                for members in sets
            ]

        return {
            "Unreadable files": [f"{name} ({reason})" for name, reason in self.unreadable],
            "One picture under different labels": described(self.label_conflicts),
            "Identical files": described(self.exact_duplicates),
            "Near duplicates": described(self.near_duplicates),
            "Groups of related pictures": described(self.groups),
        }

    def to_json(self) -> dict[str, Any]:
        def described(sets: list[list[int]]) -> list[list[dict[str, str]]]:
            return [[{"path": self.names[i], "label": self.labels[i]} for i in members] for members in sets]

        return {
            "description": self.description,
            "pictures": len(self.names),
            "unlabelled": self.labels.count(NO_LABEL),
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
    known = np.flatnonzero([label != NO_LABEL for label in labels])
    shortcuts = (
        find_shortcuts(headers[known], signatures.labels[known], grouping.groups[known]) if len(known) else {}
    )
    scenes = [members for members in _repeated(grouping.scenes.tolist()) if grouping.scenes[members[0]] >= 0]
    return Audit(
        names,
        labels,
        exact_duplicates=_repeated(digests),
        near_duplicates=[members for members in copies if len({digests[i] for i in members}) > 1],
        label_conflicts=[members for members in copies if len({labels[i] for i in members} - {NO_LABEL}) > 1],
        groups=sorted(
            (members for members in groups if np.ptp(grouping.copies[members])), key=len, reverse=True
        ),
        group_counts={name: count for name, count in zip(classes, counts, strict=True) if count and name},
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


def _repeated(keys: Iterable[Hashable]) -> list[list[int]]:
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    return [members for members in positions.values() if len(members) > 1]
