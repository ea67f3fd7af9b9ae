"""TensorBoard's files. Training and validation are runs of their own under one tag, so they share a chart."""

import io
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from torch.utils.tensorboard import RecordWriter, summary

from evenmix.storage import append_bytes, write_bytes
from evenmix.training.folder import without_secrets

# SummaryWriter would write from a thread, where a full disk ends in a traceback, and to a new file on resuming.
EVENTS = "events.out.tfevents.evenmix"


class CurveWriter:
    """Its first write to each file replaces what a stopped run left there."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._written: dict[str, int] = {}  # points, per curve
        self._started: set[Path] = set()

    def write_new_points(self, curves: Mapping[str, list[tuple[int, float]]]) -> None:
        for name, points in curves.items():
            if new := points[self._written.get(name, 0) :]:
                tag, _, part = name.partition("/")
                path = self.folder / (part or "train") / EVENTS
                records = _records((step, summary.scalar(tag, value)) for step, value in new)
                (append_bytes if path in self._started else write_bytes)(path, records)
                self._written[name] = len(points)
                self._started.add(path)


def write_outcome(
    folder: Path, settings: Mapping[str, Any], scores: Mapping[str, float], mixed: np.ndarray | None
) -> None:
    """The hyperparameters with the final scores, and mixed pictures, uint8 [n, side, side, 3]."""
    plain = {
        key: value if isinstance(value, int | float) else without_secrets(str(value))
        for key, value in settings.items()
    }
    summaries = [*summary.hparams(plain, dict(scores)), *(summary.scalar(*score) for score in scores.items())]
    if mixed is not None:
        summaries.append(summary.image("mixed_pictures", mixed, dataformats="NHWC"))
    write_bytes(folder / EVENTS, _records((0, one) for one in summaries))


def _records(summaries: Iterable[tuple[int, Any]]) -> bytes:
    content = io.BytesIO()
    for step, one in summaries:
        RecordWriter(content).write(Event(wall_time=time.time(), step=step, summary=one).SerializeToString())
    return content.getvalue()
