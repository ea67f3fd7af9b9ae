"""Making a network for a set of pictures, with its head drawn or fitted."""

import numpy as np
import torch

from evenmix.data.pictures import PictureSet
from evenmix.model.features import extract
from evenmix.model.hardware import Hardware
from evenmix.model.head import fit_head
from evenmix.model.network import Blueprint, Network
from evenmix.model.options import ModelOptions
from evenmix.model.weights import find_weights


def new_network(options: ModelOptions, pictures: PictureSet, prior: np.ndarray, seed: int) -> Network:
    """Pretrained backbones under a random head."""
    deep, size = options.head == "fitted", pictures.pixels.shape[1]
    blueprint = Blueprint(list(options.backbones), deep, size, pictures.classes, prior.tolist())
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Network(blueprint, find_weights(options))


@torch.enable_grad()
def freeze_unread(network: Network) -> None:
    """The deep read-out skips some backbones' last layers, and DDP would wait for their gradients."""
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    logits = network.eval()(network.centre.new_zeros(1, 3, network.blueprint.size, network.blueprint.size))
    gradients = torch.autograd.grad(logits.sum(), trained, allow_unused=True)
    for parameter, gradient in zip(trained, gradients, strict=True):
        parameter.requires_grad_(gradient is not None)
    network.train()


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
