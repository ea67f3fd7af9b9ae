"""Where a command finds a model, and where it may write."""

import os
import uuid
from datetime import datetime
from pathlib import Path

from evenmix.errors import EvenmixError

_TABLES = {"predictions.csv", "split.csv", "suspects.csv"}
# What training writes, by the file that marks the folder.
_OWN_FILES = {
    "config.yaml": {"metrics.json", "report.html", "sources.json", "split.json", *_TABLES},
    "model.safetensors": {"model.json"},
}


def user_path(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's raises on a name such as ~photos


def model_folder(place: Path) -> Path:
    """`place` is a run folder, or a model folder under any name."""
    for folder in (place / "model", place):
        if (folder / "model.json").exists() or (folder / "model.safetensors").exists():
            return folder
    if (place / "config.yaml").is_file() and not (place / "metrics.json").exists():
        raise EvenmixError(
            f"The run in {place} has no model yet. Finish it with evenmix train resume=THAT_FOLDER."
        )
    inner = max(place.glob("*/model/model.json"), default=None)
    example = f", such as {inner.parents[1]}" if inner else ", or its model folder"
    raise EvenmixError(f"There is no model in {place}. Name the folder of one run{example}.")


def new_output_folder(prefix: str = "") -> Path:
    """The suffix keeps apart commands that start in the same second."""
    return Path("outputs", f"{prefix}{datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid.uuid4().hex[:4]}")


def check_output(path: Path, suffix: str) -> None:
    """The suffix keeps a slip such as `--output *.jpg` from replacing a picture."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise EvenmixError(f"The output {path} is not a {suffix} file. Give it a name that ends in {suffix}.")
    for marker, names in _OWN_FILES.items():
        if path.name.lower() in names and path.with_name(marker).exists():
            raise EvenmixError(f"{path} belongs to the run that is stored there. Choose another output.")
