"""The `model/` folder: weights as safetensors and a description as JSON. Loading runs no stored code."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError

from evenmix.errors import EvenmixError
from evenmix.model.network import Blueprint, Network
from evenmix.storage import read_versioned_json, write_bytes, write_json

FORMAT = 1
DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"


def save_model(network: Network, folder: Path) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    write_bytes(folder / WEIGHTS, safetensors.torch.save(tensors))
    blueprint = network.blueprint
    description = {
        "format": FORMAT,
        "classes": blueprint.classes,
        "prior": blueprint.prior,
        "backbones": blueprint.backbones,
        "deep": blueprint.deep,
        "preprocessing": {"size": blueprint.size, "resize": "squash, antialiased bilinear", "input": "RGB, 0 to 255"},
    }
    write_json(folder / DESCRIPTION, description)


def load_model(folder: Path) -> Network:
    """On the CPU, in evaluation mode."""
    stored = read_versioned_json(folder / DESCRIPTION, FORMAT)
    try:
        size = stored["preprocessing"]["size"]
        network = Network(Blueprint(stored["backbones"], stored["deep"], size, stored["classes"], stored["prior"]))
        network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, RuntimeError, KeyError, TypeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise EvenmixError(f"The model in {folder} is damaged ({reason}). Restore it from a copy.") from error
    return network.eval()
