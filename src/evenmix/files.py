"""Writing files: whole or not at all, and CSV whose text stays text in a spreadsheet."""

import csv
import errno
import io
import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from evenmix.errors import EvenmixError

# Apostrophes before a formula are escaped as well, so that `unescape` is an exact inverse.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@])")


def user_path(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's raises on a name such as ~photos


def absolute_place(place: str, start: str | Path = "") -> Path | None:
    """None unless it exists. A linked file keeps its own name, whose ending tells its format."""
    path = start / user_path(place)
    if not place or not os.path.exists(path):  # noqa: PTH110 - Path's raises on a long URL
        return None
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has succeeded."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    with explaining_failure(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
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
        fix = (
            f"Free some space or {other_place}"
            if error.errno in (errno.ENOSPC, errno.EDQUOT)
            else other_place[0].upper() + other_place[1:]
        )
        raise EvenmixError(f"Cannot {action}: {error.strerror or error}. {fix}.") from error


def write_bytes(path: Path, content: bytes) -> None:
    with whole_file(path) as scratch:
        scratch.write_bytes(content)


def escape(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def stream_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write rows as they come. Strings are escaped and numbers are not, so pass numbers as numbers."""
    writer = csv.writer(stream)
    writer.writerow(map(escape, header))
    writer.writerows([escape(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(newline="")  # the CSV writer ends its own lines
    stream_csv(sys.stdout, header, rows)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        whole_file(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        stream_csv(stream, header, rows)
