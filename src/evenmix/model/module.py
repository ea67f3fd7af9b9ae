"""The LightningModule."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, distributed, nn
from torch.nn import functional

from evenmix import formats
from evenmix.data.batch import Batch, white_level
from evenmix.data.datamodule import PictureDataModule
from evenmix.errors import EvenmixError
from evenmix.files import user_path
from evenmix.hardware import Hardware, choose_hardware
from evenmix.model.acceleration import fast_training
from evenmix.model.build import decide_familiarity, new_network, start_head
from evenmix.model.losses import BalancedSoftmax, Loss, model_prior
from evenmix.model.monitoring import History, Scores
from evenmix.model.network import Blueprint, Network
from evenmix.model.options import ModelOptions, OptimOptions
from evenmix.model.predictor import Predictor
from evenmix.model.saved import save_model


class Classifier(LightningModule):
    """Trains a network on batches of `(pictures, labels)`. `for_data` and `for_classes` make one.

    `sampled` is how many samples of each class an epoch has.
    """

    excess: Tensor

    def __init__(
        self, network: Network, model: ModelOptions, loss: Loss, optim: OptimOptions, sampled: Sequence[float]
    ) -> None:
        super().__init__()
        self.network, self.model, self.loss, self.optim = network, model, loss, optim
        network.freeze(model.train_stages, model.freeze_norm)
        self.sampled = list(sampled)
        excess = torch.tensor(self.sampled) / sum(self.sampled) / torch.tensor(network.blueprint.prior)
        self.register_buffer("excess", excess, persistent=False)
        self.history = History()
        self.best_weights: dict[str, Tensor] = {}
        self._learnt_from: PictureDataModule | None = None
        self.to_loggers = True  # false where a callback passes `history` on, so that no step waits for a card
        self.stop_at = 1.0  # share of the schedule after which training ends
        self.planned_steps = math.inf
        self._stopped_in: float | None = None  # the planned steps of a loaded run that has ended
        self._fast_forward: Callable[[Tensor], Tensor] | None = None  # during a fit
        self._scores: dict[
            int, Scores
        ] = {}  # by loader; no submodules, which a Trainer's precision would cast

    @classmethod
    def for_data(
        cls,
        data: PictureDataModule,
        model: ModelOptions | nn.Module | None = None,
        loss: Loss | None = None,
        optim: OptimOptions | None = None,
        aim: str = "balanced",
        backbone: nn.Module | None = None,
    ) -> Self:
        """Load the pretrained backbones, or copy the user's own `backbone`, and fit or draw the head."""
        if isinstance(model, nn.Module):
            model, backbone = None, model
        model, loss, pictures = model or ModelOptions(), loss or BalancedSoftmax(), data.pictures
        prior = model_prior(aim, loss, data.counts, data.sampled)
        network = new_network(
            model, pictures.classes, prior, pictures.pixels.shape[1], data.seed, backbone, pictures.levels
        )
        predictor = Predictor(network, choose_hardware(), cached=True)
        start_head(model, predictor, pictures, data.split.train, data.seed)
        return cls(network, model, loss, optim or OptimOptions(), data.sampled.tolist())

    @classmethod
    def for_classes(
        cls,
        classes: Sequence[str] | Mapping[str, int],
        model: ModelOptions | nn.Module | None = None,
        loss: Loss | None = None,
        optim: OptimOptions | None = None,
        aim: str = "balanced",
        backbone: nn.Module | None = None,
        size: int = 224,
        seed: int = 0,
    ) -> Self:
        """For the user's own loaders, with a random head. `classes` may give each name's training pictures."""
        if isinstance(model, nn.Module):
            model, backbone = None, model
        model, loss = model or ModelOptions(head="random"), loss or BalancedSoftmax()
        if model.head != "random":
            raise EvenmixError(
                'for_classes has no pictures to fit a head to. Set head="random", or use for_data.'
            )
        counts = np.array(list(classes.values())) if isinstance(classes, Mapping) else np.ones(len(classes))
        if (counts <= 0).any():
            raise EvenmixError("Every class needs at least one training picture.")
        network = new_network(
            model, list(classes), model_prior(aim, loss, counts, counts), size, seed, backbone
        )
        return cls(network, model, loss, optim or OptimOptions(head_lr_factor=10), counts.tolist())

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = "cpu", *, backbone: nn.Module | None = None, **_: Any
    ) -> Self:
        """It reads tensors and plain values alone, and downloads nothing."""
        with formats.reading(checkpoint_path):
            checkpoint = torch.load(checkpoint_path, map_location, weights_only=True)
            stored = _upgraded(checkpoint)["hyper_parameters"]
            network = Network(Blueprint(**stored["blueprint"]), None if backbone is None else [backbone])
            loss = Loss.choices[stored["loss"].pop("name")](**stored["loss"])
            model, optim = ModelOptions(**stored["model"]), OptimOptions(**stored["optim"])
            module = cls(network, model, loss, optim, stored["sampled"])
            module.on_load_checkpoint(checkpoint)
            module.load_state_dict(checkpoint["state_dict"])
        return module.to(checkpoint["state_dict"]["network.centre"].device)

    @property
    def last_step(self) -> float:
        return round(self.stop_at * self.planned_steps, 0)

    def forward(self, pictures: Tensor) -> Tensor:
        """Logits for pictures from 0 to 255, [n, 3, size, size]."""
        return (self._fast_forward or self.network)(pictures)

    def save(self, folder: str | Path) -> None:
        """Write a model folder that `evenmix.load` and `evenmix predict` open."""
        decision = None
        if data := self._learnt_from:  # then it can tell unfamiliar pictures
            predictor = Predictor(copy.deepcopy(self.network).cpu().float().eval(), choose_hardware())
            decision = decide_familiarity(predictor, data.pictures, data.split, True, data.seed)[0].decision
        save_model(self.network, user_path(folder), decision)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        self.planned_steps = steps = self.trainer.estimated_stepping_batches
        if steps <= 0:  # Lightning's word for a loader of unknown length
            self.planned_steps = steps = math.inf
        # Lightning's mixed precision cannot clip the gradients of a fused optimiser.
        optimizer = make_optimizer(self.network, self.optim, fused=not self.trainer.gradient_clip_val)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda done: self.optim.rate_factor(done, steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_fit_start(self) -> None:
        self._learnt_from = self._data
        if self.loss.refits_head and self._data is None:
            raise EvenmixError("The loss refit_head needs a PictureDataModule. Choose another loss.")
        if not (self.trainer.ckpt_path or self.global_step):  # a new Trainer counts from the first step
            self.history, self.best_weights, self._stopped_in = History(), {}, None
        self.trainer.should_stop = self._stopped_in == self.planned_steps  # a longer plan trains on
        is_plain = self.trainer.world_size == 1 and self.trainer.accumulate_grad_batches == 1
        hardware = Hardware(self.device, self.trainer.precision)
        self._fast_forward = fast_training(self.network, hardware, is_plain and self._data is not None)

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        pictures, targets = self._standard(batch)
        logits, weight = self(pictures).float(), 1 / len(targets)
        loss = self.loss(logits, targets, self.excess.float()).sum() * weight
        is_right = logits.argmax(dim=1) == targets.argmax(dim=1)
        accuracy = (is_right * targets.sum(dim=1)).sum() * weight
        self.history.add_batch(loss.detach(), accuracy)
        self.log("loss/train", loss, prog_bar=self.to_loggers, logger=self._is_logged, batch_size=1)
        return loss

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self.history.end_step(self.global_step + 1, self.trainer.optimizers[0].param_groups[0]["lr"])
        if self.global_step + 1 >= self.last_step:
            self.trainer.should_stop = True  # which has Lightning validate the last step too

    def validation_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        pictures, targets = self._standard(batch)
        if dataloader_idx not in self._scores:
            self._scores[dataloader_idx] = Scores(self.network.blueprint.prior).to(self.device)
        self._scores[dataloader_idx].update(self(pictures).float(), targets)

    def test_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_index, dataloader_idx)

    def predict_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> Tensor:
        """Probabilities [n, classes]. The batch needs no labels."""
        pictures = batch if isinstance(batch, Tensor) else batch[0]
        return self(pictures if isinstance(batch, Batch) else _to_255(pictures)).float().softmax(dim=1)

    def on_validation_epoch_end(self) -> None:
        scores = self._log_scores("val")
        is_whole = not self.trainer.sanity_checking or self.trainer.num_sanity_val_steps == math.inf
        if self.trainer.state.fn != "fit" or not is_whole or self.history.has_validated(self.global_step):
            return
        self.history.add(self.global_step, scores)
        since_best = self.history.validations_since_best()
        if self.optim.keep_best and since_best == 0:
            self.best_weights = {key: value.clone() for key, value in self.network.state_dict().items()}
        if self.optim.patience and since_best >= self.optim.patience:
            self.trainer.should_stop = True

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def on_train_end(self) -> None:
        if self.trainer.world_size > 1:  # each device's batch norm has seen its own share of the last step
            for buffer in self.network.buffers():
                distributed.broadcast(buffer, 0)

    def on_fit_end(self) -> None:
        self._fast_forward = None
        self.history.flush()
        if self.best_weights:
            self.network.load_state_dict(self.best_weights)
            self.network.apply_temperature(self.history.best_temperature())
        if self.loss.refits_head and (data := self._data):
            trainer = self.trainer
            hardware = Hardware(trainer.strategy.root_device, trainer.precision, trainer.world_size > 1)
            predictor = Predictor(self.network.cpu().float(), hardware)
            start_head(
                replace(self.model, head="fitted"), predictor, data.pictures, data.split.train, data.seed
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history.flush()  # stops a run that has diverged before it replaces a good checkpoint
        checkpoint["hyper_parameters"] = {
            "blueprint": asdict(self.network.blueprint),
            "model": asdict(self.model),
            "loss": self.loss.to_plain(),
            "optim": asdict(self.optim),
            "sampled": self.sampled,
        }
        checkpoint["evenmix"] = {
            "format": formats.CHECKPOINT.number,
            "history": self.history.curves,
            "best_weights": self.best_weights,
            "stopped_in": self.planned_steps if self.trainer.should_stop else None,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = _upgraded(checkpoint)
        if Blueprint(**stored["hyper_parameters"]["blueprint"]) != self.network.blueprint:
            raise EvenmixError("This checkpoint is of another network or other classes. Use the run's own.")
        self.history.curves, self.best_weights = stored["history"], stored["best_weights"]
        self._stopped_in = stored["stopped_in"]

    @property
    def _data(self) -> PictureDataModule | None:
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, PictureDataModule) else None

    @property
    def _is_logged(self) -> bool | None:
        return None if self.to_loggers else False  # None is Lightning's "if there is a logger"

    def _standard(self, batch: Any) -> Batch:
        """From the user's loader come pictures from 0 to 1 or 255, and class numbers or soft labels."""
        pictures, labels = batch[:2]
        if labels.shape[1:] in ((), (1,)):
            labels = functional.one_hot(labels.flatten().long(), len(self.excess))
        if labels.shape[1:] != self.excess.shape:
            raise EvenmixError(f"Labels must be class numbers [n], or soft labels [n, {len(self.excess)}].")
        return Batch(pictures if isinstance(batch, Batch) else _to_255(pictures), labels.float())

    def _log_scores(self, part: str) -> dict[str, float]:
        by_loader, self._scores = self._scores, {}
        scores = {}
        for loader, metric in by_loader.items():
            found = metric.compute()
            if loader and self._data:
                scores[f"loss/{part}_mixed"] = found["loss"].item()
            else:
                suffix = f"_{loader}" if loader else ""
                scores |= {f"{name}/{part}{suffix}": value.item() for name, value in found.items()}
        self.log_dict(scores, logger=self._is_logged, sync_dist=True)
        return scores


def _to_255(pictures: Tensor) -> Tensor:
    return pictures * (255 / white_level(pictures))


def _upgraded(checkpoint: dict[str, Any]) -> dict[str, Any]:
    stored = checkpoint["evenmix"] | {"hyper_parameters": copy.deepcopy(checkpoint["hyper_parameters"])}
    return formats.CHECKPOINT.upgraded(stored, Path("The checkpoint"))


def make_optimizer(network: Network, options: OptimOptions, fused: bool) -> torch.optim.Optimizer:
    """The first group runs at `lr`, unless only the head is trained."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            rate = options.lr * (options.head_lr_factor if module is network.head else 1)
            is_exempt = name == "bias" and isinstance(module, nn.Conv2d | nn.Linear)
            if parameter.requires_grad:
                groups.setdefault((rate, 0 if is_exempt else options.weight_decay), []).append(parameter)
    settings = [
        {"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()
    ]
    if options.name == "sgd":
        # On a CPU, fused SGD takes almost twice as long as the plain one.
        sgd = torch.optim.SGD(settings, momentum=options.momentum, fused=fused and network.centre.is_cuda)
        # Fused SGD leaves its momentum uninitialised if float16 overflows in the first step.
        for parameter in chain(*groups.values()):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    return torch.optim.AdamW(settings, betas=(options.momentum, 0.999), fused=fused)
