"""How `evenmix label --next` came to list each picture, kept beside the table of labels.

Labels that are made elsewhere often come back as path and label alone. A run would then test on chosen pictures.
"""

from collections.abc import Mapping
from pathlib import Path

from evenmix import formats
from evenmix.data.sources.columns import Table
from evenmix.data.sources.reading import PICKS


def remember_picks(table: Path, picks: Mapping[str, str]) -> None:
    """`picks` are by each path as it was listed."""
    formats.FIRST.write(_file_of(table), {"picks": _remembered(table) | dict(picks)}, indent=None)


def restore_picks(table: Table, path: Path) -> None:
    if picks := _remembered(path):
        table.rows = [row._replace(picked=row.picked or picks.get(row.name)) for row in table.rows]


def _remembered(table: Path) -> dict[str, str]:
    if not (file := _file_of(table)).exists():
        return {}
    with formats.reading(file):
        return {name: pick for name, pick in formats.FIRST.read(file)["picks"].items() if pick in PICKS}


def _file_of(table: Path) -> Path:
    return table.with_name(f".{table.name}.picked")
