"""Writing checkpoints at points from which a run repeats exactly, and reading them back safely."""

import io
import logging
import time
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from evenmix.errors import EvenmixError
from evenmix.storage import write_bytes
from evenmix.training.cluster import from_each_process

logger = logging.getLogger(__name__)

SECONDS_APART = 45  # leaves time for the step and the validation under way, within the promised minute
STEPS_PER_AGREEMENT = 10  # processes compare clocks this often, since that makes a card wait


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


class Checkpoints(Callback):
    def __init__(self, path: Path, every_n_steps: int | None) -> None:
        self.path, self.every_n_steps = path, every_n_steps
        self.resumed_from_step = 0
        self._saved_step, self._saved_time, self._is_due = 0, time.monotonic(), False

    def to_resume(self) -> Path | None:
        exists = from_each_process(self.path.exists())
        if any(exists) and not all(exists):
            raise EvenmixError(f"Only some machines have {self.path}. Copy the run's folder to each of them.")
        return self.path if exists[0] else None

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self.resumed_from_step = self._saved_step = checkpoint["global_step"]
        logger.info(f"Resuming from step {self.resumed_from_step}.")

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        loop, step = trainer.fit_loop, trainer.global_step
        if step == self._saved_step or loop.epoch_loop._should_accumulate():
            return
        if self.every_n_steps:
            self._is_due = step % self.every_n_steps == 0
        elif trainer.world_size == 1 or pl_module.device.type == "cpu" or step % STEPS_PER_AGREEMENT == 0:
            self._is_due = trainer.strategy.broadcast(time.monotonic() - self._saved_time > SECONDS_APART)
        # Resumed from just before a validation, Lightning would skip it: save after that instead.
        assert loop._data_fetcher is not None
        if not (loop.epoch_loop._should_check_val_fx(loop._data_fetcher) or trainer.should_stop):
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
            self._saved_step, self._saved_time, self._is_due = trainer.global_step, time.monotonic(), False
