"""The table of `data.labels`, and the pictures that its rows mean."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, dropwhile
from pathlib import Path

from evenmix.console import listed, public_form
from evenmix.data.cache import cache_folder
from evenmix.data.options import DataOptions
from evenmix.data.sources.cells import read_sheets
from evenmix.data.sources.columns import Row, Table, read_table
from evenmix.data.sources.listed_picks import restore_picks
from evenmix.data.sources.matching import path_key
from evenmix.data.sources.naming import usual_spellings
from evenmix.data.sources.reading import NO_LABEL
from evenmix.data.sources.strays import ask_about_doubtful, is_unlabelled
from evenmix.errors import EvenmixError


@dataclass(frozen=True)
class AddedLabels:
    path: Path
    table: Table
    heading: str  # of the labels
    labels: list[str]  # for each row
    as_written: list[str]  # also where that says "no label"

    @classmethod
    def read(cls, path: Path, options: DataOptions) -> AddedLabels:
        if not path.is_file():
            raise EvenmixError(f"There is no table {str(path)!r}. Check data.labels.")
        plain = DataOptions(keep=options.keep, group=options.group, unmarked=options.unmarked)
        sheets = read_sheets(path).values()
        tables = [one for lines in sheets if (one := read_table(path.name, lines, plain)) and one.labels]
        if not sheets:
            return cls(path, Table(path.name, []), "label", [], [])
        if not tables or tables[1:] or (len(tables[0].labels) > 1 and "label" not in tables[0].labels):
            raise EvenmixError(
                f"Cannot tell which sheet and columns of {path} hold the file and the label. Keep one sheet, and "
                "head the columns path and label."
            )
        [table] = tables
        heading = "label" if "label" in table.labels else next(iter(table.labels))
        labels, _, problem = table.labels[heading]
        if problem:
            raise EvenmixError(problem)
        counts, named = Counter(labels), [*options.keep, *options.exclude, *chain(*options.merge.values())]
        ask_about_doubtful(counts, named)
        meant = usual_spellings(counts) | {one: NO_LABEL for one in counts if is_unlabelled(one, named)}
        restore_picks(table, path)
        return cls(path, table, heading, [meant.get(label, label) for label in labels], labels)

    def match(self, files: Files) -> list[int | None]:
        """For each row, the position of its picture in `files`."""
        found = [files.position(row, self.path) for row in self.table.rows]
        # As of last month's folder.
        starts = {row.name.partition("/")[0] for row in self.table.rows if row.picked}
        if (
            found
            and found.count(None) == len(found)
            and not any((self.path.parent / one).exists() for one in starts)
        ):
            raise EvenmixError(
                f"None of the pictures in {self.path}, such as {self.table.rows[0].name}, is in the data. Name "
                "another table, or write its paths from the folder in which it lies."
            )
        first: dict[int, tuple[Row, str]] = {}
        for position, row, label in zip(found, self.table.rows, self.labels, strict=True):
            if (
                position is not None
                and label
                and (earlier := first.setdefault(position, (row, label)))[1] != label
            ):
                raise EvenmixError(
                    f"Rows {earlier[0].line} and {row.line} of {self.path} give {row.name} two labels. Keep one."
                )
        return found


class Files:
    """Pictures under several roots. A path that names another file, or a lost one, fits none of them."""

    def __init__(self, paths: Sequence[str], roots: Mapping[str, Path]) -> None:
        """`paths` are absolute, with forward slashes. `roots` has the folder of each place that the user named."""
        self.paths, self._roots, cache = (
            paths,
            [root.as_posix() for root in roots.values()],
            cache_folder().resolve(),
        )
        self.archives = {
            Path(public_form(one)).name: root for one, root in roots.items() if root.is_relative_to(cache)
        }
        self._positions = {path: position for position, path in enumerate(paths)}

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[tuple[str, ...], int]]]:
        index = defaultdict(list)
        for position, path in enumerate(self.paths):
            key = path_key(path)
            index[key[-1]].append((key, position))
        return index

    def position(self, row: Row, table: Path) -> int | None:
        """By its path from the table, else from one root, else by its end, whatever the case and the extension."""
        first, _, rest = row.name.partition("/")
        if first in self.archives:
            return self._positions.get((self.archives[first] / rest).as_posix())
        beside, *rooted = (
            posixpath.normpath(row.name if os.path.isabs(row.name) else f"{start}/{row.name}")  # noqa: PTH117
            for start in (table.parent.as_posix(), *self._roots)
        )
        if beside in self._positions:
            return self._positions[beside]
        real = Path(beside).parent.resolve() / Path(beside).name
        if real.is_file() and (
            real.as_posix() in self._positions or not any(map(real.is_relative_to, self._roots))
        ):
            return self._positions.get(real.as_posix())
        fits = {self._positions[path] for path in rooted if path in self._positions}
        if not fits and (rest or not row.picked):  # the page's bare name is that of a deleted picture
            key = tuple(dropwhile("..".__eq__, path_key(row.name))) or ("",)
            fits = {
                position for whole, position in self._by_name.get(key[-1], []) if whole[-len(key) :] == key
            }
        if len(fits) > 1:
            raise EvenmixError(
                f"{row.name} in row {row.line} of {table} fits {listed([self.paths[one] for one in sorted(fits)], 2)}. "
                "Write its path from the folder in which the table lies."
            )
        return min(fits, default=None)
