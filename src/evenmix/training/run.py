"""A run, from its pictures to its report. With several processes each runs this, and the first writes."""

import logging
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_128_hexdigest

from evenmix import formats
from evenmix.config.schema import Config
from evenmix.console import console
from evenmix.data.batch import BatchMaker
from evenmix.data.groups.signatures import write_signatures
from evenmix.data.pictures import PictureSet, load_pictures
from evenmix.data.split import make_splits, stored_splits
from evenmix.data.split_record import write_split
from evenmix.data.stratify import PARTS, Split
from evenmix.errors import EvenmixError
from evenmix.files import whole_file
from evenmix.hardware import choose_hardware, from_each_process
from evenmix.model.decision import HeldOut, require_both_kinds
from evenmix.model.saved import save_model
from evenmix.results.findings import Findings, MixedSamples, Predictions
from evenmix.results.metrics import describe_test, score_pictures
from evenmix.results.predictions import write_predictions
from evenmix.results.report import write_results
from evenmix.results.summary import show_counts
from evenmix.run_folder import File, checkpoint_path, checkpoints, write_roots
from evenmix.training.fitter import NONE, Fitted, Fitter, Lesson
from evenmix.training.loggers import Loggers
from evenmix.training.trainer import own_callbacks, own_transform

logger = logging.getLogger(__name__)

MIXED_EXAMPLES = 6


def run(config: Config, folder: Path, command: str, started: float, card: int) -> None:
    """`started` is the time at which the command began, and `card` this process's device."""
    is_shared = torch.distributed.is_initialized()
    is_writer = not is_shared or torch.distributed.get_rank() == 0
    hardware = choose_hardware(config.trainer.accelerator, config.trainer.precision, card)
    hardware = replace(hardware, is_shared=is_shared)
    loggers = Loggers(config, folder, is_writer)
    for make in (own_callbacks, own_transform):  # a mistake in these need not wait for the pictures
        make(config)

    # Find, decode, group and split. A resumed run keeps the split that it stored.
    pictures = load_pictures(config.data, weights=config.model.weights, pooled=isinstance(config.folds, int))
    if is_resumed := (folder / File.DATA_DIGEST).exists() and (folder / File.SPLIT_RECORD).exists():
        pictures, splits = stored_splits(folder, pictures, config.data.split, config.seed)
    else:
        splits = make_splits(pictures, config.data, config.folds, config.seed, config.trains)
    config, whole = replace(config, folds=len(splits) if len(splits) > 1 else None), splits[0]
    if config.folds:
        if not config.trains:  # a fitted head needs no validation part
            splits = [Split(np.union1d(fold.train, fold.val), NONE, fold.test) for fold in splits]
        whole = Split(np.arange(len(pictures)), NONE, np.sort(np.concatenate([fold.test for fold in splits])))
        logger.info(f"These are the parts of the first of {config.folds} folds:")
    _check_before_training(config, pictures, splits)
    _keep_split(folder, pictures, splits, is_resumed, is_writer)
    show_counts(*_counts(config, pictures, splits[0]).values())
    logger.info("Device: {device} ({name}), precision {precision}.".format_map(hardware.describe()))

    with loggers:
        # Fit and test a model for each split.
        fitter = Fitter(config, pictures, hardware, folder, loggers.all)
        tested, test, lessons, selection_score = _fit_and_test(fitter, splits, whole.test)

        # Save that model, or one that is made the same way from all the pictures.
        saved, learnt_from = tested, whole.train
        if config.folds or config.refit:
            logger.info("Making the saved model from all the pictures.")
            learnt_from = np.unique(np.concatenate(list(vars(whole).values())))
            saved = fitter.fit(Split(learnt_from, NONE, NONE), lessons=lessons)
        if is_writer:
            write_predictions(folder / File.PREDICTIONS, pictures, test)
            save_model(saved.predictor.network, folder / File.MODEL, saved.predictor.decision)
            write_signatures(folder / File.LEARNT_FROM, pictures.signatures.take(np.sort(learnt_from)))
            _keep_for_later(folder, pictures, saved, test if saved is tested else None, whole.train)

        # Report.
        shown = saved if config.folds else tested
        out_of_fold = shown.out_of_fold or (test if config.folds else fitter.cross_validated(whole.train))
        if not is_writer:
            return
        metrics = _metrics(config, pictures, whole, splits, test, shown) | {
            "val": shown.val and score_pictures(pictures, shown.val, shown.predictor.prior),
            "selection_score": selection_score,
            "command": command,
        }
        mixed = _mixed_samples(config, pictures, whole.train)
        loggers.log_outcome(metrics, mixed)
    findings = Findings(
        pictures,
        test,
        metrics,
        saved.predictor.activation_maps,
        out_of_fold,
        shown.lesson.training.curves,
        mixed,
    )
    write_results(folder, findings, None if config.folds else whole, started)
    for checkpoint in checkpoints(folder):
        if checkpoint != checkpoint_path(folder) or config.checkpoint.keep is False:
            checkpoint.unlink()
    console.print(f"\nResults: {folder}\nOpen {folder / File.REPORT} for the whole picture.")


