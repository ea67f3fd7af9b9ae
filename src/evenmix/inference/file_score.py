"""What an exported file does on its run's test pictures, beside the original."""

from pathlib import Path

import numpy as np

from evenmix.console import percent, percent_range
from evenmix.data.options import DataOptions
from evenmix.data.pictures import inspect_pictures
from evenmix.data.sources.gather import gather
from evenmix.errors import EvenmixError
from evenmix.inference.portable import OnnxPredictor
from evenmix.model.decision import Point
from evenmix.model.predictor import Predictor
from evenmix.results.decision import in_words, measure_point
from evenmix.results.findings import Predictions
from evenmix.results.metrics import score_pictures
from evenmix.run_folder import File, read_metrics

MAX_COMPARED = 300  # pictures, where only the answers can be compared


def measure_file(path: Path, run: Path, original: Predictor) -> str:
    """In words."""
    advice = f"Measure its score with evenmix evaluate {path.name} NEW_PHOTOS."
    table = DataOptions(
        str(run / File.PREDICTIONS), size=original.size, levels=original.levels, group_similar=False
    )
    try:
        metrics = read_metrics(run)["test"]
        pictures = inspect_pictures(gather(table, original.classes), table, original.classes)
    except EvenmixError:
        pictures = None
    if not pictures or len(pictures) != metrics["pictures"]:
        return f"It can differ from the original, and the run's test pictures are not all at hand. {advice}"
    predictor, indices = OnnxPredictor(path), np.arange(len(pictures))
    if not (run / File.TESTED).exists():  # the saved model has learnt from them
        some = indices[:: len(indices) // MAX_COMPARED + 1]
        ours, theirs = (one.judge(pictures, some)[0].argmax(axis=1) for one in (predictor, original))
        return (
            f"Its likeliest class is the original's on {(ours == theirs).sum()} of {len(some)} training "
            f"pictures. {advice}"
        )
    test = Predictions(indices, *predictor.judge(pictures, indices))
    scores = score_pictures(pictures, test, predictor.prior)
    key = "accuracy" if metrics["balanced_accuracy"] is None else "balanced_accuracy"
    sentences = [
        f"On the run's {len(pictures):,} test pictures, the file's {key.replace('_', ' ')} is {percent(scores[key])}.",
        f"The original's is {percent(metrics[key])} (95% interval {percent_range(metrics[f'{key}_interval'])}).",
    ]
    if predictor.stored_point:
        point, labels = Point.from_plain(predictor.stored_point), pictures.labels
        measured = measure_point(
            point, pictures.classes, test.probabilities, test.answers, labels, pictures.groups
        )
        sentences.append(f"It calls {percent(scores['unfamiliar'])} of them unfamiliar.")
        sentences += in_words(measured) if measured else []
    return " ".join(sentences)
