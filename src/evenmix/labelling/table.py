"""The table of labels on disk. A change counts only once the whole file is safely written."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from evenmix.data.options import DataOptions
from evenmix.data.pictures import PictureSet
from evenmix.data.sources.added_labels import AddedLabels, Files
from evenmix.files import explaining_failure, write_bytes, write_csv

HEADER = ["path", "label", "picked"]
LOCK_SECONDS = 10


class Mark(NamedTuple):
    """What the table says of one picture."""

    label: str
    picked: str  # one of PICKS, or empty in a row that the user wrote


class LabelTable:
    """Rows of other pictures, and further columns, are kept."""

    def __init__(
        self, path: Path, pictures: PictureSet, roots: Mapping[str, Path], options: DataOptions
    ) -> None:
        self.path, self._pictures, self._options = path, pictures, options
        self.files = Files([file.as_posix() for file in pictures.files], roots)
        self.marks: dict[int, Mark] = {}  # by picture, in the order of labelling; replaced, never changed
        self._as_written: dict[int, list[str]] = {}  # the path, and the further cells
        self._other_rows: list[list[str]] = []
        self._other_headings: list[str] = []
        self._stamp: object = None
        self._lock = FileLock(path.with_name(f".{path.name}.lock"), LOCK_SECONDS)
        self._read_if_changed()

    @contextmanager
    def current(self) -> Iterator[dict[int, Mark]]:
        """The marks, with what a spreadsheet or a second server has saved. No other writes meanwhile."""
        with (
            explaining_failure(f"write {self.path}", "close the program that has it open, and try again"),
            self._lock,
        ):
            self._read_if_changed()
            yield self.marks

    def save(self, changes: Mapping[int, Mark | None]) -> None:
        """Inside `current`. None removes a row."""
        marks = {picture: mark for picture, mark in {**self.marks, **changes}.items() if mark}
        width = len(self._other_headings)
        for picture in marks.keys() - self._as_written.keys():
            self._as_written[picture] = [self.path_of(picture, self.path.parent), *[""] * width]
        if self._stamp and not self._has_our_form() and not (copy := Path(f"{self.path}.bak")).exists():
            write_bytes(copy, self.path.read_bytes())  # it may have a title, or notes below
        rows = ([self._as_written[one][0], *mark, *self._as_written[one][1:]] for one, mark in marks.items())
        write_csv(self.path, HEADER + self._other_headings, [*self._other_rows, *rows])
        self.marks, self._stamp = marks, self._stamp_now()

    def path_of(self, picture: int, start: Path) -> str:
        """From the folder `start` or, for a picture out of an archive, as `photos.zip/cat.jpg`."""
        file = self._pictures.files[picture]
        for name, root in self.files.archives.items():
            if file.is_relative_to(root):
                return f"{name}/{file.relative_to(root).as_posix()}"
        return (Path(os.path.relpath(file, start)) if file.drive == start.drive else file).as_posix()

    def _has_our_form(self) -> bool:
        with self.path.open("rb") as file:
            return ",".join(HEADER).encode().startswith(file.read(len(",".join(HEADER))))

    def _stamp_now(self) -> object:
        stat = self.path.stat() if self.path.exists() else None
        return stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns)

    def _read_if_changed(self) -> None:
        if (stamp := self._stamp_now()) in (None, self._stamp):  # a deleted table is written anew
            self._stamp = stamp
            return
        added = AddedLabels.read(self.path, self._options)
        table, marks = added.table, dict[int, Mark]()
        ours = {table.places.get("file"), table.places.get("picked")}
        others = [
            place for place, one in enumerate(table.headings) if place not in ours and one != added.heading
        ]
        found = added.match(self.files)
        self._other_headings, self._other_rows = [table.headings[place] for place in others], []
        self._as_written = {}
        for picture, label, row in zip(found, added.labels, table.rows, strict=True):
            cells, mark = [(row.cells[place:] or [""])[0] for place in others], Mark(label, row.picked or "")
            if picture is None:
                self._other_rows.append([row.name, *mark, *cells])
            else:
                earlier = marks.get(picture, mark)
                marks[picture] = Mark(label or earlier.label, mark.picked or earlier.picked)
                self._as_written.setdefault(picture, [row.name, *cells])
        self.marks, self._stamp = marks, stamp
