"""`evenmix train`: Hydra's entry point, and the job that it runs, new or resumed."""

import argparse
import logging
import os
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from evenmix import run_folder
from evenmix.config.checking import check_config, unknown_key
from evenmix.config.compose import (
    CONFIGS,
    compose,
    for_hydra,
    hydra_session,
    plain_values,
    to_config,
    typed_keys,
    with_absolute_paths,
)
from evenmix.config.quoting import override
from evenmix.config.schema import OBJECTS, Config
from evenmix.console import shell_word, show_log, without_secrets
from evenmix.errors import EvenmixError
from evenmix.files import user_path
from evenmix.process import memory_kept, tune_process

logger = logging.getLogger(__name__)

HYDRAS_SWITCHES = (
    "--resolve",
    "--help",
    "-h",
    "--hydra-help",
    "--version",
    "--run",
    "-r",
    "--shell-completion",
    "-sc",
)
# What may differ when a run is resumed: where things are and who watches, not what is computed.
MOVABLE = (
    *("data.root", "data.test", "data.pictures", "data.labels", "model.weights"),
    *("data.layout", "data.table", "data.columns", "data.unmarked"),  # to read the same labels as before
    *("checkpoint.every_n_steps", "checkpoint.keep", "trainer.accelerator", "trainer.devices"),
    *("trainer.num_nodes", *OBJECTS),
)
_command: list[str] = []  # the overrides as they were typed, which a single run stores


def train_command(arguments: Sequence[str]) -> None:
    """Quote the overrides, and hand them to Hydra with its own flags."""
    flags, switches, typed = _sort_arguments(arguments)
    with hydra_session():
        overrides = for_hydra(typed, sweep="-m" in switches or "hydra.mode=MULTIRUN" in typed)
        if flags.get("cfg") == "job" and not flags.keys() & {"config-path", "config-name"}:
            return _print_job(overrides, flags)
        _command[:] = [*typed, *(f"--{flag}={value}" for flag, value in flags.items())]
        argv = ["evenmix train", *overrides, *_command[len(typed) :], *switches]
        with (
            patch.object(sys, "argv", argv),
            patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
            # Hydra 1.3 gives argparse a help text that is no string, which Python 3.14 refuses. 1.4 mends that.
            patch.object(argparse.ArgumentParser, "_check_help", create=True),
        ):
            try:
                main()
            except SystemExit as stop:  # the one way out of a callback of Hydra's
                raise stop.code if isinstance(stop.code, EvenmixError) else stop from None
            except (NotADirectoryError, FileExistsError, PermissionError) as error:  # Hydra makes the folder
                if traceback.extract_tb(error.__traceback__)[-1].name != "mkdir":
                    raise
                raise EvenmixError(
                    f"Cannot write to {error.filename}: {error.strerror}. Choose another folder."
                ) from error


@hydra.main(f"pkg://{CONFIGS}", "config", version_base="1.3")
def main(composed: DictConfig) -> float:
    """Returns the score that a sweeper may tune, which no test picture has a part in."""
    tune_process()  # a launcher may run this in a new one
    show_log()
    node = HydraConfig.get()
    folder = Path(node.runtime.output_dir)
    if node.mode != RunMode.MULTIRUN:
        _job(composed, folder, _command)
        return _selection_score(folder)
    typed = [text.lstrip("+") for text in node.overrides.task]
    logger.info(f"\nJob {node.job.num}: {without_secrets(' '.join(typed))}")
    try:
        _job(composed, folder, [*typed, *(one for one in _command if one.startswith("--"))])
    except Exception as error:  # the other jobs go on
        logger.warning(f"Job {node.job.num} failed: {error}")
        if not run_folder.is_run(folder):
            run_folder.write_error(folder, error)
    return _selection_score(folder)


def train_once(typed: Sequence[str]) -> Path:
    """The same job from Python. Returns the run's folder."""
    with hydra_session(), memory_kept():
        composed = compose(for_hydra(typed))
        folder = Path(composed.hydra.run.dir)
        _job(composed, folder, typed)
    return folder


def require_data(config: Config) -> None:
    if not (config.data.root or config.data.fallback):
        raise EvenmixError(
            "Name your pictures, as in `evenmix train data.root=photos/`, or try `evenmix train experiment=demo`."
        )


