"""A run's split.csv and split.json: each picture's part, fold and group."""

import csv
import json
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evenmix.data.dealing import LEFT_OUT, OPEN, PARTS, TEST, TRAIN, UNTESTED, Split
from evenmix.data.pictures import PictureSet
from evenmix.errors import EvenmixError
from evenmix.spreadsheet import write_csv
from evenmix.storage import read_versioned_json, write_bytes

FORMAT = 2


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


def write_split(path: Path, pictures: PictureSet, *splits: Split) -> None:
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
    write_csv(path, list(columns), (row for row in zip(*columns.values(), strict=True) if row[2]))
    entries = list(
        zip(pictures.digests, pictures.names, named, numbered, pictures.groups.tolist(), strict=True)
    )
    content = {"format": FORMAT, "why_only_copies": pictures.audit.why_only_copies, "pictures": entries}
    write_bytes(path.with_suffix(".json"), json.dumps(content).encode())


def kept_groups(pictures: PictureSet, *splits: Split) -> np.ndarray:
    """The groups, cut where the user's own parts divide one."""
    cells = np.stack([pictures.groups, *_places(len(pictures), splits)])
    return np.unique(cells, axis=1, return_inverse=True)[1].ravel()


def read_entries(run: Path) -> list[Entry]:
    """Whichever release wrote them."""
    path = run / "split.json"
    stored = read_versioned_json(path, FORMAT)
    try:
        rows = stored["pictures"]
        if stored["format"] == 1:
            rows = [[*row, fold, -1] for row, fold in zip(rows, _folds_of_format_1(run, rows), strict=True)]
        return [
            Entry(
                str(digest),
                str(name),
                PARTS.index(part) if part else LEFT_OUT,
                int(fold or 0) - 1,
                int(group),
            )
            for digest, name, part, fold, group in rows
        ]
    except (KeyError, TypeError, ValueError, OSError, csv.Error) as error:
        raise EvenmixError(f"{path} or split.csv beside it is damaged. Restore it from a copy.") from error


def read_why_only_copies(run: Path) -> str | None:
    reason = read_versioned_json(run / "split.json", FORMAT).get("why_only_copies")
    return reason and str(reason)


def read_record(run: Path, pictures: PictureSet) -> Record:
    """Give each picture of `run` to one of these: the same file, else a moved one, else an edited one."""
    unmatched = read_entries(run)
    found = np.tile([OPEN, UNTESTED, -1], (len(pictures), 1))
    for key in (itemgetter(0, 1), itemgetter(0), itemgetter(1)):
        waiting = defaultdict(list)
        for entry in unmatched:
            waiting[key(entry)].append(entry)
        for i in np.flatnonzero(found[:, 0] == OPEN)[::-1]:  # data.test comes last, and has first claim
            if matches := waiting.get(key((pictures.digests[i], pictures.names[i]))):
                found[i] = matches.pop()[2:]
        unmatched = [entry for matches in waiting.values() for entry in matches]
    return Record(*found.T.copy())


def _folds_of_format_1(run: Path, rows: list[list[str]]) -> Sequence[str | None]:
    """Only split.csv has them, and only a run with folds has no training part."""
    if any(part != "test" for _, _, part in rows):
        return [None] * len(rows)
    with (run / "split.csv").open(encoding="utf-8-sig", newline="") as table:
        return [row["fold"] for row in csv.DictReader(table)]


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
