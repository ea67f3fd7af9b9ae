"""One pretrained model with its input scaling and its pooled read-out."""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn import functional

from evenmix.backbones.own import OWN
from evenmix.backbones.zoo import create_body
from evenmix.errors import EvenmixError

STAGES = 4  # of a convolutional network that are read
TRANSFORMER_DEPTHS = (0.5, 0.75, 1.0)  # shares of its blocks after which a transformer is read

_seen: ContextVar[list[Tensor]] = ContextVar("seen")  # not on the model, which threads may share


class Backbone(nn.Module):
    """Pictures from 0 to 255 [n, 3, side, side] to features [n, width].

    With `deep`, the features are each stage's mean and maximum, after the means of a ResNet's inner layers, or
    a transformer's patch mean and class token at three depths. Without, they are what timm's classifier reads.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        name: str,
        side: int,
        deep: bool,
        layers_per_stage: int,
        source: Path | nn.Module | None,
        stages: int = STAGES,
    ) -> None:
        """`source` is a file of weights, or the user's own module. With fewer `stages`, a ResNet ends early."""
        super().__init__()
        self.name, self.deep = name, deep
        self.body, self.side = create_body(name, side, source)
        # Code that was not written for channels-last maps may `view` them, which fails.
        self.layout = torch.contiguous_format if name == OWN else torch.channels_last
        self.body.to(memory_format=self.layout)
        for key, setting in (("mean", "mean"), ("deviation", "std")):
            self.register_buffer(key, 255 * torch.tensor(self.body.pretrained_cfg[setting]).view(3, 1, 1))
        readable = getattr(self.body, "forward_intermediates", None)
        self.has_tokens = bool(readable and "return_prefix_tokens" in inspect.signature(readable).parameters)
        self.has_tokens &= getattr(self.body, "num_prefix_tokens", 0) > 0
        self.deep &= readable is not None
        levels = len(getattr(self.body, "feature_info", ()))
        depths = sorted({max(0, round(share * levels) - 1) for share in TRANSFORMER_DEPTHS})
        self.levels = depths if self.has_tokens else min(STAGES, levels)
        self.taps = _tap_stages(self.body, layers_per_stage)[:stages] if self.deep else []
        self.early_end: dict[str, bool] = {}
        if stages < STAGES:  # timm's level 0 is the stem
            self.levels, self.early_end = list(range(1, stages + 1)), {"stop_early": True}
        try:
            with torch.no_grad():
                maps, pooled = self.eval().read(torch.zeros(1, 3, side, side))
        except (RuntimeError, AssertionError) as error:
            own = self.body.pretrained_cfg["input_size"][-1]
            raise EvenmixError(f"{name} cannot take data.size={side} ({error}). Try {own}.") from error
        self.train()
        self.width = sum(part.shape[1] for part in pooled)
        # Where the features of the deepest level start, and the parts that the head fits separately.
        self.deepest = self.width - sum(part.shape[1] for part in pooled[-len(maps) - 1 :])
        self.views = [slice(0, self.width)]
        if self.deep and self.has_tokens:
            self.views.append(slice(self.width - pooled[-1].shape[1], self.width))
        elif self.deepest:
            self.views = [slice(0, self.deepest), slice(self.deepest, self.width)]

    def forward(self, pictures: Tensor) -> Tensor:
        return torch.cat([part.to(self.mean.dtype) for part in self.read(pictures)[1]], dim=1)

    def read(self, pictures: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The maps of the deepest level, and the pooled features in parts."""
        if pictures.shape[-2:] != (self.side, self.side):
            pictures = functional.interpolate(pictures.float(), self.side, mode="bilinear")
        scaled = (pictures - self.mean).div_(self.deviation)
        scaled = scaled.to(next(self.body.parameters()).dtype, memory_format=self.layout)
        if not self.deep:
            last = self.body.forward_features(scaled)
            return [last], [self.body.forward_head(last)]
        read = self.body.forward_intermediates
        if self.has_tokens:
            levels = read(scaled, self.levels, norm=True, intermediates_only=True, return_prefix_tokens=True)
            return [levels[-1][0]], [part for grid, tokens in levels for part in (_mean(grid), tokens[:, 0])]
        with _tapped_maps() as tapped:
            ends = read(scaled, self.levels, intermediates_only=True, **self.early_end)
        inner, pooled = iter(tapped), []
        for end, taps in zip(ends, self.taps or [0] * len(ends), strict=True):
            maps = [*islice(inner, taps), end]
            pooled += [*map(_mean, maps), end.amax(dim=(2, 3))]
        return maps, pooled

    def evidence(self, pictures: Tensor, weights: Tensor) -> Tensor:
        """Class activation maps [n, height, width], from each picture's weights on the features [n, width]."""
        maps, _ = self.read(pictures)
        last = maps[-1]
        if self.deep:
            stacked = torch.cat(
                [functional.interpolate(one, last.shape[2:], mode="area") for one in maps], dim=1
            )
            return torch.einsum("nchw,nc->nhw", stacked, weights[:, self.deepest :][:, : stacked.shape[1]])
        with torch.enable_grad():  # timm's pooling differs from model to model: follow its gradient
            last = last.detach().requires_grad_()
            (gradient,) = torch.autograd.grad((self.body.forward_head(last) * weights).sum(), last)
        evidence = (gradient * last).detach()
        if last.ndim == 3:
            side = math.isqrt(last.shape[1] - getattr(self.body, "num_prefix_tokens", 0))
            return evidence[:, -(side**2) :].sum(dim=2).unflatten(1, (side, side))
        return evidence.sum(dim=3 if getattr(self.body, "output_fmt", "") == "NHWC" else 1)

    def train_last(self, stages: int) -> None:
        """Freeze all but the last stages, or a transformer's last blocks."""
        ends = [f"{level['module']}." for level in getattr(self.body, "feature_info", ())]
        if stages and not ends:
            raise EvenmixError(f"timm does not name the stages of {self.name}. Set model.train_stages=null.")
        parameters: list[nn.Parameter] = []  # from input to output
        before_end: dict[str, int] = {}
        for name, module in self.body.named_modules(remove_duplicate=False):
            parameters += module.parameters(recurse=False)
            before_end |= {end: len(parameters) for end in ends if f"{name}.".startswith(end)}
        # A stage that only pools is not counted.
        starts = [len(parameters), *sorted({0, *before_end.values()}, reverse=True)[1:]]
        for parameter in parameters[: starts[min(stages, len(starts) - 1)]]:
            parameter.requires_grad_(False)

    @torch.enable_grad()
    def freeze_unread(self) -> None:
        """Layers after the deepest one that is read get no gradient, which DDP does not allow."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        was_training = self.training
        features = self.eval()(self.mean.new_zeros(1, 3, self.side, self.side))
        self.train(was_training)
        if features.requires_grad:
            gradients = torch.autograd.grad(features.sum(), trained, allow_unused=True)
            trained = [one for one, gradient in zip(trained, gradients, strict=True) if gradient is None]
        for parameter in trained:
            parameter.requires_grad_(False)


def _mean(grid: Tensor) -> Tensor:
    return grid.mean(dim=(2, 3))


def _tap_stages(body: nn.Module, layers: int) -> list[int]:
    """timm hands out only a stage's end, so hook the `layers - 1` activations before it. Returns how many, by stage."""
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
def _tapped_maps() -> Iterator[list[Tensor]]:
    """The list fills, in order, as a forward pass goes through the taps."""
    token = _seen.set([])
    try:
        yield _seen.get()
    finally:
        _seen.reset(token)


def _keep(activation: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
    _seen.get([]).append(output)
