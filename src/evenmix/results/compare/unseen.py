"""A saved model's answers for the test pictures of another run."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from evenmix.data.groups.grouping import seen_among
from evenmix.data.groups.signatures import read_signatures
from evenmix.data.options import DataOptions
from evenmix.data.pictures import load_pictures
from evenmix.errors import EvenmixError
from evenmix.hardware import choose_hardware
from evenmix.model.predictor import Predictor
from evenmix.model.saved import load_model
from evenmix.run_folder import File, model_folder, read_metrics


def answer_unseen(run: Path, other: Path, digests: Collection[str]) -> dict[str, str]:
    """The likeliest class, for those of `digests` that have no look-alike among what the model learnt from."""
    if not (run / File.LEARNT_FROM).exists():
        raise EvenmixError(f"{run} has no {File.LEARNT_FROM} to tell which of them it has seen the like of.")
    predictor = Predictor(load_model(model_folder(run)), choose_hardware("auto", "32"))
    table = DataOptions(str(other / File.PREDICTIONS), size=predictor.size, levels=predictor.levels)
    pictures = load_pictures(
        table, list(dict.fromkeys([*predictor.classes, *read_metrics(other)["classes"]]))
    )
    indices = np.flatnonzero([digest in digests for digest in pictures.digests])
    indices = indices[
        ~seen_among(read_signatures(run / File.LEARNT_FROM), pictures.signatures.take(indices))[1]
    ]
    likeliest = predictor.judge(pictures, indices).probabilities.argmax(axis=1)
    return {
        pictures.digests[index]: predictor.classes[one] for index, one in zip(indices, likeliest, strict=True)
    }
