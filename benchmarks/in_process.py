"""Many fits in one process, on features from evenmix's cache, by the same code as a run."""

from pathlib import Path

import numpy as np

from evenmix.config.compose import compose, for_hydra, hydra_session, to_config
from evenmix.data.pictures import load_pictures
from evenmix.data.split import split_pictures
from evenmix.hardware import choose_hardware
from evenmix.process import tune_process
from evenmix.training.fitter import Fitter


def data_settings(places):
    """From ROOT[+TEST]."""
    return [f"data.{key}={place}" for key, place in zip(["root", "test"], places.split("+"), strict=False)]


def fitter_for(places, *overrides):
    tune_process()
    with hydra_session():
        config = to_config(compose(for_hydra([*data_settings(places), "folds=null", *overrides])))
    return Fitter(config, load_pictures(config.data), choose_hardware(), Path(), [])


def split_of(fitter, seed):
    fitter.config.seed = seed
    return split_pictures(fitter.pictures, fitter.config.data, seed)


def balanced_accuracy(labels, answers):
    return 100 * np.mean([(answers[labels == label] == label).mean() for label in np.unique(labels)])


def score(fitter, split):
    found = fitter.fit(split).predictor.judge(fitter.pictures, split.test).probabilities
    return balanced_accuracy(fitter.pictures.labels[split.test], found.argmax(axis=1))


def show(title, values):
    print(f"  {title:32}{np.mean(values):6.1f}  ({min(values):.1f} to {max(values):.1f})", flush=True)
