"""Setting up Lightning's Trainer for a run."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torchvision.transforms import v2

from evenmix.config.objects import make_objects
from evenmix.config.schema import Config
from evenmix.data.batch import Transform
from evenmix.data.datamodule import PictureDataModule
from evenmix.data.pictures import PictureSet
from evenmix.data.stratify import Split
from evenmix.errors import EvenmixError
from evenmix.hardware import Hardware
from evenmix.model.module import Classifier
from evenmix.model.network import Network
from evenmix.process import signals_kept
from evenmix.run_folder import checkpoint_path
from evenmix.training.callbacks import Checkpoints, Curves, SeededSteps, StepBar, WholeFileIO

logger = logging.getLogger(__name__)

NEEDLESS_ADVICE = (
    r"Found \d+ module\(s\) in eval mode",
    ".*available but not used",
    ".*LeafSpec",
    "You requested to overfit",
    ".*many workers",
)


@dataclass(frozen=True)
class Training:
    steps: int = 0
    resumed_from_step: int = 0
    kept_step: int | None = None  # the one whose weights validation preferred, if it chose
    kept_share: float = 1.0  # of the schedule, at the weights that were kept
    temperature: float = 1.0  # that validation chose for them
    seconds: float = 0.0
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)


def train(
    config: Config,
    network: Network,
    source: tuple[PictureSet, Split],
    hardware: Hardware,
    folder: Path,
    name: str,
    loggers: list[Logger],
    stop_at: float,
) -> Training:
    """Train `network` in place. `name` tells the fits that only serve the scores from the saved model's."""
    if stop_at == 0:
        return Training(kept_step=0, kept_share=0)
    optim = config.optim
    data = PictureDataModule(
        source,
        config.numMixUp,
        config.mix,
        config.balance,
        config.augment,
        optim.batch_size,
        config.seed,
        own_transform(config),
    )
    if data.batch_size < optim.batch_size:
        logger.info(f"An epoch has only {data.batch_size} samples, so that is the batch size.")
    module = Classifier(network, config.model, config.loss, optim, data.sampled.tolist())
    module.stop_at, module.to_loggers = stop_at, False
    checkpoints = Checkpoints(checkpoint_path(folder, name), config.checkpoint.every_n_steps)
    # A fit to all the pictures has no validation for a callback to monitor.
    own = [
        one
        for one in own_callbacks(config)
        if len(data.split.val) or "/val" not in str(getattr(one, "monitor", ""))
    ]
    callbacks = [SeededSteps(config.seed), checkpoints, Curves(name and f"{name}/"), *own]
    if config.trainer.enable_progress_bar and not any(isinstance(one, ProgressBar) for one in own):
        callbacks.append(StepBar())
    with _lightning_as_a_library(), torch.random.fork_rng(devices=[]):
        trainer = _make_trainer(config, data, hardware, folder, callbacks=callbacks, logger=loggers or False)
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
        temperature=module.history.best_temperature() if calibrates else 1.0,
        seconds=time.perf_counter() - started,
        curves=module.history.curves,
    )


def own_callbacks(config: Config) -> list[Callback]:
    return make_objects("callbacks", config.callbacks, Callback)


def own_transform(config: Config) -> Transform | None:
    steps = make_objects("transform", config.transform, Callable)
    return (steps[0] if len(steps) == 1 else v2.Compose(steps)) if steps else None


def _make_trainer(
    config: Config, data: PictureDataModule, hardware: Hardware, folder: Path, **objects: Any
) -> Trainer:
    arguments: dict[str, Any] = (
        {"log_every_n_steps": 1}
        | config.trainer.to_plain()
        | {
            "accelerator": hardware.device.type,
            "precision": hardware.precision,
            "max_epochs": config.trainer.max_epochs or -1,
            "num_sanity_val_steps": -1 if config.optim.keep_best else 0,  # validates the starting weights
            "default_root_dir": folder,  # where a profiler writes
            "enable_model_summary": False,
        }
    )
    if hardware.is_shared:
        arguments["strategy"] = "ddp"
    else:
        arguments |= {
            "strategy": "auto",
            "devices": [hardware.device.index] if hardware.device.type == "cuda" else 1,
        }
    if arguments["val_check_interval"] is None and (epochs := arguments["check_val_every_n_epoch"] or 1) > 1:
        arguments["val_check_interval"] = epochs * data.batches_per_epoch  # else the last step may be missed
    if isinstance(arguments["val_check_interval"], int):
        arguments["check_val_every_n_epoch"] = None  # count the steps across epochs
    if not len(data.split.val):
        arguments["limit_val_batches"] = 0
    try:
        # The environment is named so that Lightning, inside a Slurm job, starts and signals nothing itself.
        return Trainer(**arguments, **objects, plugins=[WholeFileIO(), LightningEnvironment()])
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise EvenmixError(f"Lightning refuses the trainer.* settings: {error}") from error


@contextmanager
def _lightning_as_a_library() -> Iterator[None]:
    """Without its tips and banners, and with Ctrl-C raised rather than turned into an exit."""
    with ExitStack() as restore, signals_kept(), warnings.catch_warnings():
        for log in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            restore.callback(log.setLevel, log.level)
            log.setLevel(logging.WARNING)
        for advice in NEEDLESS_ADVICE:
            warnings.filterwarnings("ignore", advice)
        try:
            yield
        except SystemExit:
            raise KeyboardInterrupt from None
        except MisconfigurationException as error:
            raise EvenmixError(
                f"Lightning refuses the trainer.* settings or the callbacks: {error}"
            ) from error
