"""What was found at a source, before any picture is opened."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evenmix.data.sources.naming import clean, usual_spellings


@dataclass(frozen=True)
class Listing:
    """One entry per labelled file, sorted by name."""

    root: Path
    names: list[str]  # relative to `root`, with forward slashes; absolute for a file outside it
    labels: list[str]
    parts: list[str | None]  # train, val or test where the source says so
    groups: list[str | None]
    ids: list[tuple[tuple[str, str], ...]]  # heading and cell of a table's id columns
    description: str  # one line: the layout, and anything passed over


class Entry(NamedTuple):
    name: str
    label: str
    part: str | None = None
    group: str | None = None
    ids: tuple[tuple[str, str], ...] = ()


@dataclass
class Draft:
    """A listing while it is being put together."""

    root: Path
    layout: str = ""
    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def note(self, what: str, examples: Sequence[str]) -> None:
        if examples:
            self.notes.append(f"{what}: {len(examples):,} ({examples[0]}{', …' if examples[1:] else ''})")

    def unify_spellings(self) -> None:
        if usual := usual_spellings(entry.label for entry in self.entries):
            self.entries = [
                entry._replace(label=usual.get(entry.label, entry.label)) for entry in self.entries
            ]
            self.note(
                "labels that differ only in case or spacing, joined",
                [f"{a} as {b}" for a, b in usual.items()],
            )

    def finish(self) -> Listing:
        entries = sorted(self.entries)
        names, labels = [entry.name for entry in entries], [entry.label for entry in entries]
        parts, groups = [entry.part for entry in entries], [entry.group for entry in entries]
        found = f"{len(names):,} pictures in {len(set(labels)):,} classes, {self.layout}"
        if len(set(parts)) == 1:  # a lone `train` or `test` is no split
            parts = [None] * len(parts)
        else:
            found += f", split into {', '.join(part for part in ('train', 'val', 'test') if part in parts)}"
        ids = [entry.ids for entry in entries]
        return Listing(self.root, names, labels, parts, groups, ids, clean("; ".join([found, *self.notes])))
