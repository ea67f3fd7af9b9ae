"""From pictures in any form to a stream of predictions."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from evenmix.data.pixels.decode import UnreadablePicture, read_picture
from evenmix.data.pixels.store import in_threads
from evenmix.data.sources.find import list_pictures
from evenmix.errors import EvenmixError
from evenmix.results.predictions import answer_names, confidence_in, own_answer

if TYPE_CHECKING:
    from evenmix.inference.portable import OnnxPredictor
    from evenmix.model.predictor import Predictor

    AnyPredictor = Predictor | OnnxPredictor

logger = logging.getLogger(__name__)

Picture = str | Path | Image.Image | np.ndarray


@dataclass(frozen=True, eq=False)
class Prediction:
    """For an unreadable picture `predicted` is None, the numbers are NaN and `error` says why."""

    path: str  # as it was given; `picture 3` for the fourth, if that was in memory
    predicted: str | None  # a class; `unfamiliar`; or `unsure` below the threshold
    confidence: float  # the probability of that class, or else of the likeliest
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


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise EvenmixError(f"The threshold is {threshold:g}. Give a probability from 0 to 1, such as 0.8.")


def predict(
    predictor: AnyPredictor, sources: Iterable[Source], threshold: float, always_answer: bool = False
) -> Iterator[Prediction]:
    """One prediction per source, in order. At most two batches of pictures are in memory."""
    classes, names = predictor.classes, answer_names(predictor.classes)
    count = unreadable = 0

    def decode(source: Source) -> np.ndarray:
        return read_picture(source.content, predictor.size, predictor.levels)

    def decoded_at_once(source: Source) -> Source:
        """The caller may reuse a picture in memory, as a video reader does its frame."""
        with suppress(UnreadablePicture):  # which the thread then meets too
            return source if isinstance(source.content, Path) else source._replace(content=decode(source))
        return source

    for batch in in_threads(decode, map(decoded_at_once, sources), predictor.batch_size):
        readable = [pixels for _, pixels in batch if isinstance(pixels, np.ndarray)]
        rows = zip(*predictor(np.stack(readable))[:2], strict=True) if readable else iter(())
        count, unreadable = count + len(batch), unreadable + len(batch) - len(readable)
        for (name, _), pixels in batch:
            if isinstance(pixels, UnreadablePicture):
                logger.warning(f"Cannot read {name}: {pixels}")
                yield Prediction(
                    name, None, np.nan, np.full(len(classes), np.nan), classes, error=str(pixels)
                )
            else:
                row, answer = next(rows)
                answer = row.argmax() if always_answer else answer
                # An alarm is never turned into `unsure`.
                is_alarm = not always_answer and predictor.normal not in (None, answer)
                is_unsure = row.max() < threshold and answer < len(classes) and not is_alarm
                predicted = own_answer("unsure", classes) if is_unsure else names[answer]
                yield Prediction(
                    name, predicted, confidence_in(row, len(row) if is_unsure else answer), row, classes
                )
    if unreadable and unreadable == count:
        raise EvenmixError(f"No picture could be read ({name}: {pixels}). Check what was given.")
    if unreadable:
        logger.warning(f"Unreadable, and so without a prediction: {unreadable:,} of {count:,}.")
