"""All that grouping knows of some pictures. A run stores it for those that its model learnt from."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evenmix import formats
from evenmix.data.rows import Rows
from evenmix.files import whole_file


@dataclass(frozen=True, eq=False)
class Signatures:
    """Each array has a row per picture."""

    digests: np.ndarray
    labels: np.ndarray
    ids: dict[str, np.ndarray]  # as `stated.find_ids` gives them
    thumbnails: Rows | np.ndarray
    squares: Rows | np.ndarray
    appearances: Rows | np.ndarray | None  # None where look-alikes are not sought

    def __len__(self) -> int:
        return len(self.digests)

    def take(self, indices: np.ndarray) -> Signatures:
        return Signatures(
            self.digests[indices],
            self.labels[indices],
            {source: ids[indices] for source, ids in self.ids.items()},
            self.thumbnails.take(indices, axis=0),
            self.squares.take(indices, axis=0),
            None if self.appearances is None else self.appearances.take(indices, axis=0),
        )

    def followed_by(self, other: Signatures) -> Signatures:
        return Signatures(
            np.concatenate([self.digests, other.digests]),
            np.concatenate([self.labels, other.labels]),
            concatenate_ids([(self.ids, len(self)), (other.ids, len(other))]),
            np.concatenate([self.thumbnails[:], other.thumbnails[:]]),
            np.concatenate([self.squares[:], other.squares[:]]),
            None
            if self.appearances is None or other.appearances is None
            else np.concatenate([self.appearances[:], other.appearances[:]]),
        )


def concatenate_ids(sets: list[tuple[dict[str, np.ndarray], int]]) -> dict[str, np.ndarray]:
    """From the ids and the length of each set. A source that a set lacks gives its pictures no id."""
    joined: dict[str, np.ndarray] = {}
    spellings: dict[str, str] = {}  # two tables may write Patient ID and patient_id
    start, total = 0, sum(count for _, count in sets)
    for ids, count in sets:
        for source, numbers in ids.items():
            usual = spellings.setdefault(re.sub(r"[\W_]", "", source.casefold()), source)
            joined.setdefault(usual, np.zeros(total, np.uint64))[start : start + count] = numbers
        start += count
    return joined


def write_signatures(path: Path, signatures: Signatures) -> None:
    arrays = {name: rows[:] for name, rows in vars(signatures).items() if name != "ids" and rows is not None}
    ids = np.array(list(signatures.ids.values()), np.uint64)
    with whole_file(path) as scratch:
        np.savez(
            scratch,
            format=formats.FIRST.number,
            sources=np.array(list(signatures.ids), str),
            ids=ids,
            **arrays,
        )


def read_signatures(path: Path) -> Signatures:
    """Nothing is unpickled."""
    with formats.reading(path), path.open("rb") as file:
        stored = formats.FIRST.upgraded(dict(np.load(file)), path)
        ids = dict(zip(stored.pop("sources").tolist(), stored.pop("ids"), strict=True))
        return Signatures(ids=ids, appearances=stored.pop("appearances", None), **stored)
