"""A sheet of cells as a table of files: which row is its header, and which columns could be the label."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from evenmix.data.options import NO_GROUPS, DataOptions
from evenmix.data.sources.cells import Line
from evenmix.data.sources.naming import UNIT, clean, folded, part_named, plain
from evenmix.data.sources.reading import PICKS, Evidence
from evenmix.data.sources.scan import PICTURE_EXTENSIONS, extension
from evenmix.data.sources.strays import to_keep
from evenmix.errors import EvenmixError

_PICTURE = "(?:image|img|picture|photo)"
_LABEL = "label|class(?:es|ification)?|category|target|species|breed|diagnosis|dx"
_VERSION = (
    r"old|new|true|final|correct(?:ed)?|checked|reviewed|original|fine|coarse|super|sub|primary|secondary|gt"
)
# For each role, the headings that state it, best first, without case, spaces or punctuation.
_HEADINGS = {
    "file": [f"{_PICTURE}?(?:file|rel|relative)?paths?", f"{_PICTURE}?file(?:name)?s?|fname",
             f"{_PICTURE}(?:name)?s?", f"(?:{_PICTURE}|file)id|idcode", "id", "name"],
    "label": ["labels?", "(?:class|label|category)names?", f"{_LABEL}|classlabel|groundtruth",
              rf"(?:{_VERSION})?(?:{_LABEL})s?(?:{_VERSION}|name|id|index|idx|v?\d+)?", "tags?|choices?"],
    "part": ["part|split|partition", "subset|set|dataset|usage|phase", "isvalid"],
    "group": ["group(?:id)?"],
    "picked": ["picked"],
}  # fmt: skip
_NO_LABEL = re.compile(
    r".*(?:width|height|size|date|time|created|updated|url|licen[cs]e|comment|notes?|caption)(?:at|stamp)?"
    r"|text|prompt|description|k?fold|photographer|author|camera"
)
_UNIT_HEADING = re.compile(rf"(?:site|clinic)?(?:{UNIT})(?:u?id|no|nr|num|number|name|code)?")
_ID_HEADING = re.compile(r"(?i:(?:^|[\W_])(?:uu|u)?id)$|[a-z](?:Id|U?ID)$")
# Ids of the labelling, and counters within one thing.
_OTHER_ID = re.compile(
    "annotat|label|class|categor|review|rater|worker|user|project|task|frame|slice|^tile|patch|page"
)
_HEADER_DEPTH = 30  # rows of titles and notes that may stand above the header
_VALIDATION_FLAGS = {"true": "val", "1": "val", "false": "train", "0": "train"}
_MARKED = {"1", "1.0", "1,0", "true", "yes", "y", "x"}
_UNMARKED = {"", "0", "0.0", "0,0", "false", "no", "n"}
_OWN_HEADINGS = {"predicted", "confidence"}, {"suggested", "suspicion"}, {"guess", "picked"}
MARKS = "0/1"  # the heading of a column for each class, taken together


class Row(NamedTuple):
    name: str  # the path as written, with forward slashes
    part: str | None
    group: str | None
    line: int
    ids: tuple[tuple[str, str], ...]  # heading and cell of each column that may say what the picture is of
    picked: str | None
    cells: list[str]  # all of them, which tell pictures of one name apart


class Labels(NamedTuple):
    cells: list[str]  # one for each row; "" where it has no label
    evidence: Evidence
    problem: str | None = None


@dataclass
class Table:
    name: str  # for messages
    rows: list[Row]
    labels: dict[str, Labels] = field(default_factory=dict)  # by heading, the likeliest first
    headings: list[str] = field(default_factory=list)
    places: dict[str, int] = field(default_factory=dict)  # role: its column

    @property
    def is_from_page(self) -> bool:
        return any(row.picked for row in self.rows)

    @property
    def is_own_output(self) -> bool:
        return any(pair <= set(self.headings) for pair in _OWN_HEADINGS)


def read_table(name: str, lines: list[Line], options: DataOptions) -> Table | None:
    """None if no column names files. No picture is touched."""
    if (found := _find_header(lines, options.columns)) is None:
        return None
    start, header, places = found
    if header[:1] == ["path"] and "confidence" in header[2:4]:  # then come classes, of any name
        places = {role: place for role, place in places.items() if place < 4}
    if options.group:  # a regular expression, unless it is a heading
        places.pop("group", None)
        headings = [clean(one).casefold() for one in header]
        if options.group != NO_GROUPS and clean(options.group).casefold() in headings:
            places["group"] = headings.index(clean(options.group).casefold())
    # Tables that were joined repeat the header.
    lines = [line for line in lines[start:] if line[1] != header and any(line[1][places["file"] :][:1])]
    if header and (number := next((number for number, row in lines if any(row[len(header) :])), None)):
        raise EvenmixError(
            f"Row {number} of {name} has more cells than the header. Quote cells that hold commas."
        )
    width = len(header) or max((len(row) for _, row in lines), default=0)
    columns = [[row[place] if place < len(row) else "" for _, row in lines] for place in range(width)]
    if "picked" in places and not _are_picks(name, lines, columns[places["picked"]]):
        del places["picked"]
    if "part" not in places and sum(map(any, columns)) > 2:  # under any heading
        for place, cells in enumerate(columns):
            if any(cells) and all(map(part_named, set(cells) - {""})) and place not in places.values():
                places.setdefault("part", place)
    ids = [place for place, one in enumerate(header) if place not in places.values() and _names_id(one)]
    table = Table(
        name,
        _rows(name, header, lines, columns, places, ids, "part" in options.columns),
        headings=header,
        places=places,
    )
    named = {(header[place] if header else str(place + 1)): place for place in range(width)}
    if asked := options.columns.get("label"):
        offered = {
            one: Labels(columns[place], Evidence.STATED)
            for one, place in named.items()
            if plain(one) == plain(asked)
        }
    else:
        taken = [place for role, place in places.items() if role != "label"]
        offered = _offers(
            table, {one: columns[place] for one, place in named.items() if place not in taken}, options
        )
    table.labels = {
        heading: _checked(table, labels, options) for heading, labels in offered.items() if heading
    }
    return table


def _are_picks(name: str, lines: list[Line], cells: list[str]) -> bool:
    """The heading may mean something else. A typing error must not hide that the labels are a biased sample."""
    words = {cell: folded(cell) for cell in set(cells) - {""}}
    if not (others := {cell for cell, word in words.items() if word not in PICKS}):
        return True
    if len(others) == len(words):
        return False
    number, cell = next((line[0], cell) for line, cell in zip(lines, cells, strict=True) if cell in others)
    raise EvenmixError(
        f"Row {number} of {name} has {cell!r} under picked. Write {', '.join(PICKS)} or nothing there. "
        "If the column is not from evenmix label, give it another heading."
    )


def _find_header(lines: list[Line], named: Mapping[str, str]) -> tuple[int, list[str], dict[str, int]] | None:
    """The index of the first row of data, the header if there is one, and the place of each role."""
    top = [row for _, row in lines[:_HEADER_DEPTH]]
    found = [roles(row, named) for row in top]
    start = next(
        (index + 1 for index, places in enumerate(found) if places.keys() >= {"file", "label", *named}), None
    )
    start = start or next((index for index, row in enumerate(top) if _picture_column(row) is not None), None)
    if start is None:
        start = next(
            (index + 1 for index, places in enumerate(found[:-1]) if "file" in places and top[index][1:]),
            None,
        )
    if start is None:
        return None
    header = top[start - 1] if start and sum(map(bool, top[start - 1])) > 1 else []
    places, first = roles(header, named), lines[start][1] if lines[start:] else []
    if "file" not in named and ("file" not in places or _picture_column(first[places["file"] :][:1]) is None):
        place = _picture_column(first)  # beside a running `id`, under any heading
        if place is not None and (
            "file" not in places or "://" not in first[place] or plain(header[places["file"]]) == "id"
        ):
            places["file"] = place
    return (start, header, places) if places.keys() >= {"file", *(named if header else ())} else None


def roles(header: list[str], named: Mapping[str, str]) -> dict[str, int]:
    cells = list(map(plain, header))
    places = {role: cells.index(plain(name)) for role, name in named.items() if plain(name) in cells}
    for role in (role for role in _HEADINGS if role not in named):
        matches = (
            n for heading in _HEADINGS[role] for n, cell in enumerate(cells) if re.fullmatch(heading, cell)
        )
        if (place := next((n for n in matches if n not in places.values()), None)) is not None:
            places[role] = place
    return places


def _picture_column(row: list[str]) -> int | None:
    return next((n for n, cell in enumerate(row) if extension(cell) in PICTURE_EXTENSIONS), None)


def _names_id(heading: str) -> bool:
    is_id = _UNIT_HEADING.fullmatch(plain(heading)) or _ID_HEADING.search(heading)
    return bool(is_id) and not _OTHER_ID.search(plain(heading))


def _rows(
    name: str,
    header: list[str],
    lines: list[Line],
    columns: list[list[str]],
    places: dict[str, int],
    ids: list[int],
    has_parts: bool,
) -> list[Row]:
    files, cells, groups, picks = (
        columns[places[role]] if role in places else [""] * len(lines)
        for role in ("file", "part", "group", "picked")
    )
    is_flag = "part" in places and bool(header) and plain(header[places["part"]]) == "isvalid"
    parts = {
        cell: _VALIDATION_FLAGS.get(cell.lower()) if is_flag else part_named(cell) for cell in set(cells)
    }
    has_parts |= any(parts.values())  # `part` may as well be a leaf or a gearbox
    if has_parts and (odd := next((cell for cell in cells if cell and not parts[cell]), None)):
        raise EvenmixError(
            f"Row {lines[cells.index(odd)][0]} of {name} has the part {odd!r}. Write train, val, test or nothing."
        )
    known = (
        zip(*([(clean(header[place]), cell) for cell in columns[place]] for place in ids), strict=True)
        if ids
        else [()] * len(lines)
    )
    return [
        Row(
            file.replace("\\", "/"), parts[cell], clean(group) or None, number, own, folded(pick) or None, row
        )
        for (number, row), file, cell, group, own, pick in zip(
            lines, files, cells, groups, known, picks, strict=True
        )
    ]


def _offers(table: Table, columns: dict[str, list[str]], options: DataOptions) -> dict[str, Labels]:
    """The columns with a label's heading. Failing those, one for each class. Failing that, any that could be."""
    if table.is_own_output:  # `predicted` counts only on request, and a class may be called `species`
        return {"label": Labels(columns["label"], Evidence.STATED)} if "label" in columns else {}
    columns = {
        heading: cells for heading, cells in columns.items() if any(cells) or plain(heading) == "label"
    }
    marks = {heading: cells for heading, cells in columns.items() if _is_marks(cells)}
    is_one_hot = len(marks) > 1 and all(
        sum(flag.lower() in _MARKED for flag in row) == 1 for row in zip(*marks.values(), strict=True)
    )
    if is_one_hot and "label" not in map(plain, marks):  # then `class_0` and `target` are classes
        columns = {heading: cells for heading, cells in columns.items() if heading not in marks}
    *strong, weak = (
        [one for one in columns if re.fullmatch(pattern, plain(one))] for pattern in _HEADINGS["label"]
    )
    headings = [
        one
        for found in strong
        for one in found
        if not (weak and one in marks and plain(one) == "groundtruth")
    ]
    if headings := headings + weak * all(len(set(columns[one])) < 2 for one in headings):
        return {one: Labels(columns[one], Evidence.STATED) for one in headings}
    offers = {MARKS: _from_marks(table, marks, options.unmarked)} if len(marks) > 1 else {}
    for heading, cells in columns.items():
        is_other = _NO_LABEL.fullmatch(plain(heading)) or _names_id(heading)
        if len(columns) == 1 and not offers:
            offers[heading] = Labels(cells, Evidence.FAINT if is_other else Evidence.STATED)
        elif not is_other and not (heading in marks and MARKS in offers):
            offers[heading] = Labels(cells, Evidence.HINT)
    return offers


