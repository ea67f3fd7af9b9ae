"""All the data of a command: each of its roots and its test set, with the labels of `data.labels` on top."""

import logging
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from evenmix.data.options import NO_GROUPS, DataOptions
from evenmix.data.sources.added_labels import AddedLabels
from evenmix.data.sources.downloads import fetch_published
from evenmix.data.sources.find import find_photos, find_pictures, group_by_path
from evenmix.data.sources.naming import spelling
from evenmix.data.sources.overlay import (
    AddedRows,
    overlap,
    rows_by_listing,
    with_rows,
    without_false_classes,
    without_labels,
)
from evenmix.data.sources.reading import (
    NO_LABEL,
    Entry,
    Listing,
    Reading,
    Unsettled,
    classes_of,
)
from evenmix.data.synthetic import draw_sample
from evenmix.errors import EvenmixError
from evenmix.files import absolute_place, user_path

logger = logging.getLogger(__name__)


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
    if not options.labels:
        listings = _own_listings(places, options, known, set(), may_lack_labels)
        if may_lack_labels and len(classes_of(listings)) == 1:  # a lone folder's name is no label
            listings = [without_labels(one) for one in listings]
        test = find_pictures(options.test, options, known or classes_of(listings)) if options.test else None
        return Gathered(listings, test)
    path = absolute_place(options.labels) or user_path(options.labels)
    table = AddedLabels.read(path, replace(options, keep=[*options.keep, *known]))
    found = _beside_table([*places, *filter(None, [options.test])], options, known, table)
    listings = with_rows(*found, known, may_lack_labels)
    if not any(one.names for one in listings):
        raise EvenmixError(
            f"No picture has a label yet, in the data or in {path}. Add some with evenmix label."
        )
    return Gathered(listings[: len(places)], listings[-1] if options.test else None)


def gather_to_label(options: DataOptions, classes: Collection[str], table: AddedLabels | None) -> Gathered:
    """Every photo, with the data's own label if it has one."""
    return Gathered(_beside_table(data_places(options), options, classes, table)[0])


def data_places(options: DataOptions) -> list[str]:
    if options.roots:
        return list(dict.fromkeys(options.roots))
    if options.fallback == "synthetic":
        logger.info("No data.root: using a synthetic sample that evenmix draws itself.")
        return [str(draw_sample())]
    if options.fallback:
        return [str(fetch_published(options.fallback))]
    raise EvenmixError("There are no pictures to work on. Set data.root=FOLDER.")


def _beside_table(
    places: Sequence[str], options: DataOptions, known: Collection[str], table: AddedLabels | None
) -> tuple[list[Listing], list[AddedRows], list[str]]:
    """For each place, all its photos and the table's rows on them. Then the rows that are on none."""
    stated = {*known, *(table.labels if table else ())} - {NO_LABEL}
    listings = _own_listings(places, options, known, stated, may_lack_labels=True)
    rows, foreign = (
        rows_by_listing(table, dict(zip(places, listings, strict=True)))
        if table
        else ([{}] * len(places), [])
    )
    return (
        without_false_classes(listings, rows, known, stated) if options.layout == "auto" else listings,
        rows,
        foreign,
    )


def _own_listings(
    places: Sequence[str],
    options: DataOptions,
    known: Collection[str],
    stated: set[str],
    may_lack_labels: bool,
) -> list[Listing]:
    """Readings in doubt are passed over if none of them has any of the `stated` classes."""
    listings: list[Listing] = []
    for place in places:
        try:
            own = find_pictures(place, options, known or classes_of(listings))
        except Unsettled as error:
            if not may_lack_labels:
                raise
            if error.classes and (not stated or overlap(error.classes, stated)):
                raise EvenmixError(f"{error}\n  data.layout=none\n      by none of these") from error
            listings.append(_everything(place, options, error))
        else:
            listings.append(_everything(place, options, own) if may_lack_labels else own)
    return _spelt_alike(listings)


def _spelt_alike(listings: list[Listing]) -> list[Listing]:
    """`april/Cat` is the class of `march/cat`."""
    alike = listings[:1]
    for listing in listings[1:]:
        earlier = classes_of(alike)
        usual = {spelling(name): name for name in sorted(earlier)}
        meant = {name: usual.get(spelling(name), name) for name in set(listing.labels) - earlier}
        alike.append(replace(listing, labels=[meant.get(label, label) for label in listing.labels]))
    return alike


def _everything(place: str, options: DataOptions, own: Listing | Unsettled) -> Listing:
    """The photos that `own` labels, and the rest."""
    found = find_photos(place, options)
    if isinstance(own, Unsettled):
        if found is None:
            raise own
        own = Listing(
            found[0], [], [], [], [], [], [], f"{len(found[1]):,} pictures without labels of their own"
        )
    entries = {name: Entry(name, NO_LABEL) for name in found[1]} if found and found[0] == own.root else {}
    # A table's rows keep their ids. Not their parts, as chosen labels must not join a test part.
    entries |= {entry.name: entry._replace(part=None) for entry in own.unlabelled}
    labelled = set(own.names)
    rest = Reading(own.root, "", "", entries=[one for name, one in entries.items() if name not in labelled])
    if rest.entries and options.group not in (None, NO_GROUPS) and not any(one.group for one in rest.entries):
        group_by_path(rest, str(options.group), required=False)
    return own.holding(own.entries + rest.entries, "")
