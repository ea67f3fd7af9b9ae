"""Arrays computed once per picture, kept in the cache and memory-mapped from it."""

import math
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import numpy.typing as npt
from xxhash import xxh3_64_hexdigest

from evenmix.data import cache

MAX_SEGMENTS = 48  # each holds a file open, and macOS allows a process 256


def chunks(count: int, size: int) -> list[slice]:
    """Write each chunk's result into one array made beforehand.

    Small results that are kept between large temporaries fragment the heap: by 20 GB for 100,000 pictures.
    """
    return [slice(start, start + size) for start in range(0, count, size)]


@dataclass(frozen=True, eq=False)
class Rows:
    """`rows[indices]` copies those rows out of the cache. Pickling copies none."""

    row_shape: tuple[int, ...]
    dtype: np.dtype
    segments: list[Path]
    places: np.ndarray  # [n, 2]: the segment, and the row in it

    def __len__(self) -> int:
        return len(self.places)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.row_shape)

    def __getitem__(self, indices: int | slice | Sequence[int] | np.ndarray) -> np.ndarray:
        segments, rows = np.moveaxis(self.places[indices], -1, 0)
        if len(self.segments) == 1:
            return self._maps[0].take(rows, axis=0)
        gathered = np.empty(rows.shape + self.row_shape, self.dtype)
        for segment in set(segments.flat):
            gathered[segments == segment] = self._maps[segment][rows[segments == segment]]
        return gathered

    def take(self, indices: np.ndarray, axis: Literal[0]) -> Rows:
        """As an array's, but nothing is copied."""
        places = self.places[indices]
        used, places[:, 0] = np.unique(places[:, 0], return_inverse=True)
        return Rows(self.row_shape, self.dtype, [self.segments[i] for i in used], places)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.row_shape, self.dtype, self.segments, self.places)

    @cached_property
    def _maps(self) -> list[np.ndarray]:
        maps = []
        for index, segment in enumerate(self.segments):
            count = int(self.places[self.places[:, 0] == index, 1].max()) + 1
            maps.append(
                np.asarray(np.memmap(segment / "rows", self.dtype, "r", shape=(count, *self.row_shape)))
            )
        return maps


class RowStore:
    """Rows of one shape and type, addressed by digest. `key` is any text that says how they are computed.

    Each RowStore appends to a segment of its own, a cache entry holding `rows` and their `digests`. So
    writers never wait for each other, and pictures that are no longer used age out of the cache. To share
    work out, let each process call `rows` on its share, wait for the others, then call it on everything.
    """

    def __init__(self, kind: str, key: str, row_shape: Sequence[int], dtype: npt.DTypeLike) -> None:
        self._kind, self._row_shape, self._dtype = kind, tuple(map(int, row_shape)), np.dtype(dtype)
        self._row_bytes = math.prod(self._row_shape) * self._dtype.itemsize
        self._prefix = xxh3_64_hexdigest(ascii((key, self._row_shape, self._dtype.str)).encode())
        self._segments: list[Path] = []
        self._places: dict[str, tuple[int, int]] = {}
        self._appending: tuple[int, int] | None = None  # the place of the next row

    def rows(self, digests: Sequence[str], compute: Callable[[list[int]], Iterable[np.ndarray]]) -> Rows:
        """A row per digest. `compute` gets the positions of the missing ones and yields them in batches."""
        missing, done = self.missing(digests), 0
        for batch in compute(missing) if missing else ():
            self.append([digests[i] for i in missing[done : done + len(batch)]], batch, len(missing))
            done += len(batch)
        return self.view(digests)

    def missing(self, digests: Sequence[str]) -> list[int]:
        """Claim the rows that exist, and return one position for each digest that has none."""
        wanted = set(digests) - self._places.keys()
        stored = {
            folder: self._read(folder)
            for folder in (cache.cache_folder() / self._kind).glob(f"{self._prefix}-*/")
        }
        useful = []
        for folder in sorted(stored, key=lambda folder: (-len(wanted.intersection(stored[folder])), folder)):
            if found := {digest: row for row, digest in enumerate(stored[folder]) if digest in wanted}:
                useful.append((folder.name, found))
                wanted -= found.keys()
        # The rows of many small segments are computed again, which gathers them into one.
        for name, found in useful if len(useful) <= MAX_SEGMENTS else useful[: MAX_SEGMENTS // 2]:
            segment = cache.claim_entry(self._kind, name)
            if (segment / "rows").exists():  # unless it was evicted since it was read
                self._places.update({digest: (len(self._segments), row) for digest, row in found.items()})
                self._segments.append(segment)
        return list({digest: i for i, digest in enumerate(digests) if digest not in self._places}.values())

    def append(self, digests: Sequence[str], batch: npt.ArrayLike, expected_rows: int) -> None:
        """Store a batch for good. The first one makes room in the cache for `expected_rows`."""
        if not digests:
            return
        content = np.ascontiguousarray(batch, self._dtype).reshape(len(digests), *self._row_shape)
        if self._appending is None:
            name = f"{self._prefix}-{uuid.uuid4().hex[:12]}"
            self._appending = len(self._segments), 0
            self._segments.append(cache.claim_entry(self._kind, name, expected_rows * self._row_bytes))
        (segment, start), self._appending = self._appending, None  # a failed write ends the segment
        with cache.writing():
            # A digest is listed only once its row is on the disk, so a kill loses one batch at most.
            with (self._segments[segment] / "rows").open("ab") as rows:
                rows.write(content.data)
                rows.flush()
                os.fsync(rows.fileno())
            with (self._segments[segment] / "digests").open("ab") as listed:
                listed.write("".join(f"{digest}\n" for digest in digests).encode())
        self._places.update({digest: (segment, row) for row, digest in enumerate(digests, start)})
        self._appending = segment, start + len(digests)

    def view(self, digests: Sequence[str]) -> Rows:
        """The rows of digests that `missing` found or `append` stored."""
        places = np.array([self._places[digest] for digest in digests], np.int64).reshape(-1, 2)
        return Rows(self._row_shape, self._dtype, self._segments, places).take(np.arange(len(places)), axis=0)

    def _read(self, segment: Path) -> list[str]:
        """The digests whose rows are whole."""
        try:
            *digests, _unfinished = (segment / "digests").read_bytes().decode(errors="replace").split("\n")
            return digests[: (segment / "rows").stat().st_size // self._row_bytes]
        except FileNotFoundError:
            return []
