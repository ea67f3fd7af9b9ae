"""Setting up Lightning's Trainer for a run."""

import logging
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from evenmix.data.datamodule import PictureDataModule
from evenmix.data.dealing import Split
from evenmix.data.pictures import PictureSet
from evenmix.errors import EvenmixError
from evenmix.methods import require
from evenmix.model.hardware import Hardware
from evenmix.model.module import Classifier
from evenmix.model.network import Network
from evenmix.training.checkpoints import Checkpoints, WholeFileIO
from evenmix.training.config import Config
from evenmix.training.display import LiveCurves, StepBar
from evenmix.training.fitting import Training
from evenmix.training.folder import FitFiles

logger = logging.getLogger(__name__)


def train(
    config: Config,
    network: Network,
    source: tuple[PictureSet, Split],
    hardware: Hardware,
    files: FitFiles,
    stop_at: float,
) -> Training:
    """Train `network` in place."""
    if stop_at == 0:
        return Training(kept_step=0, kept_share=0)
    optim = config.optim
    data = PictureDataModule(
        source, config.numMixUp, config.mix, config.balance, config.augment, optim.batch_size, config.seed
    )
    if data.batch_size < optim.batch_size:
        logger.info(f"An epoch has only {data.batch_size} samples, so that is the batch size.")
    module = Classifier.around(network, data, config.model, config.loss, optim)
    module.stop_at = stop_at
    checkpoints = Checkpoints(files.checkpoint, config.checkpoint.every_n_steps)
    callbacks: list[Callback] = [_SeededSteps(config.seed), checkpoints, LiveCurves(files.board)]
    if config.trainer.enable_progress_bar:
        callbacks.append(StepBar())
    with _lightning_as_a_library(), torch.random.fork_rng(devices=[]):
        trainer = _make_trainer(config, data, hardware, callbacks, files)
        started = time.perf_counter()
        trainer.fit(module, data, ckpt_path=checkpoints.to_resume(), weights_only=True)
    kept = module.history.best_step() if module.best_weights else trainer.global_step
    if module.best_weights:
        logger.info(
            f"Validation prefers the weights {f'of step {kept}' if kept else 'that training started from'}."
        )
    calibrates = module.best_weights and not config.loss.refits_head
    return Training(
        steps=trainer.global_step,
        resumed_from_step=checkpoints.resumed_from_step,
        kept_step=kept if module.best_weights else None,
        kept_share=kept / module.planned_steps,
        sharpness=module.history.best_sharpness() if calibrates else 1.0,
        seconds=time.perf_counter() - started,
        curves=module.history.curves,
    )


class _SeededSteps(Callback):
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


def _make_trainer(
    config: Config, data: PictureDataModule, hardware: Hardware, callbacks: list[Callback], files: FitFiles
) -> Trainer:
    arguments: dict[str, Any] = config.trainer.to_plain() | {
        "accelerator": hardware.device.type,
        "precision": hardware.precision,
        "max_epochs": config.trainer.max_epochs or -1,
        "num_sanity_val_steps": -1 if config.optim.keep_best else 0,  # validates the starting weights
        "default_root_dir": files.board,  # where a profiler writes
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
    }
    for key in ("val_check_interval", "check_val_every_n_epoch", "accumulate_grad_batches"):
        value = arguments.get(key)  # Lightning divides by these unchecked
        require(
            value is None or (isinstance(value, int | float) and value > 0),
            f"trainer.{key}",
            value,
            "above 0",
        )
    if (strategy := arguments.pop("strategy", "auto")) not in ("auto", "ddp"):
        raise EvenmixError(
            f"trainer.strategy={strategy} is not supported. Several devices use ddp: leave it out."
        )
    if torch.distributed.is_initialized():
        arguments["strategy"] = "ddp"
    else:
        arguments["devices"] = [hardware.device.index] if hardware.device.type == "cuda" else 1
    if arguments["val_check_interval"] is None and (epochs := arguments["check_val_every_n_epoch"] or 1) > 1:
        arguments["val_check_interval"] = epochs * data.batches_per_epoch  # else the last step may be missed
    if isinstance(arguments["val_check_interval"], int):
        arguments["check_val_every_n_epoch"] = None  # count the steps across epochs
    if not len(data.split.val):
        arguments["limit_val_batches"] = 0
    try:
        # The environment is named so that Lightning, inside a Slurm job, starts and signals nothing itself.
        return Trainer(**arguments, callbacks=callbacks, plugins=[WholeFileIO(), LightningEnvironment()])
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise EvenmixError(f"Lightning refuses the trainer.* settings: {error}") from error


@contextmanager
def _lightning_as_a_library() -> Iterator[None]:
    """Without its tips and banners, and with Ctrl-C raised rather than turned into an exit."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with warnings.catch_warnings():
            for advice in (r"Found \d+ module\(s\) in eval mode", ".*available but not used", ".*LeafSpec"):
                warnings.filterwarnings("ignore", advice)
            yield
    except SystemExit:
        raise KeyboardInterrupt from None
    except MisconfigurationException as error:
        raise EvenmixError(f"Lightning refuses the trainer.* settings: {error}") from error
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)
