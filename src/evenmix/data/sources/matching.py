"""Finding the picture that each row of a label table means."""

import filecmp
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from evenmix.data.sources.columns import Row
from evenmix.data.sources.naming import clean, part_named, plain
from evenmix.data.sources.scan import picture_stem, scan
from evenmix.errors import EvenmixError

_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0)?")  # a spreadsheet makes 7 or 7.0 of the id 007


# What annotation tools and upload forms add to a name: a random prefix, or Roboflow's ending.
_UPLOAD_MARK = re.compile(
    r"^(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{6,40}|\d{8}(?=-\D))[-_](?=.)|_[a-z]{3,4}\.rf\.[0-9a-f]+$"
)


def _bare(name: str) -> str:
    return plain(
        _UPLOAD_MARK.sub(
            "", picture_stem(unquote(name).replace("\\", "/").rpartition("/")[2].partition("?")[0])
        )
    )


def _steps(name: str) -> list[str]:
    """A path as Windows, macOS and a spreadsheet would all agree on it."""
    steps = clean(name).casefold().replace("\\", "/").split("/")
    return [step.strip() for step in steps if step not in ("", ".")] or ["."]


def path_key(name: str) -> tuple[str, ...]:
    *folders, file_name = _steps(name)
    stem = picture_stem(file_name)
    number = _WHOLE_NUMBER.fullmatch(stem)
    return *folders, number[1] if number else stem


class PictureFolder:
    """A folder in which rows are looked up. It is walked at most once, and only if that is needed."""

    def __init__(self, root: Path, pictures: list[str] | None = None) -> None:
        self.root = root
        self.prefix = root.as_posix().rstrip("/") + "/"
        self.branches = [""]  # the folders in it that are walked, each with a slash at its end
        if pictures is not None:
            self.pictures = pictures

    @cached_property
    def pictures(self) -> list[str]:
        folders = {branch: self.root / branch for branch in self.branches}
        return [
            branch + name for branch, one in folders.items() if one.is_dir() for name in scan(one).pictures
        ]

    @cached_property
    def _paths(self) -> set[str]:
        return {self.prefix + name for name in self.pictures}

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[str]]:
        """Each picture under every ending of its key, and under its whole key after ""."""
        index = defaultdict(list)
        for name in self.pictures:
            key = path_key(name)
            for start in range(len(key)):
                index[key[start:]].append(name)
            index["", *key].append(name)
        return index

    @cached_property
    def _by_bare_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.pictures:
            index[_bare(name)].append(name)
        return index

    def candidates(self, name: str) -> list[str]:
        """Pictures whose path ends in this one, or the reverse: a lost cat/1.jpg is not dog/1.jpg."""
        key = path_key(name)
        for ending in (key, *(("", *key[start:]) for start in range(1, len(key)))):
            if ending in self._by_ending:
                return self._by_ending[ending]
        # An upload may have renamed the file on either side. Its path on a server says nothing of our folders.
        fits = self._by_bare_name.get(_bare(name), [])
        if "://" in name or "?" in name or _UPLOAD_MARK.search(picture_stem(name.rpartition("/")[2])):
            return fits
        return [fit for fit in fits if _UPLOAD_MARK.search(picture_stem(fit.rpartition("/")[2]))]

    def locate(self, row: Row, table: str, beside: str, part: str | None) -> str | None:
        """The absolute path, with forward slashes. `beside` is that of the table's folder, with one at its end."""
        starts = (beside, self.prefix) if beside.startswith(self.prefix) else (self.prefix,)
        is_absolute = os.path.isabs(row.name)  # noqa: PTH117 - Path objects would double the time
        if not is_absolute and (path := starts[0] + row.name) in self._paths:
            return path
        for start in [""] if is_absolute else starts:
            path = posixpath.normpath(start + row.name)
            if (start and path in self._paths) or (("." in row.name or not start) and os.path.isfile(path)):  # noqa: PTH113
                return path
        names = self.candidates(row.name)
        if len(names) > 1:
            ranks = {name: _rank(name, row, part) for name in names}
            names = sorted(names, key=ranks.__getitem__, reverse=True)
            tied = [self.root / name for name in names if ranks[name] == ranks[names[0]]]
            if tied[1:] and not all(
                tied[0].stat().st_size and filecmp.cmp(tied[0], one, shallow=False) for one in tied[1:]
            ):
                raise EvenmixError(
                    f"{row.name} in row {row.line} of {table} may be {names[0]} or {names[1]}. "
                    "Write more of its path, or set data.pictures to the right folder."
                )
        return self.prefix + names[0] if names else None

    def unlisted(self, listed: Collection[str]) -> list[str]:
        # A table of absolute paths may lie anywhere, even in the home folder, which is not ours to walk.
        if not any(path.startswith(self.prefix) for path in listed):
            return []
        return [name for name in self.pictures if self.prefix + name not in listed]


def _rank(name: str, row: Row, part: str | None) -> tuple[bool, ...]:
    """How well one of several pictures of the same name fits the row."""
    *folders, file_name = _steps(name)
    wanted = _steps(row.name)[-1]
    return (
        file_name == wanted,
        picture_stem(file_name) == picture_stem(wanted),
        part is not None and part in map(part_named, folders),
        any(cell.casefold() in folders for cell in row.cells),
        len(folders) + 1 == len(_steps(row.name)),
    )
