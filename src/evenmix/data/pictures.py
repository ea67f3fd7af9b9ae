"""From the `data.*` settings to decoded, audited pictures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evenmix.data.audit import Audit
from evenmix.data.cache import Rows


@dataclass(frozen=True, eq=False)
class PictureSet:
    """The readable pictures of `data.root` in name order, then those of `data.test`."""

    names: list[str]  # relative to their data root, with forward slashes
    files: list[Path]
    roots: list[Path]  # of data.root, then of data.test if there is one
    classes: list[str]
    labels: np.ndarray  # int64 [n], into `classes`
    given_parts: list[str | None]  # train, val or test where the source or data.test says so
    groups: np.ndarray  # int64 [n], dense: duplicates, near duplicates and data.group share one
    digests: list[str]  # of each file's bytes
    pixels: Rows  # pixels[indices] is uint8 [n, size, size, 3]
    audit: Audit

    def __len__(self) -> int:
        return len(self.names)
