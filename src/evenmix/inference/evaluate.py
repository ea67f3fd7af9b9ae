"""Scoring a saved model on labelled pictures, with the report that a run has."""

import logging
import shlex
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from evenmix.data.downloads import is_url, public_form
from evenmix.data.options import DataOptions
from evenmix.data.pictures import PictureSet, load_pictures
from evenmix.errors import EvenmixError
from evenmix.inference.origin import read_origin
from evenmix.inference.predictor import Predictor
from evenmix.results import record
from evenmix.results.findings import Findings, Predictions
from evenmix.results.metrics import score
from evenmix.results.predictions import write_predictions
from evenmix.results.report import write_results
from evenmix.results.summary import show_scores
from evenmix.storage import write_json
from evenmix.terminal import progress_bar

logger = logging.getLogger(__name__)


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
    )
    pictures = load_pictures(as_trained, predictor.classes)
    indices = _choose(pictures, part)
    test = Predictions(indices, _probabilities(predictor, pictures, indices))
    prior = dict(zip(predictor.classes, predictor.network.blueprint.prior, strict=True))
    describes = f"These figures describe the model in {run}."
    known = origin.trained_on
    seen = None if known is None else sum(pictures.digests[index] in known for index in indices)
    if seen:
        warning = f"The model was trained on {seen:,} of these {len(indices):,} pictures, which flatters it."
        logger.warning(warning)
        describes += f" {warning}"
    metrics: dict[str, Any] = {
        "format": record.FORMAT,
        "classes": pictures.classes,
        "counts": {"test": record.count_classes(pictures, indices)},
        "test": score(
            pictures.labels[indices], test.probabilities, pictures.classes, pictures.groups[indices], prior
        ),
        "trained_on": seen,
        "describes": describes,
        "command": _command(run, options, part, predictor.hardware.precision),
        "seconds": time.monotonic() - started,
        **record.environment(predictor.hardware),
    }
    show_scores(metrics["test"])
    write_predictions(output / "predictions.csv", pictures, test)
    # An earlier evaluation's would stay if this one makes no mistake.
    (output / "figures" / "mistakes.png").unlink(missing_ok=True)
    write_results(output, Findings(pictures, test, metrics, predictor.network.activation_maps), split=None)
    write_json(output / "metrics.json", metrics)
    logger.info(f"The report is in {output / 'report.html'}")
    return Evaluation(output.absolute(), metrics)


def _choose(pictures: PictureSet, part: str | None) -> np.ndarray:
    if part is None and "test" in pictures.given_parts:
        logger.info("Only the test part is scored. --part all scores every picture.")
        part = "test"
    indices = np.flatnonzero([part in (None, "all", given) for given in pictures.given_parts])
    if not len(indices):
        raise EvenmixError(f"These pictures have no part called {part}. Leave --part out.")
    return indices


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
        ("layout", options.layout != "auto" and options.layout),
        *((key, getattr(options, key)) for key in ("pattern", "group", "pictures")),
        *(("column", f"{role}={heading}") for role, heading in options.columns.items()),
        *(("exclude", name) for name in options.exclude),
    ]
    data = str(options.root)
    words = ["evenmix", "evaluate", str(run), public_form(data) if is_url(data) else data]
    return shlex.join([*words, *(f"--{key}={value}" for key, value in flags if value)])
