"""The one network: timm backbones, a pooled read-out and a linear head."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evenmix.model.backbone import Backbone

MAP_SIDE = 28  # of a class activation map


def sharpened(logits: Tensor, factor: Tensor | float, prior: Tensor) -> Tensor:
    """Multiply what the logits say beyond the prior: the inverse of a temperature."""
    return prior.log().lerp(logits, factor)


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to build a network again, as plain values."""

    backbones: list[str]
    deep: bool  # read features from several depths
    size: int  # pixels a side
    classes: list[str]
    prior: list[float]  # the class shares that the probabilities are calibrated for
    layers_per_stage: int = 1  # of a ResNet that are read, if `deep`


class Network(nn.Module):
    """Pictures from 0 to 255 [n, 3, size, size] to logits [n, classes]."""

    centre: Tensor
    spread: Tensor

    def __init__(self, blueprint: Blueprint, weights: Sequence[Path] | None = None) -> None:
        super().__init__()
        self.blueprint = blueprint
        files: Sequence[Path | None] = weights or [None] * len(blueprint.backbones)
        self.parts = [
            Backbone(name, blueprint.size, blueprint.deep, blueprint.layers_per_stage, file)
            for name, file in zip(blueprint.backbones, files, strict=True)
        ]
        self.backbones = nn.ModuleList(self.parts)
        *starts, width = accumulate((part.width for part in self.parts), initial=0)
        self.views = [
            slice(start + view.start, start + view.stop)
            for start, part in zip(starts, self.parts, strict=True)
            for view in part.views
        ]
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.head = nn.Linear(width, len(blueprint.classes))
        nn.init.xavier_uniform_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.fixed_norms: list[nn.Module] = []
        self.to(memory_format=torch.channels_last)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.classify(torch.cat([part(pictures) for part in self.parts], dim=1))

    def classify(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # bf16 logits would have two digits
            return self.head((features - self.centre) / self.spread)

    @torch.no_grad()
    def activation_maps(self, pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """[n, MAP_SIDE, MAP_SIDE]: where the deepest layers find evidence for each picture's class."""
        pictures = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        weights = ((self.head.weight - self.head.weight.mean(dim=0)) / self.spread)[torch.from_numpy(classes)]
        shares = weights.split([part.width for part in self.parts], dim=1)
        maps = [
            part.evidence(pictures, share)[:, None] for part, share in zip(self.parts, shares, strict=True)
        ]
        return (
            torch.cat([functional.interpolate(one, MAP_SIDE, mode="bilinear") for one in maps], 1)
            .sum(1)
            .numpy()
        )

    @torch.no_grad()
    def sharpen(self, factor: float) -> None:
        """From now on the logits come `sharpened`."""
        bias = self.head.bias
        self.head.weight.mul_(factor)
        bias.copy_(sharpened(bias, factor, torch.tensor(self.blueprint.prior).to(bias)))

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
