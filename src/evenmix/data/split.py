"""Stratified splits that keep every group in one part."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Split:
    """Ascending int64 indices into a PictureSet. A picture left out because it would leak is in none."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
