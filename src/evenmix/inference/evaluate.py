"""Scoring a saved model on labelled pictures, with the report that a run has."""

import logging
import shlex
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from evenmix.data.downloads import is_url, public_form
from evenmix.data.groups.grouping import group_pictures
from evenmix.data.groups.signatures import Signatures
from evenmix.data.options import DataOptions
from evenmix.data.pictures import PictureSet, load_pictures
from evenmix.data.sources import find_pictures
from evenmix.errors import EvenmixError
from evenmix.inference.origin import LEARNT_FROM, read_origin
from evenmix.inference.predictor import Predictor
from evenmix.results import record
from evenmix.results.findings import Findings, Predictions
from evenmix.results.predictions import write_predictions
from evenmix.results.report import write_results
from evenmix.results.run_folders import METRICS_FORMAT
from evenmix.results.summary import show_scores
from evenmix.storage import write_json
from evenmix.terminal import progress_bar

logger = logging.getLogger(__name__)

UNCHECKED = (
    "The score is too high if these pictures show things that the model learnt from. They were checked"
)


@dataclass(frozen=True)
class Evaluation:
    folder: Path  # holds report.html, metrics.json, predictions.csv and figures/
    metrics: dict[str, Any] = field(repr=False)  # as metrics.json: the scores are under "test"


def evaluate(
    predictor: Predictor, run: Path, options: DataOptions, output: Path, part: str | None
) -> Evaluation:
    started = time.monotonic()
    if (output / "config.yaml").exists() or (output / "split.csv").exists():
        raise EvenmixError(f"{output} holds a run's own results. Choose another output folder.")
    if output.is_file():
        raise EvenmixError(f"The output {output} is a file. Name a folder, for the report and its tables.")
    origin = read_origin(run)
    as_trained = replace(
        options,
        size=predictor.size,
        merge=options.merge or origin.merge,
        exclude=origin.exclude + options.exclude,
        group=options.group or _if_it_applies(origin.group, options),
    )
    pictures = load_pictures(as_trained, predictor.classes, origin.weights)
    indices = _choose(pictures, part)
    test = Predictions(indices, _probabilities(predictor, pictures, indices))
    prior = dict(zip(predictor.classes, predictor.network.blueprint.prior, strict=True))
    describes = f"These figures describe the model in {run}."
    is_copy, is_seen, caveats = _seen_in_training(origin.learnt_from, pictures.signatures.take(indices))
    if copies := int(is_copy.sum()):
        warning = (
            f"The model was trained on {copies:,} of these {len(indices):,} pictures, which flatters it."
        )
        logger.warning(warning)
        describes += f" {warning}"
    metrics: dict[str, Any] = {
        "format": METRICS_FORMAT,
        "classes": pictures.classes,
        "counts": {"test": record.count_classes(pictures, indices)},
        "group_counts": {"test": record.count_class_groups(pictures, indices)},
        **record.test_scores(pictures, test, is_seen, prior),
        "trained_on": None if origin.learnt_from is None else copies,
        "caveats": caveats + pictures.audit.caveats,
        "describes": describes,
        "command": _command(run, options, part, predictor.hardware.precision),
        "seconds": time.monotonic() - started,
        **record.environment(predictor.hardware),
    }
    show_scores(metrics)
    write_predictions(output / "predictions.csv", pictures, test)
    # An earlier evaluation's would stay if this one makes no mistake.
    (output / "figures" / "mistakes.png").unlink(missing_ok=True)
    write_results(output, Findings(pictures, test, metrics, predictor.network.activation_maps), split=None)
    write_json(output / "metrics.json", metrics)
    logger.info(f"The report is in {output / 'report.html'}")
    return Evaluation(output.absolute(), metrics)


def _if_it_applies(group: str | None, options: DataOptions) -> str | None:
    """The run's `data.group`. New pictures need not have its column or its naming."""
    with suppress(EvenmixError):
        if group and options.root and find_pictures(options.root, replace(options, group=group)):
            return group
    return None


def _choose(pictures: PictureSet, part: str | None) -> np.ndarray:
    if part is None and "test" in pictures.given_parts:
        logger.info("Only the test part is scored. --part all scores every picture.")
        part = "test"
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
        return is_copy, is_copy, [f"{UNCHECKED} {checked}: no {LEARNT_FROM} lies beside the model."]
    grouping = group_pictures(learnt.followed_by(tested))
    is_copy, is_seen = (
        np.isin(sets[len(learnt) :], sets[: len(learnt)]) for sets in (grouping.copies, grouping.groups)
    )
    only_copies = learnt.appearances is None
    return is_copy, is_seen, [f"{UNCHECKED} only for copies: the run sought no look-alikes."] * only_copies


def _probabilities(predictor: Predictor, pictures: PictureSet, indices: np.ndarray) -> np.ndarray:
    probabilities = np.empty((len(indices), len(predictor.classes)), np.float32)
    with progress_bar(passing=True) as bar:
        task = bar.add_task("Predicting", total=len(indices))
        for start in range(0, len(indices), predictor.batch_size):
            rows = slice(start, start + predictor.batch_size)
            probabilities[rows] = predictor.probabilities(pictures.pixels[indices[rows]])
            bar.advance(task, len(indices[rows]))
    return probabilities


def _command(run: Path, options: DataOptions, part: str | None, precision: str) -> str:
    flags = [
        ("part", part),
        ("precision", precision != "32-true" and precision),
        ("group-similar", not options.group_similar and "false"),
        ("layout", options.layout != "auto" and options.layout),
        *((key, getattr(options, key)) for key in ("pattern", "group", "pictures")),
        *(("column", f"{role}={heading}") for role, heading in options.columns.items()),
        *(("exclude", name) for name in options.exclude),
    ]
    data = str(options.root)
    words = ["evenmix", "evaluate", str(run), public_form(data) if is_url(data) else data]
    return shlex.join([*words, *(f"--{key}={value}" for key, value in flags if value)])
