"""Making a network for a set of pictures, with its head drawn or fitted."""

import numpy as np
import torch

from evenmix.data.pictures import PictureSet
from evenmix.errors import EvenmixError
from evenmix.model.features import extract
from evenmix.model.hardware import Hardware
from evenmix.model.head import fit_head
from evenmix.model.network import Blueprint, Network
from evenmix.model.options import ModelOptions
from evenmix.model.weights import find_weights


def new_network(options: ModelOptions, pictures: PictureSet, prior: np.ndarray, seed: int) -> Network:
    """Pretrained backbones under a random head."""
    deep, size = options.head == "fitted", pictures.pixels.shape[1]
    layers = options.layers_per_stage if deep else 1
    blueprint = Blueprint(list(options.backbones), deep, size, pictures.classes, prior.tolist(), layers)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = Network(blueprint, find_weights(options))
    is_tapped = any(any(part.taps) for part in network.parts)
    if not is_tapped and options.layers_per_stage not in (1, ModelOptions.layers_per_stage):
        raise EvenmixError(
            "model.layers_per_stage has an effect only on a ResNet with a fitted head. Drop it."
        )
    return network


def fit_network_head(
    network: Network,
    pictures: PictureSet,
    train: np.ndarray,
    hardware: Hardware,
    seed: int,
    cached: bool = True,
) -> np.ndarray:
    """Fit the head to the pictures `train`, and return their out-of-fold probabilities."""
    features = extract(network, pictures, train, hardware, cached)
    prior = np.array(network.blueprint.prior)
    head = fit_head(features, network.views, pictures.labels[train], pictures.groups[train], prior, seed)
    network.centre, network.spread = head.centre, head.spread
    network.head.load_state_dict({"weight": head.weight, "bias": head.bias})
    return head.out_of_fold
