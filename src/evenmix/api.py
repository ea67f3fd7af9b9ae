"""The Python interface: `train`, `load` and the `Run` that both return."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from evenmix.data.options import DataOptions
from evenmix.errors import EvenmixError
from evenmix.inference.prediction import Picture, Prediction, check_threshold, list_sources, predict
from evenmix.places import check_output, model_folder, new_output_folder, user_path
from evenmix.results.run_folders import METRICS_FORMAT
from evenmix.storage import read_versioned_json
from evenmix.terminal import show_log

if TYPE_CHECKING:
    from evenmix.inference.evaluate import Evaluation

logger = logging.getLogger(__name__)


class Run:
    """A trained model, and the results of its run where they lie beside it. `train` and `load` give one."""

    def __init__(self, folder: str | Path, device: str = "auto", precision: str = "32") -> None:
        self._model_folder = model_folder(user_path(folder)).absolute()
        self.folder = user_path(folder).absolute()

        from evenmix.inference.predictor import (
            Predictor,
        )  # only now, so that a mistake need not wait for torch

        self._predictor = Predictor(self._model_folder, device, precision)

    def __repr__(self) -> str:
        return f"evenmix.load({str(self.folder)!r})"

    @property
    def classes(self) -> list[str]:
        """In the order of the probabilities."""
        return list(self._predictor.classes)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The run's metrics.json, such as `metrics["test"]["balanced_accuracy"]`."""
        if self.folder == self._model_folder:
            raise EvenmixError(f"{self.folder} is a model alone. For metrics, load its run or use evaluate.")
        return read_versioned_json(self.folder / "metrics.json", METRICS_FORMAT)

    def predict(self, pictures: Picture | Iterable[Picture], threshold: float = 0.0) -> list[Prediction]:
        """One prediction per picture, in order; a list for a single picture too.

        Takes files, folders, archives, PIL images and arrays [height, width, 3], or an iterable of them.
        Below a confidence of `threshold` the answer is `unsure`.
        """
        check_threshold(threshold)
        return list(predict(self._predictor, list_sources(pictures), threshold))

    def evaluate(
        self,
        data: str | Path | DataOptions,
        output: str | Path | None = None,
        part: Literal["train", "val", "test", "all"] | None = None,
    ) -> "Evaluation":
        """Score labelled pictures (their test part, if they have one) and write a report to `output`."""
        from evenmix.inference.evaluate import evaluate

        options = data if isinstance(data, DataOptions) else DataOptions(root=str(data))
        folder = new_output_folder("evaluate-") if output is None else user_path(output)
        return evaluate(self._predictor, self.folder, options, folder, part)

    def export(self, output: str | Path | None = None) -> Path:
        """Write one ONNX file, by default model.onnx in `folder`, and return its path."""
        from evenmix.inference.export import export_onnx

        path = self.folder / "model.onnx" if output is None else user_path(output)
        check_output(path, ".onnx")
        export_onnx(self._model_folder, path)
        logger.info(f"The ONNX model is in {path}. It gives the probabilities of the original.")
        return path


def load(folder: str | Path, device: str = "auto", precision: str = "32") -> Run:
    """Open a run folder, or its `model` folder from wherever it was moved to. Nothing is downloaded.

    `device` is auto, cpu, cuda or mps. `precision` is 32, bf16, 16, or auto for the fastest one here.
    """
    return Run(folder, device, precision)


def train(
    data: str | Path | Mapping[str, object] | None = None,
    *overrides: str,
    output: str | Path | None = None,
    **settings: object,
) -> Run:
    """Train one model, as `evenmix train` does, in the folder `output` or a new one under `outputs/`.

    `data` is `data.root`, or a dict of `data.*` settings. `overrides` are as on the command line.
    Each keyword is a config key, and a dict sets the keys of a section:

        evenmix.train("photos/", "data.size=128", experiment="finetune", trainer={"max_epochs": 2})
    """
    from evenmix.training.launch import train_once
    from evenmix.training.overrides import override

    if data is not None:
        settings["data" if isinstance(data, Mapping) else "data.root"] = data
    if output is not None:
        settings["hydra.run.dir"] = user_path(output)
    show_log()
    return load(train_once([*overrides, *(override(key, value) for key, value in _flatten(settings))]))


def _flatten(settings: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Only sections are opened: a dict further in, such as `data.merge`, is one value."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and "." not in key:
            yield from ((f"{key}.{inner}", setting) for inner, setting in value.items())
        else:
            yield key, value
