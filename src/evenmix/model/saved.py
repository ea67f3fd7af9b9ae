"""The `model/` folder: weights as safetensors and a description as JSON. Loading runs no stored code."""

from dataclasses import asdict, fields, replace
from itertools import product
from pathlib import Path

import safetensors.numpy
import safetensors.torch
import torch
from torch import nn
from xxhash import xxh3_128_hexdigest

from evenmix import formats
from evenmix.backbones.zoo import without_initialising
from evenmix.errors import EvenmixError
from evenmix.files import write_bytes
from evenmix.hardware import choose_hardware
from evenmix.model.decision import Decision, HeldOut, Point
from evenmix.model.familiarity import Familiarity
from evenmix.model.network import Blueprint, Network
from evenmix.model.predictor import Predictor
from evenmix.run_folder import File


def save_model(network: Network, folder: Path, decision: Decision | None = None) -> None:
    tensors = {name: _stored(tensor) for name, tensor in network.state_dict().items()}
    weights, description = safetensors.torch.save(tensors), asdict(network.blueprint)
    description["preprocessing"] = {
        "size": description.pop("size"),
        "resize": "squash, antialiased bilinear",
        "input": "RGB, 0 to 255",
    }
    write_bytes(folder / File.WEIGHTS, weights)
    description["decision"] = None
    if decision:
        arrays = (
            {name: tensor.numpy() for name, tensor in vars(decision.familiarity).items()}
            if decision.familiarity
            else {}
        )
        content = safetensors.numpy.save(arrays | (decision.held_out._asdict() if decision.held_out else {}))
        write_bytes(folder / File.DECISION, content)
        description["decision"] = {"xxh3_128": xxh3_128_hexdigest(content), "point": asdict(decision.point)}
    formats.MODEL.write(
        folder / File.DESCRIPTION, description | {"weights_xxh3_128": xxh3_128_hexdigest(weights)}
    )


def load_predictor(
    folder: Path, device: str = "auto", precision: str = "32", backbone: nn.Module | None = None
) -> Predictor:
    hardware = choose_hardware(device, precision)
    return Predictor(load_model(folder, backbone), hardware, decision=load_decision(folder))


def load_decision(folder: Path) -> Decision:
    """A model without one gives the likeliest class."""
    if not (stored := formats.MODEL.read(folder / File.DESCRIPTION).get("decision")):
        return Decision()
    with formats.reading(folder / File.DECISION):
        arrays = (
            safetensors.numpy.load(_checked(folder / File.DECISION, stored["xxh3_128"]))
            if stored["xxh3_128"]
            else {}
        )
        tensors = [torch.tensor(arrays[name]) for name in ("whitening", "means") if name in arrays]
        held_out = HeldOut(*(arrays[name].copy() for name in HeldOut._fields)) if "labels" in arrays else None
        return Decision(
            Familiarity(*tensors) if tensors else None, Point.from_plain(stored["point"]), held_out
        )


def save_point(folder: Path, point: Point) -> None:
    description = formats.MODEL.read(folder / File.DESCRIPTION)
    description["decision"] = (description["decision"] or {"xxh3_128": None}) | {"point": asdict(point)}
    formats.MODEL.write(folder / File.DESCRIPTION, description)


def _checked(path: Path, digest: str) -> bytes:
    if xxh3_128_hexdigest(content := path.read_bytes()) != digest:
        raise ValueError(f"it is not the file that was saved with {File.DESCRIPTION}")
    return content


def _stored(tensor: torch.Tensor) -> torch.Tensor:
    """A copy, since layers may share one: float32, or half of that where it loses nothing, as for CLIP's weights."""
    tensor = tensor.to("cpu", torch.float32 if tensor.is_floating_point() else None, copy=True).contiguous()
    is_exact = tensor.numel() > 100_000 and all(
        torch.equal(some.half().float(), some) for some in tensor.view(-1).split(2**16)
    )
    return tensor.half() if is_exact else tensor


def load_model(folder: Path, backbone: nn.Module | None = None) -> Network:
    """On the CPU, in evaluation mode. A model around the user's own module needs one like it as `backbone`."""
    stored = formats.MODEL.read(folder / File.DESCRIPTION)
    with formats.reading(folder / File.DESCRIPTION):
        stored["size"], digest = stored["preprocessing"]["size"], stored["weights_xxh3_128"]
        blueprint = Blueprint(**{field.name: stored[field.name] for field in fields(Blueprint)})
        network = _built(blueprint, backbone, folder)
    with formats.reading(folder / File.WEIGHTS):
        weights = safetensors.torch.load(_checked(folder / File.WEIGHTS, digest))
    if blueprint.readouts is None and len(network.centre) != len(weights["centre"]):
        # It was saved under a timm that could not yet read some of its backbones in depth.
        choices = product(*({part.readout, "pooled"} for part in network.parts))
        networks = (_built(replace(blueprint, readouts=list(one)), backbone, folder) for one in choices)
        network = next((one for one in networks if len(one.centre) == len(weights["centre"])), network)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        fix = (
            f"{File.DESCRIPTION} is damaged. Restore it."
            if backbone is None
            else "Pass the same kind of backbone."
        )
        raise EvenmixError(f"The weights in {folder} are of another network. {fix}") from error
    return network.eval()


def _built(blueprint: Blueprint, backbone: nn.Module | None, folder: Path) -> Network:
    try:
        with torch.random.fork_rng(devices=[]), without_initialising():  # the caller keeps its seed
            return Network(blueprint, None if backbone is None else [backbone])
    except EvenmixError as error:
        raise EvenmixError(f"Cannot build the model in {folder}. {error}") from error
