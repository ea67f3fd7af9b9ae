"""The `data.*` settings."""

from dataclasses import dataclass, field


@dataclass
class DataOptions:
    root: str | None = None  # a folder, label table, archive or URL
    test: str | None = None  # a separate test set, in any form that `root` takes
    fallback: str | None = None  # the set used without `root`: weather, food or synthetic
    layout: str = "auto"
    pattern: str | None = None  # regular expression whose first group is the label in a file name
    group: str | None = None  # regular expression on the path, or a table's column
    merge: dict[str, list[str]] = field(default_factory=dict)  # new class: the classes that it replaces
    exclude: list[str] = field(default_factory=list)
    size: int = 224  # pixels
    split: list[float] = field(default_factory=lambda: [0.7, 0.1, 0.2])
    shuffle: bool = True
    split_from: str | None = None  # a run folder whose pictures keep their parts
    pictures: str | None = None  # the folder or archive of a table's pictures, if they are not beside it
    columns: dict[str, str] = field(default_factory=dict)  # file, label or part: its heading in a table
