"""What the user can watch during training: a progress bar, and curves in TensorBoard."""

import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from evenmix.terminal import progress_bar
from evenmix.training.board import CurveWriter

SECONDS_APART = 5  # between writes of the curves


class StepBar(Callback):
    """One bar for the whole run, so that the time left is the run's and not an epoch's."""

    def __init__(self) -> None:
        self._progress = progress_bar()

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


class LiveCurves(Callback):
    def __init__(self, folder: Path) -> None:
        self._writer, self._written_at = CurveWriter(folder), time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if time.monotonic() - self._written_at > SECONDS_APART:
            self.on_fit_end(trainer, module)

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            self._writer.write_new_points(module.history.curves)
        self._written_at = time.monotonic()
