"""Stratified splits that keep every group in one part."""

import logging
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Literal

import numpy as np

from evenmix.console import listed
from evenmix.data.groups.copies import near_pairs
from evenmix.data.groups.partitions import connect, count_groups, joined
from evenmix.data.groups.stated import NAMED_GROUP
from evenmix.data.options import USUAL_SPLIT, DataOptions
from evenmix.data.pictures import PictureSet
from evenmix.data.sources.reading import CHOSEN, RANDOM
from evenmix.data.split_record import Record, read_record
from evenmix.data.stratify import (
    LEFT_OUT,
    OPEN,
    PARTS,
    TEST,
    TRAIN,
    UNTESTED,
    VAL,
    Split,
    assign_folds,
    assign_parts,
)
from evenmix.errors import EvenmixError
from evenmix.run_folder import File

logger = logging.getLogger(__name__)

# Even ten right out of ten only show, with 95% confidence, that recall is above 69%.
ENOUGH_TEST_GROUPS = 10
AUTO_FOLDS = 5


def make_splits(
    pictures: PictureSet,
    options: DataOptions,
    folds: int | Literal["auto"] | None,
    seed: int,
    trains: bool = True,
) -> list[Split]:
    """One split, or one for each fold."""
    _require_two_classes(pictures)
    if pictures.is_biased and not trains and tuple(options.split) == USUAL_SPLIT:
        # Such labels are too dear for a part that decides nothing.
        options = replace(options, split=[1.0, 0.0])
    if folds and options.split_from and not options.test:
        record = earlier_record(pictures, options)
        if (had := record.folds.max() + 1) and folds in ("auto", had):
            return _earlier_folds(pictures, record, options, seed)
    if pictures.is_biased and isinstance(folds, int):
        raise EvenmixError(
            "folds would test on pictures that were chosen for labelling, and only those drawn at random give a "
            "true score. Leave folds out. refit=true saves a model that has learnt from all."
        )
    if folds == "auto":
        if _needs_folds(pictures, options) and (assigned := _assign(pictures, AUTO_FOLDS, seed)).max() > 0:
            logger.info(
                f"One split would leave a class under {ENOUGH_TEST_GROUPS} test groups, so {assigned.max() + 1} "
                "folds test all the pictures. folds=null gives one split."
            )
            return splits_of_folds(pictures, assigned, options.split, seed)
    elif folds:
        return fold_splits(pictures, options, folds, seed)
    return [split_pictures(pictures, options, seed)]


def split_pictures(pictures: PictureSet, options: DataOptions, seed: int) -> Split:
    """Keep the parts that the data or `data.split_from` give, and draw the missing ones from training."""
    _require_two_classes(pictures)
    parts = np.array([PARTS.index(part) if part else OPEN for part in pictures.given_parts])
    given = [part for part in (VAL, TEST) if (parts == part).any() or (part == TEST and pictures.is_biased)]
    if options.split_from:
        fractions = _fractions(options.split, given, has_test=True)
        parts = _earlier_parts(pictures, parts, options, seed)
    else:
        fractions = _fractions(options.split, given, has_test=TEST in given)
        parts[parts == TRAIN] = OPEN
    if pictures.is_biased:
        _lend_to_training(parts, pictures)
    _leave_out_leaks(parts, pictures.certain_groups)
    _draw(parts, pictures, fractions, np.random.default_rng(seed) if options.shuffle else None)

    split = _checked(parts, pictures)
    if not len(split.test) and not pictures.is_biased:
        raise _nothing_to_test(pictures)
    _warn_of_untested(pictures, split.test)
    if fractions[VAL] and not len(split.val):
        logger.warning("There are too few pictures for a validation part.")
    return split


def fold_splits(pictures: PictureSet, options: DataOptions, folds: int, seed: int) -> list[Split]:
    if options.test or options.split_from:
        key = "data.test" if options.test else "data.split_from"
        raise EvenmixError(f"folds tests on every picture, while {key} fixes the test set. Drop one of them.")
    assigned, groups = _assign(pictures, folds, seed), pictures.groups.max() + 1
    if assigned.max() < 1:
        raise _nothing_to_test(pictures)
    if folds > groups:
        raise EvenmixError(
            f"folds is {folds}. Set it between 2 and {groups}, the number of distinct pictures or groups."
        )
    if any(pictures.given_parts):
        logger.info("folds pools the ready-made parts of the data and divides them anew.")
    return splits_of_folds(pictures, assigned, options.split, seed)


def splits_of_folds(pictures: PictureSet, assigned: np.ndarray, split: list[float], seed: int) -> list[Split]:
    """Test each picture in its fold."""
    folds = np.unique(assigned[assigned != UNTESTED]).tolist()
    splits = [_checked(_parts_of_fold(pictures, assigned, fold, split, seed), pictures) for fold in folds]
    _warn_of_untested(pictures, np.flatnonzero(assigned != UNTESTED))
    return splits


