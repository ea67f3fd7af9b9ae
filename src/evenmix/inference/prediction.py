"""From pictures in any form to a stream of predictions."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from evenmix.data.decode import UnreadablePicture, read_picture
from evenmix.data.reading import MAX_THREADS
from evenmix.data.sources import list_pictures
from evenmix.errors import EvenmixError

if TYPE_CHECKING:
    from evenmix.inference.predictor import Predictor

logger = logging.getLogger(__name__)

Picture = str | Path | Image.Image | np.ndarray


@dataclass(frozen=True, eq=False)
class Prediction:
    """For an unreadable picture `predicted` is None, the numbers are NaN and `error` says why."""

    path: str  # as it was given; `picture 3` for the fourth, if that was in memory
    predicted: str | None  # the likeliest class, or `unsure` below the threshold
    confidence: float  # the likeliest class's probability
    probabilities: np.ndarray = field(repr=False)  # float32, in the order of `classes`
    classes: Sequence[str] = field(repr=False)
    error: str | None = None

    def top(self, k: int | None = None) -> dict[str, float]:
        """The `k` likeliest classes, or all of them, with their probabilities, likeliest first."""
        order = np.argsort(-self.probabilities, kind="stable")[:k]
        return {self.classes[index]: float(self.probabilities[index]) for index in order}


class Source(NamedTuple):
    name: str
    content: Path | Image.Image | np.ndarray


def list_sources(pictures: Picture | Iterable[Picture]) -> Iterator[Source]:
    """A source for each picture, with folders and archives opened up."""
    if not isinstance(pictures, Iterable) or isinstance(pictures, str) or _is_in_memory(pictures):
        pictures = [pictures]  # type: ignore[list-item]
    for position, picture in enumerate(pictures):
        if isinstance(picture, str | Path):
            yield from map(Source._make, list_pictures(picture))
        elif _is_in_memory(picture):
            yield Source(f"picture {position}", picture)
        else:
            raise EvenmixError(
                f"A picture is a path, a PIL image or a NumPy array [height, width, 3], not this "
                f"{type(picture).__name__}. Convert it to one of those."
            )


def _is_in_memory(picture: object) -> bool:
    if isinstance(picture, np.ndarray):
        return picture.dtype.kind in "biuf" and picture.ndim < 4
    return isinstance(picture, Image.Image)


def unsure_name(classes: Sequence[str]) -> str:
    """`unsure`, in as many brackets as it takes to differ from every class."""
    name = "unsure"
    while name in classes:
        name = f"({name})"
    return name


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise EvenmixError(f"The threshold is {threshold:g}. Give a probability from 0 to 1, such as 0.8.")


def predict(predictor: "Predictor", sources: Iterable[Source], threshold: float) -> Iterator[Prediction]:
    """One prediction per source, in order. At most two batches of pictures are in memory."""
    classes, unsure = predictor.classes, unsure_name(predictor.classes)
    count = unreadable = 0
    for batch in _decoded_batches(iter(sources), predictor.size, predictor.batch_size):
        readable = [pixels for _, pixels in batch if isinstance(pixels, np.ndarray)]
        rows = iter(predictor.probabilities(np.stack(readable)) if readable else ())
        count, unreadable = count + len(batch), unreadable + len(batch) - len(readable)
        for name, pixels in batch:
            if isinstance(pixels, str):
                logger.warning(f"Cannot read {name}: {pixels}")
                yield Prediction(name, None, np.nan, np.full(len(classes), np.nan), classes, error=pixels)
            else:
                row = next(rows)
                confidence = float(row.max())
                predicted = unsure if confidence < threshold else classes[row.argmax()]
                yield Prediction(name, predicted, confidence, row, classes)
    if unreadable and unreadable == count:
        raise EvenmixError(f"No picture could be read ({name}: {pixels}). Check what was given.")
    if unreadable:
        logger.warning(f"Unreadable, and so without a prediction: {unreadable:,} of {count:,}.")


def _decoded_batches(
    sources: Iterator[Source], size: int, batch_size: int
) -> Iterator[list[tuple[str, np.ndarray | str]]]:
    """Names, each with its pixels or the reason for having none. Threads decode one batch ahead."""

    def decode(source: Source) -> np.ndarray | str:
        try:
            return read_picture(source.content, size)
        except UnreadablePicture as error:
            return str(error)

    def start(source: Source) -> tuple[str, Future[np.ndarray | str]]:
        future = pool.submit(decode, source)
        if not isinstance(source.content, Path):  # the caller may reuse it, as a video reader does its frame
            future.result()
        return source.name, future

    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS))
    try:
        ahead = list(map(start, islice(sources, batch_size)))
        while ahead:
            batch, ahead = ahead, list(map(start, islice(sources, batch_size)))
            yield [(name, future.result()) for name, future in batch]
    finally:
        pool.shutdown(cancel_futures=True)
