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
from evenmix.data.sources.naming import folded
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
        try:
            listings.append(find_pictures(place, options, known or _classes(listings)))
        except Unsettled as error:
            if error.classes or not may_lack_labels:
                raise
            listings.append(_everything(place, options, error))
    if may_lack_labels and len(_classes(listings)) == 1:  # a lone folder's name is no label
        listings = [_without_labels(one) for one in listings]
    test = find_pictures(options.test, options, known or _classes(listings)) if options.test else None
    return Gathered(listings, test)


def gather_to_label(options: DataOptions, classes: Collection[str], table: AddedLabels | None) -> Gathered:
    """Every photo, with the data's own label if it has one."""
    return Gathered([listing for listing, _ in _own_and_added(options.roots, options, classes, table)[0]])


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
    spellings = {
        folded(name): name for name in [*_classes([listing for listing, _ in found]), *known] if name[2:]
    }
    listings: list[Listing] = []
    for listing, rows in found:
        entries, changed = [], 0
        for entry in listing.entries:
            if entry.name in rows:
                label, row = rows[entry.name]
                label = spellings.get(folded(label), label)
                changed += entry.label not in (NO_LABEL, label)
                part, group = row.part or entry.part, row.group or entry.group
                entry = Entry(entry.name, label, part, group, entry.ids + row.ids, row.picked)
            if entry.label or may_lack_labels:
                entries.append(entry)
        notes = [
            f"labels from {path.name}: {len(rows):,}"
            + f", of which {changed:,} replace another" * bool(changed)
        ]
        notes += (
            [f"still without a label, left out: {left:,}"]
            if (left := len(listing.names) - len(entries))
            else []
        )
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
        try:
            own: Listing | Unsettled = find_pictures(place, options, known)
        except Unsettled as error:
            if error.classes and (not stated or _overlap(error.classes, stated)):
                raise EvenmixError(f"{error}\n  data.layout=none\n      by none of these") from error
            own = error
        listings.append(_everything(place, options, own))

    keys = [(number, name) for number, one in enumerate(listings) for name in one.names]
    paths = [(listings[number].root / name).as_posix() for number, name in keys] if table else []
    rows: list[Rows] = [{} for _ in listings]
    foreign = []
    if table:
        matched = table.match(Files(paths, [one.root for one in listings]))
        for position, label, row in zip(matched, table.labels, table.table.rows, strict=True):
            if position is None:
                foreign.append(row.name)
            elif label and (row.picked or keys[position][1] not in rows[keys[position][0]]):
                rows[keys[position][0]][keys[position][1]] = label, row

    def judged(listing: Listing, added: Rows) -> Listing:
        """Folders such as `monday` and `tuesday` give labels that are none."""
        classes, others = _classes([listing]), _classes([one for one in listings if one is not listing])
        if options.layout != "auto" or not classes or _overlap(classes, stated | others):
            return listing
        relabelled = {
            one.label: added[one.name][1].picked for one in listing.entries if one.label and one.name in added
        }
        is_whole = all(one.name in added for one in listing.entries if one.label)
        if len(known) > 1 or is_whole or {CHOSEN, RANDOM} & set(relabelled.values()):
            return _without_labels(listing)
        if len(classes) == 1:
            return _without_labels(listing) if relabelled or not others else listing
        if len(relabelled) > 1 or (relabelled and len(stated) > 1):
            raise EvenmixError(
                f"{listing.root} has the classes {listed(sorted(classes), 4)}, and the table has "
                f"{listed(sorted(stated), 4)}. If the first are no classes, set data.layout=none. If both are, set "
                "data.layout to how they are given: folders, names or table."
            )
        return listing

    return [(judged(listing, added), added) for listing, added in zip(listings, rows, strict=True)], foreign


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
