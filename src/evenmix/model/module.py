"""The LightningModule."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, distributed, nn

from evenmix.data.datamodule import Batch, PictureDataModule
from evenmix.errors import EvenmixError
from evenmix.inference.saved import save_model
from evenmix.model.building import fit_network_head, new_network
from evenmix.model.hardware import Hardware, choose_hardware
from evenmix.model.history import History
from evenmix.model.losses import BalancedSoftmax, Loss
from evenmix.model.network import Blueprint, Network
from evenmix.model.optimizer import make_optimizer
from evenmix.model.options import ModelOptions, OptimOptions
from evenmix.model.prior import model_prior
from evenmix.model.stepping import fast_training
from evenmix.model.tally import Tally

CHECKPOINT_FORMAT = 2  # a blueprint of format 1 lacks `layers_per_stage`, and means its default


class Classifier(LightningModule):
    """Trains a network on the batches of a PictureDataModule. `for_data` is the way to make one.

    The arguments are plain values, so that a checkpoint loads with `weights_only=True` and downloads nothing.
    """

    excess: Tensor

    def __init__(
        self,
        blueprint: dict[str, Any],
        model: dict[str, Any],
        loss: dict[str, Any],
        optim: dict[str, Any],
        sampled: list[float],
        network: Network | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="network", logger=False)
        self.network = network or Network(Blueprint(**blueprint))
        self.network.freeze(model["train_stages"], model["freeze_norm"])
        self.loss = Loss.choices[loss["name"]](**{key: loss[key] for key in loss.keys() - {"name"}})
        self.optim = OptimOptions(**optim)
        prior = self.network.blueprint.prior
        self.register_buffer(
            "excess", torch.tensor(sampled) / sum(sampled) / torch.tensor(prior), persistent=False
        )
        self.tallies = nn.ModuleList([Tally(prior), Tally(prior)])  # of clean and of mixed pictures
        self._fast_forward: Callable[[Tensor], Tensor] | None = None  # during a fit
        self.history = History()
        self.best_weights: dict[str, Tensor] = {}
        self.stop_at = 1.0  # share of the schedule after which training ends
        self.planned_steps = math.inf
        self._stopped_in: float | None = None  # the planned steps of a loaded run that has ended

    @classmethod
    def for_data(
        cls,
        data: PictureDataModule,
        model: ModelOptions | None = None,
        loss: Loss | None = None,
        optim: OptimOptions | None = None,
        aim: str = "balanced",
    ) -> Self:
        """Load the pretrained backbones, and fit or draw the head."""
        model, loss = model or ModelOptions(), loss or BalancedSoftmax()
        prior = model_prior(aim, loss, data.counts, data.sampled)
        network = new_network(model, data.pictures, prior, data.seed)
        if model.head == "fitted":
            fit_network_head(network, data.pictures, data.split.train, choose_hardware(), data.seed)
        return cls.around(network, data, model, loss, optim or OptimOptions())

    @classmethod
    def around(
        cls, network: Network, data: PictureDataModule, model: ModelOptions, loss: Loss, optim: OptimOptions
    ) -> Self:
        plain = asdict(network.blueprint), asdict(model), loss.to_plain(), asdict(optim)
        return cls(*plain, data.sampled.tolist(), network)

    @property
    def last_step(self) -> float:
        return round(self.stop_at * self.planned_steps, 0)

    def forward(self, pictures: Tensor) -> Tensor:
        """Logits for pictures from 0 to 255, [n, 3, size, size]."""
        return (self._fast_forward or self.network)(pictures)

    def save(self, folder: str | Path) -> None:
        """Write a model folder that `evenmix.load` and `evenmix predict` open."""
        save_model(self.network, Path(folder))

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        self.planned_steps = steps = self.trainer.estimated_stepping_batches
        # Lightning's mixed precision cannot clip the gradients of a fused optimiser.
        optimizer = make_optimizer(self.network, self.optim, fused=not self.trainer.gradient_clip_val)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda done: self.optim.rate_factor(done, steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_fit_start(self) -> None:
        if not (self.trainer.ckpt_path or self.global_step):  # a new Trainer counts from the first step
            self.history, self.best_weights, self._stopped_in = History(), {}, None
        self.trainer.should_stop = self._stopped_in == self.planned_steps  # a longer plan trains on
        alone = self.trainer.world_size == 1 and self.trainer.accumulate_grad_batches == 1
        self._fast_forward = fast_training(self.network, Hardware(self.device, self.trainer.precision), alone)

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        logits = self(batch.pictures)
        # DDP averages over devices, whose shares of the batch may differ.
        weight = batch.weight * self.trainer.world_size
        loss = self.loss(logits, batch.targets, self.excess).sum() * weight
        accuracy = (logits.argmax(dim=1) == batch.targets.argmax(dim=1)).sum() * weight
        self.history.add_batch(loss.detach(), accuracy)
        if self.trainer.loggers or self.trainer.progress_bar_callback:
            self.log("loss/train", loss, prog_bar=True, batch_size=1)
        return loss

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self.history.end_step(self.global_step + 1, self.trainer.optimizers[0].param_groups[0]["lr"])
        if self.global_step + 1 >= self.last_step:
            self.trainer.should_stop = True  # which has Lightning validate the last step too

    def validation_step(self, batch: Batch, batch_index: int, dataloader_idx: int = 0) -> None:
        self.tallies[dataloader_idx].update(self(batch.pictures), batch.targets, batch.weight)  # type: ignore[operator]

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self.validation_step(batch, batch_index)

    def on_validation_epoch_end(self) -> None:
        scores = self._log_tallies("val")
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
        self._log_tallies("test")

    def on_train_end(self) -> None:
        if self.trainer.world_size > 1:  # each device's batch norm has seen its own share of the last step
            for buffer in self.network.buffers():
                distributed.broadcast(buffer, 0)

    def on_fit_end(self) -> None:
        self._fast_forward = None
        self.history.flush()
        if self.best_weights:
            self.network.load_state_dict(self.best_weights)
            self.network.sharpen(self.history.best_sharpness())
        if self.loss.refits_head:
            data = self.trainer.datamodule  # type: ignore[attr-defined]
            hardware = Hardware(self.trainer.strategy.root_device, self.trainer.precision)
            fit_network_head(
                self.network.cpu(), data.pictures, data.split.train, hardware, data.seed, cached=False
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history.flush()  # stops a run that has diverged before it replaces a good checkpoint
        checkpoint["evenmix"] = {
            "format": CHECKPOINT_FORMAT,
            "history": self.history.curves,
            "best_weights": self.best_weights,
            "stopped_in": self.planned_steps if self.trainer.should_stop else None,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint["evenmix"]
        if stored["format"] > CHECKPOINT_FORMAT:
            raise EvenmixError("This checkpoint comes from a later evenmix. Upgrade evenmix.")
        if Blueprint(**checkpoint["hyper_parameters"]["blueprint"]) != self.network.blueprint:
            raise EvenmixError("This checkpoint is of another network or other classes. Use the run's own.")
        self.history.curves, self.best_weights = stored["history"], stored["best_weights"]
        self._stopped_in = stored["stopped_in"]

    def _log_tallies(self, part: str) -> dict[str, float]:
        clean, mixed = (tally for tally in self.tallies if isinstance(tally, Tally))
        scores = {f"{name}/{part}": value.item() for name, value in clean.compute().items()}
        if mixed.update_called:
            scores[f"loss/{part}_mixed"] = mixed.compute()["loss"].item()
        clean.reset()
        mixed.reset()
        self.log_dict(scores, sync_dist=True)
        return scores
