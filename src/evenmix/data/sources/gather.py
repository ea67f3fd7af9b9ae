"""All the data of a command: each of its roots and its test set, with the labels of `data.labels` on top."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from evenmix.console import listed
from evenmix.data.options import NO_GROUPS, DataOptions
from evenmix.data.sources.added_labels import AddedLabels, Files
from evenmix.data.sources.columns import Row
from evenmix.data.sources.downloads import fetch_published
from evenmix.data.sources.find import find_photos, find_pictures, group_by_path
from evenmix.data.sources.naming import folded, spelling
from evenmix.data.sources.reading import CHOSEN, NO_LABEL, RANDOM, Entry, Listing, Reading, Unsettled, noted
from evenmix.data.synthetic import draw_sample
from evenmix.errors import EvenmixError
from evenmix.files import absolute_place, user_path

logger = logging.getLogger(__name__)

Rows = dict[str, tuple[str, Row]]  # a picture's name: its added label, and the row of that


@dataclass(frozen=True)
class Gathered:
    listings: list[Listing]  # one for each root
    test: Listing | None = None

    @property
    def all(self) -> list[Listing]:
        return [*self.listings, *filter(None, [self.test])]

    @property
    def root(self) -> Path:
        """The folder that the roots share."""
        with suppress(ValueError):  # on Windows, they may lie on several drives
            return Path(os.path.commonpath([one.root for one in self.listings]))
        return self.listings[0].root

    @property
    def branches(self) -> list[str]:
        """The way from `root` to each of them."""
        start = self.root.as_posix().rstrip("/") + "/"
        return [(one.root.as_posix().rstrip("/") + "/").removeprefix(start) for one in self.listings]


def gather(options: DataOptions, known: Collection[str] = (), may_lack_labels: bool = False) -> Gathered:
    """`known` classes are expected. With `may_lack_labels`, pictures without one are listed, with NO_LABEL."""
    places = data_places(options)
    if options.labels:
        path = absolute_place(options.labels) or user_path(options.labels)
        listings = _with_added(
            [*places, *filter(None, [options.test])], options, known, path, may_lack_labels
        )
        return Gathered(listings[: len(places)], listings[-1] if options.test else None)
    listings = []
    for place in places:
        own = _own_labels(place, options, known or _classes(listings))
        if isinstance(own, Unsettled) and (own.classes or not may_lack_labels):
            raise own
        listings.append(
            _everything(place, options, own) if may_lack_labels or isinstance(own, Unsettled) else own
        )
    listings = _spelt_alike(listings)
    if may_lack_labels and len(_classes(listings)) == 1:  # a lone folder's name is no label
        listings = [_without_labels(one) for one in listings]
    test = find_pictures(options.test, options, known or _classes(listings)) if options.test else None
    return Gathered(listings, test)


def gather_to_label(options: DataOptions, classes: Collection[str], table: AddedLabels | None) -> Gathered:
    """Every photo, with the data's own label if it has one."""
    return Gathered(
        [listing for listing, _ in _own_and_added(data_places(options), options, classes, table)[0]]
    )


def data_places(options: DataOptions) -> list[str]:
    if options.roots:
        return list(dict.fromkeys(options.roots))
    if options.fallback == "synthetic":
        logger.info("No data.root: using a synthetic sample that evenmix draws itself.")
        return [str(draw_sample())]
    if options.fallback:
        return [str(fetch_published(options.fallback))]
    raise EvenmixError("There are no pictures to work on. Set data.root=FOLDER.")


def _with_added(
    places: list[str], options: DataOptions, known: Collection[str], path: Path, may_lack_labels: bool
) -> list[Listing]:
    found, foreign = _own_and_added(places, options, known, AddedLabels.read(path, options))
    spellings = {spelling(name): name for name in [*sorted(_classes([one for one, _ in found])), *known]}
    listings: list[Listing] = []
    for listing, rows in found:
        entries, changed = [], 0
        for entry in listing.entries:
            if entry.name in rows:
                label, row = rows[entry.name]
                label = spellings.get(spelling(label), label)
                changed += entry.label not in (NO_LABEL, label)
                part, group = row.part or entry.part, row.group or entry.group
                entry = Entry(entry.name, label, part, group, entry.ids + row.ids, row.picked or entry.picked)
            if entry.label or may_lack_labels:
                entries.append(entry)
        counts = {
            f"labels from {path.name}": len(rows),
            "of those, in place of another": changed,
            "still without a label, left out": len(listing.names) - len(entries),
        }
        notes = [f"{what}: {count:,}" for what, count in counts.items() if count]
        notes += [noted("rows of other pictures, left out", foreign)] if foreign and not listings else []
        listings.append(listing.holding(entries, "; ".join(notes)))
    if not any(one.names for one in listings):
        raise EvenmixError(
            f"No picture has a label yet, in the data or in {path}. Add some with evenmix label."
        )
    return listings


