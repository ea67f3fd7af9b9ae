"""Bringing samples of more than 8 bits down to 8, by the levels that are black and white.

Levels are a pair for a whole set, so that brightness can tell classes apart. With None, a picture gets its own.
EACH is the rule of the models that evenmix 0.3 and earlier saved: a picture's own, by its extreme samples.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

EACH: Literal["each"] = "each"
NO_DATA_VALUES = 3  # that a picture may have, at each end of its range
Levels = Sequence[float] | Literal["each"] | None


def to_eight_bits(samples: np.ndarray, levels: Levels) -> np.ndarray:
    is_float = samples.dtype.kind in "fb"
    if isinstance(levels, str):
        values = np.nan_to_num(samples.astype(np.float32), posinf=0, neginf=0)
        return _scaled(values, *_own_levels(float(values.min()), float(values.max()), is_float))
    # Floats from 0 to 1 and a sensor's counts have no common scale.
    if (
        levels is None
        or (levels[1] <= 2 and not is_float)
        or (levels[1] >= 255 and is_float and value_range(samples)[1] <= 1)
    ):
        low, high = np.nan_to_num(value_range(samples))
        levels = _own_levels(low, high, is_float)
    return _scaled(
        np.nan_to_num(samples.astype(np.float32), nan=levels[0], posinf=levels[1], neginf=levels[0]), *levels
    )


def value_range(samples: np.ndarray) -> tuple[float, float]:
    """The darkest and brightest values but for hot pixels and no-data values. NaN if there are none."""
    values = samples.astype(np.float32)
    values[~np.isfinite(values) | (np.abs(values) > 1e30)] = np.nan
    if np.isnan(values).all():
        return math.nan, math.nan
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) > 2 * NO_DATA_VALUES + 1:  # such as -9999: a few values, far from all others
        low, high = distinct[NO_DATA_VALUES], distinct[-NO_DATA_VALUES - 1]
        values[(values < low - 2 * (high - low)) | (values > high + 2 * (high - low))] = np.nan
    # What does not fill two by two pixels is a fault of the sensor.
    blocks = np.stack([values[:-1, :-1], values[1:, :-1], values[:-1, 1:], values[1:, 1:]])
    darkest, brightest = blocks.max(axis=0), blocks.min(axis=0)
    if np.isnan(darkest).all() or np.nanmin(darkest) >= np.nanmax(brightest):
        return float(np.nanmin(values)), float(np.nanmax(values))
    return float(np.nanmin(darkest)), float(np.nanmax(brightest))


def levels_of_set(ranges: np.ndarray) -> list[float]:
    """From each picture's `value_range`, [n, 2]. They are round numbers, which a few more pictures do not move."""
    ranges = (
        ranges[ranges[:, 0] < ranges[:, 1]] if (ranges[:, 0] < ranges[:, 1]).any() else np.nan_to_num(ranges)
    )
    low, high = (
        np.quantile(ranges[:, 0], 0.01, method="higher"),
        np.quantile(ranges[:, 1], 0.99, method="lower"),
    )
    if 0 < high / 2 >= low >= -high / 20 or low == high:
        white = 2.0 ** math.ceil(math.log2(abs(high) or 1) - 0.02)
        return [0.0, white - (white >= 256)]
    step = 2.0 ** math.ceil(math.log2(high - low)) / 8  # as in heights or temperatures, zero is no black
    return [math.floor(low / step) * step, math.ceil(high / step) * step]


def _own_levels(low: float, high: float, is_float: bool) -> tuple[float, float]:
    """Sensors put 10, 12 or 14 bits in 16-bit files, so white is the top of the least even depth used."""
    if low < 0:
        return low, max(high, low + 1e-6)
    if high < 256 and is_float:
        return 0, 1 if high < 2 else 255
    return 0, 4 ** max((int(high).bit_length() + 1) // 2, 1) - 1


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    return np.rint((values.clip(black, white) - black) * (255 / (white - black))).astype(np.uint8)
