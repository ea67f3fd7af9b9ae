"""A reading: what one source of labels makes of the pictures, and how much speaks for it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from evenmix.data.sources.naming import clean, usual_spellings
from evenmix.errors import EvenmixError

NO_LABEL = ""
# A table's column `picked` says how `evenmix label` came to show a picture.
CHOSEN, RANDOM, CHECKED, SKIPPED = PICKS = "chosen", "random", "checked", "skipped"


class Unsettled(EvenmixError):
    """No reading wins. `classes` are those of all the readings, and none where nothing gives labels."""

    def __init__(self, message: str, classes: Collection[str] = ()) -> None:
        super().__init__(message)
        self.classes = classes


class Evidence(IntEnum):
    NOTHING = 0  # the source gives no labels
    FAINT = 1  # captions, measurements, or one label for all
    HINT = 2  # file names, one of several unnamed columns, or one way to read nested folders
    NUMBERS = 3  # folders that differ by a number alone, and may be mere batches
    STATED = 4  # class folders, or a table's column of labels


class Entry(NamedTuple):
    name: str  # relative to the root, with forward slashes; absolute for a file outside it
    label: str
    part: str | None = None  # train, val or test where the source says so
    group: str | None = None
    ids: tuple[tuple[str, str], ...] = ()  # heading and cell of a table's id columns
    picked: str | None = None  # one of PICKS


@dataclass(eq=False)
class Reading:
    root: Path
    source: str  # completes "labelled by"
    setting: str  # that chooses this reading
    evidence: Evidence = Evidence.STATED
    entries: list[Entry] = field(default_factory=list)
    unlabelled: list[Entry] = field(default_factory=list)  # pictures that it names and leaves without a label
    notes: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)  # that it comes from, as data.table names them
    are_classes: bool = False  # a run has had these labels, so none is in doubt
    doubt: str | None = None  # why the same source has other readings
    problem: str | None = None  # why it cannot be used as it is, with the fix

    @property
    def is_table(self) -> bool:
        return bool(self.tables)

    @cached_property
    def labels(self) -> dict[str, str]:
        return {entry.name: entry.label for entry in self.entries}

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(entry.label for entry in self.entries)

    def note(self, what: str, examples: Sequence[str]) -> None:
        if examples:
            self.notes.append(noted(what, examples))

    def rename(self, labels: Mapping[str, str]) -> None:
        self.entries = [entry._replace(label=labels.get(entry.label, entry.label)) for entry in self.entries]
        for outdated in ("labels", "counts"):
            vars(self).pop(outdated, None)

    def unify_spellings(self) -> None:
        if usual := usual_spellings(self.counts):
            self.rename(usual)
            self.note(
                "labels that differ only in case or spacing, joined",
                [f"{a} as {b}" for a, b in usual.items()],
            )


def noted(what: str, examples: Sequence[str]) -> str:
    return f"{what}: {len(examples):,} ({examples[0]}{', …' if examples[1:] else ''})"


@dataclass(frozen=True)
class Listing:
    """The reading that was chosen, as a column for each field of `Entry`, sorted by name."""

    root: Path
    names: list[str]
    labels: list[str]
    parts: list[str | None]
    groups: list[str | None]
    ids: list[tuple[tuple[str, str], ...]]
    picked: list[str | None]
    description: str  # one line: the source of the labels, and all that was passed over
    unlabelled: Sequence[Entry] = ()

    @property
    def entries(self) -> list[Entry]:
        return list(
            map(Entry, self.names, self.labels, self.parts, self.groups, self.ids, self.picked, strict=True)
        )

    def holding(self, entries: Sequence[Entry], note: str) -> Listing:
        names, labels, parts, groups, ids, picked = [*map(list, zip(*sorted(entries), strict=True))] or [
            []
        ] * 6
        description = "; ".join(filter(None, [self.description, note]))
        return Listing(self.root, names, labels, parts, groups, ids, picked, description)

    @classmethod
    def of(cls, reading: Reading) -> Listing:
        names, labels, parts, groups, ids, picked = map(list, zip(*sorted(reading.entries), strict=True))
        found = f"{len(names):,} pictures in {len(set(labels)):,} classes, labelled by {reading.source}"
        if count := len(set(groups) - {None}):
            found += f", in {count:,} groups"
            reading.note(
                "pictures in no group", [name for name, one in zip(names, groups, strict=True) if not one]
            )
        if len(set(parts)) == 1:  # a lone `train` or `test` is no split
            parts = [None] * len(parts)
        else:
            found += f", split into {', '.join(part for part in ('train', 'val', 'test') if part in parts)}"
        description = clean("; ".join([found, *reading.notes]))
        return cls(reading.root, names, labels, parts, groups, ids, picked, description, reading.unlabelled)


def classes_of(listings: Sequence[Listing]) -> set[str]:
    return set().union(*(one.labels for one in listings)) - {NO_LABEL}