def _parts_of_fold(
    pictures: PictureSet, assigned: np.ndarray, fold: int, split: list[float], seed: int
) -> np.ndarray:
    """Validation takes from the other folds the share that it has beside training."""
    train, val, _ = _fractions(split, given=[], has_test=True)
    parts = np.where(assigned == fold, TEST, OPEN)
    # Only an earlier run's folds can divide a group. As in given parts, its look-alikes stay in.
    parts[(assigned == UNTESTED) & np.isin(pictures.groups, pictures.groups[assigned == fold])] = LEFT_OUT
    _leave_out_leaks(parts, pictures.certain_groups)
    _draw(
        parts,
        pictures,
        [train / (train + val), val / (train + val), Fraction(0)],
        np.random.default_rng([seed, fold]),
    )
    return parts


def _needs_folds(pictures: PictureSet, options: DataOptions) -> bool:
    """It goes by the split of seed 0, so that the seeds of a sweep all decide alike."""
    if (
        any(pictures.given_parts)
        or pictures.is_biased
        or options.split_from
        or not options.shuffle
        or tuple(options.split) != USUAL_SPLIT
    ):
        return False
    parts = np.full(len(pictures), OPEN)
    _draw(parts, pictures, _fractions(options.split, [], has_test=False), np.random.default_rng(0))
    tested = count_groups(
        pictures.groups[parts == TEST], pictures.labels[parts == TEST], len(pictures.classes)
    )
    return bool(tested.min() < ENOUGH_TEST_GROUPS)


def _assign(pictures: PictureSet, folds: int, seed: int) -> np.ndarray:
    """Each picture's fold. A class that lies in one fold keeps its largest group for training."""
    labels, groups = pictures.labels, pictures.groups
    assigned = assign_folds(labels, groups, min(folds, groups.max() + 1), seed)
    for label in np.flatnonzero(count_groups(assigned, labels) == 1):
        if UNTESTED not in assigned[labels == label]:
            assigned[groups == np.bincount(groups[labels == label]).argmax()] = UNTESTED
    tested = assigned != UNTESTED
    assigned[tested] = np.unique(assigned[tested], return_inverse=True)[1]
    return assigned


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


def earlier_record(pictures: PictureSet, options: DataOptions) -> Record:
    run = Path(str(options.split_from)).expanduser()
    run = run.parent if run.is_file() else run
    if not (run / File.SPLIT_RECORD).is_file():
        raise EvenmixError(
            f"data.split_from={run} has no {File.SPLIT_RECORD}. Set it to an earlier run's folder."
        )
    record = read_record(run, pictures)
    if (record.parts < 0).all():
        raise EvenmixError(
            f"None of these pictures is in the run {run}. Check data.split_from and data.root."
        )
    return record


def _new_pictures(record: Record) -> np.ndarray:
    is_new = record.parts < 0
    logger.info(
        f"Pictures that keep their part from data.split_from: {(~is_new).sum()}. New pictures: {is_new.sum()}."
    )
    return is_new


def _earlier_parts(pictures: PictureSet, given: np.ndarray, options: DataOptions, seed: int) -> np.ndarray:
    """New pictures train, which keeps the test set as it was. Only a new class is left OPEN."""
    record = earlier_record(pictures, options)
    parts, is_new = record.parts, _new_pictures(record)
    if record.folds.max() != UNTESTED:
        logger.info("That run has folds, and its first is the test part here. folds=auto takes them all.")
        parts = _parts_of_fold(pictures, record.folds, 0, options.split, seed)
    parts[is_new] = given[is_new]
    is_free = is_new & (parts == OPEN)
    parts[is_free & np.isin(pictures.labels, pictures.labels[~is_new])] = TRAIN
    parts[is_new & (parts <= TRAIN) & np.isin(pictures.groups, pictures.groups[parts > TRAIN])] = LEFT_OUT
    return parts


def _earlier_folds(pictures: PictureSet, record: Record, options: DataOptions, seed: int) -> list[Split]:
    """New pictures train in every fold, but for those of a new class and those that were drawn at random."""
    assigned, labels, folds = record.folds, pictures.labels, record.folds.max() + 1
    is_new, picked = _new_pictures(record), np.array(pictures.picked or [None])
    to_test = (~np.isin(labels, labels[~is_new]) & (picked != CHOSEN)) | (is_new & (picked == RANDOM))
    if to_test.any():
        assigned[to_test] = _assign(pictures, folds, seed)[to_test]
    return splits_of_folds(pictures, assigned, options.split, seed)


def _lend_to_training(parts: np.ndarray, pictures: PictureSet) -> None:
    """A class that only the random share has met gives training its first group that holds nothing else."""
    labels, groups, is_random = pictures.labels, pictures.groups, np.array(pictures.picked) == RANDOM
    for label in np.setdiff1d(labels, labels[np.isin(parts, (OPEN, TRAIN))]):
        is_own = is_random & (labels == label)
        for group in np.setdiff1d(groups[is_own], groups[~is_own])[:1]:
            parts[groups == group] = TRAIN
            logger.info(
                f"All of {pictures.classes[label]} was drawn at random, so one group of it trains instead."
            )


