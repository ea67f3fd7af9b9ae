"""The text in the cells of a CSV, spreadsheet, JSON or Parquet file."""

import csv
import io
import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import chardet
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from evenmix.data.sources.naming import part_named
from evenmix.data.sources.scan import MAX_FILES, PICTURE_EXTENSIONS, extension
from evenmix.errors import EvenmixError
from evenmix.files import unescape

log = logging.getLogger(__name__)

MAX_TABLE_BYTES = 256 * 2**20
# With further code pages to choose from, a short Windows-1252 table is sometimes taken for one of them.
_TABLE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0\u200b\ufeff]")  # colour codes, padding and marks left by pasting

Line = tuple[int, list[str]]  # the row's number as a spreadsheet shows it, and its cells
Sheets = dict[str, list[list[str]]]  # by name


class UnreadableTable(EvenmixError):
    pass


def encoding_of(content: bytes, candidates: Sequence[str], origin: str) -> str:
    """Short lists of names give the library little to go on, so it chooses among the likely encodings."""
    encoding = chardet.detect(content, max_bytes=MAX_TABLE_BYTES, include_encodings=candidates)["encoding"]
    if encoding is None:
        raise ValueError("it is not text")
    if not encoding.lower().startswith(("utf", "ascii")):
        log.warning("%s is not in Unicode, so it is read as %s. Check the class names.", origin, encoding)
    return encoding


def read_sheets(path: Path) -> dict[str, list[Line]]:
    """By name, the rows of each sheet that are not empty."""
    readers = dict.fromkeys(["csv", "tsv", "txt"], _text) | dict.fromkeys(["json", "jsonl", "ndjson"], _json)
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise UnreadableTable(
                f"{path} is over {MAX_TABLE_BYTES >> 20} MiB. Keep only the columns that are needed."
            )
        sheets = (readers | {"parquet": _parquet}).get(extension(path.name), _workbook)(path)
    except (OSError, ValueError, csv.Error, CalamineError, RecursionError) as error:
        raise UnreadableTable(
            f"Cannot read the table {path}: {error}. Save it again as CSV UTF-8."
        ) from error
    if any(len(rows) > MAX_FILES for rows in sheets.values()):
        raise UnreadableTable(f"{path} has more than {MAX_FILES:,} rows. Use a part of it.")
    found = {}
    for name, rows in sheets.items():
        if "'" in (text := "".join(chain.from_iterable(rows))) or _INVISIBLE.search(text):
            rows = [[_INVISIBLE.sub("", unescape(cell)) for cell in row] for row in rows]
        stripped = (list(map(str.strip, row)) for row in rows)
        found[name] = [(number, row) for number, row in enumerate(stripped, 1) if any(row)]
    return {name: lines for name, lines in found.items() if lines}


