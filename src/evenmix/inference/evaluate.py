"""Scoring a saved model on labelled pictures, with the report that a run has."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from evenmix import formats
from evenmix.console import public_form, shell_word, typed_settings
from evenmix.data.groups.grouping import seen_among
from evenmix.data.groups.signatures import Signatures, read_signatures
from evenmix.data.options import DataOptions
from evenmix.data.pictures import PictureSet, load_pictures
from evenmix.data.sources.downloads import is_url
from evenmix.data.sources.gather import gather
from evenmix.data.split_record import read_entries
from evenmix.data.stratify import LEFT_OUT, TRAIN, UNTESTED
from evenmix.errors import EvenmixError
from evenmix.inference.portable import OnnxPredictor
from evenmix.model.decision import Point
from evenmix.model.predictor import Predictor
from evenmix.results.findings import Findings, Predictions
from evenmix.results.metrics import describe_test
from evenmix.results.predictions import write_predictions
from evenmix.results.report import write_results
from evenmix.run_folder import File, read_config, read_metrics, require_ours, weights_digest, write_roots

logger = logging.getLogger(__name__)

UNCHECKED = (
    "The score is too high if these pictures show things that the model learnt from. They were checked"
)


@dataclass(frozen=True)
class Evaluation:
    folder: Path  # holds report.html, metrics.json, predictions.csv and figures/
    metrics: dict[str, Any] = field(repr=False)  # as metrics.json: the scores are under "test"


@dataclass(frozen=True)
class Origin:
    """What a run's folder tells of how its model was made. A model folder alone tells nothing."""

    merge: dict[str, list[str]] = field(default_factory=dict)
    exclude: list[str] = field(default_factory=list)
    group: str | None = None
    weights: list[str] = field(default_factory=list)  # the user's own files
    # The pictures that the model learnt from: their signatures, or else their digests, or nothing.
    learnt_from: Signatures | set[str] | None = None


def evaluate(
    predictor: Predictor | OnnxPredictor, run: Path, options: DataOptions, output: Path, part: str | None
) -> Evaluation:
    started = time.time()
    if (output / File.CONFIG).exists() or (output / File.SPLIT).exists():
        raise EvenmixError(f"{output} holds a run's own results. Choose another output folder.")
    if output.is_file():
        raise EvenmixError(f"The output {output} is a file. Name a folder, for the report and its tables.")
    for name in (File.REPORT, File.METRICS, File.PREDICTIONS, File.SOURCES):
        require_ours(output / name, "output folder")
    if any((output / File.FIGURES).glob("*.png")) and not (output / File.PREDICTIONS).exists():
        raise EvenmixError(f"{output / File.FIGURES} holds pictures of yours. Choose another output folder.")
    if isinstance(predictor, Predictor):
        origin, point = read_origin(run), predictor.decision.point
    else:  # only the run that it was exported from tells what it learnt from
        model = run.parent / File.MODEL
        is_at_home = (model / File.DESCRIPTION).exists() and weights_digest(model) == predictor.weights
        origin = read_origin(run.parent) if is_at_home else Origin()
        point = Point.from_plain(predictor.stored_point) if predictor.stored_point else Point()
    as_trained = replace(
        options,
        size=predictor.size,
        levels=predictor.levels if options.levels == "auto" else options.levels,
        merge=options.merge or origin.merge,
        exclude=origin.exclude + options.exclude,
        group=options.group or _if_it_applies(origin.group, options),
    )
    pictures = load_pictures(as_trained, predictor.classes, origin.weights)
    indices = _choose(pictures, part)
    test = Predictions(indices, *predictor.judge(pictures, indices)[:2])
    describes = f"These figures describe the model in {run}."
    is_copy, is_seen, caveats = _seen_in_training(origin.learnt_from, pictures.signatures.take(indices))
    if copies := int(is_copy.sum()):
        warning = (
            f"The model was trained on {copies:,} of these {len(indices):,} pictures, which flatters it."
        )
        logger.warning(warning)
        describes += f" {warning}"
    metrics = describe_test(pictures, test, is_seen, predictor.prior, predictor.describe(), point) | {
        "counts": {"test": pictures.class_counts(indices)},
        "group_counts": {"test": pictures.group_counts(indices)},
        "trained_on": None if origin.learnt_from is None else copies,
        "caveats": caveats + pictures.audit.caveats,
        "describes": describes,
        "command": _command(run, options, part, predictor.describe()["precision"]),
    }
    write_roots(output, pictures.roots, pictures.branches)
    write_predictions(output / File.PREDICTIONS, pictures, test)
    write_results(output, Findings(pictures, test, metrics, predictor.activation_maps), None, started)
    logger.info(f"The report is in {output / File.REPORT}")
    return Evaluation(output.absolute(), read_metrics(output))


