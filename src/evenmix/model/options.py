"""The `model.*`, `optim.*` and `decision.*` settings, and the learning rate that they give."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from evenmix.console import listed
from evenmix.errors import EvenmixError, require
from evenmix.model import heads


@dataclass
class ModelOptions:
    backbones: list[str] = field(default_factory=lambda: ["resnet18.tv_in1k"])  # timm's NAME[@size]
    weights: list[str] = field(default_factory=list)  # a file per backbone, instead of timm's download
    pretrained: bool = True
    head: str = "fitted"  # a module of `heads`
    layers_per_stage: int = 4  # of a ResNet that a fitted head reads, counted from the stage's end
    embeddings: bool = True  # a fitted head also reads each model's own embedding
    names: bool = True  # and the class names, if a backbone knows text
    train_stages: int | None = 2  # how many of a backbone's last stages are trained; null is all
    freeze_norm: bool = True  # batch norm keeps its pretrained statistics

    def __post_init__(self) -> None:
        require(len(self.backbones) > 0, "model.backbones", self.backbones, "one or more of timm's names")
        require(
            len(self.weights) in (0, len(self.backbones) * self.pretrained),
            "model.weights",
            self.weights,
            "one file for each of model.backbones, with model.pretrained=true",
        )
        require(self.head in heads.NAMES, "model.head", self.head, " or ".join(heads.NAMES))
        require(self.layers_per_stage > 0, "model.layers_per_stage", self.layers_per_stage, "1 or more")
        require((self.train_stages or 0) >= 0, "model.train_stages", self.train_stages, "0 or more, or null")


@dataclass
class OptimOptions:
    name: str = "adamw"
    batch_size: int = 32  # samples per step, over all devices
    lr: float = 1e-4
    head_lr_factor: float = 1.0
    momentum: float = 0.9  # for AdamW, its first beta
    weight_decay: float = 0.01  # on all but the convolution and linear biases
    schedule: str = "cosine"
    time_decay: float = 0.0  # the rate at step t, from 1, is divided by 1 + time_decay * t
    warmup: float = 0.2  # share of the steps over which the rate rises
    keep_best: bool = True  # end on the weights that validation prefers, calibrated on it
    patience: int | None = None  # stop after this many validations without a better loss

    def __post_init__(self) -> None:
        require(self.name in ("sgd", "adamw"), "optim.name", self.name, "sgd or adamw")
        require(
            self.schedule in ("constant", "cosine"), "optim.schedule", self.schedule, "constant or cosine"
        )
        require(self.batch_size >= 2, "optim.batch_size", self.batch_size, "2 or more")
        require(
            self.patience is None or self.patience > 0, "optim.patience", self.patience, "1 or more, or null"
        )
        for key in ("lr", "head_lr_factor", "weight_decay", "time_decay"):
            require(getattr(self, key) >= 0, f"optim.{key}", getattr(self, key), "0 or more")
        for key in ("momentum", "warmup"):
            require(0 <= getattr(self, key) < 1, f"optim.{key}", getattr(self, key), "from 0 to under 1")

    def rate_factor(self, steps_done: int, steps: float) -> float:
        """The multiple of `lr` for the next step. Where training has no last step, it neither rises nor falls."""
        rising = self.warmup * steps if steps < math.inf else 0
        if steps_done < rising:
            shape = min(1, (steps_done + 1) / rising)
        elif self.schedule == "cosine":
            shape = (1 + math.cos(math.pi * (steps_done - rising) / (steps - rising))) / 2
        else:
            shape = 1
        return shape / (1 + self.time_decay * (steps_done + 1))


@dataclass
class DecisionOptions:
    """`recall` and `cost` are one number beside `normal`, and else a number for each class that is named."""

    normal: str | None = None  # the class that needs no action; every other one is an alarm
    recall: Any = None  # the share to catch
    cost: Any = None  # of a miss, in false alarms

    def __post_init__(self) -> None:
        if self.recall is not None and self.cost is not None:
            raise EvenmixError("decision.recall and decision.cost each choose the point. Give one of them.")
        for key, highest, rule in (
            ("recall", 1, "above 0 and under 1, as 0.95"),
            ("cost", math.inf, "above 0"),
        ):
            if (given := getattr(self, key)) is None:
                continue
            if isinstance(given, dict) == (self.normal is not None):
                raise EvenmixError(
                    f"decision.{key} is one number beside decision.normal, the class that needs no action. Without "
                    "that, give it by class, as {rust:0.95}."
                )
            for number in given.values() if isinstance(given, dict) else [given]:
                require(
                    type(number) in (int, float) and 0 < number < highest, f"decision.{key}", number, rule
                )

    @property
    def has_target(self) -> bool:
        return self.recall is not None or self.cost is not None

    def check_classes(self, classes: Sequence[str]) -> None:
        named = [self.normal] if self.normal is not None else self.recall or self.cost or []
        if unknown := [name for name in named if name not in classes]:
            raise EvenmixError(f"The decision names {unknown[0]!r}, but the classes are {listed(classes)}.")


def as_target(given: Any) -> Any:
    """A recall or cost as it is typed, or as a dict of texts, in numbers."""
    if isinstance(given, dict):
        return {str(name): as_target(number) for name, number in given.items()}
    with suppress(ValueError):
        return float(given) if isinstance(given, str) else given
    return given
