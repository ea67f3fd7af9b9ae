"""The callbacks of a run: checkpoints from which it repeats exactly, curves for the loggers, and the bar."""

import io
import logging
import time
import zipfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.io import TorchCheckpointIO

from evenmix.console import progress_bar
from evenmix.errors import EvenmixError
from evenmix.files import write_bytes
from evenmix.hardware import from_each_process

logger = logging.getLogger(__name__)

SECONDS_APART = 45  # leaves time for the step and the validation under way, within the promised minute
STEPS_PER_AGREEMENT = 10  # processes compare clocks this often, since that makes a card wait
SECONDS_BETWEEN_CURVES = 5


class WholeFileIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_bytes(Path(path), content.getvalue())

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = True
    ) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(path) as archive:  # torch.load does not check the checksums
                if damaged := archive.testzip():
                    raise ValueError(damaged)
            checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
            checkpoint["evenmix"]["format"] += 0  # fails unless it is one of ours
        except Exception as error:  # a damaged file fails in many ways
            raise EvenmixError(
                f"{path} is damaged, or holds more than weights and numbers. Restore it from a copy, "
                "or delete it to train from the first step."
            ) from error
        return checkpoint


class Checkpoints(Checkpoint):
    def __init__(self, path: Path, every_n_steps: int | None) -> None:
        self.path, self.every_n_steps = path, every_n_steps
        self.resumed_from_step = 0
        self._step, self._saved_time, self._is_due = 0, time.monotonic(), False

    def to_resume(self) -> Path | None:
        exists = from_each_process(self.path.exists())
        if any(exists) and not all(exists):
            raise EvenmixError(f"Only some machines have {self.path}. Copy the run's folder to each of them.")
        return self.path if exists[0] else None

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self.resumed_from_step = self._step = checkpoint["global_step"]
        logger.info(f"Resuming from step {self.resumed_from_step}.")

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if self.resumed_from_step:  # a callback may monitor the last validation, which is not repeated
            latest = {name: torch.tensor(points[-1][1]) for name, points in module.history.curves.items()}
            trainer.callback_metrics.update(latest)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step, before, self._step = trainer.global_step, self._step, trainer.global_step
        if step == before:  # gradients are accumulating
            return
        if self.every_n_steps:
            self._is_due |= step % self.every_n_steps == 0
        elif trainer.world_size == 1 or pl_module.device.type == "cpu" or step % STEPS_PER_AGREEMENT == 0:
            self._is_due = trainer.strategy.broadcast(time.monotonic() - self._saved_time > SECONDS_APART)
        # Resumed from just before a validation, Lightning would skip it: save after that instead.
        batches = 1 + (batch_idx if trainer.check_val_every_n_epoch else trainer.fit_loop.total_batch_idx)
        validates = trainer.enable_validation and batches % (trainer.val_check_batch or 1) == 0
        if not (validates or trainer.should_stop):
            self._save_if_due(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking and not trainer.should_stop:
            self._save_if_due(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_due = True
        self._save_if_due(trainer)

    def _save_if_due(self, trainer: Trainer) -> None:
        if self._is_due:
            trainer.save_checkpoint(self.path, weights_only=False)  # with the optimiser's state
            self._saved_time, self._is_due = time.monotonic(), False


class StepBar(ProgressBar):
    """One bar for the whole run, so that the time left is the run's and not an epoch's."""

    def __init__(self) -> None:
        super().__init__()
        self._progress = progress_bar()

    def disable(self) -> None:
        self._progress.disable = True

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._task = self._progress.add_task(
            "Training", total=module.last_step, completed=trainer.global_step
        )
        self._progress.start()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        latest = {name: points[-1][1] for name, points in module.history.curves.items()}
        shown = {"loss/train": "loss {:.3f}", "balanced_accuracy/val": "balanced validation {:.1%}"}
        text = ", ".join(
            ["Training", *(form.format(latest[name]) for name, form in shown.items() if name in latest)]
        )
        self._progress.update(self._task, completed=trainer.global_step, description=text)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.on_train_batch_end(trainer, module)
        self._progress.stop()

    def on_exception(self, *_: Any) -> None:
        self._progress.stop()


class Curves(Callback):
    """Hands the module's history to the loggers now and then, where `self.log` would wait for a card each step."""

    def __init__(self, prefix: str) -> None:
        self.prefix, self._sent, self._sent_at = prefix, Counter[str](), time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if time.monotonic() - self._sent_at > SECONDS_BETWEEN_CURVES:
            self.on_fit_end(trainer, module)

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        by_step: dict[int, dict[str, float]] = defaultdict(dict)
        for name, points in module.history.curves.items():
            for step, value in points[self._sent[name] :]:
                by_step[step][self.prefix + name] = value
            self._sent[name] = len(points)
        for step, values in sorted(by_step.items()):
            for one in trainer.loggers:
                one.log_metrics(values, step)
        self._sent_at = time.monotonic()


class SeededSteps(Callback):
    """Some backbones draw random numbers, for stochastic depth. Those too follow from the position."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        place = [self.seed, trainer.fit_loop.total_batch_idx, trainer.global_rank]
        # `torch.manual_seed` would seed every kind of device, which takes as long as a step on a card.
        source = (
            torch.default_generator if module.device.type == "cpu" else torch.get_device_module(module.device)
        )
        source.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
