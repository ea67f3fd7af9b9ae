"""Where evenmix keeps things, and how it writes a file whole or not at all."""

import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from evenmix.errors import EvenmixError


def cache_folder() -> Path:
    """The root of everything that can be deleted and made again."""
    return Path(os.environ.get("EVENMIX_CACHE") or user_cache_path("evenmix", appauthor=False)).expanduser()


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has succeeded."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    with _writing(path):
        try:
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def explaining_failure(action: str, other_place: str = "choose another place") -> Iterator[None]:
    """Turn a failed write into a message."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise EvenmixError(f"Cannot {action}: {reason}. Free some space or {other_place}.") from error


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    with explaining_failure(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        yield


def append_bytes(path: Path, content: bytes) -> None:
    """For logs, whose readers expect the last record to be cut short at times."""
    with _writing(path), path.open("ab") as log:
        log.write(content)


def write_bytes(path: Path, content: bytes) -> None:
    with whole_file(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n")


def read_versioned_json(
    path: Path, newest_format: int, parse: Callable[[bytes], Any] = json.loads
) -> dict[str, Any]:
    """Read an object with a `format` number, refusing a damaged file and one from a later release."""
    try:
        content: dict[str, Any] = parse(path.read_bytes())
        is_newer = content["format"] > newest_format
    except Exception as error:  # each parser has its own
        raise EvenmixError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error
    if is_newer:
        raise EvenmixError(
            f"{path} has format {content['format']}, and this evenmix reads up to {newest_format}. "
            "Upgrade evenmix."
        )
    return content
