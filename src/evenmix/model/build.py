"""The one builder: pretrained backbones, under a head that is drawn or fitted to the training pictures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

from evenmix.backbones.own import name_of
from evenmix.backbones.text import as_phrase, embed_phrases, reads_text
from evenmix.backbones.zoo import fetch_weights
from evenmix.data.pictures import PictureSet
from evenmix.data.pixels.depth import Levels
from evenmix.data.stratify import Split
from evenmix.errors import EvenmixError, diverged
from evenmix.files import user_path
from evenmix.model.decision import Decision
from evenmix.model.familiarity import fit_familiarity, usual_limit
from evenmix.model.heads import Examples, head_named
from evenmix.model.network import Blueprint, Network
from evenmix.model.options import ModelOptions
from evenmix.model.predictor import Predictor

MAX_EMBEDDED = 4000  # training pictures that a trained backbone is shown again


def new_network(
    options: ModelOptions,
    classes: Sequence[str],
    prior: np.ndarray,
    size: int,
    seed: int,
    backbone: nn.Module | None = None,
    levels: Levels = None,
) -> Network:
    """With a random head. The user's own `backbone` takes the place of `options.backbones`."""
    deep = head_named(options.head).READS_DEEP
    with torch.random.fork_rng(devices=[]):
        names = list(options.backbones) if backbone is None else [name_of(backbone, size)]
        readouts = ["auto"] * len(names) if deep and options.embeddings else None
        layers = options.layers_per_stage if deep else 1
        blueprint = Blueprint(names, deep, size, list(classes), prior.tolist(), layers, readouts, levels)
        torch.default_generator.manual_seed(seed)
        network = Network(blueprint, find_weights(options) if backbone is None else [backbone])
    is_tapped = any(any(part.taps) for part in network.parts)
    if not is_tapped and options.layers_per_stage not in (1, ModelOptions.layers_per_stage):
        raise EvenmixError(
            "model.layers_per_stage has an effect only on a ResNet with a fitted head. Drop it."
        )
    return network


def with_new_head(network: Network, prior: np.ndarray) -> Network:
    """Around the same backbones, for as long as those are not trained."""
    with torch.random.fork_rng(devices=[]):
        return Network(replace(network.blueprint, prior=prior.tolist()), network.parts)


def start_head(
    options: ModelOptions, predictor: Predictor, pictures: PictureSet, train: np.ndarray, seed: int
) -> np.ndarray | None:
    """Set the head of the predictor's network. Returns out-of-fold probabilities for `train`, if it has them."""
    examples = Examples(
        lambda: predictor.features(pictures, train),
        pictures.labels[train],
        pictures.groups[train],
        lambda: class_names(predictor.network, pictures) if options.names else [],
    )
    return head_named(options.head).start(predictor.network, examples, seed)


def decide_familiarity(
    predictor: Predictor,
    pictures: PictureSet,
    split: Split,
    is_trained: bool,
    seed: int,
    widening: float = 1.0,
) -> tuple[Predictor, np.ndarray, float]:
    """A predictor that knows what is familiar, the training pictures' strangeness out of fold, and its widening.

    Trained backbones draw their own pictures close, so what is familiar is widened until the validation part is.
    """
    train = split.train
    if is_trained and len(train) > MAX_EMBEDDED:  # their features are not cached
        train = np.sort(np.random.default_rng(seed).choice(train, MAX_EMBEDDED, replace=False))
    embeddings = predictor.embeddings(pictures, train)
    if not embeddings.isfinite().all():
        raise diverged("in the last step")
    familiarity, strangeness = fit_familiarity(
        embeddings, pictures.labels[train], pictures.groups[train], seed
    )
    if familiarity and is_trained and len(split.val):
        widening = max(
            1.0, usual_limit(familiarity.strangeness(predictor.embeddings(pictures, split.val)).numpy())
        )
    familiarity = familiarity and familiarity.widened(widening if is_trained else 1.0)
    # Whole numbers are enough to find the nearest, and a quarter of the size.
    examples = (
        train,
        (127 * embeddings / embeddings.abs().amax(dim=1, keepdim=True).clamp(min=1e-9))
        .round()
        .char()
        .numpy(),
    )
    return predictor.but(decision=Decision(familiarity, examples=examples)), strangeness, widening


def class_names(network: Network, pictures: PictureSet) -> list[tuple[slice, np.ndarray]]:
    phrases = [pictures.descriptions.get(name) or as_phrase(name) for name in pictures.classes]
    readers = [
        (place, part.weights_file)
        for place, part in zip(network.embeddings, network.parts, strict=True)
        if part.is_clip and part.weights_file and reads_text(part.name, part.weights_file)
    ]
    if pictures.descriptions and not readers:
        raise EvenmixError(
            "data.descriptions has no effect: no backbone knows text. Drop it, or use experiment=best."
        )
    return [(place, _embedded(tuple(phrases), file)) for place, file in readers]


@lru_cache(maxsize=1)  # each fold asks
def _embedded(phrases: tuple[str, ...], weights: Path) -> np.ndarray:
    return embed_phrases(phrases, weights)


def find_weights(options: ModelOptions) -> list[Path] | None:
    """A file for each backbone, or None where the user asks for random weights."""
    if not options.pretrained:
        return None
    files = [user_path(file) for file in options.weights]
    if missing := [file for file in files if not file.is_file()]:
        raise EvenmixError(f"There is no file {missing[0]}. Check model.weights.")
    return files or [fetch_weights(name) for name in options.backbones]
