"""`evenmix train`: one run, a resumed run or a sweep."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import yaml
from omegaconf import OmegaConf

from evenmix.errors import EvenmixError
from evenmix.places import new_output_folder, user_path
from evenmix.training.cluster import is_writer, run_on_devices
from evenmix.training.compose import compose, hydra_session, to_config, with_absolute_paths
from evenmix.training.config import Config
from evenmix.training.folder import RunFolder, without_secrets
from evenmix.training.overrides import for_hydra, override, shell_word
from evenmix.training.parsing import parse_config
from evenmix.training.usage import EXAMPLES, train_parser

logger = logging.getLogger(__name__)

# What may differ when a run is resumed: where things are, not what is computed.
MOVABLE = (
    "data.root",
    "data.test",
    "data.pictures",
    "model.weights",
    "checkpoint.every_n_steps",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
)


def train_command(arguments: Sequence[str]) -> None:
    options, unknown = train_parser().parse_known_intermixed_args(arguments)
    if unknown:
        raise EvenmixError(
            f"There is no option {unknown[0]}. Settings are KEY=VALUE, with no dashes:\n{EXAMPLES}"
        )
    typed = list(options.overrides)
    if options.config_dir:
        typed.append(override("hydra.searchpath", [f"file://{options.config_dir.resolve()}"]))
    if options.cfg:
        with hydra_session():
            composed = compose(for_hydra(typed, sweep=False))
            print(yaml.safe_dump(to_config(composed, composed.hydra).to_plain(), sort_keys=False), end="")
    elif options.multirun:
        from evenmix.training.sweep import sweep

        sweep(typed)
    else:
        train_once(typed)


def train_once(typed: Sequence[str]) -> Path:
    """Run with these overrides, or resume, and return the run's folder."""
    with hydra_session():
        overrides = for_hydra(typed, sweep=False)
        composed = compose([override("hydra.run.dir", new_output_folder()), *overrides])
        if "resume" in composed:
            changes = {key: OmegaConf.select(composed, key) for key in (_key(one) for one in typed)}
            return _resume(RunFolder(user_path(str(changes.pop("resume")))), changes)
        config = to_config(composed, composed.hydra)
        folder = RunFolder(Path(composed.hydra.run.dir))
    start(config, folder, typed)
    return folder.path


def require_data(config: Config) -> None:
    if not (config.data.root or config.data.fallback):
        raise EvenmixError(f"Name your pictures with data.root, or a recipe that brings its own:\n{EXAMPLES}")


def start(config: Config, folder: RunFolder, typed: Sequence[str]) -> None:
    require_data(config)
    shown = (one.lstrip("+") for one in typed if not one.startswith("hydra.") or "searchpath" in one)
    command = " ".join(["evenmix train", *(shell_word(without_secrets(one)) for one in shown)])
    _run(config, folder, command, is_new=True)


def _key(text: str) -> str:
    return text.lstrip("+").partition("=")[0]


def _resume(folder: RunFolder, changes: dict[str, object]) -> Path:
    if fixed := changes.keys() - set(MOVABLE):
        raise EvenmixError(
            f"A resumed run keeps its stored settings, so leave {min(fixed)} out. "
            f"Only these may change: {', '.join(MOVABLE)}."
        )
    values, command = folder.read_config()
    if folder.is_finished:
        logger.info(f"{folder.path} is already finished.")
        return folder.path
    folder.require_no_links()
    for key, value in changes.items():
        group, _, leaf = key.partition(".")
        values[group][leaf] = value
    _run(with_absolute_paths(parse_config(values)), folder, command, is_new=False)
    return folder.path


def _run(config: Config, folder: RunFolder, command: str, is_new: bool) -> None:
    started = time.time()
    if not is_writer(config):
        run_on_devices(config, folder, command, started)
        return
    with folder.in_use():
        if is_new:
            folder.make_room()
            folder.write_config(config, command)
        elif folder.is_finished:  # by the process that held the lock
            return
        try:
            run_on_devices(config, folder, command, started)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Stopped. To continue:\n  {folder.resume_command}") from None