def _job(composed: DictConfig, folder: Path, typed: Sequence[str]) -> None:
    started, resume = time.time(), composed.get("resume")
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, folder)
        if resume:
            config, command = _stored_settings(user_path(resume), composed)
        else:
            config = to_config(composed)
            require_data(config)
            shown = (
                one
                for one in typed
                if not one.lstrip("+").startswith(("hydra.", "hydra/")) or "searchpath" in one
            )
            command = " ".join(
                ["evenmix train", *(shell_word(without_secrets(one.lstrip("+"))) for one in shown)]
            )
        if config.checkpoint.keep is None and HydraConfig.get().mode == RunMode.MULTIRUN:
            config.checkpoint = replace(config.checkpoint, keep=False)
        if config.trainer.node_rank == 0:
            if not (resume and run_folder.is_finished(folder)):
                stack.enter_context(run_folder.locked(folder))
            if not resume:
                run_folder.make_room(folder)
                run_folder.write_config(folder, {"command": command, **config.to_plain()})
            elif run_folder.is_finished(folder):  # perhaps by the process that held the lock
                return logger.info(f"{folder} is already finished.")
            stack.enter_context(run_folder.recording(folder))
        try:
            from evenmix.training.distributed import run_on_devices  # noqa: PLC0415 - no mistake above waits for torch

            run_on_devices(config, folder, command, started)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Stopped. To continue:\n  {run_folder.resume_command(folder)}") from None


def _stored_settings(folder: Path, composed: DictConfig) -> tuple[Config, str]:
    """And the command that started the run. The objects that they name are never made: it may be a stranger's."""
    typed = {".".join(key.split(".")[:2]) for key in typed_keys()} - {"resume"}
    if Path(HydraConfig.get().runtime.output_dir).resolve() != folder.resolve() and folder.is_dir():
        typed.add("hydra.run.dir")
    if fixed := [key for key in typed if key not in MOVABLE and not key.lstrip("~").startswith(OBJECTS)]:
        raise EvenmixError(
            f"A resumed run keeps its stored settings, so leave {min(fixed)} out. "
            f"Only these may change: {', '.join(MOVABLE)}."
        )
    run_folder.check_resumable(folder)
    stored, given = run_folder.read_config(folder), plain_values(composed)
    command, values = str(stored.pop("command", "")), check_config(stored).to_plain()
    for key in typed.intersection(MOVABLE).difference(OBJECTS):
        section, _, name = key.partition(".")
        values[section][name] = given[section][name]
    for group in OBJECTS:
        if any(key.lstrip("~").startswith(group) for key in typed) or run_folder.is_finished(folder):
            if group != "logger" and given[group] != values[group] and not run_folder.is_finished(folder):
                logger.warning(
                    f"{group} differs from what config.yaml holds, and what the run was started with."
                )
            values[group] = given[group]
        elif group == "logger":
            local = [name for name in ("tensorboard", "csv") if name in values[group]]
            if values[group].keys() - local:
                logger.warning("To go on with this run's own logger, name it again with logger=….")
            values[group] = _options_of_logger(local)
        elif values[group]:
            raise EvenmixError(
                f"This run was started with {group}, and evenmix runs no code that a folder names. "
                f"Add {group}=… as it was given then, or {group}=none."
            )
    return with_absolute_paths(check_config(values)), command


def _options_of_logger(names: list[str]) -> dict[str, object]:
    with hydra_session():
        return dict(plain_values(compose([override("logger", names or None)]))["logger"])


def _selection_score(folder: Path) -> float:
    """A failed job gets the lowest, since a sweeper would stop at NaN."""
    return (run_folder.is_finished(folder) and run_folder.read_metrics(folder).get("selection_score")) or 0.0


def _remove_if_empty(folder: Path) -> None:
    """Hydra makes it before the settings are checked."""
    with suppress(OSError):
        folder.rmdir()


def _sort_arguments(arguments: Sequence[str]) -> tuple[dict[str, str], list[str], list[str]]:
    """Hydra's flags with their values, its switches, and the overrides, from any order."""
    parser = argparse.ArgumentParser("evenmix train", add_help=False, allow_abbrev=False)
    parser.add_argument("typed", nargs="*")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--info", "-i", nargs="?", const="all")
    for flag in ("--cfg -c", "--package -p", "--config-dir -cd", "--config-name -cn", "--config-path -cp"):
        parser.add_argument(*flag.split())
    found, switches = parser.parse_known_intermixed_args(
        [one for one in arguments if one not in HYDRAS_SWITCHES]
    )
    if switches:
        raise EvenmixError(
            f"There is no option {switches[0]}. Settings are KEY=VALUE, with no dashes: see --help."
        )
    if "=" in (found.info or ""):  # --info took an override for its value
        found.typed, found.info = [found.info, *found.typed], "all"
    flags = {key.replace("_", "-"): value for key, value in vars(found).items() if isinstance(value, str)}
    return flags, ["-m"] * found.multirun + [one for one in arguments if one in HYDRAS_SWITCHES], found.typed


def _print_job(overrides: list[str], flags: dict[str, str]) -> None:
    """As Hydra's `--cfg job --resolve`, but checked, and with the defaults of the chosen methods."""
    if folder := flags.get("config-dir"):
        overrides = [*overrides, override("hydra.searchpath", [f"file://{Path(folder).resolve()}"])]
    settings = to_config(compose(overrides)).to_plain()
    for key in filter(None, flags.get("package", "").removeprefix("_global_").split(".")):
        if not isinstance(settings, dict) or key not in settings:
            raise unknown_key(flags["package"])
        settings = settings[key]
    print(yaml.safe_dump(settings, sort_keys=False), end="")