def _is_marks(cells: list[str]) -> bool:
    return all(cell.lower() in _MARKED or cell.lower() in _UNMARKED for cell in set(cells))


def _from_marks(table: Table, marks: dict[str, list[str]], unmarked: str | None) -> Labels:
    cells, zeros = [], 0
    for row, flags in zip(table.rows, zip(*marks.values(), strict=True), strict=True):
        marked = [heading for heading, flag in zip(marks, flags, strict=True) if flag.lower() in _MARKED]
        if marked[1:]:
            problem = (
                f"Row {row.line} of {table.name} marks several classes, and a picture has one label. Mark "
                "one, or set data.columns.label to one heading."
            )
            return Labels([""] * len(table.rows), Evidence.HINT, problem)
        zeros += not marked and any(flags)
        cells.append(marked[0] if marked else (unmarked or "") * any(flags))
    problem = (
        f"{zeros:,} rows of {table.name} are all zeros: they mark none of the classes "
        f"{', '.join(list(marks)[:6])}. If they "
        "are one more class, name it, as in data.unmarked=other. To leave them out, set data.unmarked=unlabelled."
    )
    return Labels(cells, Evidence.STATED, problem if zeros and not unmarked else None)


def _checked(table: Table, labels: Labels, options: DataOptions) -> Labels:
    """With its evidence lowered if it forms no classes, and its problem if a cell holds more than a label."""
    spelled = {
        cell: clean(re.sub(r"""^\[\s*(["'])([^"']*)\1\s*\]$|^\[\]$""", r"\2", cell))
        for cell in set(labels.cells)
    }
    cells, problem = list(map(spelled.__getitem__, labels.cells)), labels.problem
    distinct, count = set(spelled.values()) - {""}, len(cells) - cells.count("")
    # Nearly a label for each picture: captions or measurements, unless a tiny table's heading says otherwise.
    is_unique = len(distinct) > max(0.8 * count, 10 if "label" in roles(table.headings, {}) else 2)
    if spilled := next((cell for cell in distinct if re.search(r"[\r\n].*[,;\t]", cell)), None):
        problem = (
            f"The label in row {table.rows[cells.index(spilled)].line} of {table.name} runs over several "
            "lines. Close its quotes."
        )
    elif (
        not (table.is_own_output or table.is_from_page)
        and "*" not in options.keep
        and (several := _mixture(distinct - set(options.keep), distinct))
    ):
        problem = (
            f"Row {table.rows[cells.index(several)].line} of {table.name} has several labels in one cell "
            f"({several[:60]}), and "
            f"a picture has one label. Keep one in each cell or, if each mixture is a class, set {to_keep(['*'])}."
        )
    is_faint = (len(distinct) < 2 or is_unique) and not labels.problem
    return Labels(cells, Evidence.FAINT if is_faint else labels.evidence, problem)


def _mixture(cells: set[str], labels: set[str]) -> str | None:
    """A cell of several labels. `tench, Tinca tinca` and `red fox` are one each, unless their words are labels too."""
    for cell in sorted(cells):
        if re.search(r"""\[.*["']\s*,\s*["'].*\]""", cell):
            return cell
        if len(pieces := re.split(r"\s*[;|]\s*", cell)) > 1 and any(
            piece in other for other in labels - {cell} for piece in pieces if piece
        ):
            return cell
        if (pieces := re.split(r"\s*(?:[,+&/\n]| and )\s*", cell))[1:]:
            reordered = (other for other in labels - {cell} if all(piece in other for piece in pieces))
            if set(pieces) <= labels or any(len(other) == len(cell) for other in reordered):
                return cell
    # `apple juice` may stand beside `apple` and `juice`, so spaces need more to show.
    spaced = {cell: cell.split() for cell in cells if " " in cell and set(cell.split()) & labels}
    are_tags = (
        any("_" in cell for cell in spaced) or sum(set(words) <= labels for words in spaced.values()) > 1
    )
    return min(spaced) if are_tags else None
