"""The one builder: pretrained backbones, under a head that is drawn or fitted to the training pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from evenmix.backbones.own import name_of
from evenmix.backbones.zoo import fetch_weights
from evenmix.data.pictures import PictureSet
from evenmix.data.pixels.depth import Levels
from evenmix.errors import EvenmixError
from evenmix.files import user_path
from evenmix.model.heads import head_named
from evenmix.model.network import Blueprint, Network
from evenmix.model.options import ModelOptions
from evenmix.model.predictor import Predictor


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
        layers = options.layers_per_stage if deep else 1
        blueprint = Blueprint(names, deep, size, list(classes), prior.tolist(), layers, levels)
        torch.default_generator.manual_seed(seed)
        network = Network(blueprint, find_weights(options) if backbone is None else [backbone])
    is_tapped = any(any(part.taps) for part in network.parts)
    if not is_tapped and options.layers_per_stage not in (1, ModelOptions.layers_per_stage):
        raise EvenmixError(
            "model.layers_per_stage has an effect only on a ResNet with a fitted head. Drop it."
        )
    return network


def start_head(
    head: str, predictor: Predictor, pictures: PictureSet, train: np.ndarray, seed: int
) -> np.ndarray | None:
    """Set the head of the predictor's network. Returns out-of-fold probabilities for `train`, if it has them."""
    labels, groups = pictures.labels[train], pictures.groups[train]
    return head_named(head).start(
        predictor.network, lambda: predictor.features(pictures, train), labels, groups, seed
    )


def find_weights(options: ModelOptions) -> list[Path] | None:
    """A file for each backbone, or None where the user asks for random weights."""
    if not options.pretrained:
        return None
    files = [user_path(file) for file in options.weights]
    if missing := [file for file in files if not file.is_file()]:
        raise EvenmixError(f"There is no file {missing[0]}. Check model.weights.")
    return files or [fetch_weights(name) for name in options.backbones]
