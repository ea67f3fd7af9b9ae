"""The maps inside the stages of a ResNet, which timm does not hand out."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from timm.models import ResNet
from torch import Tensor, nn

_seen: ContextVar[list[Tensor]] = ContextVar("seen")  # not on the model, which threads may share


def tap_stages(body: nn.Module, layers: int) -> list[int]:
    """Tap those of each stage's last `layers` activations that precede its end. Returns how many, by stage."""
    if not isinstance(body, ResNet):
        return []
    stages: list[Any] = [body.layer1, body.layer2, body.layer3, body.layer4]
    counts = []
    for stage in stages:
        activations = [one for block in stage for name, one in block.named_children() if name[:3] == "act"]
        for activation in (inner := activations[-layers:-1]):
            activation.register_forward_hook(_keep)
        counts.append(len(inner))
    return counts


@contextmanager
def tapped_maps() -> Iterator[list[Tensor]]:
    """The list fills, in order, as a forward pass goes through the taps."""
    token = _seen.set([])
    try:
        yield _seen.get()
    finally:
        _seen.reset(token)


def _keep(activation: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
    _seen.get([]).append(output)
