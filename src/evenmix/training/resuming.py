"""The groups and the split of a run that was stopped, as it stored them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evenmix.data.dealing import UNTESTED, Split
from evenmix.data.groups.copies import connect, near_pairs
from evenmix.data.groups.grouping import joined
from evenmix.data.groups.stated import CHOSEN
from evenmix.data.pictures import PictureSet
from evenmix.data.split import splits_of_folds
from evenmix.data.split_record import read_record, read_why_only_copies
from evenmix.training.config import Config


def stored_splits(run: Path, pictures: PictureSet, config: Config) -> tuple[PictureSet, list[Split]]:
    """Whether the pictures are still the same is for the run's digest to tell."""
    record = read_record(run, pictures)
    if record.groups.max() >= 0:
        audit = replace(pictures.audit, why_only_copies=read_why_only_copies(run))  # weights come and go
        pictures = replace(pictures, groups=joined(record.groups), audit=audit)
    else:
        audit = replace(pictures.audit, sources=[CHOSEN] * (CHOSEN in pictures.audit.sources), passed_over=[])
        groups = _groups_of_format_1(pictures)
        pictures = replace(pictures, groups=groups, certain_groups=groups, audit=audit)
    if (record.folds == UNTESTED).all():
        return pictures, [Split.of(record.parts)]
    return pictures, splits_of_folds(pictures, record.folds, config.data.split, config.seed)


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
    chosen = signatures.ids.get(CHOSEN, np.zeros(len(pictures), np.uint64))
    return joined(copies, np.where(chosen == 0, -1, np.unique(chosen, return_inverse=True)[1]))