def _check_before_training(config: Config, pictures: PictureSet, splits: list[Split]) -> None:
    config.decision.check_classes(pictures.classes)
    if not config.trains:
        return
    if not len(splits[0].val) and (config.optim.patience or config.decision.has_target):
        needy = "optim.patience" if config.optim.patience else "With epochs, choosing the decision's point"
        raise EvenmixError(f"{needy} needs a validation part. Raise the second fraction of data.split.")
    if config.decision.has_target:
        for split in splits:
            require_both_kinds(config.decision, pictures.classes, pictures.labels[split.val])


def _fit_and_test(
    fitter: Fitter, splits: list[Split], test: np.ndarray
) -> tuple[Fitted, Predictions, list[Lesson], float | None]:
    """The last split's model, the predictions and lessons of all, and the score that a tuner may use."""
    config, pictures = fitter.config, fitter.pictures
    probabilities = np.empty((len(pictures), len(pictures.classes)), np.float32)
    answers, lessons, scores = np.empty(len(pictures), np.int64), [], []
    for number, split in enumerate(splits, 1):
        name = "before-refit" if config.refit else ""
        if config.folds:
            name = f"fold-{number}"
            logger.info(f"Fold {number} of {config.folds}.")
        fitted = fitter.fit(split, name)
        probabilities[split.test], answers[split.test], _ = fitter.test(fitted, split.test)
        lessons.append(fitted.lesson)
        if unseen := fitted.val or (None if config.trains else fitted.out_of_fold):
            scores.append(_aimed_score(score_pictures(pictures, unseen, fitted.predictor.prior), config.aim))
    return (
        fitted,
        Predictions(test, probabilities[test], answers[test]),
        lessons,
        fmean(scores) if scores else None,
    )


def _keep_for_later(
    folder: Path, pictures: PictureSet, saved: Fitted, test: Predictions | None, train: np.ndarray
) -> None:
    """What `serve` and `decide` use: the training pictures' embeddings, and the `test` of this very model."""
    indices, embeddings = saved.predictor.decision.examples or (NONE, NONE)
    files, names = (
        np.array([str(column[index]) for index in indices]) for column in (pictures.files, pictures.names)
    )
    with whole_file(folder / File.NEIGHBOURS) as scratch:
        labels = pictures.labels[indices]
        np.savez(
            scratch,
            format=formats.FIRST.number,
            files=files,
            names=names,
            labels=labels,
            embeddings=embeddings,
        )
    if test and len(test.indices):
        test = test.truest(np.isin(pictures.groups[test.indices], pictures.groups[train]))
        rows, is_unfamiliar = test.indices, test.answers == len(pictures.classes)
        held_out = HeldOut(test.probabilities, pictures.labels[rows], pictures.groups[rows], is_unfamiliar)
        with whole_file(folder / File.TESTED) as scratch:
            np.savez(scratch, format=formats.FIRST.number, **held_out._asdict())


