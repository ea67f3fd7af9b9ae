"""From what the user names (a folder, table, archive or URL) to its pictures and their labels."""

import os
from collections.abc import Iterator
from pathlib import Path

from evenmix.console import public_form
from evenmix.data.options import NO_GROUPS, DataOptions
from evenmix.data.sources.archives import is_archive, unpack
from evenmix.data.sources.downloads import download, is_url
from evenmix.data.sources.layouts import label_pictures
from evenmix.data.sources.listing import Draft, Listing
from evenmix.data.sources.naming import extract
from evenmix.data.sources.scan import (
    PICTURE_EXTENSIONS,
    TABLE_EXTENSIONS,
    extension,
    scan,
    starts_like_picture,
)
from evenmix.data.sources.table_labels import from_table, from_tables_among, prefers_table
from evenmix.errors import EvenmixError
from evenmix.files import absolute_place


def find_pictures(source: str | Path, options: DataOptions) -> Listing:
    """List the labelled pictures of a folder, label table, archive or URL, without decoding any."""
    path = _local(source)
    if path.is_file() and extension(path.name) in (*TABLE_EXTENSIONS, "txt"):
        draft = from_table(path, _folder(_local(options.pictures)) if options.pictures else None, options)
    else:
        draft = _from_folder(_folder(path), options)
    if options.group and options.group != NO_GROUPS and not any(entry.group for entry in draft.entries):
        _group_by_path(draft, options.group, required=str(source) != options.test)
    if group_names := {entry.group for entry in draft.entries} - {None}:
        draft.layout += f", in {len(group_names):,} groups"
        draft.note("pictures in no group", [entry.name for entry in draft.entries if entry.group is None])
    return draft.finish()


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


def _group_by_path(draft: Draft, expression: str, required: bool) -> None:
    try:
        groups = extract("data.group", expression, [entry.name for entry in draft.entries])
    except EvenmixError:
        if required:
            raise
        draft.notes.append("no groups")  # a separate test set need not have the column or the naming
    else:
        draft.entries = [
            entry._replace(group=group) for entry, group in zip(draft.entries, groups, strict=True)
        ]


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
            f"{path} is not a folder, a label table (CSV, TSV, Excel), a zip or a tar. Name one of these."
        )
    return unpack(path).resolve()


def _no_pictures(place: str | Path) -> EvenmixError:
    return EvenmixError(
        f"{place} holds no pictures (JPEG, PNG, TIFF, WebP, HEIC, …). Name the folder or archive that does."
    )


def _from_folder(root: Path, options: DataOptions) -> Draft:
    contents = scan(root)
    if not contents.pictures:
        raise _no_pictures(root)
    may_use_table = options.layout in ("auto", "table") and options.pattern is None
    try:
        by_table = from_tables_among(root, contents, options) if may_use_table else None
    except EvenmixError as error:
        raise EvenmixError(f"{error} To ignore tables, set data.layout=folders or names.") from error
    if by_table is None and options.layout == "table":
        raise EvenmixError(
            f"No table in {root} gives a file and a label for its pictures. Set data.root to the table."
        )
    if by_table and options.layout == "table":
        return by_table
    try:
        draft = label_pictures(root, contents.pictures, options.layout, options.pattern)
    except EvenmixError as error:
        if by_table:
            return by_table
        if contents.tables and may_use_table:
            raise EvenmixError(
                f"{error} If {root / contents.tables[0]} has the labels, set data.root to it."
            ) from error
        raise
    if by_table and prefers_table(by_table, draft):
        return by_table
    ids = {entry.name: entry.ids for entry in by_table.entries if entry.ids} if by_table else {}
    if ids:
        draft.entries = [entry._replace(ids=ids.get(entry.name, ())) for entry in draft.entries]
    draft.note(f"tables not used{' for labels' if ids else ''}", contents.tables)
    return draft
