"""The versions of stored files, and one function for each older one that brings it up to the next."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evenmix.errors import EvenmixError
from evenmix.files import write_bytes

Stored = dict[str, Any]
BY_NAME = ("data.merge", "data.columns", "data.descriptions", "decision.recall", "decision.cost")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong in making sense of one of evenmix's own files means that it is damaged."""
    try:
        yield
    except EvenmixError:
        raise
    except Exception as error:
        reason = (
            f"it lacks {error}" if isinstance(error, KeyError) else re.split(r"\n|\. ", str(error).strip())[0]
        )
        raise EvenmixError(f"{path} is missing or damaged ({reason}). Restore it from a copy.") from error


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings by the dotted keys of the command line. A dict of classes or columns is one value."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" not in BY_NAME:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


class Format:
    """A kind of file. `upgrades` change its content in place: from format 1 to 2, from 2 to 3, and so on."""

    def __init__(self, *upgrades: Callable[[Stored, Path], None]) -> None:
        self.upgrades, self.number = upgrades, len(upgrades) + 1

    def upgraded(self, stored: Stored, path: Path) -> Stored:
        """The content as the present format has it, without the key `format`."""
        if (number := int(stored.pop("format"))) > self.number:
            raise EvenmixError(
                f"{path} has format {number}, and this evenmix reads up to {self.number}. Upgrade evenmix."
            )
        for upgrade in self.upgrades[number - 1 :]:
            upgrade(stored, path)
        return stored

    def read(self, path: Path, parse: Callable[[bytes], Any] = json.loads) -> Stored:
        with reading(path):
            return self.upgraded(parse(path.read_bytes()), path)

    def write(self, path: Path, content: Stored, indent: int | None = 2) -> None:
        text = json.dumps(
            {"format": self.number, **content}, indent=indent, ensure_ascii=False, allow_nan=False
        )
        write_bytes(path, text.encode(errors="backslashreplace") + b"\n")


def _model_1(description: Stored, path: Path) -> None:
    description["layers_per_stage"] = 1


def _config_1(config: Stored, path: Path) -> None:
    _model_1(model := config.setdefault("model", {}), path)
    if model.get("head") != "fitted":  # which ignores the key, and so must have its default
        model["layers_per_stage"] = 4


def _config_2(config: Stored, path: Path) -> None:
    config.setdefault("data", {})["group_similar"] = False


def _config_3(config: Stored, path: Path) -> None:
    config.setdefault("augment", {}).update(flip_vertical=False, right_angles=False)
    config.update(logger={"tensorboard": {}}, callbacks={}, transform={})


def _config_4(config: Stored, path: Path) -> None:
    config["data"].update(keep=["*"], levels="each")
    config.setdefault("model", {})["embeddings"] = False


def _model_2(description: Stored, path: Path) -> None:
    description.update(levels="each", readouts=None, decision=None)


def _checkpoint_3(state: Stored, path: Path) -> None:
    state["hyper_parameters"]["blueprint"]["levels"] = "each"


def _split_1(record: Stored, path: Path) -> None:
    """It has no groups. Only the table has the folds, and only a run with folds has no training part."""
    folds: list[str | None] = [None] * len(record["pictures"])
    if all(part == "test" for _, _, part in record["pictures"]):
        with path.with_suffix(".csv").open(encoding="utf-8-sig", newline="") as table:
            folds = [row["fold"] for row in csv.DictReader(table)]
    record["pictures"] = [[*row, fold, -1] for row, fold in zip(record["pictures"], folds, strict=True)]
    record["why_only_copies"] = None


def _checkpoint_1(state: Stored, path: Path) -> None:
    _model_1(state["hyper_parameters"]["blueprint"], path)
    _config_1(state["hyper_parameters"], path)


def _checkpoint_2(state: Stored, path: Path) -> None:
    if factors := state["history"].pop("sharpness/val", None):
        state["history"]["temperature/val"] = [(step, 1 / factor) for step, factor in factors]


def _onnx_1(metadata: Stored, path: Path) -> None:
    classes = len(metadata["classes"])
    metadata.update(
        levels="each", prior=[1 / classes] * classes, precision="32-true", point=None, weights=None
    )


FIRST = Format()  # of every file that has had only one
CONFIG = Format(_config_1, _config_2, _config_3, _config_4)
MODEL = Format(_model_1, _model_2)
ONNX = Format(_onnx_1)
SPLIT = Format(_split_1)
CHECKPOINT = Format(_checkpoint_1, _checkpoint_2, _checkpoint_3)
