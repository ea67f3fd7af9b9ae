"""The folders that evenmix writes: the names of their files, and what may be written where."""

import logging
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from evenmix import formats
from evenmix.console import shell_word
from evenmix.errors import EvenmixError
from evenmix.files import explaining_failure, write_bytes

LOCK_SECONDS = 5  # a killed run's workers take a moment to end


class File(StrEnum):
    """docs/runs.md says what each holds."""

    CONFIG = "config.yaml"
    SOURCES = "sources.json"
    SPLIT = "split.csv"
    SPLIT_RECORD = "split.json"
    CHECKPOINTS = "checkpoints"
    DATA_DIGEST = "checkpoints/data.json"
    PREDICTIONS = "predictions.csv"
    MODEL = "model"
    DESCRIPTION = "model.json"  # this and the weights lie in the model's folder
    WEIGHTS = "model.safetensors"
    DECISION = "decision.safetensors"
    ONNX = "model.onnx"
    LEARNT_FROM = "learnt_from.npz"
    TESTED = "tested.npz"
    NEIGHBOURS = "neighbours.npz"
    DECISION_PAGE = "decision.html"
    FIGURES = "figures"
    SUSPECTS = "suspects.csv"
    REPORT = "report.html"
    TENSORBOARD = "tensorboard"
    CSV = "csv"
    WANDB = "wandb"
    LOG = "train.log"
    ERROR = "error.txt"
    METRICS = "metrics.json"  # written last, so it marks a finished run
    COPIES_MARK = ".evenmix-copies"  # in a folder that `predict --copy-to` made
    COMPARISON = "comparison.html"
    COMPARISON_TABLE = "comparison.csv"
    DIFFERING = "differing.csv"
    COMPARISON_PLOT = "comparison.png"


# What a search for pictures and labels must pass over, by the files that mark such a folder.
_RESULTS = {
    (File.CONFIG, File.SOURCES): {File.FIGURES, File.PREDICTIONS, File.SPLIT, File.SUSPECTS},
    (File.REPORT, File.PREDICTIONS): {File.FIGURES, File.PREDICTIONS},
    (File.COMPARISON,): {File.COMPARISON_PLOT, File.COMPARISON_TABLE, File.DIFFERING},
}
_NAMES = frozenset(File)
# How the tables, the JSON files and the pages that evenmix writes begin.
_OURS = re.compile(
    rb"path,(?:label,)?predicted,confidence,|setting,part,seeds,|picture,true,first,second"
    rb"|\{\s*\"format\": \d|<!doctype html>.*default-src 'none'|\Z",
    re.DOTALL,
)


def is_result(folder: str, name: str) -> bool:
    return name in _NAMES and any(
        name in names and all(Path(folder, mark).is_file() for mark in marks)
        for marks, names in _RESULTS.items()
    )


def is_run(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (File.CONFIG, File.METRICS, File.ERROR))


def is_finished(run: Path) -> bool:
    return (run / File.METRICS).exists()


def checkpoint_path(run: Path, fit: str = "") -> Path:
    """`fit` names one that only serves the scores, such as a fold. The saved model's has no name."""
    return run / File.CHECKPOINTS / f"{fit or 'last'}.ckpt"


def checkpoints(run: Path) -> list[Path]:
    names = "last.ckpt", "fold-*.ckpt", "before-refit.ckpt"
    return [path for name in names for path in (run / File.CHECKPOINTS).glob(name)]


def new_output_folder(prefix: str = "") -> Path:
    """The suffix keeps apart commands that start in the same second."""
    return Path("outputs", f"{prefix}{datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid.uuid4().hex[:4]}")


def model_folder(place: Path) -> Path:
    """`place` is a run folder, or a model folder under any name."""
    for folder in (place / File.MODEL, place):
        if (folder / File.DESCRIPTION).exists() or (folder / File.WEIGHTS).exists():
            return folder
    if (place / File.CONFIG).is_file() and not is_finished(place):
        raise EvenmixError(
            f"The run in {place} has no model yet. Finish it with evenmix train resume=THAT_FOLDER."
        )
    inner = max(place.glob(f"*/{File.MODEL}/{File.DESCRIPTION}"), default=None)
    example = f", such as {inner.parents[1]}" if inner else ", or its model folder"
    raise EvenmixError(f"There is no model in {place}. Name the folder of one run{example}.")


def weights_digest(model: Path) -> str:
    with formats.reading(model / File.DESCRIPTION):
        return formats.MODEL.read(model / File.DESCRIPTION)["weights_xxh3_128"]


