"""Labels from a table: one that the user names, a run's own, or one that lies among the pictures."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from evenmix.data.options import DataOptions
from evenmix.data.sources.cells import NotLabelsError
from evenmix.data.sources.listing import Draft
from evenmix.data.sources.matching import PictureFolder, match_rows
from evenmix.data.sources.naming import merely_numbered, part_named
from evenmix.data.sources.scan import Contents
from evenmix.data.sources.tables import Row, read_label_table
from evenmix.errors import EvenmixError
from evenmix.run_folder import File, read_metrics, read_roots

_RESULTS = ("submission", "predictions")


def from_table(table: Path, pictures: Path | None, options: DataOptions) -> Draft:
    """`pictures` is their folder, if it is not the table's own or the one that a run recorded."""
    rows = read_label_table(table, options.columns, options.group)
    recorded = read_roots(table.parent)
    roots = [pictures or (recorded or [table.parent])[0], *recorded[1:]]
    draft = match_rows(
        {table: _with_classes_of_run(rows, table.parent) if recorded else rows}, [*map(PictureFolder, roots)]
    )
    if not recorded:
        draft.unify_spellings()
    return draft


def _with_classes_of_run(rows: list[Row], run: Path) -> list[Row]:
    """Undo what a spreadsheet makes of a run's labels (7 of 007, TRUE of true), and a correction's case."""

    def as_resaved(label: str) -> str:
        with suppress(ValueError):
            return str(float(label.replace(",", ".")))
        return label.casefold()

    classes = defaultdict(list)
    with suppress(EvenmixError):  # an unfinished run has no metrics
        for name in read_metrics(run).get("classes", []):
            classes[as_resaved(name)].append(name)
    original = {label: classes[as_resaved(label)] for label in {row.label for row in rows}}
    return [
        row._replace(label=original[row.label][0]) if len(original[row.label]) == 1 else row for row in rows
    ]


def from_tables_among(root: Path, contents: Contents, options: DataOptions) -> Draft | None:
    """Use the one table, or the one for each part, that lies no deeper than the pictures and names them."""
    depth = min(name.count("/") for name in contents.pictures)
    folder = PictureFolder(root, contents.pictures)
    tables: dict[Path, list[Row]] = {}
    for name in contents.tables:
        table = root / name
        is_result = (
            any(word in table.name.lower() for word in _RESULTS) or (table.parent / File.SOURCES).exists()
        )
        if name.count("/") > depth or is_result:
            continue
        with suppress(NotLabelsError):
            rows = read_label_table(table, options.columns, options.group)
            part = _part_of(table, root)
            if any(folder.candidates(row) for row in rows if row.label):
                tables[table] = [row._replace(part=row.part or part) for row in rows]
    if not tables:
        return None
    parts = {_part_of(table, root) for table in tables}
    if {"train"} < parts - {None}:  # a whole split outranks the tables beside it, such as a list of classes
        tables = {table: rows for table, rows in tables.items() if _part_of(table, root)}
        parts.discard(None)
    if len(tables) > 1 and (None in parts or len(parts) < len(tables)):
        first, second, *_ = tables
        raise EvenmixError(f"Both {first} and {second} label these pictures. Set data.root to one of them.")
    draft = match_rows(tables, [folder])
    draft.unify_spellings()
    return draft


def prefers_table(by_table: Draft, by_layout: Draft) -> bool:
    """Choose between the labels of a table and those of the folders or file names beside it."""
    layout_labels = {entry.name: entry.label for entry in by_layout.entries}
    shared = [entry for entry in by_table.entries if entry.name in layout_labels]
    pairs = {(entry.label, layout_labels[entry.name]) for entry in shared}
    ours, theirs = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    if len(set(layout_labels.values())) < 2 or not pairs:
        return True
    if len(pairs) == len(ours) == len(theirs):  # they agree, so take the one that says more
        more = len(by_table.entries) - len(by_layout.entries)
        return more > 0 or (more == 0 and any(entry.part or entry.group for entry in by_table.entries))
    if len(ours) > max(len(theirs), 0.8 * len(shared)):  # captions or measurements
        return False
    mere_holders = len(theirs) == 1 or merely_numbered(theirs) or all(map(part_named, theirs))
    if mere_holders and ours.isdisjoint(theirs):  # images_1 and images_2, or train and test
        return True
    raise EvenmixError(
        f"The pictures in {by_table.root} are {by_layout.layout} and also {by_table.layout}, and the two "
        "disagree. Set data.layout=table, data.layout=folders or data.layout=names."
    )


def _part_of(table: Path, root: Path) -> str | None:
    return part_named(table.stem) or (part_named(table.parent.name) if table.parent != root else None)
