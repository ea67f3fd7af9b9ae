"""What was found at a source, before any picture is opened."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Listing:
    """One entry per labelled file, sorted by name."""

    root: Path
    names: list[str]  # relative to `root`, with forward slashes
    labels: list[str]
    parts: list[str | None]  # train, val or test where the source says so
    groups: list[str | None]
    description: str  # one line: the layout, and anything passed over
