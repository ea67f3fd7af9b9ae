"""`-m`: every combination of the settings through Hydra's launcher, then the comparison."""

import logging
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from evenmix.errors import EvenmixError
from evenmix.places import new_output_folder
from evenmix.terminal import show_log
from evenmix.training.cluster import is_writer
from evenmix.training.compose import compose, hydra_session, to_config
from evenmix.training.folder import RunFolder, without_secrets
from evenmix.training.launch import require_data, start
from evenmix.training.overrides import for_hydra, override

logger = logging.getLogger(__name__)


def sweep(typed: Sequence[str]) -> None:
    with hydra_session():
        overrides = [override("hydra.sweep.dir", new_output_folder()), *for_hydra(typed, sweep=True)]
        jobs = [compose(job) for job in product(*_choices(overrides))]
        if "resume" in jobs[0]:
            raise EvenmixError("resume continues one run. Leave -m out, and name a job's folder.")
        configs = [to_config(job, job.hydra) for job in jobs]  # a mistake in the last job stops the first
        for config in configs:
            require_data(config)
        if len({config.trains for config in configs}) > 1 and not any("folds" in job for job in jobs):
            overrides.append("++folds=null")  # runs are compared only if they test the same pictures
        folder = Path(jobs[0].hydra.sweep.dir)
        if is_writer(configs[0]) and next(folder.glob("*/config.yaml"), None):
            raise EvenmixError(f"{folder} already holds runs. Choose another hydra.sweep.dir.")
        launcher = GlobalHydra.instance().hydra
        assert launcher is not None
        batches = launcher.multirun("config", _job, overrides, with_log_configuration=False)
    failures = sum(not job.return_value for batch in batches for job in batch)
    if is_writer(configs[0]) and failures < len(jobs):
        from evenmix.results.compare import compare_runs

        compare_runs([folder])
    if failures:
        raise EvenmixError(
            f"{failures} of {len(jobs)} jobs failed. Each one's error.txt in {folder} says why."
        )


def _choices(overrides: list[str]) -> list[list[str]]:
    return [
        [f"{one.get_key_element()}={value}" for value in one.sweep_string_iterator()]
        if one.is_sweep_override()
        else [text]
        for text, one in zip(overrides, OverridesParser.create().parse_overrides(overrides), strict=True)
    ]


def _job(composed: DictConfig) -> bool:
    """Whether it finished. A failure is told and stored, and the other jobs go on."""
    show_log()  # a launcher may run this in a new process
    hydra_node = HydraConfig.get()
    typed = list(hydra_node.overrides.task)
    logger.info(f"\nJob {hydra_node.job.num}: {' '.join(without_secrets(one.lstrip('+')) for one in typed)}")
    try:
        start(to_config(composed, hydra_node), RunFolder(Path(hydra_node.runtime.output_dir)), typed)
    except Exception as error:
        logger.warning(f"Job {hydra_node.job.num} failed: {error}")
        return False
    return True
