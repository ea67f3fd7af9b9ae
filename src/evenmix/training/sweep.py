"""`-m`: a callback of Hydra's that checks all jobs before the first starts, and compares them after the last."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, product
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from evenmix.config.compose import compose, short_errors, to_config
from evenmix.errors import EvenmixError
from evenmix.run_folder import File, is_finished, is_run
from evenmix.training.launch import require_data


class Sweep(Callback):
    def on_multirun_start(self, config: DictConfig, config_name: str = "config", **_: Any) -> None:
        node = config.hydra
        HydraConfig.instance().set_config(config)
        is_tuning = not node.sweeper._target_.endswith("BasicSweeper")
        with _ending_the_sweep():
            swept = [f"{key}={value}" for key, value in (node.sweeper.get("params") or {}).items()]
            parser = OverridesParser.create(GlobalHydra.instance().config_loader())
            choices = map(_choices, parser.parse_overrides([*swept, *node.overrides.task]))
            self.folder, jobs, names_folds = Path(node.sweep.dir), [], False
            for overrides in islice(product(*choices), 1 if is_tuning else None):
                if (composed := compose(overrides, config_name)).get("resume"):
                    raise EvenmixError("resume continues one run. Leave -m out, and name a job's folder.")
                jobs.append(to_config(composed))
                require_data(jobs[-1])
                names_folds |= not OmegaConf.is_interpolation(composed, "folds")
            if is_tuning and jobs[0].trains and not jobs[0].data.split[1]:
                raise EvenmixError("Tuning needs a validation part. Raise the second fraction of data.split.")
            self.is_writer = jobs[0].trainer.node_rank == 0
            if self.is_writer and any(self.folder.glob(f"*/{File.CONFIG}")):
                raise EvenmixError(f"{self.folder} already holds runs. Choose another hydra.sweep.dir.")
        with read_write(node):
            # Runs are compared only if they test the same pictures, and tuning needs test pictures set apart.
            if not names_folds and (is_tuning or len({job.trains for job in jobs}) > 1):
                node.overrides.task.append("++folds=null")
            if "direction" in node.sweeper and not any(
                "sweeper.direction=" in one for one in node.overrides.hydra
            ):
                node.sweeper.direction = (
                    "maximize"  # Optuna's default is for a loss, and a job returns an accuracy
                )

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        from evenmix.results.compare import compare_runs  # noqa: PLC0415 - Hydra imports this file for every command

        jobs = [folder for folder in self.folder.glob("**/") if is_run(folder) and not is_run(folder.parent)]
        failures = sum(not is_finished(job) for job in jobs)
        with _ending_the_sweep():
            if self.is_writer and failures < len(jobs):
                compare_runs([self.folder])
            if self.is_writer and failures:
                raise EvenmixError(
                    f"{failures} of {len(jobs)} jobs failed. Each one's {File.ERROR} in {self.folder} says why."
                )


def _choices(override: Override) -> list[str]:
    key = override.get_key_element()
    if override.is_interval_sweep():
        interval: Any = override.value()
        return [f"{key}={interval.start:g}"]
    if override.is_sweep_override():
        return [f"{key}={value}" for value in override.sweep_string_iterator()]
    return [str(override.input_line)]


@contextmanager
def _ending_the_sweep() -> Iterator[None]:
    """Hydra makes a mere warning of a callback's exception."""
    try:
        with short_errors():
            yield
    except EvenmixError as error:
        raise SystemExit(error) from error
