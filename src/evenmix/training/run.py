"""A run from its pictures to its predictions. With several processes, each runs this and the first writes."""

import logging
from dataclasses import replace

import numpy as np
import torch

from evenmix.data.dealing import Split
from evenmix.data.pictures import load_pictures
from evenmix.data.split import draw_splits
from evenmix.errors import EvenmixError
from evenmix.model.hardware import choose_hardware, keep_freed_memory
from evenmix.results.findings import Predictions
from evenmix.results.summary import show_counts
from evenmix.training.cluster import from_each_process
from evenmix.training.config import Config
from evenmix.training.fitting import Fitter
from evenmix.training.folder import RunFolder
from evenmix.training.outputs import Outcome, Outputs, count_part_groups, count_parts, data_digest
from evenmix.training.resuming import stored_splits

logger = logging.getLogger(__name__)


def run(config: Config, folder: RunFolder, command: str, started: float, card: int) -> None:
    """`started` is the time at which the command began, and `card` this process's device."""
    keep_freed_memory()
    hardware = choose_hardware(config.trainer.accelerator, config.trainer.precision, card)
    pictures = load_pictures(config.data, weights=config.model.weights)
    if folder.has_split:
        pictures, splits = stored_splits(folder.path, pictures, config)
    else:
        splits = draw_splits(pictures, config.data, config.folds, config.seed)
    config, split = replace(config, folds=len(splits) if len(splits) > 1 else None), splits[0]
    if config.folds:
        none = np.empty(0, np.int64)
        if not config.trains:  # a fitted head needs no validation part
            splits = [Split(np.union1d(fold.train, fold.val), none, fold.test) for fold in splits]
        split = Split(np.arange(len(pictures)), none, np.sort(np.concatenate([fold.test for fold in splits])))
    if config.trains and config.optim.patience and not len(splits[0].val):
        raise EvenmixError("optim.patience needs a validation part. Raise the second fraction of data.split.")

    outputs = Outputs(config, folder, pictures, split, splits, hardware)
    is_writer = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0
    digest = data_digest(pictures, splits)
    if len(set(from_each_process(digest))) > 1:
        raise EvenmixError(
            "The machines have different pictures or splits. Give each the same data and command."
        )
    if is_writer:
        outputs.write_start(digest)
    if config.folds:
        logger.info(f"These are the parts of the first of {config.folds} folds:")
    show_counts(count_parts(pictures, splits[0], config.balance), count_part_groups(pictures, splits[0]))
    logger.info("Device: {device} ({name}), precision {precision}.".format_map(hardware.describe()))

    fitter = Fitter(config, pictures, hardware)
    outcome = (
        _fit_and_test(fitter, folder, split)
        if config.folds is None
        else _cross_validate(fitter, folder, splits, split.test)
    )
    if is_writer:
        outputs.write_model(outcome)
    out_of_fold = outcome.out_of_fold or fitter.cross_validated(split.train)
    if is_writer:
        outputs.write_end(outcome, out_of_fold, command, started)


def _fit_and_test(fitter: Fitter, folder: RunFolder, split: Split) -> Outcome:
    refit = fitter.config.refit
    tested = final = fitter.fit(split, folder.fit_files("before-refit" if refit else None))
    test = fitter.predict_as_saved(tested, split.test)
    val = fitter.predict(tested.network, split.val) if len(split.val) else None
    describes = "These figures describe the saved model, on test pictures that decided nothing about it."
    if refit:
        everything = np.sort(np.concatenate([split.train, split.val, split.test]))
        final = fitter.fit_to_all(everything, folder.fit_files(), [tested.training])
        describes = (
            "These figures describe a model made from the training part. The saved model was then made "
            "the same way from all the pictures, so nothing is left to test it on."
        )
    return Outcome(final.network, tested.training, test, val, tested.out_of_fold, describes)


def _cross_validate(fitter: Fitter, folder: RunFolder, splits: list[Split], tested: np.ndarray) -> Outcome:
    count = len(fitter.pictures)
    found = np.empty((count, len(fitter.pictures.classes)), np.float32)
    trainings = []
    for number, split in enumerate(splits, 1):
        logger.info(f"Fold {number} of {len(splits)}.")
        fitted = fitter.fit(split, folder.fit_files(f"fold-{number}"))
        found[split.test] = fitter.predict(fitted.network, split.test).probabilities
        trainings.append(fitted.training)
    final = fitter.fit_to_all(np.arange(count), folder.fit_files(), trainings)
    test = Predictions(tested, found[tested])
    describes = (
        f"These figures describe {len(splits)} models, each tested on the fold that it did not see. "
        "The saved model was then made the same way from all the pictures."
    )
    return Outcome(final.network, final.training, test, None, final.out_of_fold or test, describes)