def _own_and_added(
    places: Sequence[str], options: DataOptions, known: Collection[str], table: AddedLabels | None
) -> tuple[list[tuple[Listing, Rows]], list[str]]:
    """For each place, all its photos and the table's rows on them. Then the rows that are on none."""
    stated = {*known, *(table.labels if table else ())} - {NO_LABEL}
    listings = []
    for place in places:
        own = _own_labels(place, options, known)
        if isinstance(own, Unsettled) and own.classes and (not stated or _overlap(own.classes, stated)):
            raise EvenmixError(f"{own}\n  data.layout=none\n      by none of these")
        listings.append(_everything(place, options, own))
    listings = _spelt_alike(listings)

    keys = [(number, name) for number, one in enumerate(listings) for name in one.names]
    paths = [(listings[number].root / name).as_posix() for number, name in keys] if table else []
    rows: list[Rows] = [{} for _ in listings]
    foreign = []
    if table:
        matched = table.match(
            Files(paths, {place: one.root for place, one in zip(places, listings, strict=True)})
        )
        for position, label, row in zip(matched, table.labels, table.table.rows, strict=True):
            if position is None:
                foreign.append(row.name)
            elif label and (row.picked or keys[position][1] not in rows[keys[position][0]]):
                rows[keys[position][0]][keys[position][1]] = label, row

    trusted = [classes if len(classes := _classes([one])) > 1 else set() for one in listings]
    for number, (listing, added) in enumerate(zip(listings, rows, strict=True)):
        others = set().union(*trusted[:number], *trusted[number + 1 :])
        if options.layout == "auto" and not _are_classes(listing, added, known, stated, others):
            listings[number] = _without_labels(listing)
    return list(zip(listings, rows, strict=True)), foreign


def _are_classes(
    listing: Listing, added: Rows, known: Collection[str], stated: set[str], others: set[str]
) -> bool:
    """Folders such as `monday` and `100CANON` give labels that are none. `others` are the other roots' classes."""
    classes = _classes([listing])
    if not classes or _overlap(classes, stated):
        return True
    relabelled = [
        (one.label, added[one.name][1].picked) for one in listing.entries if one.label and one.name in added
    ]
    if len(known) > 1 or any(pick in (CHOSEN, RANDOM) for _, pick in relabelled):
        # The page showed it as unlabelled.
        return False
    if len(classes) == 1 or _overlap(classes, others):
        return _overlap(classes, others)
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


def _own_labels(place: str, options: DataOptions, known: Collection[str]) -> Listing | Unsettled:
    try:
        return find_pictures(place, options, known)
    except Unsettled as error:
        return error


def _spelt_alike(listings: list[Listing]) -> list[Listing]:
    """`april/Cat` is the class of `march/cat`."""
    alike = listings[:1]
    for listing in listings[1:]:
        earlier = _classes(alike)
        usual = {spelling(name): name for name in sorted(earlier)}
        meant = {name: usual.get(spelling(name), name) for name in set(listing.labels) - earlier}
        alike.append(replace(listing, labels=[meant.get(label, label) for label in listing.labels]))
    return alike


def _everything(place: str, options: DataOptions, own: Listing | Unsettled) -> Listing:
    """The photos that `own` labels, and the rest."""
    found = find_photos(place, options)
    if found is None or (isinstance(own, Listing) and own.root != found[0]):
        if isinstance(own, Unsettled):
            raise own
        return own
    root, names = found
    if isinstance(own, Unsettled):
        own = Listing(root, [], [], [], [], [], [], f"{len(names):,} pictures without labels of their own")
    labelled = set(own.names)
    rest = Reading(root, "", "", entries=[Entry(name, NO_LABEL) for name in names if name not in labelled])
    if rest.entries and options.group not in (None, NO_GROUPS):
        group_by_path(rest, str(options.group), required=False)
    return own.holding(own.entries + rest.entries, "")


def _without_labels(listing: Listing) -> Listing:
    if not (passed := [name for name, _ in Counter(listing.labels).most_common() if name]):
        return listing
    entries = [entry._replace(label=NO_LABEL) for entry in listing.entries]
    description = f"{len(entries):,} pictures without labels of their own"
    return replace(listing, description=description).holding(
        entries, f"not taken for classes: {listed(passed, 4)}"
    )


def _classes(listings: Sequence[Listing]) -> set[str]:
    return set().union(*(one.labels for one in listings)) - {NO_LABEL}


def _overlap(classes: Collection[str], others: Collection[str]) -> bool:
    return not set(map(folded, classes)).isdisjoint(map(folded, others))