def read_origin(run: Path) -> Origin:
    if not (run / File.CONFIG).is_file():
        return Origin(learnt_from=_learnt_from(run, refit=False))
    config = read_config(run)
    with formats.reading(run / File.CONFIG):
        data, refit = config["data"], bool(config["refit"])
        merge = {str(new): [*map(str, olds)] for new, olds in data["merge"].items()}
        exclude, weights = (
            [*map(str, data["exclude"])],
            [*map(str, config.get("model", {}).get("weights", []))],
        )
    return Origin(merge, exclude, data.get("group") and str(data["group"]), weights, _learnt_from(run, refit))


def _learnt_from(run: Path, refit: bool) -> Signatures | set[str] | None:
    if (run / File.LEARNT_FROM).is_file():
        return read_signatures(run / File.LEARNT_FROM)
    try:
        entries = read_entries(run)[0]
    except EvenmixError:
        return None
    return {
        one.digest
        for one in entries
        if one.part == TRAIN or one.fold != UNTESTED or (refit and one.part != LEFT_OUT)
    }


def _if_it_applies(group: str | None, options: DataOptions) -> str | None:
    """The run's `data.group`. New pictures need not have its column or its naming."""
    with suppress(EvenmixError):
        if group and gather(replace(options, group=group)):
            return group
    return None


def _choose(pictures: PictureSet, part: str | None) -> np.ndarray:
    if part is None and "test" in pictures.given_parts:
        logger.info("Only the test part is scored. --part all scores every picture.")
        part = "test"
    elif part is None and pictures.is_biased:
        raise EvenmixError(
            "These pictures were all chosen for labelling, and only those drawn at random give a true score. Label "
            "some of those, or add --part all."
        )
    indices = np.flatnonzero([part in (None, "all", given) for given in pictures.given_parts])
    if not len(indices):
        raise EvenmixError(f"These pictures have no part called {part}. Leave --part out.")
    return indices


def _seen_in_training(
    learnt: Signatures | set[str] | None, tested: Signatures
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Which pictures are copies of training pictures, which share a group with one, and what was not checked."""
    if not isinstance(learnt, Signatures):
        is_copy = np.array([digest.decode() in (learnt or ()) for digest in tested.digests.tolist()])
        checked = "only for identical files" if learnt else "for nothing"
        return is_copy, is_copy, [f"{UNCHECKED} {checked}: no {File.LEARNT_FROM} lies beside the model."]
    is_copy, is_seen = seen_among(learnt, tested)
    only_copies = learnt.appearances is None
    return is_copy, is_seen, [f"{UNCHECKED} only for copies: the run sought no look-alikes."] * only_copies


def _command(run: Path, options: DataOptions, part: str | None, precision: str) -> str:
    flags = {"part": part, "precision": precision not in ("32-true", "int8") and precision}
    places = [str(run), *(public_form(one) if is_url(one) else one for one in options.roots)]
    words = [*map(shell_word, places), *typed_settings("data", replace(options, root=None), DataOptions())]
    return " ".join(
        ["evenmix evaluate", *words, *(f"--{key}={value}" for key, value in flags.items() if value)]
    )
