"""The table of `data.labels` on top of the data's own labels, and which of those are no classes after all."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from evenmix.console import listed
from evenmix.data.sources.added_labels import AddedLabels, Files
from evenmix.data.sources.columns import Row
from evenmix.data.sources.naming import folded, spelling
from evenmix.data.sources.reading import CHOSEN, NO_LABEL, RANDOM, Entry, Listing, classes_of, noted
from evenmix.errors import EvenmixError

AddedRows = dict[str, tuple[str, Row]]  # a picture's name: its added label, and the row of that


def rows_by_listing(table: AddedLabels, listings: Mapping[str, Listing]) -> tuple[list[AddedRows], list[str]]:
    """`listings` are by their place. Returns the rows on each one's pictures, and the paths that fit none."""
    keys = [(number, name) for number, one in enumerate(listings.values()) for name in one.names]
    paths = [(one.root / name).as_posix() for one in listings.values() for name in one.names]
    matched = table.match(Files(paths, {place: one.root for place, one in listings.items()}))
    rows: list[AddedRows] = [{} for _ in listings]
    for position, label, row in zip(matched, table.labels, table.table.rows, strict=True):
        if position is not None and label:
            number, name = keys[position]
            if row.picked or name not in rows[number]:
                rows[number][name] = label, row
    return rows, [
        row.name for position, row in zip(matched, table.table.rows, strict=True) if position is None
    ]


def with_rows(
    listings: list[Listing],
    rows: list[AddedRows],
    foreign: list[str],
    known: Collection[str],
    keeps_unlabelled: bool,
) -> list[Listing]:
    spellings = {spelling(name): name for name in [*sorted(classes_of(listings)), *known]}
    merged: list[Listing] = []
    for listing, added in zip(listings, rows, strict=True):
        entries, changed = [], 0
        for entry in listing.entries:
            if entry.name in added:
                label, row = added[entry.name]
                label = spellings.get(spelling(label), label)
                changed += entry.label not in (NO_LABEL, label)
                part, group = row.part or entry.part, row.group or entry.group
                entry = Entry(entry.name, label, part, group, entry.ids + row.ids, row.picked or entry.picked)
            if entry.label or keeps_unlabelled:
                entries.append(entry)
        counts = {
            "added labels": len(added),
            "of those, in place of another": changed,
            "still without a label, left out": len(listing.names) - len(entries),
        }
        notes = [f"{what}: {count:,}" for what, count in counts.items() if count]
        notes += [noted("rows of other pictures, left out", foreign)] if foreign and not merged else []
        merged.append(listing.holding(entries, "; ".join(notes)))
    return merged


def without_false_classes(
    listings: list[Listing], rows: list[AddedRows], known: Collection[str], stated: set[str]
) -> list[Listing]:
    """`known` classes were named to the command, and `stated` ones there or in the table."""
    trusted = [classes if len(classes := classes_of([one])) > 1 else set() for one in listings]
    return [
        listing
        if _are_classes(listing, added, known, stated, set().union(*trusted[:number], *trusted[number + 1 :]))
        else without_labels(listing)
        for number, (listing, added) in enumerate(zip(listings, rows, strict=True))
    ]


def _are_classes(
    listing: Listing, added: AddedRows, known: Collection[str], stated: set[str], others: set[str]
) -> bool:
    """Folders such as `monday` and `100CANON` give labels that are none. `others` are the other roots' classes."""
    classes = classes_of([listing])
    if not classes or overlap(classes, stated):
        return True
    relabelled = [
        (one.label, added[one.name][1].picked) for one in listing.entries if one.label and one.name in added
    ]
    if len(known) > 1 or any(pick in (CHOSEN, RANDOM) for _, pick in relabelled):
        # The page showed it as unlabelled.
        return False
    if len(classes) == 1 or overlap(classes, others):
        return overlap(classes, others)
    sizes = Counter(listing.labels)
    partly = [
        name for name, count in Counter(label for label, _ in relabelled).items() if count < sizes[name]
    ]
    if len(partly) > 1 or (partly and len(stated) > 1):  # a class that is relabelled whole is renamed
        raise EvenmixError(
            f"{listing.root} has the classes {listed(sorted(classes), 4)}, and the table has "
            f"{listed(sorted(stated), 4)}. If the first are no classes, set data.layout=none. If both are, set "
            "data.layout to how they are given: folders, names or table."
        )
    return True


def without_labels(listing: Listing) -> Listing:
    if not (passed := [name for name, _ in Counter(listing.labels).most_common() if name]):
        return listing
    entries = [entry._replace(label=NO_LABEL) for entry in listing.entries]
    description = f"{len(entries):,} pictures without labels of their own"
    return replace(listing, description=description).holding(
        entries, f"not taken for classes: {listed(passed, 4)}"
    )


def overlap(classes: Collection[str], others: Collection[str]) -> bool:
    return not set(map(folded, classes)).isdisjoint(map(folded, others))
