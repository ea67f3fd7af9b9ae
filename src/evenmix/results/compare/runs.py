"""Finding run folders and reading what a comparison needs. Nothing in them is imported or run."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenmix.console import as_typed
from evenmix.data.split_record import read_entries
from evenmix.data.stratify import TEST
from evenmix.errors import EvenmixError
from evenmix.formats import flatten
from evenmix.results.predictions import read_predictions
from evenmix.run_folder import File, is_finished, is_run, read_config, read_metrics

USUAL_LEVELS = [("data.levels", "auto"), ("data.levels", "each")]  # of today's runs, and of earlier ones
PART_NAMES = {"test": "test", "val": "validation"}
NOT_PART_OF_A_SETTING = {"seed", "checkpoint", "command", "logger"}
DIFFER_BY_RELEASE = {"data.keep", "model.embeddings"}  # earlier runs have other defaults for these


@dataclass(frozen=True)
class ScoredRun:
    """A finished run, as scored on one part."""

    folder: Path
    config: dict[str, str]  # the setting, by the names of the command line: `balance`, `data.size`
    seed: int
    balanced_accuracy: float
    accuracy: float
    data_digest: str
    part_digest: str
    part_counts: list[int]  # pictures of each class that has any
    training_pictures: int
    kept_step: int | None  # the one whose weights validation preferred, if it chose
    group_size: float  # how many of the part's pictures are worth one, where their groups are not stored
    groups: dict[str, int]  # by path; kept for the test part alone, as the outcomes are
    seen: int  # test pictures with a look-alike in training
    outcomes: dict[tuple[str, str], bool]  # (path, label): was it right? Kept for the test part alone


@dataclass(frozen=True)
class LeftOut:
    folder: Path
    state: str
    reason: str
    config: dict[str, str]  # empty where it cannot be read


def find_run_folders(places: Sequence[Path]) -> list[Path]:
    """Each run once, in the order given, and a sweep's jobs in the order in which they were launched."""
    found: dict[Path, Path] = {}
    for place in places:
        folders = list(_search(place))
        if not folders:
            raise EvenmixError(f"There is no run in {place}. Name the folder of a run or of a sweep.")
        for folder in folders:
            found.setdefault(folder.resolve(), folder)
    return list(found.values())


def _search(place: Path) -> Iterator[Path]:
    seen = set()  # links may lead in a circle
    for name, children, _ in os.walk(place, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen:
            children.clear()
        elif is_run(folder):
            children.clear()
            yield folder
        else:
            children[:] = sorted((child for child in children if child[0] != "."), key=_natural_order)
        seen.add(folder.resolve())


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def read_run(folder: Path, part: str) -> ScoredRun | LeftOut:
    config: dict[str, str] = {}
    finished, failed = is_finished(folder), (folder / File.ERROR).exists()
    if (
        finished
        and (folder / File.REPORT).exists()
        and not (folder / File.CONFIG).exists()
        and not (folder / File.MODEL).exists()
    ):
        return LeftOut(
            folder, "not a run", "It is an evaluation. Name the folder of the run that was trained.", config
        )
    try:
        config = _setting(read_config(folder))
    except (EvenmixError, RecursionError) as error:
        if finished or not failed:
            return LeftOut(folder, "damaged", str(error), config)
    try:
        if finished:
            return _read_scores(folder, part, config)
        if failed:
            message = (folder / File.ERROR).read_text(encoding="utf-8", errors="replace")
            return LeftOut(folder, "failed", " ".join(message.split()), config)
    except (EvenmixError, OSError) as error:
        return LeftOut(folder, "damaged", str(error), config)
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        return LeftOut(folder, "damaged", f"metrics.json is not as a run writes it ({error!r}).", config)
    return LeftOut(folder, "unfinished", "It is still running, or was stopped and can be resumed.", config)


def _read_scores(folder: Path, part: str, config: dict[str, str]) -> ScoredRun | LeftOut:
    metrics = read_metrics(folder)
    scores = metrics[part]
    if scores is None:
        fix = " It was cross-validated: train it with folds=null." if metrics.get("folds") else ""
        return LeftOut(folder, "not scored", f"It has no {PART_NAMES[part]} part.{fix}", config)
    if scores["balanced_accuracy"] is None:
        lack = "lacks a class" if metrics.get("only_random") else "holds one class only"
        return LeftOut(folder, "not scored", f"Its {PART_NAMES[part]} part {lack}.", config)
    if not (0 <= scores["balanced_accuracy"] <= 1 and 0 <= scores["accuracy"] <= 1):
        raise ValueError("a score is not a fraction")
    outcomes, groups = {}, {}
    if part == "test":
        names, labels, predicted = read_predictions(folder / File.PREDICTIONS)
        if len(names) != scores["pictures"]:
            reason = f"predictions.csv holds {len(names)} of the {scores['pictures']} test pictures."
            return LeftOut(folder, "damaged", reason, config)
        outcomes = {  # interned, so that a sweep holds each name once
            (sys.intern(name), sys.intern(label)): label == guess
            for name, label, guess in zip(names, labels, predicted, strict=True)
        }
        if (folder / File.SPLIT_RECORD).exists():
            tested = (one for one in read_entries(folder)[0] if one.part == TEST and one.group >= 0)
            groups = {sys.intern(one.name): one.group for one in tested}
    return ScoredRun(
        folder=folder,
        config=config,
        seed=int(metrics["seed"]),
        balanced_accuracy=scores["balanced_accuracy"],
        accuracy=scores["accuracy"],
        data_digest=str(metrics["digests"]["pictures"]),
        part_digest=str(metrics["digests"][part]),
        part_counts=[int(count) for count in metrics["counts"][part].values() if count],
        training_pictures=sum(metrics["counts"]["train"].values()),
        kept_step=metrics.get("kept_step"),
        group_size=1 if groups else scores["pictures"] / scores.get("groups", scores["pictures"]),
        groups=groups,
        seen=metrics.get("test_seen", 0),
        outcomes=outcomes,
    )


def _setting(config: dict[str, Any]) -> dict[str, str]:
    return {
        key.removesuffix(".name") if key.count(".") == 1 else key: as_typed(value)
        for key, value in flatten(config)
        if key.partition(".")[0] not in NOT_PART_OF_A_SETTING
        and key not in DIFFER_BY_RELEASE
        and (key, value) not in USUAL_LEVELS
    }
