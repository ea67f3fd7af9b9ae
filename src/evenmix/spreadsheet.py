"""CSV files whose text stays text when a spreadsheet opens them."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from evenmix.storage import whole_file

# Apostrophes before a formula are escaped as well, so that `unescape` is an exact inverse.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@])")


def escape(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def stream_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write rows as they come. Strings are escaped and numbers are not, so pass numbers as numbers."""
    writer = csv.writer(stream)
    writer.writerow(map(escape, header))
    writer.writerows([escape(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        whole_file(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        stream_csv(stream, header, rows)
