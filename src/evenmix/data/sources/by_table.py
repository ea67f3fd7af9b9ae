"""The readings that tables offer: one that the user names, a run's own, or those that lie among the pictures."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evenmix.console import listed
from evenmix.data.options import DataOptions
from evenmix.data.sources.cells import UnreadableTable, read_sheets
from evenmix.data.sources.columns import MARKS, Row, Table, read_table, roles
from evenmix.data.sources.listed_picks import restore_picks
from evenmix.data.sources.matching import PictureFolder
from evenmix.data.sources.naming import folded, part_named, plain
from evenmix.data.sources.reading import Entry, Evidence, Reading
from evenmix.data.sources.scan import PICTURE_EXTENSIONS, extension
from evenmix.data.sources.weighing import setting
from evenmix.errors import EvenmixError
from evenmix.run_folder import File, read_branches, read_metrics, read_roots

MAX_TABLES = 2000  # among the pictures, of which the shallowest are read
_RESULT = re.compile("submission|predictions", re.IGNORECASE)
_MEANT_FOR_LABELS = re.compile("label|metadata|annotation|truth|classes", re.IGNORECASE)


class _Matched(NamedTuple):
    table: Table
    choice: str  # as data.table names it
    part: str | None  # that its name, sheet or folder states
    paths: list[str | None]  # for each row, absolute and with forward slashes


def named_table_readings(path: Path, pictures: Path | None, options: DataOptions) -> list[Reading]:
    """`pictures` is their folder, if it is not the table's own or the one that a run recorded."""
    recorded = read_roots(path.parent)
    folders = [*map(PictureFolder, [pictures or (recorded or [path.parent])[0], *recorded[1:]])]
    folders[0].branches = [""] if pictures else read_branches(path.parent)
    if path.name == File.PREDICTIONS:  # of test pictures alone
        folders = folders[-1:]
    found = _read(path, path.name, folders, options)
    if found and found[0].table.is_own_output and not (recorded or pictures or any(found[0].paths)):
        folders = [PictureFolder(Path.cwd(), [])]  # `predict` writes paths as it was given them
        found = _read(path, path.name, folders, options)
    if not (
        readings := _readings(
            [one._replace(part=one.part if found[1:] else None) for one in found], folders[0]
        )
    ):
        raise EvenmixError(_no_labels(path, found, options))
    for reading in readings:
        if recorded:
            _restore_classes(reading, path.parent)
        else:
            reading.unify_spellings()
    return readings


def table_readings(
    root: Path, names: list[str], folder: PictureFolder, options: DataOptions
) -> list[Reading]:
    """Of the tables `names` under `root`. evenmix's own output is never taken unasked."""
    found, broken = [], []
    for name in sorted(names, key=lambda name: name.count("/"))[:MAX_TABLES]:
        path, is_asked = root / name, (options.table or "").partition("#")[0] == name
        if not is_asked and (_RESULT.search(path.name) or (path.parent / File.SOURCES).exists()):
            continue
        try:
            found += [
                one for one in _read(path, name, [folder], options) if is_asked or not one.table.is_own_output
            ]
        except EvenmixError as error:
            evidence = Evidence.STATED  # a table of files, with a mistake in it
            if isinstance(error, UnreadableTable):
                evidence = (
                    Evidence.HINT
                    if _MEANT_FOR_LABELS.search(name) or part_named(path.stem)
                    else Evidence.NOTHING
                )
            broken.append(
                Reading(root, name, setting("data.table", name), evidence, tables=[name], problem=str(error))
            )
    # A list of the classes has labels too, but names no picture.
    found = [
        one
        for one in found
        if any(one.paths) or any(extension(row.name) in PICTURE_EXTENSIONS for row in one.table.rows[:1])
    ]
    readings = _readings(found, folder) + broken
    for reading in readings:
        reading.unify_spellings()
    return readings


def _read(path: Path, name: str, folders: Sequence[PictureFolder], options: DataOptions) -> list[_Matched]:
    found = []
    sheets, beside = read_sheets(path), path.parent.as_posix().rstrip("/") + "/"
    for sheet, lines in sheets.items():
        shown = f"{name}#{sheet}" if len(sheets) > 1 else name
        if table := read_table(shown, lines, options):
            restore_picks(table, path)
            part = (
                part_named(sheet)
                or part_named(path.stem)
                or (part_named(path.parent.name) if "/" in name else None)
            )
            rows = table.rows if table.labels else []
            paths = [_locate(row, shown, beside, row.part or part, folders) for row in rows]
            found.append(_Matched(table, shown, part, paths))
    return found


def _locate(
    row: Row, table: str, beside: str, part: str | None, folders: Sequence[PictureFolder]
) -> str | None:
    """A run's test pictures may come from its second root."""
    for folder in reversed(folders) if row.part == "test" else folders[:1]:
        if path := folder.locate(row, table, beside, part):
            return path
    return None


def _readings(found: list[_Matched], folder: PictureFolder) -> list[Reading]:
    """One for each column that could be the label, of each set of tables that belong together."""
    found = [one for one in found if one.table.labels and not _is_placeholder(one)]
    families = [
        family
        for has_part in (True, False)
        for family in _families([one for one in found if bool(one.part) == has_part])
    ]
    readings = []
    for family in families:
        first = next((one for one in family if one.part == "train"), family[0])
        for heading in first.table.labels:
            # A competition's test.csv has the other columns of train.csv, and no label.
            members = [(one, own) for one in family if (own := _like(heading, first.table, one.table))]
            reading = _reading(members, folder)
            choices = [setting("data.table", first.choice)] * (len(families) > 1)
            if len(first.table.labels) > 1 or reading.evidence < Evidence.STATED:
                column = "columns of 0 and 1" if heading == MARKS else f"column {heading}"
                reading.source = f"the {column} of {reading.source}"
                choices += [setting("data.columns.label", heading)] * (heading != MARKS)
            reading.setting = " ".join(choices) or "data.layout=table"
            readings.append(reading)
    return readings


