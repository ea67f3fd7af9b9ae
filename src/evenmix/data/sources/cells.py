"""The text in the cells of a CSV, TSV or spreadsheet file."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import chardet
from python_calamine import CalamineError, CalamineWorkbook

from evenmix.data.sources.scan import MAX_FILES, extension
from evenmix.errors import EvenmixError
from evenmix.files import unescape

log = logging.getLogger(__name__)

MAX_TABLE_BYTES = 256 * 2**20
# With further code pages to choose from, a short Windows-1252 table is sometimes taken for one of them.
_TABLE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0\u200b\ufeff]")  # colour codes, padding and marks left by pasting

Line = tuple[int, list[str]]  # the row's number as a spreadsheet shows it, and its cells


class NotLabelsError(EvenmixError):
    """The file cannot be read as a table of file and label."""


def encoding_of(content: bytes, candidates: Sequence[str], origin: str) -> str:
    """Short lists of names give the library little to go on, so it chooses among the likely encodings."""
    encoding = chardet.detect(content, max_bytes=MAX_TABLE_BYTES, include_encodings=candidates)["encoding"]
    if encoding is None:
        raise ValueError("it is not text")
    if not encoding.lower().startswith(("utf", "ascii")):
        log.warning("%s is not in Unicode, so it is read as %s. Check the class names.", origin, encoding)
    return encoding


def read_sheets(path: Path) -> list[list[Line]]:
    """The rows of each sheet that are not empty."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise NotLabelsError(
                f"{path} is over {MAX_TABLE_BYTES >> 20} MiB. Keep only the columns that are needed."
            )
        sheets = [_text_rows(path)] if extension(path.name) in ("csv", "tsv", "txt") else _workbook_rows(path)
    except (OSError, ValueError, csv.Error) as error:
        raise NotLabelsError(f"Cannot read the table {path}: {error}. Save it again as CSV UTF-8.") from error
    if any(len(rows) > MAX_FILES for rows in sheets):
        raise NotLabelsError(f"{path} has more than {MAX_FILES:,} rows. Use a part of it.")
    stripped = (
        [[_INVISIBLE.sub("", unescape(cell)).strip() for cell in row] for row in rows] for rows in sheets
    )
    return [[(number, row) for number, row in enumerate(rows, 1) if any(row)] for rows in stripped]


def _text_rows(path: Path) -> list[list[str]]:
    content = path.read_bytes()
    text = content.decode(encoding_of(content, _TABLE_ENCODINGS, path.name))

    def rows(delimiter: str, limit: int) -> list[list[str]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        return list(islice(reader, limit))

    # csv.Sniffer is misled by a title above the header and by commas in file names.
    def evenness(delimiter: str) -> int:
        widths = Counter(len(row) for row in rows(delimiter, 50) if len(row) > 1)
        return max(widths.values(), default=0)

    delimiter = max("\t;,|", key=evenness)
    return rows(delimiter if evenness(delimiter) else " ", MAX_FILES + 1)


def _workbook_rows(path: Path) -> list[list[list[str]]]:
    merges = extension(path.name) != "ods"  # the library cannot tell them there
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in book.sheet_names]
    except CalamineError as error:
        raise ValueError(error) from error
    tables = []
    for sheet in sheets:
        rows = [[_as_typed(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else []:
            for row in rows[top + 1 : bottom + 1]:  # one label beside several files
                row[left : left + 1] = rows[top][left : left + 1]
        tables.append(rows)
    return tables


def _as_typed(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
