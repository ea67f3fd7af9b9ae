"""A module of the user's as a backbone: one of torchvision's, or any that turns pictures into features."""

import copy
import inspect
from contextlib import suppress
from typing import Any, Self

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torchvision import models

from evenmix.errors import EvenmixError

TORCHVISION = "torchvision/"  # a saved model names such a backbone as torchvision/resnet50
OWN = "own"  # and any other as this, since it stores no code


class Adapter(nn.Module):
    """A copy of the module without its classifier, behind the interface of timm's models."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = _without_classifier(copy.deepcopy(module).cpu().float())
        usual = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD, "input_size": (3, 224, 224)}
        self.pretrained_cfg = getattr(module, "pretrained_cfg", usual)
        self.feature_info = [{"module": name} for name in _stages(self.module, "module")]

    @classmethod
    def by_name(cls, name: str) -> Self:
        if name == OWN:
            raise EvenmixError(
                "Its backbone is a module of your own, whose code is not stored. In Python, pass a module of "
                "that kind as `backbone=`."
            )
        if (builder := name.removeprefix(TORCHVISION)) not in models.list_models(models):
            raise EvenmixError(f"torchvision has no classifier {builder!r}.")
        return cls(models.get_model(builder, weights=None))

    def forward_features(self, pictures: Tensor) -> Tensor:
        found = self.module(pictures)
        found = found[0] if isinstance(found, tuple) else found  # Inception adds auxiliary logits
        if not isinstance(found, Tensor) or found.ndim not in (2, 4):
            raise EvenmixError(
                "A backbone must return features [n, width] or maps [n, channels, height, width]."
            )
        return found if found.ndim == 4 else found[:, :, None, None]

    def forward_head(self, maps: Tensor) -> Tensor:
        return maps.mean(dim=(2, 3))


@torch.no_grad()
def name_of(module: nn.Module, side: int) -> str:
    """The builder of torchvision's that gives the same network, if one does."""
    ours, pictures = Adapter(module).eval(), torch.rand(1, 3, side, side)
    shapes = [tensor.shape for tensor in ours.state_dict().values()]
    for builder in models.list_models(models):
        if inspect.getmodule(models.get_model_builder(builder)) is not inspect.getmodule(module):
            continue
        with suppress(RuntimeError, AssertionError):  # then it is not this one
            if shapes == _shapes(builder):
                theirs = Adapter.by_name(TORCHVISION + builder).eval()
                theirs.load_state_dict(ours.state_dict())
                if torch.allclose(theirs.forward_features(pictures), ours.forward_features(pictures)):
                    return TORCHVISION + builder
    return OWN


def _shapes(builder: str) -> list[torch.Size]:
    """Without making the weights, of which some siblings have gigabytes."""
    to_meta: Any = lambda module, name, weight: nn.Parameter(weight.to("meta"))  # noqa: E731
    with register_module_parameter_registration_hook(to_meta):
        network = models.get_model(builder, weights=None)
    return [tensor.shape for tensor in _without_classifier(network).state_dict().values()]


def _without_classifier(module: nn.Module) -> nn.Module:
    for name, child in module.named_children():
        layers = [inner for inner, layer in child.named_modules(prefix=name) if type(layer) is nn.Linear]
        if name in ("fc", "classifier", "head", "heads") and layers:
            module.set_submodule(layers[-1], nn.Identity())
    return module


def _stages(module: nn.Module, prefix: str) -> list[str]:
    """Its children, but those of a child that is nearly all of it, as `features` or `encoder` is."""

    def size(part: nn.Module) -> int:
        return sum(parameter.numel() for parameter in part.parameters())

    stages = []
    for name, child in module.named_children():
        inner = _stages(child, f"{prefix}.{name}") if size(child) > 0.9 * size(module) else []
        stages += inner or [f"{prefix}.{name}"]
    return stages
