"""Everything that the figures and the report of one run or evaluation are made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evenmix.data.pictures import PictureSet


@dataclass(frozen=True)
class Predictions:
    indices: np.ndarray  # [n], into the PictureSet
    probabilities: np.ndarray  # [n, classes]


@dataclass(frozen=True)
class MixedSamples:
    pixels: np.ndarray  # uint8 [n, side, side, 3]
    shares: np.ndarray  # [n, classes], the soft labels


@dataclass(frozen=True)
class Findings:
    pictures: PictureSet
    test: Predictions
    metrics: dict[str, Any]  # the content of metrics.json
    # (uint8 [n, side, side, 3], class indices [n]) -> evidence for that class, [n, height, width]
    activation_maps: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    out_of_fold: Predictions | None = None  # for training pictures, each by a head that did not see it
    history: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # curve: (step, value)
    mixed: MixedSamples | None = None
