"""The `model/` folder: weights as safetensors and a description as JSON. Loading runs no stored code."""

from dataclasses import asdict, fields
from pathlib import Path

import safetensors.torch
import torch
from torch import nn
from xxhash import xxh3_128_hexdigest

from evenmix import formats
from evenmix.errors import EvenmixError
from evenmix.files import write_bytes
from evenmix.model.network import Blueprint, Network
from evenmix.run_folder import File


def save_model(network: Network, folder: Path) -> None:
    """In float32, whatever precision it was trained in."""
    tensors = {
        name: (tensor.float() if tensor.is_floating_point() else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    weights, description = safetensors.torch.save(tensors), asdict(network.blueprint)
    description["preprocessing"] = {
        "size": description.pop("size"),
        "resize": "squash, antialiased bilinear",
        "input": "RGB, 0 to 255",
    }
    write_bytes(folder / File.WEIGHTS, weights)
    formats.MODEL.write(
        folder / File.DESCRIPTION, description | {"weights_xxh3_128": xxh3_128_hexdigest(weights)}
    )


def load_model(folder: Path, backbone: nn.Module | None = None) -> Network:
    """On the CPU, in evaluation mode. A model around the user's own module needs one like it as `backbone`."""
    stored = formats.MODEL.read(folder / File.DESCRIPTION)
    with formats.reading(folder / File.DESCRIPTION):
        stored["size"], digest = stored["preprocessing"]["size"], stored["weights_xxh3_128"]
        blueprint = Blueprint(**{field.name: stored[field.name] for field in fields(Blueprint)})
        try:
            with torch.random.fork_rng(devices=[]):  # building draws weights; the caller keeps its seed
                network = Network(blueprint, None if backbone is None else [backbone])
        except EvenmixError as error:
            raise EvenmixError(f"Cannot build the model in {folder}. {error}") from error
    with formats.reading(folder / File.WEIGHTS):
        weights = (folder / File.WEIGHTS).read_bytes()
        if xxh3_128_hexdigest(weights) != digest:
            raise ValueError(f"it is not the file that was saved with {File.DESCRIPTION}")
    try:
        network.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError as error:
        fix = (
            f"{File.DESCRIPTION} is damaged. Restore it."
            if backbone is None
            else "Pass the same kind of backbone."
        )
        raise EvenmixError(f"The weights in {folder} are of another network. {fix}") from error
    return network.eval()