def check_output(path: Path, suffix: str) -> None:
    """The suffix keeps a slip such as `--output *.jpg` from replacing a picture."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise EvenmixError(f"The output {path} is not a {suffix} file. Give it a name that ends in {suffix}.")
    is_stored = any((path.parent / mark).exists() for mark in (File.CONFIG, File.WEIGHTS))
    if is_stored and path.name.lower() in _NAMES - {File.ONNX}:
        raise EvenmixError(f"{path} belongs to the run that is stored there. Choose another output.")
    # Naming a file is leave to replace it, but a table of labels is hours of work, and its name an easy slip.
    if suffix in (".csv", ".json") and path.is_file() and re.search(rb"[,;\t:].*\S", _start(path), re.DOTALL):
        require_ours(path, "output")
        if re.match(rb"(?i)[^\n]*,label(?:,|\r?\n)", _start(path, 2**16)):
            # The user may have added or corrected these.
            raise EvenmixError(f"{path} holds labels. Choose another output, or delete it.")


def require_ours(path: Path, what: str) -> None:
    """Refuse to replace a file that evenmix did not write."""
    if path.exists() and not _OURS.match(_start(path)):
        raise EvenmixError(
            f"{path} exists, and is not a result of evenmix's. Choose another {what}, or delete it."
        )


def _start(path: Path, length: int = 1024) -> bytes:
    with explaining_failure(f"replace {path}"), path.open("rb") as file:
        return file.read(length)


def make_room(run: Path) -> None:
    """For a new run. Only one that failed before it stored any weights may be replaced."""
    if is_finished(run):
        raise EvenmixError(f"{run} holds a finished run, which is never overwritten. Choose another folder.")
    written = _NAMES - {File.LOG, File.ERROR, File.WANDB, File.ONNX, File.DESCRIPTION, File.WEIGHTS}
    found = {name for name in written if (run / name).exists()}
    has_weights = File.MODEL in found or any(checkpoints(run))
    if found and (has_weights or not (run / File.ERROR).exists()):
        raise EvenmixError(
            f"{run} already holds {min(found)}. Choose another folder or, if that is an unfinished "
            f"run, continue it:\n  {resume_command(run)}"
        )
    (run / File.DATA_DIGEST).unlink(missing_ok=True)


def check_resumable(run: Path) -> None:
    """A link in a folder from elsewhere could lead the writing to the user's other files."""
    if not run.is_dir():
        raise EvenmixError(f"There is no folder {run}. Name the folder of the run that stopped.")
    if not (run / File.CONFIG).exists():
        if job := min(run.glob(f"*/{File.CONFIG}"), default=None):
            raise EvenmixError(f"{run} is a folder of runs. Resume one of them, such as {job.parent}.")
        raise EvenmixError(f"{run} holds no run to resume: it has no {File.CONFIG}. Start the run again.")
    links = (path for path in run.rglob("*") if path.is_symlink() and run / File.WANDB not in path.parents)
    if not is_finished(run) and (link := next(links, None)):  # W&B makes links among its own files
        raise EvenmixError(f"{link} is a link, and a run writes only inside its folder. Remove the link.")


def resume_command(run: Path) -> str:
    return f"evenmix train {shell_word(f'resume={run}')}"


def write_config(run: Path, settings: dict[str, Any]) -> None:
    text = yaml.safe_dump({"format": formats.CONFIG.number, **settings}, sort_keys=False, allow_unicode=True)
    write_bytes(run / File.CONFIG, text.encode())


def read_config(run: Path) -> dict[str, Any]:
    """Plain values: nothing that they name is imported or run."""
    return formats.CONFIG.read(run / File.CONFIG, yaml.safe_load)


def write_metrics(run: Path, metrics: dict[str, Any]) -> None:
    formats.FIRST.write(run / File.METRICS, metrics)


def read_metrics(run: Path) -> dict[str, Any]:
    return {"format": formats.FIRST.number, **formats.FIRST.read(run / File.METRICS)}


def write_roots(run: Path, roots: Sequence[Path], branches: Sequence[str] = ("",)) -> None:
    """Where the paths in the run's tables start: data.root's root, then data.test's."""
    content = {"roots": [str(root.absolute()) for root in roots], "branches": list(branches)}
    formats.FIRST.write(run / File.SOURCES, content)


def read_branches(folder: Path) -> list[str]:
    """Where data.root is a list, the way to each from the folder that they share."""
    path = folder / File.SOURCES
    return formats.FIRST.read(path).get("branches", [""]) if path.is_file() else [""]


def read_roots(folder: Path) -> list[Path]:
    path = folder / File.SOURCES
    return [*map(Path, formats.FIRST.read(path).get("roots", []))] if path.is_file() else []


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """Keep other processes out."""
    lock = FileLock(run / ".lock", timeout=LOCK_SECONDS)
    with explaining_failure(f"write to {run}"):
        try:
            lock.acquire()
        except Timeout:
            raise EvenmixError(f"Another process is running in {run}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def recording(run: Path) -> Iterator[None]:
    """Keep the log, and leave the reason for a failure in the folder."""
    for leftover in [run / File.ERROR, *run.glob("**/.????????.partial*")]:
        leftover.unlink(missing_ok=True)
    try:
        with keeping_log(run):
            yield
    except Exception as error:
        write_error(run, error)
        raise


def write_error(run: Path, error: Exception) -> None:
    with suppress(EvenmixError):  # the disk may be what failed
        write_bytes(run / File.ERROR, f"{error}\n".encode(errors="backslashreplace"))


@contextmanager
def keeping_log(run: Path) -> Iterator[None]:
    handler = _LogFile(run / File.LOG, encoding="utf-8", errors="backslashreplace", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.getLogger("evenmix").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("evenmix").removeHandler(handler)
        with suppress(OSError):
            handler.close()


class _LogFile(logging.FileHandler):
    """On a full disk, the next write that matters gives the message."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        pass
