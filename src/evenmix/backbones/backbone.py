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
from evenmix.backbones.zoo import create_body, is_clip, name_and_side
from evenmix.errors import EvenmixError

STAGES = 4  # of a convolutional network that are read
TRANSFORMER_DEPTHS = (0.5, 0.75, 1.0)  # shares of its blocks after which a transformer is read

EMBEDDING = "+embedding"

_seen: ContextVar[list[Tensor]] = ContextVar("seen")  # not on the model, which threads may share


class Backbone(nn.Module):
    """Pictures from 0 to 255 [n, 3, side, side] to features [n, width], by one of these read-outs:

    pooled   what timm's classifier reads
    stages   each stage's mean and maximum, after the means of a ResNet's inner layers
    tokens   a transformer's patch mean and class token, at three depths
    patches  the patch mean alone, for a transformer without a class token

    With EMBEDDING after the word, the model's own embedding comes last. `auto` chooses the read-out that suits the
    model, and None the one that evenmix 0.3 chose.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        name: str,
        side: int,
        readout: str | None,
        layers_per_stage: int,
        source: Path | nn.Module | None,
        stages: int = STAGES,
    ) -> None:
        """`source` is a file of weights, or the user's own module. With fewer `stages`, a ResNet ends early."""
        super().__init__()
        self.name, self.weights_file = name, source if isinstance(source, Path) else None
        model_name, side = name_and_side(name, side)
        self.is_clip = is_clip(model_name) and (readout == "auto" or EMBEDDING in (readout or ""))
        self.body, self.side = create_body(model_name, side, source, projected=self.is_clip)
        for key, setting in (("mean", "mean"), ("deviation", "std")):
            self.register_buffer(key, 255 * torch.tensor(self.body.pretrained_cfg[setting]).view(3, 1, 1))
        self.readout = (
            readout if readout not in (None, "auto") else _suitable_readout(self.body, readout == "auto")
        )
        self.kind = self.readout.removesuffix(EMBEDDING)
        levels = len(getattr(self.body, "feature_info", ()))
        depths = sorted({max(0, round(share * levels) - 1) for share in TRANSFORMER_DEPTHS})
        self.levels = min(STAGES, levels) if self.kind == "stages" else depths
        self.taps = _tap_stages(self.body, layers_per_stage)[:stages] if self.kind == "stages" else []
        self.early_end: dict[str, bool] = {}
        if stages < STAGES:  # timm's level 0 is the stem
            self.levels, self.early_end = list(range(1, stages + 1)), {"stop_early": True}
        maps, pooled = self._probe(may_simplify=readout == "auto")

        self.width = sum(part.shape[1] for part in pooled)
        own = self.width - pooled[-1].shape[1]
        end = own if EMBEDDING in self.readout else self.width
        # Where the features of the deepest level start, those that stand for the whole picture, and the parts
        # that the head fits separately.
        deepest = pooled[: -1 if EMBEDDING in self.readout else None][-len(maps) - (self.kind != "patches") :]
        self.deepest = end - sum(part.shape[1] for part in deepest)
        is_last_mean = self.readout == "stages"
        self.embedding = slice(own - pooled[-2].shape[1], own) if is_last_mean else slice(own, self.width)
        self.views = [slice(0, end)]
        if self.kind == "stages" and self.deepest:
            self.views = [slice(0, self.deepest), slice(self.deepest, end)]
        if self.kind in ("tokens", "patches") or EMBEDDING in self.readout:
            self.views.append(self.embedding)

    def forward(self, pictures: Tensor) -> Tensor:
        return torch.cat([part.to(self.mean.dtype) for part in self.read(pictures)[1]], dim=1)

    def read(self, pictures: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The maps of the deepest level, and the pooled features in parts."""
        scaled = self._scaled(pictures)
        if self.kind == "pooled":
            last = self.body.forward_features(scaled)
            return [last], [self.body.forward_head(last)]
        options: dict[str, bool] = {"intermediates_only": EMBEDDING not in self.readout, **self.early_end}
        options |= {
            "stages": {},
            "patches": {"norm": True},
            "tokens": {"norm": True, "return_prefix_tokens": True},
        }[self.kind]
        with _tapped_maps() as tapped:
            found = self.body.forward_intermediates(scaled, indices=self.levels, **options)
        final, levels = found if EMBEDDING in self.readout else (None, found)
        if self.kind == "tokens":
            maps, pooled = (
                [levels[-1][0]],
                [part for grid, tokens in levels for part in (_mean(grid), tokens[:, 0])],
            )
        elif self.kind == "patches":
            maps, pooled = levels[-1:], list(map(_mean, levels))
        else:
            inner, pooled = iter(tapped), []
            for end, taps in zip(levels, self.taps or [0] * len(levels), strict=True):
                maps = [*islice(inner, taps), end]
                pooled += [*map(_mean, maps), end.amax(dim=(2, 3))]
        if final is not None:
            embedding = self.body.forward_head(final)
            pooled.append(functional.normalize(embedding.float()) if self.is_clip else embedding)
        return maps, pooled

    def use_layout(self, layout: torch.memory_format) -> None:
        self.layout = layout
        self.body.to(memory_format=layout)

    def _scaled(self, pictures: Tensor) -> Tensor:
        if pictures.shape[-2:] != (self.side, self.side):
            pictures = functional.interpolate(pictures.float(), self.side, mode="bilinear")
        scaled = (pictures - self.mean).div_(self.deviation)
        return scaled.to(next(self.body.parameters()).dtype, memory_format=self.layout)

    @torch.no_grad()
    def _probe(self, may_simplify: bool) -> tuple[list[Tensor], list[Tensor]]:
        """Read one picture. Code that was not written for channels-last maps may `view` them, which fails."""
        picture = torch.linspace(0, 255, 3 * self.side**2).view(1, 3, self.side, self.side)
        self.eval()
        for layout in [torch.channels_last] * (self.name != OWN) + [torch.contiguous_format]:
            try:
                self.use_layout(layout)
                maps, pooled = self.read(picture)
                break
            except (RuntimeError, AssertionError) as error:
                failure = error
        else:
            own = self.body.pretrained_cfg["input_size"][-1]
            raise EvenmixError(
                f"{self.name} cannot take data.size={self.side} ({failure}). Try {own}."
            ) from failure
        if may_simplify and EMBEDDING in self.readout and not self.is_clip:
            embedding, usual = pooled[-1], pooled[-3 if self.kind == "stages" else -2]
            if usual.shape == embedding.shape and torch.allclose(usual, embedding, atol=1e-5):
                self.readout, pooled = self.kind, pooled[:-1]  # it is among the features already
        self.train()
        return maps, pooled

    def evidence(self, maps: list[Tensor], weights: Tensor) -> Tensor:
        """Class activation maps [n, height, width], from what `read` gave and each picture's weights [n, width]."""
        last = maps[-1]
        if self.kind != "pooled":
            stacked = torch.cat(
                [functional.interpolate(one, last.shape[2:], mode="area") for one in maps], dim=1
            )
            return torch.einsum(
                "nchw,nc->nhw", stacked.float(), weights[:, self.deepest :][:, : stacked.shape[1]]
            )
        with torch.enable_grad():  # timm's pooling differs from model to model: follow its gradient
            last = last.detach().requires_grad_()
            (gradient,) = torch.autograd.grad((self.body.forward_head(last) * weights).sum(), last)
        evidence = (gradient * last).detach().float()
        if last.ndim == 3:
            side = math.isqrt(last.shape[1] - getattr(self.body, "num_prefix_tokens", 0))
            return evidence[:, -(side**2) :].sum(dim=2).unflatten(1, (side, side))
        return evidence.sum(dim=3 if getattr(self.body, "output_fmt", "") == "NHWC" else 1)

    def train_last(self, stages: int) -> None:
        """Freeze all but the last stages, or a transformer's last blocks."""
        ends = [f"{level['module']}." for level in getattr(self.body, "feature_info", ())]
        parameters: list[nn.Parameter] = []  # from input to output
        before_end: dict[str, int] = {}
        for name, module in self.body.named_modules(remove_duplicate=False):
            parameters += module.parameters(recurse=False)
            before_end |= {end: len(parameters) for end in ends if f"{name}.".startswith(end)}
        if not stages or (ends and before_end.keys() == set(ends)):
            # A stage that only pools is not counted.
            starts = [len(parameters), *sorted({0, *before_end.values()}, reverse=True)[1:]]
            frozen = parameters[: starts[min(stages, len(starts) - 1)]]
        elif ends and hasattr(self.body, "forward_intermediates"):  # its feature_info names no modules
            frozen = self._used_by(level=len(ends) - stages - 1) if stages < len(ends) else []
        else:
            raise EvenmixError(f"timm does not name the stages of {self.name}. Set model.train_stages=null.")
        for parameter in frozen:
            parameter.requires_grad_(False)

    @torch.enable_grad()
    def _used_by(self, level: int) -> list[nn.Parameter]:
        parameters, was_training = [one for one in self.parameters() if one.requires_grad], self.training
        picture = self.eval()._scaled(self.mean.new_zeros(1, 3, self.side, self.side))
        [found] = self.body.forward_intermediates(picture, indices=[level], intermediates_only=True)
        self.train(was_training)
        gradients = (
            torch.autograd.grad(found.sum(), parameters, allow_unused=True) if found.requires_grad else []
        )
        return [one for one, gradient in zip(parameters, gradients, strict=False) if gradient is not None]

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


def _suitable_readout(body: Any, is_new: bool) -> str:
    if not hasattr(body, "forward_intermediates"):
        return "pooled"
    options = inspect.signature(body.forward_intermediates).parameters
    has_prefix = "return_prefix_tokens" in options and getattr(body, "num_prefix_tokens", 0) > 0
    if not is_new:
        return "tokens" if has_prefix else "stages"
    if has_prefix and getattr(body, "cls_token", None) is not None:  # a register token is none
        return "tokens" + EMBEDDING
    is_flat = len({level["reduction"] for level in body.feature_info}) == 1 and "norm" in options
    return ("patches" if is_flat else "stages") + EMBEDDING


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
