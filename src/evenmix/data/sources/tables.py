"""A table of file and label: which row is its header, and which column is which."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from evenmix.data.options import NO_GROUPS
from evenmix.data.sources.cells import Line, NotLabelsError, read_sheets
from evenmix.data.sources.naming import UNIT, clean, part_named
from evenmix.data.sources.scan import PICTURE_EXTENSIONS, extension
from evenmix.errors import EvenmixError

_PICTURE = "(?:image|img|picture|photo)"
# For each role, the headings that state it, best first, without case, spaces or punctuation.
_HEADINGS = {
    "file": [f"{_PICTURE}?(?:file|rel|relative)?paths?", f"{_PICTURE}?file(?:name)?s?|fname",
             f"{_PICTURE}(?:name)?s?", f"(?:{_PICTURE}|file)id|idcode", "id", "name"],
    "label": ["labels?", "(?:class|label|category)names?", "class(?:es)?|classlabel|category",
              "target|species|breed|diagnosis|dx|tags?|choice", "(?:class|label|category)(?:id|index|idx)"],
    "part": ["part|split|partition", "subset|set|dataset|usage|phase", "isvalid"],
    "group": ["group(?:id)?"],
}  # fmt: skip
_UNIT_HEADING = re.compile(rf"(?:site|clinic)?(?:{UNIT})(?:u?id|no|nr|num|number|name|code)?")
_ID_HEADING = re.compile(r"(?i:(?:^|[\W_])(?:uu|u)?id)$|[a-z](?:Id|U?ID)$")
# Ids of the labelling, and counters within one thing.
_OTHER_ID = re.compile(
    "annotat|label|class|categor|review|rater|worker|user|project|task|frame|slice|^tile|patch|page"
)
_HEADER_DEPTH = 30  # rows of titles and notes that may stand above the header
_VALIDATION_FLAGS = {"true": "val", "1": "val", "false": "train", "0": "train"}


class Row(NamedTuple):
    name: str
    label: str
    part: str | None
    group: str | None
    line: int
    ids: tuple[
        tuple[str, str], ...
    ] = ()  # heading and cell of each column that may say what the picture is of


def read_label_table(
    path: Path, columns: Mapping[str, str] | None = None, group: str | None = None
) -> list[Row]:
    """Return a `Row` for each line that names a file, in the table's order. No picture is touched.

    `name` is the path as written, with forward slashes; `label` is as typed, or "" if empty; `part` is
    train, val, test or None. `columns` maps file, label or part to a heading. `group` is the heading of
    the groups, if the table has it; without `group`, a column headed "group" gives them.
    """
    columns = dict(columns or {})
    sheets = [_from_one_hot(path, lines) for lines in read_sheets(path) if lines]
    for find_columns in (_columns_by_heading, _columns_by_content):
        for lines in sheets:
            if found := find_columns(lines, columns):
                start, places = found
                header = lines[start - 1][1] if start else []
                if group:  # a regular expression, unless it is a heading
                    places.pop("group", None)
                    heading, headings = clean(group).casefold(), [clean(h).casefold() for h in header]
                    if heading in headings and group != NO_GROUPS:
                        places["group"] = headings.index(heading)
                return _rows(path, header, lines[start:], places, "part" in columns)
    seen = ", ".join(max((row for _, row in sheets[0][:5]), key=len)[:12]) if sheets else "nothing"
    raise NotLabelsError(
        f"Cannot tell which columns of {path} hold the file and the label; it starts with: {seen[:200]}. "
        "Head them path and label, or set data.columns='{file:HEADING,label:HEADING}'."
    )


def _from_one_hot(path: Path, lines: list[Line]) -> list[Line]:
    """Turn a file column, followed by a column of 0 and 1 for each class, into file and label."""
    (first, (file, *classes)), *data = lines
    flags = {"0", "0.0", "1", "1.0"}
    is_one_hot = all(len(row) == len(classes) + 1 and flags.issuperset(row[1:]) for _, row in data)
    if not is_one_hot or len(classes) < 2 or _roles([file, *classes], {}).keys() != {"file"}:
        return lines
    labelled = [(first, [file, "label"])]
    for number, (name, *marks) in data:
        labels = [label for label, mark in zip(classes, marks, strict=True) if float(mark)]
        if len(labels) > 1:
            raise EvenmixError(f"Row {number} of {path} marks several classes. Give each picture one.")
        labelled.append((number, [name, *labels]))
    return labelled


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", clean(heading).casefold())


def _roles(header: list[str], columns: Mapping[str, str]) -> dict[str, int]:
    plain = [_plain(cell) for cell in header]
    places = {role: plain.index(_plain(name)) for role, name in columns.items() if _plain(name) in plain}
    for role in (role for role in _HEADINGS if role not in columns):
        matches = (
            n for heading in _HEADINGS[role] for n, cell in enumerate(plain) if re.fullmatch(heading, cell)
        )
        if (place := next((n for n in matches if n not in places.values()), None)) is not None:
            places[role] = place
    return places


def _picture_column(row: list[str]) -> int | None:
    return next((n for n, cell in enumerate(row) if extension(cell) in PICTURE_EXTENSIONS), None)


def _columns_by_heading(lines: list[Line], columns: Mapping[str, str]) -> tuple[int, dict[str, int]] | None:
    """The index of the first row of data, and the place of each role."""
    for index, (_, row) in enumerate(lines[:_HEADER_DEPTH]):
        places = _roles(row, columns)
        if places.keys() >= {"file", "label", *columns}:
            first = lines[index + 1][1] if lines[index + 1 :] else []
            if "file" not in columns and _picture_column(first[places["file"] :][:1]) is None:
                place = _picture_column(first)  # beside a running `id`, under any heading
                places["file"] = places["file"] if place is None or "://" in first[place] else place
            return index + 1, places
    return None


def _columns_by_content(lines: list[Line], columns: Mapping[str, str]) -> tuple[int, dict[str, int]] | None:
    """Without known headings, the file is the column of picture names, and the label the only one left."""
    top = [row for _, row in lines[:_HEADER_DEPTH]]
    start = next((index for index, row in enumerate(top) if _picture_column(row) is not None), None)
    has_names = start is not None
    if start is None:
        start = next(
            (index + 1 for index, row in enumerate(top[:-1]) if "file" in _roles(row, columns)), None
        )
    if start is None:
        return None
    header = top[start - 1] if start and sum(map(bool, top[start - 1])) > 1 else []
    places = _roles(header, columns)
    if has_names and "file" not in columns:
        places["file"] = _picture_column(top[start]) or 0
    filled = {
        n for row in top[start:] for n, cell in enumerate(row) if cell and (not header or any(header[n:][:1]))
    }
    for n in sorted(filled - set(places.values())):
        if all(part_named(row[n]) for row in top[start:] if any(row[n:][:1])) and len(filled) > 2:
            places.setdefault("part", n)
    if len(left := filled - set(places.values())) == 1 and "label" not in columns:
        places.setdefault("label", left.pop())
    return (start, places) if places.keys() >= {"file", "label", *columns} else None


def _rows(
    path: Path, header: list[str], lines: list[Line], places: dict[str, int], part_named_by_user: bool
) -> list[Row]:
    def column(role: str) -> list[str]:
        place = places.get(role)
        return [row[place] if place is not None and place < len(row) else "" for _, row in lines]

    lines = [line for line in lines if line[1] != header]  # tables that were joined repeat it
    for number, row in lines:
        if header and any(row[len(header) :]):
            raise EvenmixError(
                f"Row {number} of {path} has more cells than the header. Quote cells that hold commas."
            )
    is_flag = "part" in places and bool(header) and _plain(header[places["part"]]) == "isvalid"
    parts = {
        cell: _VALIDATION_FLAGS.get(cell.lower()) if is_flag else part_named(cell)
        for cell in set(column("part"))
    }
    has_parts = part_named_by_user or any(parts.values())  # `part` may as well be a leaf or a gearbox

    id_columns = [
        (clean(one), n) for n, one in enumerate(header) if n not in places.values() and _names_id(one)
    ]
    rows = []
    for (number, cells), name, label, part, group in zip(lines, *map(column, _HEADINGS), strict=True):
        if not name:
            continue
        if has_parts and part and not parts[part]:
            raise EvenmixError(
                f"Row {number} of {path} has the part {part!r}. Write train, val, test or nothing."
            )
        if "\n" in label or "\r" in label:
            raise EvenmixError(
                f"The label in row {number} of {path} runs over several lines. Close its quotes."
            )
        ids = tuple((heading, cells[n]) for heading, n in id_columns if n < len(cells))
        rows.append(
            Row(name.replace("\\", "/"), clean(label), parts[part], clean(group) or None, number, ids)
        )
    return rows


def _names_id(heading: str) -> bool:
    is_id = _UNIT_HEADING.fullmatch(_plain(heading)) or _ID_HEADING.search(heading)
    return bool(is_id) and not _OTHER_ID.search(_plain(heading))
