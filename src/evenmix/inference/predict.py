"""`evenmix predict`: predictions as lines to read, as CSV, and as folders of copies."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, cast

from rich.cells import cell_len, set_cell_size

from evenmix.console import counted, listed, printable, progress_bar, shortened
from evenmix.errors import EvenmixError
from evenmix.files import print_csv, user_path, write_csv
from evenmix.inference.answers import Prediction, check_threshold, list_sources, predict
from evenmix.inference.class_folders import ClassFolders
from evenmix.results.predictions import (
    DECIMALS,
    answer_names,
    own_answer,
    prediction_header,
    probability_cells,
)
from evenmix.run_folder import check_output

if TYPE_CHECKING:
    from evenmix.inference.answers import AnyPredictor

logger = logging.getLogger(__name__)


def predict_command(
    load: Callable[[], AnyPredictor],
    pictures: Sequence[str],
    *,
    output: Path | None,
    top_k: int | None,
    threshold: float,
    copy_to: Path | None,
    always_answer: bool,
) -> None:
    """`load` is called last, so that a mistake need not wait for torch."""
    check_threshold(threshold)
    if top_k is not None and top_k < 1:
        raise EvenmixError(f"--top-k is {top_k}. Give 1 or more.")
    if output:
        check_output(output, ".csv")
    sources = list(list_sources(pictures))

    is_among_pictures = False
    if copy_to and (copies := copy_to.resolve()):
        is_among_pictures = any(user_path(one).resolve() in copies.parents for one in pictures)
        if is_among_pictures:  # those of an earlier command are no new pictures
            sources = [one for one in sources if copies not in Path(str(one.content)).parents]
    predictor = load()
    classes = predictor.classes
    answers = [*answer_names(classes), own_answer("unsure", classes)]
    folders = ClassFolders(copy_to, answers, is_among_pictures) if copy_to else None
    to_reader = output is None and sys.stdout.isatty()
    tally: Counter[str] = Counter()
    bar = progress_bar(passing=True)
    bar.disable |= to_reader  # the lines themselves show the progress
    task = bar.add_task("Predicting", total=len(sources))

    def predictions() -> Iterator[Prediction]:
        for source, prediction in zip(
            sources, predict(predictor, sources, threshold, always_answer), strict=True
        ):
            bar.advance(task)
            if prediction.predicted is not None:
                tally[prediction.predicted] += 1
                if folders and isinstance(source.content, Path):
                    folders.add(source.content, prediction.predicted)
                yield prediction

    with bar:
        if to_reader:
            _show(predictions(), answers, top_k)
        else:
            _write(predictions(), classes, top_k, output)
    if len(sources) > 1:
        counts = [f"{shortened(answer)} {count:,}" for answer, count in tally.most_common()]
        logger.info(f"{counted(tally.total(), 'picture')}: {listed(counts)}.")
    for what, place in (("predictions", output), ("copies", copy_to)):
        if place:
            logger.info(f"The {what} are in {place}")


def _show(predictions: Iterable[Prediction], answers: Sequence[str], top_k: int | None) -> None:
    width = max(cell_len(shortened(answer)) for answer in answers)
    for prediction in predictions:
        answer = set_cell_size(shortened(str(prediction.predicted)), width)
        line = f"{answer} {prediction.confidence:>6.1%}  {printable(prediction.path)}"
        others = [
            f"{shortened(name)} {probability:.1%}"
            for name, probability in prediction.top(top_k or 1).items()
            if name != prediction.predicted
        ]
        print(f"{line}  ({', '.join(others)})" if others else line)


def _write(
    predictions: Iterable[Prediction], classes: Sequence[str], top_k: int | None, output: Path | None
) -> None:
    header = prediction_header(classes, labelled=False)
    if top_k:
        ranks = range(1, min(top_k, len(classes)) + 1)
        header[-len(classes) :] = [f"{word}_{rank}" for rank in ranks for word in ("class", "probability")]

    def row(prediction: Prediction) -> list[object]:
        confidence, *rest = cast(
            list[object], probability_cells(prediction.confidence, prediction.probabilities)
        )
        if top_k:
            rest = [
                *chain(*((name, round(value, DECIMALS)) for name, value in prediction.top(top_k).items()))
            ]
        return [prediction.path, prediction.predicted, confidence, *rest]

    if output:
        write_csv(output, header, map(row, predictions))
    else:
        print_csv(header, map(row, predictions))
