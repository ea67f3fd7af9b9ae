"""A saved model's answers for the test pictures of another run."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from evenmix import formats
from evenmix.data.groups.grouping import seen_among
from evenmix.data.groups.signatures import read_signatures
from evenmix.data.options import DataOptions
from evenmix.data.pictures import inspect_pictures
from evenmix.data.sources.downloads import is_url
from evenmix.data.sources.gather import gather
from evenmix.errors import EvenmixError
from evenmix.model.saved import load_predictor
from evenmix.run_folder import File, model_folder, read_config


def answer_unseen(run: Path, other: Path, digests: Collection[str]) -> dict[str, str]:
    """The likeliest class, for those of `digests` that have no look-alike among what the model learnt from."""
    if not (run / File.LEARNT_FROM).exists():
        raise EvenmixError(f"{run} has no {File.LEARNT_FROM} to tell which of them it has seen the like of.")
    predictor, config = load_predictor(model_folder(run)), read_config(other)
    with formats.reading(other / File.CONFIG):  # its own settings bring its ids, such as patients
        options = DataOptions(**config["data"] | {"size": predictor.size, "levels": predictor.levels})
    if not options.roots or any(map(is_url, filter(None, [*options.roots, options.test, options.pictures]))):
        # No download.
        options = DataOptions(str(other / File.PREDICTIONS), size=predictor.size, levels=predictor.levels)
    pictures = inspect_pictures(
        gather(options), options, weights=config["model"].get("weights", ()), pooled=True
    )
    indices = np.flatnonzero([digest in digests for digest in pictures.digests])
    indices = indices[
        ~seen_among(read_signatures(run / File.LEARNT_FROM), pictures.signatures.take(indices))[1]
    ]
    likeliest = predictor.judge(pictures, indices).probabilities.argmax(axis=1)
    return {
        pictures.digests[index]: predictor.classes[one] for index, one in zip(indices, likeliest, strict=True)
    }