def _keep_split(
    folder: Path, pictures: PictureSet, splits: list[Split], is_resumed: bool, is_writer: bool
) -> None:
    """Store it, with a digest of all that training sees of the data. Names and places are not part of that."""
    parts = [part.tolist() for split in splits for part in vars(split).values()]
    content = pictures.digests, pictures.classes, pictures.labels.tolist(), pictures.groups.tolist(), parts
    digest = {"pictures": len(pictures), "digest": xxh3_128_hexdigest(ascii(content).encode())}
    if any(other != digest for other in from_each_process(digest)):
        raise EvenmixError(
            "The machines have different pictures or splits. Give each the same data and command."
        )
    if not is_writer:
        return
    if is_resumed and (stored := formats.FIRST.read(folder / File.DATA_DIGEST)) != digest:
        raise EvenmixError(
            f"The pictures or their labels have changed since this run began ({stored.get('pictures')} pictures "
            f"then, {len(pictures)} now). Put them back as they were, or start a new run."
        )
    write_roots(folder, pictures.roots, pictures.branches)
    write_split(folder, pictures, *splits)
    formats.FIRST.write(folder / File.DATA_DIGEST, digest)


def _counts(config: Config, pictures: PictureSet, split: Split) -> dict[str, Any]:
    counts = {part: pictures.class_counts(getattr(split, part)) for part in PARTS}
    balanced = config.balance.targets(np.array(list(counts["train"].values()))).tolist()
    return {
        "counts": {"train": counts["train"], "balanced": dict(zip(pictures.classes, balanced, strict=True))}
        | counts,
        "group_counts": {part: pictures.group_counts(getattr(split, part)) for part in PARTS},
    }


def _aimed_score(scores: dict[str, Any], aim: str) -> float:
    balanced = scores["balanced_accuracy"]
    return scores["accuracy"] if aim == "accuracy" or balanced is None else balanced


def _metrics(
    config: Config,
    pictures: PictureSet,
    whole: Split,
    splits: list[Split],
    test: Predictions,
    fitted: Fitted,
) -> dict[str, Any]:
    """With folds, `whole` has every picture for training, and those of any fold for the test."""
    groups, training, prior = pictures.groups, fitted.lesson.training, fitted.predictor.prior
    seen = np.concatenate([one.test[np.isin(groups[one.test], groups[one.train])] for one in splits])
    describes = "the saved model, on test pictures that decided nothing about it."
    then = "The saved model was then made the same way from all the pictures"
    if config.folds:
        describes = f"{config.folds} models, each tested on the fold that it did not see. {then}."
    elif config.refit:
        describes = f"a model made from the training part. {then}, so nothing is left to test it on."
    parts = {"pictures": np.arange(len(pictures)), "val": whole.val, "test": whole.test}
    return {
        "recipe": config.experiment,
        "seed": config.seed,
        "folds": config.folds,
        "describes": f"These figures describe {describes}",
        **_counts(config, pictures, whole),
        "prior": dict(zip(pictures.classes, prior, strict=True)),
        "steps": training.steps,
        "kept_step": training.kept_step,
        "resumed_from_step": training.resumed_from_step,
        "world_size": torch.distributed.get_world_size() if fitted.predictor.hardware.is_shared else 1,
        "training_seconds": training.seconds,
        "digests": {name: pictures.digest(indices) for name, indices in parts.items()},
        **describe_test(
            pictures,
            test,
            np.isin(test.indices, seen),
            prior,
            fitted.predictor.describe(),
            fitted.predictor.decision.point,
        ),
    }


def _mixed_samples(config: Config, pictures: PictureSet, indices: np.ndarray) -> MixedSamples | None:
    """From the first epoch: the first ones that show more than one class."""
    if config.numMixUp == 1:
        return None
    plan = config.planner().epoch(indices, pictures.labels, config.data.size, epoch=0, epochs=np.inf)
    labels, shares = pictures.labels[plan.indices], plan.blend.shares
    others = (shares * (labels != labels[:, :1])).sum(axis=1)  # the share of other classes than the first
    rows = np.argsort((others < 0.05) | (others > 0.95), kind="stable")[:MIXED_EXAMPLES]
    maker, rng = BatchMaker(pictures, torch.device("cpu")), np.random.default_rng(config.seed)
    mixed, targets = maker.make(
        plan.take(rows), np.arange(len(rows)), config.augment, rng, own_transform(config)
    )
    return MixedSamples(mixed.round().byte().permute(0, 2, 3, 1).numpy(), targets.numpy())