def _leave_out_leaks(parts: np.ndarray, groups: np.ndarray) -> None:
    """Where a group spans parts, the test part keeps its pictures, or else validation does."""
    keeper = np.full(groups.max() + 1, OPEN)
    np.maximum.at(keeper, groups, parts)
    parts[(parts == OPEN) & (keeper[groups] == TRAIN)] = TRAIN
    parts[parts != keeper[groups]] = LEFT_OUT


def _draw(
    parts: np.ndarray, pictures: PictureSet, fractions: list[Fraction], random: np.random.Generator | None
) -> None:
    """Give the OPEN pictures their parts: at random, or else in name order."""
    if len(free := np.flatnonzero(parts == OPEN)):
        order = random.permutation(len(free)) if random else np.arange(len(free))
        parts[free] = assign_parts(pictures.labels[free], pictures.groups[free], fractions, order)


def _checked(parts: np.ndarray, pictures: PictureSet) -> Split:
    split = Split.of(parts)
    if left_out := (parts == LEFT_OUT).sum():
        logger.warning(
            f"Pictures left out of training and validation: {left_out}. "
            "Each is a duplicate of a held-out picture or shares its group, and would inflate the score."
        )
    if untrained := _absent(pictures, split.train):
        raise EvenmixError(
            f"No training picture is left for {listed(untrained)}: all are held out, or are duplicates or "
            f"group mates of held-out ones. Add pictures, or use data.merge or data.exclude.{_ungrouping(pictures)}"
        )
    return split


def _nothing_to_test(pictures: PictureSet) -> EvenmixError:
    return EvenmixError(
        "No picture is left to test on: there are too few, or those of each class are all copies, look-alikes or "
        f"of one group. Add pictures of other things, or set data.test.{_ungrouping(pictures)}"
    )


def _warn_of_untested(pictures: PictureSet, test: np.ndarray) -> None:
    counts = count_groups(pictures.groups, pictures.labels)
    if untested := _absent(pictures, test):
        logger.warning(f"No test picture for {listed(untested)}, so the results say nothing of that.")
    sizes = np.bincount(pictures.labels)
    if lone := [
        name for name, count, size in zip(pictures.classes, counts, sizes, strict=True) if count == 1 < size
    ]:
        logger.warning(
            f"The pictures of {listed(lone)} are all copies, look-alikes or of one group, and cannot both train "
            f"and test. Add pictures of other things.{_ungrouping(pictures)}"
        )


def _ungrouping(pictures: PictureSet) -> str:
    """The settings that would undo the groups of these pictures."""
    settings = ["data.group=none"] * bool(pictures.audit.sources)
    settings += ["data.group_similar=false"] * bool(
        pictures.audit.why_only_copies is None and pictures.groups.max() + 1 < len(pictures)
    )
    return (
        f" If the grouped pictures show different things, set {' and '.join(settings)}." if settings else ""
    )


def _absent(pictures: PictureSet, indices: np.ndarray) -> list[str]:
    return [name for name, count in pictures.class_counts(indices).items() if not count]


def stored_splits(
    run: Path, pictures: PictureSet, split: list[float], seed: int
) -> tuple[PictureSet, list[Split]]:
    """The groups and splits of a run that was stopped. Its digest tells whether the pictures are the same."""
    record = read_record(run, pictures)
    if record.groups.max() >= 0:
        audit = replace(pictures.audit, why_only_copies=record.why_only_copies)  # weights come and go
        pictures = replace(pictures, groups=joined(record.groups), audit=audit)
    else:
        audit = replace(
            pictures.audit, sources=[NAMED_GROUP] * (NAMED_GROUP in pictures.audit.sources), passed_over=[]
        )
        groups = _groups_of_format_1(pictures)
        pictures = replace(pictures, groups=groups, certain_groups=groups, audit=audit)
    if (record.folds == UNTESTED).all():
        return pictures, [Split.of(record.parts)]
    return pictures, splits_of_folds(pictures, record.folds, split, seed)


def _groups_of_format_1(pictures: PictureSet) -> np.ndarray:
    """It did not store them: copies, unless over 30 files and four fifths of a class, and `data.group`."""
    signatures, labels = pictures.signatures, pictures.labels
    _, first, files = np.unique(signatures.digests, return_index=True, return_inverse=True)
    of_files = connect(len(first), near_pairs(signatures.thumbnails.take(first, axis=0)))
    copies, sizes = of_files[files], np.bincount(labels)
    for crowd in np.flatnonzero(np.bincount(of_files) > 30):
        members = copies == crowd
        if (np.bincount(labels[members], minlength=len(sizes)) / sizes).max() > 0.8:
            copies[members] = len(first) + files[members]
    chosen = signatures.ids.get(NAMED_GROUP, np.zeros(len(pictures), np.uint64))
    return joined(copies, np.where(chosen == 0, -1, np.unique(chosen, return_inverse=True)[1]))
