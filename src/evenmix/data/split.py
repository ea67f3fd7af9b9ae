"""Stratified splits that keep every group in one part."""

import json
import logging
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from operator import itemgetter
from pathlib import Path

import numpy as np

from evenmix.data.audit import some_of
from evenmix.data.dealing import TEST, TRAIN, VAL, assign_folds, assign_parts
from evenmix.data.options import DataOptions
from evenmix.data.pictures import PictureSet
from evenmix.errors import EvenmixError
from evenmix.spreadsheet import write_csv
from evenmix.storage import read_versioned_json, write_bytes

__all__ = ["Split", "assign_folds", "fold_splits", "split_pictures", "write_split"]

logger = logging.getLogger(__name__)

PARTS = ("train", "val", "test")
OPEN, LEFT_OUT = -1, -2  # beside TRAIN, VAL and TEST


@dataclass(frozen=True, eq=False)
class Split:
    """Ascending int64 indices into a PictureSet. A picture left out because it would leak is in none."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def split_pictures(pictures: PictureSet, options: DataOptions, seed: int) -> Split:
    """Keep the parts that the data or `data.split_from` give, and draw the missing ones from training."""
    _require_two_classes(pictures)
    parts = np.array([PARTS.index(part) if part else OPEN for part in pictures.given_parts])
    given = [part for part in (VAL, TEST) if (parts == part).any()]
    if options.split_from:
        fractions = _fractions(options.split, given, has_test=True)
        parts = _earlier_parts(pictures, parts, Path(options.split_from).expanduser())
    else:
        fractions = _fractions(options.split, given, has_test=TEST in given)
        parts[parts == TRAIN] = OPEN
    _leave_out_leaks(parts, pictures.groups)
    _draw(parts, pictures, fractions, np.random.default_rng(seed) if options.shuffle else None)

    split = _checked(parts, pictures)
    if not len(split.test):
        raise EvenmixError(
            "No picture is left to test on: there are too few, or duplicates and data.group tie them all to "
            "training. Add pictures, loosen data.group or set data.test."
        )
    if untested := _absent(pictures, split.test):
        logger.warning(f"No test picture for {some_of(untested)}, so the results say nothing of that.")
    if fractions[VAL] and not len(split.val):
        logger.warning("There are too few pictures for a validation part.")
    return split


def fold_splits(pictures: PictureSet, options: DataOptions, folds: int, seed: int) -> list[Split]:
    """Test each picture once. Validation takes from the rest the share that it has beside training."""
    _require_two_classes(pictures)
    if options.test or options.split_from:
        key = "data.test" if options.test else "data.split_from"
        raise EvenmixError(f"folds tests on every picture, while {key} fixes the test set. Drop one of them.")
    groups = pictures.groups.max() + 1
    if not 2 <= folds <= groups:
        raise EvenmixError(
            f"folds is {folds}. Set it between 2 and {groups}, the number of distinct pictures or groups."
        )
    if any(pictures.given_parts):
        logger.info("folds pools the ready-made parts of the data and divides them anew.")
    train, val, _ = _fractions(options.split, given=[], has_test=True)
    fractions = [train / (train + val), val / (train + val), Fraction(0)]
    assigned = assign_folds(pictures.labels, pictures.groups, folds, seed)
    splits = []
    for fold in range(folds):
        parts = np.where(assigned == fold, TEST, OPEN)
        _draw(parts, pictures, fractions, np.random.default_rng([seed, fold]))
        splits.append(_checked(parts, pictures))
    return splits


def write_split(path: Path, pictures: PictureSet, *splits: Split) -> None:
    """Write split.csv and, beside it, the parts by content, which still match after files are renamed.

    Several splits are folds: each picture is then listed as `test`, with the fold that tests it.
    """
    folds = {i: [n] for n, split in enumerate(splits, 1) for i in split.test.tolist() if len(splits) > 1}
    parts = {i: part for part in PARTS for split in splits for i in getattr(split, part).tolist()}
    rows = sorted(parts.items())
    labels = [pictures.classes[label] for label in pictures.labels]
    header = ["path", "label", "part", *(["fold"] if folds else [])]
    write_csv(path, header, [(pictures.names[i], labels[i], part, *folds.get(i, [])) for i, part in rows])
    entries = [(pictures.digests[i], pictures.names[i], part) for i, part in rows]
    write_bytes(path.with_suffix(".json"), json.dumps({"format": 1, "pictures": entries}).encode())


def _require_two_classes(pictures: PictureSet) -> None:
    if len(pictures.classes) < 2:
        raise EvenmixError(
            f"All the pictures are of one class, {pictures.classes[0]!r}, and a classifier needs two. "
            "Point data.root at the folder that holds a folder for each class."
        )


def _fractions(split: list[float], given: list[int], has_test: bool) -> list[Fraction]:
    """Exact fractions for the three parts. Those of the `given` parts go to training."""
    if not has_test and not any(split[TEST:]):
        raise EvenmixError(
            f"data.split is {split}, which tests nothing. Give three fractions, such as [0.7,0.1,0.2], "
            "or set data.test."
        )
    val, test = (
        Fraction(0 if part in given else [*split, 0][part]).limit_denominator(10**6) for part in (VAL, TEST)
    )
    return [1 - val - test, val, test]


def _recorded_parts(pictures: PictureSet, run: Path) -> np.ndarray:
    """Give each picture of `run` to one of these: the same file, else a moved one, else an edited one."""
    record = (run.parent if run.is_file() else run) / "split.json"
    if not record.is_file():
        raise EvenmixError(f"data.split_from={run} has no {record.name}. Set it to an earlier run's folder.")
    try:
        entries = read_versioned_json(record, newest_format=1)["pictures"]
        unmatched = [(str(digest), str(name), PARTS.index(part)) for digest, name, part in entries]
    except (KeyError, TypeError, ValueError) as error:
        raise EvenmixError(f"{record} is damaged. Restore it from a copy.") from error
    parts = np.full(len(pictures), OPEN)
    for key in (itemgetter(0, 1), itemgetter(0), itemgetter(1)):
        waiting = defaultdict(list)
        for entry in unmatched:
            waiting[key(entry)].append(entry)
        for i in np.flatnonzero(parts == OPEN)[::-1]:  # data.test comes last, and has first claim
            if matches := waiting.get(key((pictures.digests[i], pictures.names[i]))):
                parts[i] = matches.pop()[2]
        unmatched = [entry for matches in waiting.values() for entry in matches]
    return parts


def _earlier_parts(pictures: PictureSet, given: np.ndarray, run: Path) -> np.ndarray:
    """New pictures train, which keeps the test set as it was. Only a new class is left OPEN."""
    parts = _recorded_parts(pictures, run)
    is_new = parts == OPEN
    if is_new.all():
        raise EvenmixError(
            f"None of these pictures is in the run {run}. Check data.split_from and data.root."
        )
    logger.info(f"Pictures that keep their part from {run}: {(~is_new).sum()}. New pictures: {is_new.sum()}.")
    parts[is_new] = given[is_new]
    parts[(parts == OPEN) & np.isin(pictures.labels, pictures.labels[~is_new])] = TRAIN
    return parts


def _leave_out_leaks(parts: np.ndarray, groups: np.ndarray) -> None:
    """Where a group spans parts, the test part keeps its pictures, or else validation does."""
    keeper = np.full(groups.max() + 1, OPEN)
    np.maximum.at(keeper, groups, parts)
    parts[(parts == OPEN) & (keeper[groups] == TRAIN)] = TRAIN
    if (leaking := parts != keeper[groups]).any():
        parts[leaking] = LEFT_OUT
        logger.warning(
            f"Pictures left out of training and validation: {leaking.sum()}. "
            "Each is a duplicate of a held-out picture or shares its group, and would inflate the score."
        )


def _draw(
    parts: np.ndarray, pictures: PictureSet, fractions: list[Fraction], random: np.random.Generator | None
) -> None:
    """Give the OPEN pictures their parts: at random, or else in name order."""
    if len(free := np.flatnonzero(parts == OPEN)):
        order = random.permutation(len(free)) if random else np.arange(len(free))
        parts[free] = assign_parts(pictures.labels[free], pictures.groups[free], fractions, order)


def _checked(parts: np.ndarray, pictures: PictureSet) -> Split:
    split = Split(*(np.flatnonzero(parts == part) for part in (TRAIN, VAL, TEST)))
    if untrained := _absent(pictures, split.train):
        raise EvenmixError(
            f"No training picture is left for {some_of(untrained)}: all are held out, or are duplicates or "
            "group mates of held-out ones. Add pictures, or use data.merge or data.exclude."
        )
    return split


def _absent(pictures: PictureSet, indices: np.ndarray) -> list[str]:
    counts = np.bincount(pictures.labels[indices], minlength=len(pictures.classes))
    return [pictures.classes[label] for label in np.flatnonzero(counts == 0)]
