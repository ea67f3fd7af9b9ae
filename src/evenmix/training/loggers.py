"""The run's Lightning loggers, and the default one, for TensorBoard."""

import re
import warnings
from pathlib import Path
from typing import Any, Self

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from evenmix.config.objects import make_objects
from evenmix.config.schema import Config
from evenmix.console import without_secrets
from evenmix.formats import flatten
from evenmix.results.findings import MixedSamples
from evenmix.run_folder import File

CURVE = re.compile(
    r"(?P<fit>fold-\d+/|before-refit/|)(?P<tag>\w+(?=/)|learning_rate)(/(?P<part>train|val|val_mixed))?"
)


class SharedCharts(TensorBoardLogger):
    """Writes `loss/train` and `loss/val` as the tag `loss` of two TensorBoard runs, which then share a chart."""

    def __init__(self, save_dir: str, **options: Any) -> None:
        super().__init__(save_dir, **options)
        self._parts: dict[str, TensorBoardLogger] = {}

    @rank_zero_only
    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        for name, value in metrics.items():
            if not (curve := CURVE.fullmatch(name)):
                super().log_metrics({name: value}, step)
                continue
            if (part := curve["fit"] + (curve["part"] or "train")) not in self._parts:
                self._parts[part] = TensorBoardLogger(self.log_dir, name=part, version="")
            self._parts[part].log_metrics({curve["tag"]: value}, step)

    @rank_zero_only
    def finalize(self, status: str) -> None:
        for part in self._parts.values():
            part.experiment.close()
        self._parts.clear()
        super().finalize(status)


class Loggers:
    """One set serves all the fits of a run, so that a tracking service sees one run."""

    def __init__(self, config: Config, folder: Path, is_writer: bool) -> None:
        self.all: list[Logger] = make_objects("logger", config.logger, Logger, save_dir=str(folder))
        self._folder, self._is_writer = folder, is_writer
        self._settings = {
            key: value if isinstance(value, int | float) else without_secrets(str(value))
            for key, value in flatten(config.to_plain())
            if not key.startswith("logger.")  # which may hold a key to the service
        }

    def __enter__(self) -> Self:
        if self._is_writer:  # a resumed run sends its curves again, from the first step
            for folder in (
                Path(one.log_dir) for one in self.all if isinstance(one, TensorBoardLogger | CSVLogger)
            ):
                if folder.parent == self._folder and folder.name in (File.TENSORBOARD, File.CSV):
                    for stale in [*folder.glob("**/events.out.tfevents.*"), folder / "metrics.csv"]:
                        stale.unlink(missing_ok=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Experiment logs directory .* is not empty")
            for logger in self.all:
                if not isinstance(logger, TensorBoardLogger):  # which takes them with the final scores
                    logger.log_hyperparams(self._settings)
        return self

    def log_outcome(self, metrics: dict[str, Any], mixed: MixedSamples | None) -> None:
        scores = {
            f"final/{part}_{name}": metrics[part][name]
            for part in ("val", "test", "test_unseen")
            for name in ("accuracy", "balanced_accuracy")
            if metrics[part] and metrics[part][name] is not None
        }
        for logger in self.all:
            if not isinstance(logger, TensorBoardLogger):
                logger.log_metrics(scores, metrics["steps"])
                continue
            logger.log_hyperparams(self._settings, scores)
            if mixed:
                logger.experiment.add_images("mixed_pictures", mixed.pixels, 0, dataformats="NHWC")

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for logger in self.all:
            logger.finalize("failed" if failure else "success")
            if isinstance(logger, WandbLogger):  # or the next job of a sweep would log into this run
                logger.experiment.finish(exit_code=int(bool(failure)))
