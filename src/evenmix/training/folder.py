"""A run's folder: its stored config, its lock and its log."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from evenmix.data.downloads import public_form
from evenmix.errors import EvenmixError
from evenmix.storage import write_bytes
from evenmix.stored_config import read_stored_config, write_stored_config
from evenmix.training.config import Config
from evenmix.training.overrides import shell_word
from evenmix.training.parsing import parse_config

LOCK_SECONDS = 5  # a killed run's workers take a moment to end
WRITTEN = ("config.yaml", "model", "checkpoints", "figures", "report.html", "split.csv", "predictions.csv")


def without_secrets(text: str) -> str:
    """For what is shown in results: a URL in `text` loses its password and signature."""
    return re.sub(r"(?i)https?://[^\s'\"]+", lambda url: public_form(url[0]), text)


class FitFiles(NamedTuple):
    checkpoint: Path
    board: Path


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def fit_files(self, name: str | None = None) -> FitFiles:
        """`name` tells the fits that only serve the figures, such as folds, from the saved model's."""
        return FitFiles(
            self.path / "checkpoints" / f"{name or 'last'}.ckpt", self.path / "tensorboard" / (name or "")
        )

    @property
    def data_record(self) -> Path:
        return self.path / "checkpoints" / "data.json"

    @property
    def has_split(self) -> bool:
        return self.data_record.exists() and (self.path / "split.json").exists()

    @property
    def is_finished(self) -> bool:
        return (self.path / "metrics.json").exists()

    @property
    def resume_command(self) -> str:
        return f"evenmix train {shell_word(f'resume={self.path}')}"

    def make_room(self) -> None:
        """For a new run. Only one that failed before it stored any weights may be replaced."""
        if self.is_finished:
            raise EvenmixError(
                f"{self.path} holds a finished run, which is never overwritten. Choose another folder."
            )
        found = {name for name in WRITTEN if (self.path / name).exists()}
        has_weights = "model" in found or any(self.path.glob("checkpoints/*.ckpt"))
        if found and (has_weights or not (self.path / "error.txt").exists()):
            raise EvenmixError(
                f"{self.path} already holds {min(found)}. Choose another folder or, if that is an unfinished "
                f"run, continue it:\n  {self.resume_command}"
            )
        self.data_record.unlink(missing_ok=True)

    def require_no_links(self) -> None:
        """A folder from elsewhere could lead the writing to the user's other files."""
        if link := next((path for path in self.path.rglob("*") if path.is_symlink()), None):
            raise EvenmixError(f"{link} is a link, and a run writes only inside its folder. Remove the link.")

    def write_config(self, config: Config, command: str) -> None:
        write_stored_config(self.path, {"command": command, **config.to_plain()})

    def read_config(self) -> tuple[dict[str, Any], str]:
        """The plain settings, and the command that started the run."""
        if not self.path.is_dir():
            raise EvenmixError(f"There is no folder {self.path}. Name the folder of the run that stopped.")
        if not (self.path / "config.yaml").exists():
            if job := min(self.path.glob("*/config.yaml"), default=None):
                raise EvenmixError(
                    f"{self.path} is a folder of runs. Resume one of them, such as {job.parent}."
                )
            raise EvenmixError(
                f"{self.path} holds no run to resume: it has no config.yaml. Start the run again."
            )
        stored = read_stored_config(self.path)
        command = str(stored.pop("command", ""))
        return parse_config(stored).to_plain(), command

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep other processes out."""
        lock = FileLock(self.path / ".lock", timeout=LOCK_SECONDS)
        try:
            lock.acquire()
        except Timeout:
            raise EvenmixError(
                f"Another process is running in {self.path}. Wait for it, or stop it."
            ) from None
        except OSError as error:
            raise EvenmixError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another folder."
            ) from error
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Keep the log, and leave the reason for a failure in error.txt."""
        for leftover in [self.path / "error.txt", *self.path.glob("**/.????????.partial*")]:
            leftover.unlink(missing_ok=True)
        try:
            with self.keeping_log():
                yield
        except Exception as error:
            with suppress(EvenmixError):  # the disk may be what failed
                write_bytes(self.path / "error.txt", f"{error}\n".encode(errors="backslashreplace"))
            raise

    @contextmanager
    def keeping_log(self) -> Iterator[None]:
        handler = _QuietFileHandler(
            self.path / "train.log", encoding="utf-8", errors="backslashreplace", delay=True
        )
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        logging.getLogger("evenmix").addHandler(handler)
        try:
            yield
        finally:
            logging.getLogger("evenmix").removeHandler(handler)
            with suppress(OSError):
                handler.close()


class _QuietFileHandler(logging.FileHandler):
    """On a full disk, the next write that matters gives the message."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        pass
