"""The one builder: pretrained backbones, under a head that is drawn or fitted to the training pictures."""

import logging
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
from evenmix.data.stratify import Split, in_turns
from evenmix.errors import EvenmixError, diverged
from evenmix.files import user_path
from evenmix.model.decision import Decision
from evenmix.model.familiarity import fit_familiarity, usual_limit
from evenmix.model.heads import Examples, head_named
from evenmix.model.network import Blueprint, Network
from evenmix.model.options import ModelOptions
from evenmix.model.predictor import Predictor

logger = logging.getLogger(__name__)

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


def with_new_head(network: Network, classes: list[str], prior: np.ndarray) -> Network:
    """Around the same backbones, for as long as those are not trained."""
    with torch.random.fork_rng(devices=[]):
        return Network(replace(network.blueprint, classes=classes, prior=prior.tolist()), network.parts)


def start_head(
    options: ModelOptions, predictor: Predictor, pictures: PictureSet, train: np.ndarray, seed: int
) -> np.ndarray | None:
    """Set the head of the predictor's network. Returns out-of-fold probabilities for `train`, if it has them."""
    head = head_named(options.head)
    readers = text_readers(predictor.network) if options.names and head.READS_DEEP else []
    if pictures.descriptions and not readers:
        raise EvenmixError(
            "data.descriptions has no effect: this model reads no class names. Drop it, or use experiment=best."
        )
    phrases = tuple(pictures.descriptions.get(name) or as_phrase(name) for name in pictures.classes)
    examples = Examples(
        lambda: predictor.features(pictures, train),
        pictures.labels[train],
        pictures.groups[train],
        lambda: [(place, _embedded(phrases, file)) for place, file in readers],
    )
    return head.start(predictor.network, examples, seed)


def decide_familiarity(
    predictor: Predictor,
    pictures: PictureSet,
    split: Split,
    is_trained: bool,
    seed: int,
    widening: float | None = None,
) -> tuple[Predictor, np.ndarray, float | None]:
    """A predictor that knows what is familiar, the training pictures' strangeness out of fold, and its widening.

    Trained backbones draw their own pictures close, so what is familiar is widened until the validation part is.
    Without that part, or the `widening` of a like model, nothing is unfamiliar to them.
    """
    train = split.train
    if is_trained and len(train) > MAX_EMBEDDED:  # their features are not cached
        shuffled = np.random.default_rng(seed).permutation(train)
        # Rare classes stay whole.
        train = np.sort(in_turns(shuffled, pictures.labels[shuffled])[:MAX_EMBEDDED])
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
    if familiarity and is_trained:
        familiarity = familiarity.widened(widening) if widening else None
        if not familiarity:
            logger.info("With no validation part to set it by, this model never answers `unfamiliar`.")
    # Whole numbers are enough to find the nearest, and a quarter of the size.
    scaled = 127 * embeddings / embeddings.abs().amax(dim=1, keepdim=True).clamp(min=1e-9)
    examples = train, scaled.round().char().numpy()
    return predictor.but(decision=Decision(familiarity, examples=examples)), strangeness, widening


def text_readers(network: Network) -> list[tuple[slice, Path]]:
    """For each backbone that knows text: its embedding among the features, and its weights."""
    return [
        (place, part.weights_file)
        for place, part in zip(network.embeddings, network.parts, strict=True)
        if part.is_clip and part.weights_file and reads_text(part.name, part.weights_file)
    ]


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
