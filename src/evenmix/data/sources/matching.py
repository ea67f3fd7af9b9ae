"""Finding the picture that each row of a label table means."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from evenmix.data.sources.listing import Draft, Entry
from evenmix.data.sources.naming import clean, part_named
from evenmix.data.sources.scan import picture_stem, scan
from evenmix.data.sources.tables import Row
from evenmix.errors import EvenmixError

_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0)?")  # a spreadsheet makes 7 or 7.0 of the id 007


def _steps(name: str) -> list[str]:
    """A path as Windows, macOS and a spreadsheet would all agree on it."""
    steps = clean(name).casefold().replace("\\", "/").split("/")
    return [step.strip() for step in steps if step not in ("", ".")] or ["."]


def _key(name: str) -> tuple[str, ...]:
    *folders, file_name = _steps(name)
    stem = picture_stem(file_name)
    number = _WHOLE_NUMBER.fullmatch(stem)
    return *folders, number[1] if number else stem


class PictureFolder:
    """A folder in which rows are looked up. It is walked at most once, and only if that is needed."""

    def __init__(self, root: Path, pictures: list[str] | None = None) -> None:
        self.root = root
        self.prefix = root.as_posix().rstrip("/") + "/"
        if pictures is not None:
            self.pictures = pictures

    @cached_property
    def pictures(self) -> list[str]:
        return scan(self.root).pictures if self.root.is_dir() else []

    @cached_property
    def _paths(self) -> set[str]:
        return {self.prefix + name for name in self.pictures}

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[str]]:
        """Each picture under every ending of its key, and under its whole key after ""."""
        index = defaultdict(list)
        for name in self.pictures:
            key = _key(name)
            for start in range(len(key)):
                index[key[start:]].append(name)
            index["", *key].append(name)
        return index

    def candidates(self, row: Row) -> list[str]:
        """Pictures whose path ends in the row's, or the reverse: a lost cat/1.jpg is not dog/1.jpg."""
        key = _key(row.name)
        keys = [key, *(("", *key[start:]) for start in range(1, len(key)))]
        return next((self._by_ending[key] for key in keys if key in self._by_ending), [])

    def locate(self, row: Row, table: Path) -> str | None:
        """The absolute path, with forward slashes."""
        if os.path.isabs(row.name):  # noqa: PTH117 - Path objects would double the time
            if os.path.isfile(row.name):  # noqa: PTH113
                return posixpath.normpath(row.name)
        elif (path := posixpath.normpath(self.prefix + row.name)) in self._paths or os.path.isfile(path):  # noqa: PTH113
            return path
        names = self.candidates(row)
        if len(names) > 1:
            ranks = {name: _rank(name, row, table) for name in names}
            names = sorted(names, key=ranks.__getitem__, reverse=True)
            if ranks[names[0]] == ranks[names[1]]:
                raise EvenmixError(
                    f"{row.name} in row {row.line} of {table} may be {names[0]} or {names[1]}. "
                    "Write more of its path, or set data.pictures to the right folder."
                )
        return self.prefix + names[0] if names else None

    def unlisted(self, listed: set[str]) -> list[str]:
        # A table of absolute paths may lie anywhere, even in the home folder, which is not ours to walk.
        if not any(path.startswith(self.prefix) for path in listed):
            return []
        return [name for name in self.pictures if self.prefix + name not in listed]


def _rank(name: str, row: Row, table: Path) -> tuple[bool, ...]:
    """How well one of several pictures of the same name fits the row."""
    *folders, file_name = _steps(name)
    wanted = _steps(row.name)[-1]
    part = row.part or part_named(table.stem)
    return (
        file_name == wanted,
        picture_stem(file_name) == picture_stem(wanted),
        part is not None and part in map(part_named, folders),
        row.label.casefold() in folders,
        len(folders) + 1 == len(_steps(row.name)),
    )


def match_rows(tables: dict[Path, list[Row]], folders: Sequence[PictureFolder]) -> Draft:
    """Rows of the part `test` are looked for in the last folder first, and the others in the first."""
    draft = Draft(
        folders[0].root, f"labelled by {' and '.join(dict.fromkeys(table.name for table in tables))}"
    )
    found: dict[str, Row] = {}
    missing, unlabelled, repeated = [], [], []
    for table, rows in tables.items():
        for row in rows:
            if not row.label:
                unlabelled.append(row.name)
            elif (path := _locate(row, table, folders)) is None:
                missing.append(row.name)
            elif (first := found.setdefault(path, row)) is not row:
                if (first.label, first.part) != (row.label, row.part):
                    raise EvenmixError(
                        f"Rows {first.line} and {row.line} of {table} give {row.name} "
                        "two labels or parts. Keep one of the rows."
                    )
                repeated.append(row.name)
    table_names = " and ".join(map(str, tables))
    if len(missing) > len(found):
        raise EvenmixError(
            f"{len(missing):,} of the {len(missing) + len(found):,} pictures in {table_names} are not "
            f"in {draft.root}, such as {missing[0]}. Set data.pictures to their folder."
        )
    if not found:
        raise EvenmixError(f"No row of {table_names} has both a file and a label. Fill them in.")

    prefix = folders[0].prefix
    draft.entries = [
        Entry(path.removeprefix(prefix), row.label, row.part, row.group, row.ids)
        for path, row in found.items()
    ]
    draft.note("rows whose file is missing, left out", missing)
    draft.note("rows without a label, left out", unlabelled)
    draft.note("repeated rows, left out", repeated)
    draft.note("pictures that the table does not label, left out", folders[0].unlisted(set(found)))
    return draft


def _locate(row: Row, table: Path, folders: Sequence[PictureFolder]) -> str | None:
    for folder in reversed(folders) if row.part == "test" else folders[:1]:
        if path := folder.locate(row, table):
            return path
    return None
