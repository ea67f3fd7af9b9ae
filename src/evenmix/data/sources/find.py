"""From what the user names (a folder, table, archive or URL) to its pictures and their labels."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from evenmix.console import public_form
from evenmix.data.options import NO_GROUPS, NO_TABLE, DataOptions
from evenmix.data.sources.archives import is_archive, unpack
from evenmix.data.sources.by_layout import layout_readings
from evenmix.data.sources.by_table import named_table_readings, table_readings
from evenmix.data.sources.downloads import download, is_url
from evenmix.data.sources.matching import PictureFolder
from evenmix.data.sources.naming import extract
from evenmix.data.sources.reading import Listing, Reading, Unsettled, noted
from evenmix.data.sources.scan import (
    PICTURE_EXTENSIONS,
    TABLE_EXTENSIONS,
    extension,
    scan,
    starts_like_picture,
)
from evenmix.data.sources.strays import settle_labels, without_derived
from evenmix.data.sources.weighing import weigh
from evenmix.errors import EvenmixError
from evenmix.files import absolute_place


def find_pictures(source: str | Path, options: DataOptions, known: Collection[str] = ()) -> Listing:
    """List the labelled pictures of a folder, label table, archive or URL. `known` classes are expected."""
    path, keep, is_test = _local(source), [*options.keep, *known], str(source) == options.test
    pictures = _folder(_local(options.pictures)) if options.pictures else None
    notes: list[str] = []
    if options.layout == "none":
        raise Unsettled(
            "With data.layout=none, the pictures have no labels. Set data.labels, or leave it out."
        )
    if _is_table(path):
        readings = _chosen(named_table_readings(path, pictures, options), options, path, is_test)
    else:
        readings, notes = _folder_readings(_folder(path), pictures, options, keep, is_test)
    reading = weigh(readings, known)
    reading.notes += notes
    if not reading.are_classes:
        settle_labels(
            reading, keep, [*options.exclude, *(old for olds in options.merge.values() for old in olds)]
        )
    if options.group and options.group != NO_GROUPS and not any(entry.group for entry in reading.entries):
        group_by_path(reading, options.group, required=not is_test)
    return Listing.of(reading)


def _folder_readings(
    root: Path, pictures: Path | None, options: DataOptions, keep: list[str], is_test: bool
) -> tuple[list[Reading], list[str]]:
    """Those that the settings allow, and notes on what was left out before any was made."""
    contents = scan(root)
    by_folder, notes = without_derived(root, contents.by_folder, keep)
    notes += (
        [noted("folders that evenmix predict filled, left out", contents.own_output)]
        if contents.own_output
        else []
    )
    by_table: list[Reading] = []
    tables = contents.tables + [
        name for name in [options.table or ""] if extension(name) == "txt" and (root / name).is_file()
    ]
    apart = options.labels and absolute_place(options.labels)  # which comes on top of the data's own labels
    tables = [name for name in tables if root / name != apart]
    if tables and options.layout in ("auto", "table") and not options.pattern and options.table != NO_TABLE:
        folder = (
            PictureFolder(pictures)
            if pictures
            else PictureFolder(root, [name for names in by_folder.values() for name in names])
        )
        by_table = _chosen(table_readings(root, tables, folder, options), options, root, is_test)
    if not (by_folder or pictures):
        raise _no_pictures(root)
    # With data.test, a setting for tables may be meant for the other source.
    is_asked = (
        options.layout == "table"
        or options.table not in (None, NO_TABLE)
        or "label" in options.columns
        or pictures
    )
    if is_asked and by_table:
        return by_table, notes
    if options.layout == "table" or not by_folder or (is_asked and not options.test):
        raise EvenmixError(
            f"No table in {root} gives a file and a label, as data.layout=table, data.table, data.columns and "
            "data.pictures need. Leave those out, or name the table itself."
        )
    return layout_readings(root, by_folder, options.layout, options.pattern, keep) + by_table, notes


def _chosen(readings: list[Reading], options: DataOptions, place: Path, is_test: bool) -> list[Reading]:
    """Those of the table or sheet that data.table names."""
    if options.table in (None, NO_TABLE):
        return readings
    chosen = [
        one
        for one in readings
        if any(options.table in (name, *name.split("#"), name.rpartition("/")[2]) for name in one.tables)
    ]
    if not chosen and not is_test:
        raise EvenmixError(f"{place} has no table of labels called {options.table}. Check data.table.")
    return chosen or readings


def find_photos(source: str | Path, options: DataOptions) -> tuple[Path, list[str]] | None:
    """The root and the names of all the photos, with or without a label. None for a table."""
    if _is_table(path := _local(source)):
        return None
    root = _folder(path)
    if not (by_folder := without_derived(root, scan(root).by_folder, options.keep)[0]):
        raise _no_pictures(root)
    return root, [name for names in by_folder.values() for name in names]


def list_pictures(source: str | Path) -> Iterator[tuple[str, Path]]:
    """(name to show, file to open) for a picture, or for each one in a folder, archive or URL, sorted."""
    path = _local(source)
    shown = public_form(str(source)) if is_url(source) else Path(source).as_posix()
    is_picture = extension(path.name) in PICTURE_EXTENSIONS
    if not path.is_dir() and (is_picture or starts_like_picture(path) or not is_archive(path)):
        return iter([(shown, path)])
    folder = _folder(path)
    if not (names := scan(folder).pictures):
        raise _no_pictures(shown)
    prefix = "" if shown == "." else shown.rstrip("/") + "/"
    return ((prefix + name, folder / name) for name in names)


def group_by_path(reading: Reading, expression: str, required: bool) -> None:
    try:
        groups = extract("data.group", expression, [entry.name for entry in reading.entries])
    except EvenmixError:
        if required:
            raise
        reading.notes.append("no groups")  # a separate test set need not have the column or the naming
    else:
        reading.entries = [
            entry._replace(group=group) for entry, group in zip(reading.entries, groups, strict=True)
        ]


def _is_table(path: Path) -> bool:
    return path.is_file() and extension(path.name) in (*TABLE_EXTENSIONS, "txt")


def _local(source: str | Path) -> Path:
    if is_url(source):
        return download(str(source))
    if (path := absolute_place(str(source))) is None:
        raise EvenmixError(
            f"There is no file or folder {str(source)!r} (looked from {Path.cwd()}). Check the path."
        )
    if not os.access(path, os.R_OK):
        raise EvenmixError(f"Cannot read {source}. Fix its permissions.")
    return path


def _folder(path: Path) -> Path:
    if path.is_dir():
        return path
    if not is_archive(path):
        raise EvenmixError(
            f"{path} is not a folder, a label table (CSV, Excel, JSON, Parquet), a zip or a tar. Name one of these."
        )
    return unpack(path).resolve()


def _no_pictures(place: str | Path) -> EvenmixError:
    return EvenmixError(
        f"{place} holds no pictures (JPEG, PNG, TIFF, WebP, HEIC, …). Name the folder or archive that does."
    )