def _families(tables: list[_Matched], by_name: bool = True) -> list[list[_Matched]]:
    """Tables belong together if they label different pictures, or different parts."""
    paths = [set(one.paths) - {None} for one in tables]
    are_disjoint = all(paths) and sum(map(len, paths)) == len(set().union(*paths))
    if are_disjoint or len({one.part for one in tables} - {None}) == len(tables):
        return [tables] if tables else []
    alike = defaultdict(list)  # as train_v2.csv and test_v2.csv
    for one in tables:
        words = (word for word in re.split(r"[\W_]", one.choice) if not part_named(word))
        alike[tuple(words) if by_name else one.choice].append(one)
    return (
        [family for some in alike.values() for family in _families(some, by_name=False)]
        if tables[1:]
        else [tables]
    )


def _like(heading: str, first: Table, other: Table) -> str | None:
    """The other table's heading for the same labels."""
    same = [one for one in other.labels if plain(one) == plain(heading)]
    is_renamed = (
        len(first.labels) == len(other.labels) == 1
        and "label" in roles(other.headings, {})
        and not set(other.labels) & set(first.headings)
    )
    return next(iter(same or (other.labels if is_renamed or not other.headings else ())), None)


def _is_placeholder(found: _Matched) -> bool:
    """A competition's test.csv may give every picture the label 0."""
    is_constant = all(len(set(labels.cells)) == 1 for labels in found.table.labels.values())
    return found.part == "test" and is_constant and len(found.paths) > 10 and not found.table.is_own_output


def _reading(members: list[tuple[_Matched, str]], folder: PictureFolder) -> Reading:
    """From each table, with the heading of its labels."""
    names = [one.choice for one, _ in members]
    reading = Reading(folder.root, listed(names, 3), "", Evidence.FAINT, tables=names)
    first_rows: dict[str, tuple[int, Entry]] = {}
    missing, unlabelled, repeated = [], [], []
    for (table, name, part, paths), heading in members:
        cells, evidence, problem = table.labels[heading]
        reading.evidence, reading.problem = max(reading.evidence, evidence), reading.problem or problem
        for row, label, path in zip(table.rows, cells, paths, strict=True):
            if not label:
                unlabelled.append(row.name)
            elif path is None:
                missing.append(row.name)
            if path is None:
                continue
            entry = Entry(
                path.removeprefix(folder.prefix), label, row.part or part, row.group, row.ids, row.picked
            )
            if not label:
                reading.unlabelled.append(entry)
                continue
            line, first = first_rows.setdefault(path, (row.line, entry))
            if first is not entry:
                repeated.append(row.name)
                if first[1:3] != entry[1:3] and not reading.problem:
                    reading.problem = (
                        f"Rows {line} and {row.line} of {name} give {row.name} two labels or parts. Keep "
                        "one of the rows."
                    )
    reading.entries = [entry for _, entry in first_rows.values()]
    if len(missing) > len(first_rows):
        reading.evidence = reading.evidence if first_rows else min(reading.evidence, Evidence.HINT)
        reading.problem = (
            f"{len(missing):,} of the {len(missing) + len(first_rows):,} pictures in {reading.source} are "
            f"not in {folder.root}, "
            f"such as {missing[0]}. Set data.pictures to their folder, or make the names match."
        )
    elif not first_rows:
        reading.problem = (
            reading.problem
            or f"No row of {reading.source} has both a file and a label. Fill them in, or give "
            "the pictures' folder to evenmix label."
        )
    reading.note("rows whose file is missing, left out", missing)
    reading.note("rows without a label, left out", unlabelled)
    reading.note("repeated rows, left out", repeated)
    reading.note("pictures that the table does not label, left out", folder.unlisted(first_rows))
    return reading


def _no_labels(path: Path, found: list[_Matched], options: DataOptions) -> str:
    if found and found[0].table.is_own_output and not options.columns:
        return f"{path} holds a model's answers, not labels. To take them as labels, set data.columns.label=predicted."
    rows = [row for lines in read_sheets(path).values() for _, row in lines[:5]]
    seen = ", ".join(max(rows, key=len)[:12])[:200] if rows else "nothing"
    return (
        f"Cannot tell which columns of {path} hold the file and the label; it starts with: {seen}. "
        "Head them path and label, or set data.columns='{file:HEADING,label:HEADING}'."
    )


def _restore_classes(reading: Reading, run: Path) -> None:
    """Undo what a spreadsheet makes of a run's labels (7 of 007, TRUE of true), and a correction's case."""

    def as_resaved(label: str) -> str:
        with suppress(ValueError):
            return str(float(label.replace(",", ".")))
        return folded(label)

    classes = defaultdict(list)
    with suppress(EvenmixError):  # an unfinished run has no metrics
        for name in read_metrics(run).get("classes", []):
            classes[as_resaved(name)].append(name)
    originals = {label: classes[as_resaved(label)] for label in reading.counts}
    reading.rename({label: names[0] for label, names in originals.items() if len(names) == 1})
    reading.are_classes = True
