"""The Python interface: `train`, `load` and the `Run` that both return."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from evenmix.console import show_log
from evenmix.data.options import DataOptions
from evenmix.errors import EvenmixError
from evenmix.files import user_path
from evenmix.formats import flatten
from evenmix.inference.answers import Picture, Prediction, check_threshold, list_sources, predict
from evenmix.inference.portable import OnnxPredictor
from evenmix.run_folder import (
    File,
    check_output,
    model_folder,
    new_output_folder,
    read_metrics,
    weights_digest,
)

if TYPE_CHECKING:
    from torch import nn

    from evenmix.inference.answers import AnyPredictor
    from evenmix.inference.evaluate import Evaluation
    from evenmix.model.predictor import Predictor

logger = logging.getLogger(__name__)


class Run:
    """A trained model, and the results of its run where they lie beside it. `train` and `load` give one."""

    def __init__(
        self,
        folder: str | Path,
        device: str = "auto",
        precision: str = "32",
        backbone: nn.Module | None = None,
    ) -> None:
        self.folder = user_path(folder).absolute()
        self.predictor: AnyPredictor
        if self.folder.suffix.lower() == ".onnx" and not self.folder.is_dir():
            self._model_folder, self.predictor = self.folder, OnnxPredictor(self.folder)
            return
        self._model_folder = model_folder(user_path(folder)).absolute()

        from evenmix.model.saved import load_predictor  # only now, so that a mistake need not wait for torch

        self.predictor = load_predictor(self._model_folder, device, precision, backbone)

    def __repr__(self) -> str:
        return f"evenmix.load({str(self.folder)!r})"

    @property
    def classes(self) -> list[str]:
        """In the order of the probabilities."""
        return list(self.predictor.classes)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The run's metrics.json, such as `metrics["test"]["balanced_accuracy"]`."""
        if self.folder == self._model_folder:
            raise EvenmixError(f"{self.folder} is a model alone. For metrics, load its run or use evaluate.")
        return read_metrics(self.folder)

    def predict(
        self, pictures: Picture | Iterable[Picture], threshold: float = 0.0, always_answer: bool = False
    ) -> list[Prediction]:
        """One prediction per picture, in order; a list for a single picture too.

        Takes files, folders, archives, PIL images and arrays [height, width, 3], or an iterable of them.
        Below a confidence of `threshold` the answer is `unsure`. `always_answer` gives the likeliest class in place
        of `unfamiliar` and of the operating point's answer.
        """
        check_threshold(threshold)
        return list(predict(self.predictor, list_sources(pictures), threshold, always_answer))

    def evaluate(
        self,
        data: str | Path | DataOptions,
        output: str | Path | None = None,
        part: Literal["train", "val", "test", "all"] | None = None,
    ) -> Evaluation:
        """Score labelled pictures (their test part, if they have one) and write a report to `output`."""
        from evenmix.inference.evaluate import evaluate

        options = data if isinstance(data, DataOptions) else DataOptions(root=str(data))
        folder = new_output_folder("evaluate-") if output is None else user_path(output)
        return evaluate(self.predictor, self.folder, options, folder, part)

    def decide(self, normal: str | None = None, recall: Any = None, cost: Any = None) -> None:
        """Save another operating point, with the meanings of `decision.*`. With none, it is the likeliest class."""
        from evenmix.inference.decide import decide
        from evenmix.model.saved import load_decision

        predictor = self._in_torch("decide")
        decide(self.folder, normal, recall, cost)
        self.predictor = predictor.but(decision=load_decision(self._model_folder))

    def export(self, output: str | Path | None = None, int8: bool = False, answer: bool = False) -> Path:
        """Write one ONNX file, by default model.onnx in `folder`, and return its path.

        `int8` makes it a quarter of the size, and `answer` puts the decision into it.
        """
        from evenmix.inference.export import export_onnx
        from evenmix.inference.file_score import measure_file

        predictor = self._in_torch("export")
        path = self.folder / File.ONNX if output is None else user_path(output)
        check_output(path, ".onnx")
        if predictor.decision.point.asked.has_target and not answer:
            logger.warning("This file leaves out the model's operating point. Add --answer to put it in.")
        decision = predictor.decision if answer else None
        export_onnx(predictor.network, decision, int8, path, weights_digest(self._model_folder))
        quality = (
            measure_file(path, self.folder, predictor)
            if int8
            else "It gives the probabilities of the original."
        )
        logger.info(f"The ONNX model is in {path} ({path.stat().st_size / 1e6:.1f} MB). {quality}")
        return path

    def _in_torch(self, action: str) -> Predictor:
        if isinstance(self.predictor, OnnxPredictor):
            raise EvenmixError(f"{self.folder} is an exported file. To {action}, name its run folder.")
        return self.predictor


def load(
    folder: str | Path, device: str = "auto", precision: str = "32", backbone: nn.Module | None = None
) -> Run:
    """Open a run folder, its `model` folder from wherever it was moved to, or an exported file. Nothing is downloaded.

    `device` is auto, cpu, cuda or mps. `precision` is 32, bf16, 16, or auto for the fastest one here.
    A model around a module of your own needs one of that kind as `backbone`.
    """
    return Run(folder, device, precision, backbone)


def train(
    data: str | Path | Sequence[str | Path] | Mapping[str, object] | None = None,
    *overrides: str,
    output: str | Path | None = None,
    **settings: object,
) -> Run:
    """Train one model, as `evenmix train` does, in the folder `output` or a new one under `outputs/`.

    `data` is `data.root`, which may be a list, or a dict of `data.*` settings. `overrides` are as on the command line.
    Each keyword is a config key, and a dict sets the keys of a section:

        evenmix.train("photos/", "data.size=128", experiment="finetune", trainer={"max_epochs": 2})
    """
    from evenmix.config.quoting import override
    from evenmix.training.launch import train_once

    if data is not None:
        settings["data" if isinstance(data, Mapping) else "data.root"] = data
    if output is not None:
        settings["hydra.run.dir"] = user_path(output)
    show_log()
    folder = train_once([*overrides, *(override(key, value) for key, value in flatten(settings))])
    on_cpu = read_metrics(folder)["hardware"]["device"] == "cpu"
    return load(folder, "cpu" if on_cpu else "auto")
