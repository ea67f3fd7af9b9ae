"""The one network: backbones, a pooled read-out and a linear head."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from evenmix.backbones.backbone import Backbone
from evenmix.data.options import MAX_SIZE
from evenmix.data.pixels.depth import Levels


def tempered(logits: Tensor, temperature: Tensor | float, prior: Tensor) -> Tensor:
    """Temperature scaling (Guo et al., arXiv:1706.04599) of what the logits say beyond the prior."""
    return prior.log().lerp(logits, 1 / temperature)


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to build a network again, as plain values."""

    backbones: list[str]
    deep: bool  # read features from several depths
    size: int  # pixels a side
    classes: list[str]
    prior: list[float]  # the class shares that the probabilities are calibrated for
    layers_per_stage: int = 1  # of a ResNet that are read, if `deep`
    # Of each backbone, as `Backbone` names them. None stands for those that evenmix 0.3 chose.
    readouts: list[str] | None = field(default=None, compare=False)
    levels: Levels = field(default=None, compare=False)  # black and white in pictures of more than 8 bits

    def __post_init__(self) -> None:
        names = (
            {name for name in self.classes if isinstance(name, str)} if isinstance(self.classes, list) else ()
        )
        if not len(names) == len(self.classes) == len(self.prior):
            raise ValueError("each class needs a name of its own, as text, and a share")
        if not 1 <= self.size <= MAX_SIZE:
            raise ValueError(f"the size must be from 1 to {MAX_SIZE}")
        if not self.backbones or self.layers_per_stage < 1:
            raise ValueError("it needs backbones, and layers_per_stage of 1 or more")


class Network(nn.Module):
    """Pictures from 0 to 255 [n, 3, size, size] to logits [n, classes]."""

    centre: Tensor
    spread: Tensor

    def __init__(self, blueprint: Blueprint, sources: Sequence[Path | nn.Module] | None = None) -> None:
        """`sources` has each backbone's file of weights, the user's own module, or a Backbone to share."""
        super().__init__()
        count = len(blueprint.backbones)
        given: Sequence[Path | nn.Module | None] = sources or [None] * count
        readouts: Sequence[str | None] = blueprint.readouts or [None if blueprint.deep else "pooled"] * count
        self.parts = [
            source
            if isinstance(source, Backbone)
            else Backbone(name, blueprint.size, readout, blueprint.layers_per_stage, source)
            for name, readout, source in zip(blueprint.backbones, readouts, given, strict=True)
        ]
        self.blueprint = replace(blueprint, readouts=[part.readout for part in self.parts])
        self.backbones = nn.ModuleList(self.parts)
        *starts, width = accumulate((part.width for part in self.parts), initial=0)
        self.views = [
            slice(start + view.start, start + view.stop)
            for start, part in zip(starts, self.parts, strict=True)
            for view in part.views
        ]
        self.embeddings = [
            slice(start + part.embedding.start, start + part.embedding.stop)
            for start, part in zip(starts, self.parts, strict=True)
        ]
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.head = nn.Linear(width, len(blueprint.classes))
        nn.init.xavier_uniform_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.fixed_norms: list[nn.Module] = []

    def forward(self, pictures: Tensor) -> Tensor:
        return self.classify(torch.cat([part(pictures) for part in self.parts], dim=1))

    def classify(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # bf16 logits would have two digits
            return self.head((features - self.centre) / self.spread)

    @torch.no_grad()
    def class_weights(self, classes: np.ndarray) -> Tensor:
        """[n, width]: how much each feature speaks for each of these classes, against the others."""
        return ((self.head.weight - self.head.weight.mean(dim=0)) / self.spread)[torch.from_numpy(classes)]

    @torch.no_grad()
    def apply_temperature(self, temperature: float) -> None:
        """From now on the logits come `tempered`."""
        bias = self.head.bias
        self.head.weight.div_(temperature)
        bias.copy_(tempered(bias, temperature, torch.tensor(self.blueprint.prior).to(bias)))

    def freeze(self, train_stages: int | None, freeze_norm: bool) -> None:
        """Batch norm in a frozen stage always keeps its statistics."""
        for part in self.parts:
            if train_stages is not None:
                part.train_last(train_stages)
            part.freeze_unread()
        self.fixed_norms = [
            module
            for module in self.modules()
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d)
            and (freeze_norm or not any(parameter.requires_grad for parameter in module.parameters()))
        ]
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self.fixed_norms:
            norm.eval()
        return self
