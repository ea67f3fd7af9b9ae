"""A saved model as one ONNX file, checked against torch before it is written."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from evenmix.errors import EvenmixError
from evenmix.files import write_bytes
from evenmix.hardware import choose_hardware
from evenmix.model.network import Network
from evenmix.model.predictor import Predictor

FORMAT = 1
OPSET = 18
TOLERANCE = 0.005  # on the logarithms of the probabilities


class _Portable(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pictures: Tensor) -> Tensor:
        return self.network(pictures.permute(0, 3, 1, 2).float()).softmax(dim=1)


def export_onnx(network: Network, output: Path) -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise EvenmixError('Exporting needs an extra: pip install "evenmix[export]"')
    content = _convert(network)
    _check(content, Predictor(network, choose_hardware("cpu", "32")))
    write_bytes(output, content)


def _convert(network: Network) -> bytes:
    blueprint = network.blueprint
    try:
        with _quiet():
            program = torch.onnx.export(
                _Portable(network).eval(),
                (torch.from_numpy(_trial_pictures(2, blueprint.size)),),
                input_names=["pictures"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise EvenmixError(
            f"torch cannot turn {' + '.join(blueprint.backbones)} into ONNX ({reason}). Try another backbone."
        ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(
        format=str(FORMAT),
        classes=json.dumps(blueprint.classes),
        levels=json.dumps(blueprint.levels),
        size=str(blueprint.size),
    )
    return program.model_proto.SerializeToString()


def _check(content: bytes, predictor: Predictor) -> None:
    """Logarithms show a difference even where the model is sure."""
    import onnxruntime  # noqa: PLC0415 - an extra

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for count in (1, 3):
        pixels = _trial_pictures(count, predictor.size)
        results = session.run(None, {"pictures": pixels})[0], predictor(pixels)
        exported, original = np.log(np.clip(results, 1e-30, 1))
        if not np.allclose(exported, original, atol=TOLERANCE, rtol=TOLERANCE):
            raise EvenmixError(
                "The ONNX model does not give the probabilities of the original, so it was not written. "
                "Upgrade torch, onnxscript and onnxruntime, or try another backbone."
            )


def _trial_pictures(count: int, size: int) -> np.ndarray:
    """Blocks of colour with a little noise: uint8 [count, size, size, 3]."""
    rng, block = np.random.default_rng(count), np.arange(size) * 5 // size
    colours = rng.integers(224, size=(count, 5, 5, 3))[:, block[:, None], block]
    return np.ascontiguousarray(colours + rng.integers(32, size=colours.shape), np.uint8)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter comments on its own internals. Whether its result is right is for `_check` to say."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
