"""Precision against recall for one class, as the probability that flags a picture is lowered."""

from dataclasses import dataclass
from decimal import ROUND_DOWN, Context

import numpy as np

WANTED_RECALL = 0.95
CURVE_POINTS = 100


@dataclass(frozen=True)
class Tradeoff:
    curve: list[tuple[float, float]]  # (recall, precision), thinned out for drawing
    average_precision: float
    threshold: float  # the highest of three digits that reaches WANTED_RECALL
    false_alarms: int  # at that threshold
    others: int  # the pictures of other classes, which the false alarms are out of


def tradeoff(is_member: np.ndarray, probabilities: np.ndarray) -> Tradeoff:
    """Both are [pictures], and the class has at least one. A picture is flagged at or above the threshold."""
    members, others = np.sort(probabilities[is_member]), np.sort(probabilities[~is_member])
    thresholds = np.unique(members)[::-1]
    caught, false_alarms = (len(side) - np.searchsorted(side, thresholds) for side in (members, others))
    recall, precision = caught / len(members), caught / (caught + false_alarms)
    # Rounded down, because the threshold as printed has to catch the picture that set it.
    highest = float(thresholds[(recall >= WANTED_RECALL).argmax()])
    threshold = float(Context(prec=3, rounding=ROUND_DOWN).create_decimal(highest))
    drawn = np.unique(np.linspace(0, len(thresholds) - 1, CURVE_POINTS).round().astype(int))
    return Tradeoff(
        curve=list(zip(recall[drawn].tolist(), precision[drawn].tolist(), strict=True)),
        average_precision=float(np.diff(recall, prepend=0) @ precision),
        threshold=threshold,
        false_alarms=int((others >= np.float64(threshold)).sum()),
        others=len(others),
    )
