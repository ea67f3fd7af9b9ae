"""The `model/` folder: weights as safetensors and a description as JSON. Loading runs no stored code."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from xxhash import xxh3_128_hexdigest

from evenmix.data.options import MAX_SIZE
from evenmix.errors import EvenmixError
from evenmix.model.network import Blueprint, Network
from evenmix.storage import read_versioned_json, write_bytes, write_json

FORMAT = 2
DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"


def save_model(network: Network, folder: Path) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    weights = safetensors.torch.save(tensors)
    write_bytes(folder / WEIGHTS, weights)
    blueprint = network.blueprint
    description = {
        "format": FORMAT,
        "classes": blueprint.classes,
        "prior": blueprint.prior,
        "backbones": blueprint.backbones,
        "deep": blueprint.deep,
        "layers_per_stage": blueprint.layers_per_stage,
        "preprocessing": {
            "size": blueprint.size,
            "resize": "squash, antialiased bilinear",
            "input": "RGB, 0 to 255",
        },
        "weights_xxh3_128": xxh3_128_hexdigest(weights),
    }
    write_json(folder / DESCRIPTION, description)


def load_model(folder: Path) -> Network:
    """On the CPU, in evaluation mode."""
    stored = read_versioned_json(folder / DESCRIPTION, FORMAT)
    try:
        weights = (folder / WEIGHTS).read_bytes()
        if xxh3_128_hexdigest(weights) != stored["weights_xxh3_128"]:
            raise ValueError(f"{WEIGHTS} is not the file that was saved with {DESCRIPTION}")
        with torch.random.fork_rng(devices=[]):  # building draws weights; the caller keeps its seed
            network = Network(_blueprint(stored))
        network.load_state_dict(safetensors.torch.load(weights))
    except EvenmixError as error:
        raise EvenmixError(f"The model in {folder} is damaged, or needs a newer timm: {error}") from error
    except (OSError, SafetensorError, RuntimeError, KeyError, TypeError, ValueError) as error:
        reason = f"{DESCRIPTION} lacks {error}" if isinstance(error, KeyError) else str(error).strip()
        reason = reason.partition("\n")[0]
        raise EvenmixError(f"The model in {folder} is damaged ({reason}). Restore it from a copy.") from error
    return network.eval()


def _blueprint(stored: dict[str, Any]) -> Blueprint:
    def is_list(key: str, *kinds: type) -> bool:
        return isinstance(stored[key], list) and stored[key] and all(type(x) in kinds for x in stored[key])

    classes, size = stored["classes"], stored["preprocessing"]["size"]
    layers = 1 if stored["format"] == 1 else stored["layers_per_stage"]
    for key, is_valid in {
        "classes": is_list("classes", str) and len(set(classes)) == len(classes),
        "prior": is_list("prior", float, int) and len(stored["prior"]) == len(classes),
        "backbones": is_list("backbones", str),
        "size": type(size) is int and 1 <= size <= MAX_SIZE,
        "layers_per_stage": type(layers) is int and layers > 0,
    }.items():
        if not is_valid:
            raise ValueError(f"{key!r} in {DESCRIPTION} is not valid")
    return Blueprint(stored["backbones"], stored["deep"], size, classes, stored["prior"], layers)
