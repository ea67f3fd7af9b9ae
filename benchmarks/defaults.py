"""Compare settings for a default by 4 folds within the training and validation parts of seed 0.

python benchmarks/defaults.py "experiment=finetune data.root=TRASHNET" seed=0 balance=sqrt loss=refit_head

The first argument holds the settings that all share, and each further one is a variant.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from evenmix.config.compose import compose, for_hydra, hydra_session, to_config
from evenmix.data.pictures import load_pictures
from evenmix.data.split import split_pictures
from evenmix.data.stratify import Split, assign_folds
from evenmix.hardware import choose_hardware
from evenmix.process import tune_process
from evenmix.training.fitter import Fitter

FOLDS = 4


def held_out_scores(settings):
    """Balanced accuracy and class-balanced log loss."""
    with hydra_session():
        config = to_config(compose(for_hydra(settings)))
    pictures = load_pictures(config.data)
    split = split_pictures(pictures, config.data, 0)
    pool = np.union1d(split.train, split.val)
    labels, groups = pictures.labels[pool], pictures.groups[pool]
    folds, found = assign_folds(labels, groups, FOLDS, 1), np.empty((len(pool), len(pictures.classes)))
    for fold in range(FOLDS):
        rest = np.flatnonzero(folds != fold)
        validates = assign_folds(labels[rest], groups[rest], 8, 1) == 0
        inner = Split(pool[rest[~validates]], pool[rest[validates]], pool[folds == fold])
        with tempfile.TemporaryDirectory() as scratch:
            fitter = Fitter(config, pictures, choose_hardware(), Path(scratch), loggers=[])
            predictor = fitter.fit(inner).predictor
        found[folds == fold] = predictor.judge(pictures, inner.test).probabilities
    weights = 1 / np.bincount(labels)[labels]
    surprises = -np.log(found[np.arange(len(pool)), labels] + 1e-9)
    return np.average(found.argmax(axis=1) == labels, weights=weights), np.average(surprises, weights=weights)


if __name__ == "__main__":
    tune_process()
    shared, *variants = sys.argv[1:]
    for variant in variants:
        print(
            "{:.1%} {:.3f}".format(*held_out_scores([*shared.split(), *variant.split()])), variant, flush=True
        )
