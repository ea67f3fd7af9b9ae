"""A saved model as one ONNX file, checked against torch before it is written."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from evenmix import formats
from evenmix.errors import EvenmixError, require_extra
from evenmix.files import write_bytes
from evenmix.hardware import choose_hardware
from evenmix.inference.portable import OnnxPredictor
from evenmix.model.decision import Decision
from evenmix.model.network import Network
from evenmix.model.predictor import Predictor
from evenmix.results.predictions import answer_names

OPSET = 18
TOLERANCE = 0.005  # on the logarithms of the probabilities
MAX_BYTES = 2**31 - 2**24  # of one protobuf message, less room for the graph


class _Portable(nn.Module):
    def __init__(self, network: Network, decision: Decision | None) -> None:
        super().__init__()
        self.network, self.decision = network, decision

    def forward(self, pictures: Tensor) -> tuple[Tensor, ...]:
        pictures = pictures.permute(0, 3, 1, 2).float()
        features = torch.cat([part(pictures) for part in self.network.parts], dim=1)
        return (
            self.decision(self.network, features)[:2]
            if self.decision
            else (self.network.classify(features).softmax(dim=1),)
        )


def export_onnx(network: Network, decision: Decision | None, int8: bool, output: Path, weights: str) -> None:
    """With a `decision`, the file also gives the answer. `weights` is the digest that ties it to its run."""
    require_extra("export", "onnx", "onnxruntime", "onnxscript")
    if (size := sum(tensor.nbytes for tensor in network.state_dict().values())) > MAX_BYTES:
        raise EvenmixError(
            f"This model has {size / 1e9:.1f} GB, and one ONNX file holds 2 GB. Train with smaller backbones."
        )
    content = _convert(network, decision, weights)
    _check(
        OnnxPredictor(output, content), Predictor(network, choose_hardware("cpu", "32"), decision=decision)
    )
    write_bytes(output, _quantised(content) if int8 else content)


def _convert(network: Network, decision: Decision | None, weights: str) -> bytes:
    blueprint = network.blueprint
    try:
        with _quiet():
            program = torch.onnx.export(
                _Portable(network, decision).eval(),
                (torch.from_numpy(_trial_pictures(2, blueprint.size)),),
                input_names=["pictures"],
                output_names=["probabilities", "answer"][: 2 if decision else 1],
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
    metadata = {key: getattr(blueprint, key) for key in ("classes", "size", "levels", "prior")} | {
        "format": formats.ONNX.number,
        "precision": "32-true",
        "weights": weights,
        "answers": answer_names(blueprint.classes),
        "point": decision and asdict(decision.point),
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    return program.model_proto.SerializeToString()


def _quantised(content: bytes) -> bytes:
    """A transformer's products run in int8. Convolutions, which would be slower in it, only keep their weights so."""
    import onnx  # noqa: PLC0415 - an extra
    from onnx import helper, numpy_helper  # noqa: PLC0415
    from onnxruntime.quantization import quantize_dynamic  # noqa: PLC0415

    graph = (model := onnx.load_from_string(content)).graph
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.value_info}
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    for stored in [one for one in graph.initializer if one.name in kernels and np.prod(one.dims[1:]) > 32]:
        name, weights = stored.name, numpy_helper.to_array(stored)
        scales = np.abs(weights).max(axis=(1, 2, 3), keepdims=True).clip(1e-12) / 127
        stored.CopyFrom(numpy_helper.from_array(np.rint(weights / scales).astype(np.int8), f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}.whole", f"{name}.scales"], [name]))
        graph.node.insert(
            0, helper.make_node("Cast", [stored.name], [f"{name}.whole"], to=onnx.TensorProto.FLOAT)
        )
    # The head and the decision take one vector for a picture, and stay exact.
    on_tokens = [
        node.name for node in graph.node if node.op_type == "MatMul" and ranks.get(node.input[0], 0) > 2
    ]
    next(entry for entry in model.metadata_props if entry.key == "precision").value = json.dumps("int8")
    del graph.value_info[:]
    with TemporaryDirectory() as scratch, _quiet():
        onnx.save(model, path := Path(scratch, "model.onnx"))  # a model in memory would be copied twice
        # With the full range, x86 processors without VNNI overflow.
        quantize_dynamic(
            path,
            path,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            nodes_to_quantize=on_tokens or ["none"],
        )
        model = onnx.load(path)
    del model.graph.value_info[:]
    return model.SerializeToString()


def _check(exported: OnnxPredictor, original: Predictor) -> None:
    """Logarithms show a difference even where the model is sure."""
    for count in (1, 3):
        pixels = _trial_pictures(count, original.size)
        (probabilities, answers), judged = exported(pixels), original(pixels)
        found, expected = np.log(np.clip([probabilities, judged.probabilities], 1e-30, 1))
        if (
            not np.allclose(found, expected, atol=TOLERANCE, rtol=TOLERANCE)
            or (answers != judged.answers).any()
        ):
            raise EvenmixError(
                "The ONNX model does not give the answers of the original, so it was not written. "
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
    before, handlers = logging.root.manager.disable, list(logging.root.handlers)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
        logging.root.handlers[:] = handlers  # onnxruntime's messages install one