def _text(path: Path) -> Sheets:
    content = path.read_bytes()
    text = content.decode(encoding_of(content, _TABLE_ENCODINGS, path.name))

    def rows(delimiter: str, limit: int) -> list[list[str]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        return list(islice(reader, limit))

    # csv.Sniffer is misled by a title above the header and by commas in file names.
    def evenness(delimiter: str) -> int:
        widths = Counter(len(row) for row in rows(delimiter, 50) if len(row) > 1)
        return max(widths.values(), default=0)

    usual_limit = csv.field_size_limit(MAX_TABLE_BYTES)
    try:
        delimiter = max("\t;,|", key=evenness)
        return {"": rows(delimiter if evenness(delimiter) else " ", MAX_FILES + 1)}
    finally:
        csv.field_size_limit(usual_limit)


def _workbook(path: Path) -> Sheets:
    """Hidden sheets are passed over, as they are on the screen."""
    merges, sheets = extension(path.name) != "ods", {}  # the library cannot tell them there
    with CalamineWorkbook.from_path(path) as book:
        for name in (one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible):
            sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
            sheets[name] = rows = [
                list(map(_as_typed, row)) for row in sheet.to_python(skip_empty_area=False)
            ]
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or [] if merges else []:
                for row in rows[top + 1 : bottom + 1]:  # one label beside several files
                    row[left : left + 1] = rows[top][left : left + 1]
    return sheets


def _parquet(path: Path) -> Sheets:
    from pyarrow import parquet  # noqa: PLC0415 - no other table waits for it

    return {"": _of_records(parquet.read_table(path).to_pylist())}


def _json(path: Path) -> Sheets:
    content = path.read_bytes()
    text = content.decode(encoding_of(content, _TABLE_ENCODINGS, path.name))
    decoder, values, position = json.JSONDecoder(), [], 0
    while found := re.compile(r"\S").search(text, position):  # JSON Lines is one value after another
        value, position = decoder.raw_decode(text, found.start())
        values.append(value)
    return dict(_of_json("", values[0] if len(values) == 1 else values))


def _of_json(name: str, value: Any) -> Iterator[tuple[str, list[list[str]]]]:
    """The tables in a value, in the shapes that tools and pandas write."""
    if isinstance(value, list):
        if all(isinstance(row, dict) for row in value):
            yield name, _of_records(value)
        elif all(isinstance(row, list) for row in value):
            yield name, [list(map(_as_typed, row)) for row in value]
    elif not isinstance(value, dict) or not value or isinstance(value.get("format"), int):
        # Evenmix's own has that.
        return
    elif value.keys() >= {"images", "annotations", "categories"}:
        yield name, _of_coco(value)
    elif value.keys() >= {"columns", "data"}:
        yield from _of_json(name, [value["columns"], *value["data"]])
    elif _is_picture(next(iter(value))) or all(isinstance(one, str | int) for one in value.values()):
        # File: label.
        yield (
            name,
            _of_records(
                [
                    {"file": key, **(one if isinstance(one, dict) else {"label": one})}
                    for key, one in value.items()
                ]
            ),
        )
    elif all(
        isinstance(one, dict) and not _are_pictures(one) and any(map(_is_picture, one.values()))
        for one in value.values()
    ):
        yield name, _of_records(list(value.values()))  # id: record
    elif all(map(part_named, value)) or not all(map(_is_column, value.values())):
        for key, inner in value.items():
            yield from _of_json(key, inner)
    elif all(map(_are_pictures, value.values())):  # label: files
        yield (
            name,
            [["file", "label"], *([file, key] for key, files in value.items() for file in _cells(files))],
        )
    else:  # heading: cells
        yield from _of_json(name, [list(value), *map(list, zip_longest(*map(_cells, value.values())))])


def _cells(column: Any) -> list[Any]:
    return list(column.values()) if isinstance(column, dict) else column


def _is_column(value: object) -> bool:
    return isinstance(value, list | dict) and not any(isinstance(cell, list | dict) for cell in _cells(value))


def _are_pictures(column: Any) -> bool:
    return all(map(_is_picture, _cells(column)))


def _of_coco(coco: dict[str, Any]) -> list[list[str]]:
    try:
        names, labels = {one["id"]: one["name"] for one in coco["categories"]}, defaultdict(set)
        for annotation in coco["annotations"]:
            labels[annotation["image_id"]].add(names[annotation["category_id"]])
        return _of_records([picture | {"label": sorted(labels[picture["id"]])} for picture in coco["images"]])
    except (KeyError, TypeError) as error:
        raise ValueError(f"it looks like COCO, but lacks {error}") from error


def _of_records(records: list[dict[str, Any]]) -> list[list[str]]:
    def cells(value: Any, key: str) -> Iterator[tuple[str, str]]:
        """A nested value goes by its innermost key."""
        if isinstance(value, dict):
            for inner, one in value.items():
                yield from cells(one, str(inner))
        elif isinstance(value, list) and len(value) == 1:
            yield from cells(value[0], key)
        elif not isinstance(value, bytes):
            yield key, json.dumps(list(map(str, value))) if isinstance(value, list) else _as_typed(value)

    # Of two equal keys, the first counts.
    rows = [dict(reversed(list(cells(record, "")))) for record in records]
    header = list(dict.fromkeys(key for row in rows for key in reversed(row)))
    return [header, *([row.get(key, "") for key in header] for row in rows)]


def _is_picture(value: object) -> bool:
    return isinstance(value, str) and extension(value) in PICTURE_EXTENSIONS


def _as_typed(cell: object) -> str:
    if cell is None or cell != cell:  # NaN is pandas' empty cell
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
