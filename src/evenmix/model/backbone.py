"""One timm model with its input scaling and its pooled read-out."""

import inspect
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from evenmix.errors import EvenmixError

STAGES = 4  # of a convolutional network that are read
TRANSFORMER_DEPTHS = (0.5, 0.75, 1.0)  # shares of its blocks after which a transformer is read


class Backbone(nn.Module):
    """Pictures from 0 to 255 [n, 3, side, side] to features [n, width].

    With `deep`, the features are each stage's mean and maximum, or a transformer's patch mean and class token
    at three depths. Without, they are what timm's own classifier reads.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, side: int, deep: bool, weights: Path | None) -> None:
        super().__init__()
        self.name, self.deep = name, deep
        self.body, self.side = _create(name, side, weights)
        for key, setting in (("mean", "mean"), ("deviation", "std")):
            self.register_buffer(key, 255 * torch.tensor(self.body.pretrained_cfg[setting]).view(3, 1, 1))
        readable = getattr(self.body, "forward_intermediates", None)
        self.has_tokens = bool(readable and "return_prefix_tokens" in inspect.signature(readable).parameters)
        self.has_tokens &= getattr(self.body, "num_prefix_tokens", 0) > 0
        self.deep &= readable is not None
        levels = len(getattr(self.body, "feature_info", ()))
        depths = sorted({max(0, round(share * levels) - 1) for share in TRANSFORMER_DEPTHS})
        self.levels = depths if self.has_tokens else min(STAGES, levels)
        try:
            with torch.no_grad():
                maps, pooled = self.eval().read(torch.zeros(1, 3, side, side))
        except (RuntimeError, AssertionError) as error:
            raise EvenmixError(f"{name} cannot take data.size={side} ({error}). Try its own size.") from error
        self.train()
        self.width = sum(part.shape[1] for part in pooled)
        # The features that are the mean of the last map, and the parts that the head fits separately.
        self.last_mean = self.width - sum(part.shape[1] for part in pooled[-2:])
        self.views = [slice(0, self.width)]
        if self.deep and self.has_tokens:
            self.views.append(slice(self.width - maps.shape[1], self.width))

    def forward(self, pictures: Tensor) -> Tensor:
        return torch.cat([part.float() for part in self.read(pictures)[1]], dim=1)

    def read(self, pictures: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The deepest map, and the pooled features in parts."""
        if pictures.shape[-1] != self.side:
            pictures = functional.interpolate(pictures.float(), self.side, mode="bilinear")
        scaled = (pictures - self.mean).div_(self.deviation)
        scaled = scaled.to(next(self.body.parameters()).dtype, memory_format=torch.channels_last)
        if not self.deep:
            last = self.body.forward_features(scaled)
            return last, [self.body.forward_head(last)]
        read = self.body.forward_intermediates
        if self.has_tokens:
            levels = read(scaled, self.levels, norm=True, intermediates_only=True, return_prefix_tokens=True)
            return levels[-1][0], [part for grid, tokens in levels for part in (_mean(grid), tokens[:, 0])]
        levels = read(scaled, self.levels, intermediates_only=True)
        return levels[-1], [part for grid in levels for part in (_mean(grid), grid.amax(dim=(2, 3)))]

    def evidence(self, pictures: Tensor, weights: Tensor) -> Tensor:
        """Class activation maps [n, height, width], from each picture's weights on the features [n, width]."""
        last, _ = self.read(pictures)
        if self.deep:
            return torch.einsum("nchw,nc->nhw", last, weights[:, self.last_mean :][:, : last.shape[1]])
        with torch.enable_grad():  # timm's pooling differs from model to model: follow its gradient
            last = last.detach().requires_grad_()
            (gradient,) = torch.autograd.grad((self.body.forward_head(last) * weights).sum(), last)
        evidence = (gradient * last).detach()
        if last.ndim == 3:
            patches = evidence[:, getattr(self.body, "num_prefix_tokens", 0) :].sum(dim=2)
            return patches.unflatten(1, (round(patches.shape[1] ** 0.5), -1))
        return evidence.sum(dim=3 if getattr(self.body, "output_fmt", "") == "NHWC" else 1)

    def train_last(self, stages: int) -> None:
        """Freeze all but the last stages, or a transformer's last blocks."""
        groups = timm.models.group_parameters(
            self.body, self.body.group_matcher(coarse=True), return_values=True
        )
        for number in sorted(groups)[: max(0, len(groups) - stages)]:
            for parameter in groups[number]:
                parameter.requires_grad_(False)


def _mean(grid: Tensor) -> Tensor:
    return grid.mean(dim=(2, 3))


def _create(name: str, side: int, weights: Path | None) -> tuple[Any, int]:
    """The model, and the side nearest to `side` that its patches divide."""
    settings = pretrained_settings(name)
    options: dict[str, Any] = {"num_classes": 0}
    if settings.fixed_input_size:
        if patch := next(
            (int(part[5:]) for part in settings.architecture.split("_") if part[:5] == "patch"), 0
        ):
            side = max(1, round(side / patch)) * patch
        options["img_size"] = side
    if weights is None:
        return timm.create_model(name, **options), side
    try:
        overlay = {"file": str(weights), "custom_load": weights.suffix == ".npz"}
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options), side
    except Exception as error:  # each file format fails in its own way
        reason = str(error).strip().partition("\n")[0]
        raise EvenmixError(
            f"{weights} does not hold the weights of {name} ({reason}). Check model.weights."
        ) from error


def pretrained_settings(name: str) -> Any:
    """Only timm's own names are taken: a `hf-hub:` or `local-dir:` name would build from a stranger's config."""
    try:
        settings = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # an unknown tag
        settings = None
    if settings is None:
        from difflib import get_close_matches

        nearest = get_close_matches(name, timm.list_pretrained(), n=3, cutoff=0)
        raise EvenmixError(f"timm has no model {name!r}. The nearest are {', '.join(nearest)}.")
    return settings
