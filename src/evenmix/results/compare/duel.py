"""Two models side by side, on the test pictures that neither learnt from. They may be of different data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evenmix.console import counted, percent
from evenmix.data.groups.partitions import joined
from evenmix.data.pixels.decode import UnreadablePicture, read_picture
from evenmix.data.split_record import Entry, read_entries
from evenmix.data.stratify import TEST, TRAIN, VAL
from evenmix.errors import EvenmixError
from evenmix.results.compare.significance import margin_from_pictures
from evenmix.results.pages import THUMBNAIL_SIDE, embed_picture
from evenmix.results.predictions import read_predictions
from evenmix.run_folder import File, read_metrics, read_roots


class Tested(NamedTuple):
    name: str
    file: Path
    label: str
    answer: str  # the likeliest class
    group: int


class Case(NamedTuple):
    name: str
    file: Path
    label: str
    first: str
    second: str

    @property
    def thumbnail(self) -> str | None:
        with suppress(UnreadablePicture):
            return embed_picture(read_picture(self.file, THUMBNAIL_SIDE, None))
        return None


@dataclass(frozen=True)
class Duel:
    folders: Sequence[Path]
    cases: list[Case]
    notes: list[str]
    scores: tuple[float, float] = (0, 0)  # the mean recall of the classes among the cases
    margin: float | None = None  # of the difference

    @property
    def differing(self) -> list[Case]:
        return [case for case in self.cases if case.first != case.second]

    def in_words(self) -> list[str]:
        if self.margin is None:
            return ["These two runs have no test picture that neither learnt from.", *self.notes]
        (first, second), difference = self.scores, 100 * (self.scores[1] - self.scores[0])
        fixed, broken = (
            sum(case.label == getattr(case, side) for case in self.differing) for side in ("second", "first")
        )
        verdict = "shows no difference between the two models"
        if abs(second - first) > self.margin:
            verdict = f"shows that the {'second' if second > first else 'first'} model is better"
        return [
            f"On the {counted(len(self.cases), 'test picture')} that neither learnt from, the mean recall over "
            f"{counted(len({case.label for case in self.cases}), 'class', 'classes')} is {percent(first)} "
            "for the first, "
            f"{self.folders[0]}, and {percent(second)} for the second, {self.folders[1]}.",
            f"The difference of {difference:+z.1f} points, give or take {100 * self.margin:.1f}, {verdict}.",
            f"They differ on {len(self.differing):,}: only the first is right on {broken:,}, and only the "
            f"second on {fixed:,}.",
            *self.notes,
        ]


def duel(first: Path, second: Path) -> Duel:
    """Pictures are matched by content. One that only one run tested is shown to the other's model now."""
    folders, notes = (first, second), []
    entries = [read_entries(folder)[0] for folder in folders]
    tested = [_tested(folder, own) for folder, own in zip(folders, entries, strict=True)]
    answers = [{digest: one.answer for digest, one in own.items()} for own in tested]
    for side, folder in enumerate(folders):
        met = {one.digest for one in entries[side] if one.part in (TRAIN, VAL, TEST)}
        new = {digest: one for digest, one in tested[1 - side].items() if digest not in met}
        classes = set(read_metrics(folder)["classes"] if new else ())
        if unknown := [digest for digest, one in new.items() if one.label not in classes]:
            notes.append(
                f"Left out, since {folder} does not know their class: {counted(len(unknown), 'picture')}."
            )
        if new.keys() - unknown:
            from evenmix.results.compare.unseen import answer_unseen  # noqa: PLC0415 - no other comparison needs torch

            try:
                found = answer_unseen(folder, folders[1 - side], new.keys() - unknown)
            except EvenmixError as error:
                notes.append(
                    f"The test pictures of {folders[1 - side]} could not be shown to the other model: {error}"
                )
            else:
                answers[side] |= found
                if lost := len(new) - len(unknown) - len(found):
                    notes.append(
                        f"Left out, as gone or like what {folder} learnt from: {counted(lost, 'picture')}."
                    )
    both = [digest for digest in answers[0] if digest in answers[1]]
    shared = [digest for digest in both if len({own[digest].label for own in tested if digest in own}) == 1]
    if disputed := len(both) - len(shared):
        notes.append(f"Left out, since the runs label them differently: {counted(disputed, 'picture')}.")
    if not shared:
        return Duel(folders, [], notes)
    either = tested[0] | tested[1]
    cases = [Case(*either[digest][:3], answers[0][digest], answers[1][digest]) for digest in shared]
    labels = np.unique([case.label for case in cases], return_inverse=True)[1]
    groups = joined(*(np.array([own[one].group if one in own else -1 for one in shared]) for own in tested))
    right = np.array([[case.first == case.label, case.second == case.label] for case in cases], float).T
    one, other = (float((np.bincount(labels, row) / np.bincount(labels)).mean()) for row in right)
    return Duel(
        folders,
        cases,
        notes,
        (one, other),
        margin_from_pictures(right[1:] - right[:1], labels, 1, groups=groups),
    )


def _tested(run: Path, entries: list[Entry]) -> dict[str, Tested]:
    """By digest."""
    trained = {one.group for one in entries if one.part == TRAIN} - {-1}  # given parts may share groups
    by_name = {one.name: one for one in entries if one.part == TEST and one.group not in trained}
    if not by_name:
        return {}
    root, rows = (read_roots(run) or [run])[-1], zip(*read_predictions(run / File.PREDICTIONS), strict=True)
    return {
        by_name[name].digest: Tested(name, root / name, label, answer, by_name[name].group)
        for name, label, answer in rows
        if name in by_name
    }
