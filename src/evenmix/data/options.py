"""The `data.*` settings."""

import math
from dataclasses import dataclass, field
from typing import Any

from evenmix.errors import EvenmixError, require

LAYOUTS = ("auto", "folders", "top", "leaf", "names", "table", "none")
FALLBACKS = ("weather", "food", "synthetic")
NO_GROUPS = "none"  # as data.group: infer none
NO_TABLE = "none"  # as data.table: take no labels from tables
USUAL_SPLIT = (0.7, 0.1, 0.2)
MAX_SIZE = 4096  # pixels a side


@dataclass
class DataOptions:
    root: Any = None  # a folder, label table, archive or URL, or a list of them
    test: str | None = None  # a separate test set, in any form that `root` takes
    fallback: str | None = None  # the set used without `root`
    layout: str = "auto"
    pattern: str | None = None  # regular expression whose first group is the label in a file name
    group: str | None = None  # regular expression on the path, a table's column, or none
    merge: dict[str, list[str]] = field(default_factory=dict)  # new class: the classes that it replaces
    exclude: list[str] = field(default_factory=list)
    size: int = 224  # pixels
    split: list[float] = field(default_factory=lambda: list(USUAL_SPLIT))
    shuffle: bool = True
    split_from: str | None = None  # a run folder whose pictures keep their parts
    pictures: str | None = None  # the folder or archive of a table's pictures, if they are not beside it
    columns: dict[str, str] = field(default_factory=dict)  # file, label or part: its heading in a table
    group_similar: bool = True  # keep look-alikes in one part, and not only copies
    table: str | None = None  # the file, or file#sheet, with the labels, where a folder has several; or none
    unmarked: str | None = None  # the class of a row of zeros, in a table with a column for each class
    # Labels that are classes though they look like none; masks; or *.
    keep: list[str] = field(default_factory=list)
    descriptions: dict[str, str] = field(default_factory=dict)  # class: a phrase to read instead of its name
    levels: Any = (
        "auto"  # black and white in pictures of over 8 bits: auto, [black, white], or null for their own
    )

    labels: str | None = None  # a table that adds to and overrides the data's own labels

    @property
    def roots(self) -> list[str]:
        return [
            str(one) for one in (self.root if isinstance(self.root, list | tuple) else [self.root]) if one
        ]

    def __post_init__(self) -> None:
        require(1 <= self.size <= MAX_SIZE, "data.size", self.size, f"from 1 to {MAX_SIZE} pixels")
        require(self.layout in LAYOUTS, "data.layout", self.layout, f"one of {', '.join(LAYOUTS)}")
        require(
            self.fallback in (None, *FALLBACKS),
            "data.fallback",
            self.fallback,
            f"one of {', '.join(FALLBACKS)}",
        )
        if self.pattern is not None and self.layout not in ("auto", "names"):
            raise EvenmixError(
                f"data.pattern labels by file name, so leave it or data.layout={self.layout} out."
            )
        if unknown := self.columns.keys() - {"file", "label", "part"}:
            raise EvenmixError(f"data.columns takes file, label and part, not {min(unknown)}.")
        is_pair = (
            isinstance(self.levels, list)
            and [isinstance(one, int | float) for one in self.levels] == [True] * 2
        )
        is_valid = self.levels[0] < self.levels[1] if is_pair else self.levels in ("auto", "each", None)
        require(is_valid, "data.levels", self.levels, "auto, each, or black and white as [0,4095]")
        _check_fractions(self.split)


def _check_fractions(split: list[float]) -> None:
    """Whether a test fraction is needed depends on the pictures, so that is checked when they are split."""
    if len(split) not in (2, 3):
        raise EvenmixError(
            f"data.split is {split}. Give three fractions, for training, validation and test, such as "
            "[0.7,0.1,0.2]; two are enough only beside a test set."
        )
    if not (math.isclose(sum(split), 1, abs_tol=1e-6) and min(split) >= 0 and split[0] > 0):
        raise EvenmixError(
            f"data.split is {split}, which adds up to {sum(split):g}. The fractions must add up to 1, "
            "none may be negative, and the first, for training, must be above 0."
        )
