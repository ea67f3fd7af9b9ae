"""A run's split.csv and split.json: each picture's part, fold and group."""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evenmix import formats
from evenmix.data.stratify import LEFT_OUT, OPEN, PARTS, TEST, TRAIN, UNTESTED, Split
from evenmix.files import write_csv
from evenmix.run_folder import File

if TYPE_CHECKING:  # comparing runs needs no torch
    from evenmix.data.pictures import PictureSet


class Entry(NamedTuple):
    digest: str
    name: str
    part: int
    fold: int  # from 0, or UNTESTED
    group: int  # -1 in format 1


class Record(NamedTuple):
    """What a run says of each picture of a set."""

    parts: np.ndarray  # OPEN for a picture that it did not have
    folds: np.ndarray
    groups: np.ndarray
    why_only_copies: str | None


def write_split(run: Path, pictures: PictureSet, *splits: Split) -> None:
    """Write split.csv and, beside it, the same by content, which still matches after files are renamed.

    Several splits are folds: a picture is then listed as `test`, with the fold that tests it.
    """
    parts, folds = _places(len(pictures), splits)
    named = [PARTS[part] if part != LEFT_OUT else None for part in parts.tolist()]
    numbered = [fold + 1 if fold != UNTESTED else None for fold in folds.tolist()]
    columns = {
        "path": pictures.names,
        "label": [pictures.classes[label] for label in pictures.labels],
        "part": named,
        **({"fold": numbered} if len(splits) > 1 else {}),
        "group": kept_groups(pictures, *splits).tolist(),
    }
    write_csv(run / File.SPLIT, list(columns), (row for row in zip(*columns.values(), strict=True) if row[2]))
    entries = list(
        zip(pictures.digests, pictures.names, named, numbered, pictures.groups.tolist(), strict=True)
    )
    content = {"why_only_copies": pictures.audit.why_only_copies, "pictures": entries}
    formats.SPLIT.write(run / File.SPLIT_RECORD, content, indent=None)


def kept_groups(pictures: PictureSet, *splits: Split) -> np.ndarray:
    """The groups, cut where the user's own parts divide one."""
    cells = np.stack([pictures.groups, *_places(len(pictures), splits)])
    return np.unique(cells, axis=1, return_inverse=True)[1].ravel()


def read_entries(run: Path) -> tuple[list[Entry], str | None]:
    """And why that run grouped only copies, if it did."""
    with formats.reading(run / File.SPLIT_RECORD):
        stored = formats.SPLIT.read(run / File.SPLIT_RECORD)
        return [
            Entry(
                str(digest),
                str(name),
                PARTS.index(part) if part else LEFT_OUT,
                int(fold or 0) - 1,
                int(group),
            )
            for digest, name, part, fold, group in stored["pictures"]
        ], stored.get("why_only_copies")


def read_record(run: Path, pictures: PictureSet) -> Record:
    """Give each picture of `run` to one of these: the same file, else a moved one, else an edited one."""
    unmatched, why_only_copies = read_entries(run)
    found = np.tile([OPEN, UNTESTED, -1], (len(pictures), 1))
    for key in (itemgetter(0, 1), itemgetter(0), itemgetter(1)):
        waiting = defaultdict(list)
        for entry in unmatched:
            waiting[key(entry)].append(entry)
        for i in np.flatnonzero(found[:, 0] == OPEN)[::-1]:  # data.test comes last, and has first claim
            if matches := waiting.get(key((pictures.digests[i], pictures.names[i]))):
                found[i] = matches.pop()[2:]
        unmatched = [entry for matches in waiting.values() for entry in matches]
    parts, folds, groups = found.T.copy()
    return Record(parts, folds, groups, why_only_copies)


def _places(count: int, splits: Sequence[Split]) -> tuple[np.ndarray, np.ndarray]:
    """Each picture's part and fold."""
    parts, folds = np.full(count, LEFT_OUT if len(splits) == 1 else TRAIN), np.full(count, UNTESTED)
    for fold, split in enumerate(splits):
        if len(splits) > 1:
            parts[split.test], folds[split.test] = TEST, fold
        else:
            for part, name in enumerate(PARTS):
                parts[getattr(split, name)] = part
    return parts, folds
