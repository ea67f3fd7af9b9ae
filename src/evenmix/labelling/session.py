"""One set of pictures while it is labelled: what to show, and what each answer changes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from evenmix.data.groups.grouping import group_pictures
from evenmix.data.pictures import inspect_pictures
from evenmix.data.sources.gather import data_places
from evenmix.data.sources.naming import folded, spelling
from evenmix.data.sources.reading import CHECKED, CHOSEN, NO_LABEL, RANDOM, SKIPPED
from evenmix.data.split import earlier_record
from evenmix.data.stratify import TEST, in_turns
from evenmix.errors import EvenmixError
from evenmix.hardware import choose_hardware
from evenmix.labelling.choosing import choose, doubt_in, most_like, places_of
from evenmix.labelling.embeddings import Embedder
from evenmix.labelling.learner import Learner
from evenmix.labelling.progress import learning_curve
from evenmix.labelling.request import Request, class_name
from evenmix.labelling.table import LabelTable, Mark

RANDOM_SHARE = 0.2  # of the groups, and of the pictures shown
MAX_EXAMPLES = 200  # of a class, and of the others, that "more like this" measures against


class Card(NamedTuple):
    picture: int
    guess: str | None = None  # never for a picture of the random share


@dataclass(frozen=True, eq=False)
class State:
    """The labels at one moment. Each array is [pictures]."""

    classes: list[str]
    labels: np.ndarray  # into `classes`; -1 for none
    is_open: np.ndarray  # neither labelled nor skipped
    is_reserved: np.ndarray  # for the random share, with all of its group
    picked: np.ndarray
    train: np.ndarray  # the pictures that the head learns from, in the order of labelling


class Session:
    def __init__(self, request: Request) -> None:
        hardware = choose_hardware(request.device)
        self.pictures = pictures = inspect_pictures(
            request.gathered, request.data, weights=request.model.weights
        )
        if not len(pictures):
            raise EvenmixError(f"{pictures.audit.obstacle}. evenmix audit gives the reasons.")
        roots = dict(
            zip(data_places(request.data), (one.root for one in request.gathered.listings), strict=True)
        )
        self.table = LabelTable(request.table, pictures, roots, request.data)
        self._named, self._descriptions = list(request.classes), request.data.descriptions
        self._embedder = Embedder(request.model, request.data.size, hardware)
        self._embeddings = self._embedder.of_pictures(pictures)
        # A patient or a folder may be one group, and still hold many pictures that are worth a label.
        self._lookalikes = (
            group_pictures(replace(pictures.signatures, ids={})).groups
            if pictures.audit.sources
            else pictures.groups
        )
        # Random, and the same at each start.
        self._order = np.argsort(pictures.signatures.digests, kind="stable")
        self._places = places_of(self._embeddings, self._order)
        self._is_tested = np.array([part == "test" for part in pictures.given_parts])
        if request.data.split_from and (record := earlier_record(pictures, request.data)).folds.max() < 0:
            self._is_tested |= record.parts == TEST
        self._confirmed: set[int] = set()  # labels that the user has looked at twice
        # A large group would come early in `_order`, so each takes its turn from other digits of its digest.
        groups, first = np.unique(pictures.groups[self._order], return_index=True)
        self._draws = groups[np.argsort([pictures.digests[one][16:] for one in self._order[first]])]
        self._fit = lru_cache(maxsize=32)(self._fit_anew)

    def state(self) -> State:
        marks, own, groups = self.table.marks, self.pictures.classes, self.pictures.groups
        marked = np.fromiter(marks, np.int64, len(marks))
        is_own = np.ones(len(groups), bool)
        is_own[marked[[bool(mark.label) for mark in marks.values()]]] = False
        used = {mark.label for mark in marks.values()} | {
            own[one] for one in np.unique(self.pictures.labels[is_own])
        }
        spelt = {spelling(name): name for name in sorted(used - {NO_LABEL})}  # as the data has them
        classes = [*({spelling(name): name for name in self._named} | spelt).values()]
        place = {spelling(name): number for number, name in enumerate(classes)}
        number = {name: place[spelling(name)] for name in used - {NO_LABEL}}
        labels, picked = (
            np.array([number.get(name, -1) for name in own])[self.pictures.labels],
            np.full(len(groups), "", "U7"),
        )
        labels[marked] = np.where(
            is_own[marked], labels[marked], [number.get(mark.label, -1) for mark in marks.values()]
        )
        picked[marked] = [mark.picked for mark in marks.values()]

        is_reserved = np.zeros(len(self._draws), bool)
        is_reserved[self._draws[: round(RANDOM_SHARE * len(self._draws))]] = True
        is_reserved[groups[(labels >= 0) & (picked != RANDOM)]] = False
        is_reserved[groups[picked == RANDOM]] = True
        in_order = np.concatenate(
            [self._order[picked[self._order] != CHOSEN], marked[picked[marked] == CHOSEN]]
        )
        train = in_order[((labels >= 0) & ~is_reserved[groups] & ~self._is_tested)[in_order]]
        return State(classes, labels, (labels < 0) & (picked != SKIPPED), is_reserved[groups], picked, train)

    def next_cards(self, count: int) -> list[Card]:
        """Those drawn at random, then the chosen ones, sorted by their guess."""
        state = self.state()
        drawn, shown = (
            ((state.picked == RANDOM) & ~state.is_open).sum(),
            np.isin(state.picked, (RANDOM, CHOSEN)).sum(),
        )
        wanted = int(
            np.clip(round(RANDOM_SHARE * (shown + count)) - drawn, 0, math.ceil(2 * RANDOM_SHARE * count))
        )
        by_draw = self._order[
            np.argsort(np.argsort(self._draws)[self.pictures.groups[self._order]], kind="stable")
        ]
        random = self._open_in_turns(state, by_draw[state.is_reserved[by_draw]], self.pictures.groups)
        wanted = min(wanted, len(random))
        candidates, learner = self._candidates(state, count - wanted), self._learner(state)
        doubts = np.ones(len(state.labels), np.float32)
        if (probabilities := learner.probabilities(self._embeddings)) is not None:
            doubts = doubt_in(
                probabilities, np.bincount(state.labels[state.train], minlength=len(state.classes))
            )
        chosen = choose(self._places, doubts, candidates, state.train, count - wanted)
        cards = sorted(self._guessed(state, learner, chosen), key=lambda card: card.guess or "")
        return [*map(Card, random[: count - len(cards)].tolist()), *cards]

    def cards_like(self, count: int, picture: int | None, name: str | None) -> list[Card]:
        """Like one picture and the others of its class, or like a class: by its name, if it has no picture yet."""
        state = self.state()
        if picture is not None and state.labels[picture] >= 0:
            name = state.classes[state.labels[picture]]
        label = state.classes.index(name) if name in state.classes else -1
        is_own, learner = state.labels[state.train] == label, self._learner(state)
        examples = [*state.train[is_own][-MAX_EXAMPLES:], *([] if picture is None else [picture])]
        if examples:
            others = state.train[~is_own][-MAX_EXAMPLES:] if label >= 0 else []
            scores = most_like(self._embeddings, self._embeddings[examples], self._embeddings[others])
        elif label >= 0 and learner.names.any():
            scores = (self._embeddings @ learner.names[label]).numpy()
        else:
            raise EvenmixError("Label one picture of that class first.")
        candidates = np.setdiff1d(self._candidates(state, count + 1), examples)
        return self._guessed(state, learner, candidates[np.argsort(-scores[candidates])[:count]])

    def suspect_cards(self, count: int) -> list[Card]:
        """Never of the pictures that give scores: correcting only those that the model disputes would flatter it."""
        state = self.state()
        if (probabilities := self._learner(state).held_out(self._embeddings)) is None:
            return []
        train, labels = state.train, state.labels[state.train]
        guesses, belief = probabilities[train].argmax(axis=1), probabilities[train, labels]
        is_disputed = (
            (guesses != labels) & (state.picked[train] != CHECKED) & (np.bincount(labels)[labels] > 1)
        )
        is_disputed &= ~np.isin(train, list(self._confirmed))
        rows = np.flatnonzero(is_disputed)[np.argsort(belief[is_disputed])[:count]]
        return [Card(int(train[row]), state.classes[guesses[row]]) for row in rows]

    def curve(self) -> dict[str, Any]:
        state = self.state()
        tested = np.flatnonzero((state.picked == RANDOM) & (state.labels >= 0))

        def guess(size: int) -> np.ndarray:
            return self._learner(state, size).guesses(self._embeddings[tested])

        return learning_curve(
            guess, len(state.train), state.labels[tested], self.pictures.groups[tested], state.classes
        )

    def mark(self, picture: int, label: str | None, state: State) -> Mark:
        """What the table should say after this answer. No label is a skip."""
        if label is not None and label not in state.classes:
            raise EvenmixError(f"There is no class {label} any more. Reload the page.")
        if label is None:
            return Mark(NO_LABEL, SKIPPED)
        if state.picked[picture] in (RANDOM, CHOSEN):
            return Mark(label, str(state.picked[picture]))
        return Mark(
            label, RANDOM if state.is_reserved[picture] else CHOSEN if state.labels[picture] < 0 else CHECKED
        )

    def change(self, changes: Mapping[int, tuple[Mark | None, Mark | None]]) -> None:
        """For each picture, the mark that the user saw and the new one."""
        with self.table.current() as marks:
            if any(marks.get(picture) != seen for picture, (seen, _) in changes.items()):
                raise EvenmixError(
                    "That picture got a label in another window, which is kept. Reload the page."
                )
            self._named = self.state().classes  # a class outlives its last label, and keeps its key
            self.table.save({picture: new for picture, (_, new) in changes.items()})
        self._confirmed |= {picture for picture, (seen, new) in changes.items() if seen == new}

    def add_class(self, typed: str) -> None:
        self._named = [*(classes := self.state().classes), self._new_name(typed, classes)]

    def rename_class(self, old: str, typed: str) -> None:
        with self.table.current() as marks:
            state = self.state()
            if old not in state.classes:
                raise EvenmixError(f"There is no class {old} any more. Reload the page.")
            new = self._new_name(typed, [name for name in state.classes if name != old])
            members = np.flatnonzero(state.labels == state.classes.index(old)).tolist()
            self.table.save({one: marks.get(one, Mark(old, ""))._replace(label=new) for one in members})
            self._named = [new if name == old else name for name in state.classes]

    def _new_name(self, typed: str, taken: Sequence[str]) -> str:
        if not (name := class_name(typed)) or folded(name) in map(folded, taken):
            raise EvenmixError(f"There is a class {name} already." if name else "Type a name for the class.")
        return name

    def _candidates(self, state: State, count: int) -> np.ndarray:
        """One picture of each set of look-alikes that has no label yet. Further ones, only if those are too few."""
        ranked = self._open_in_turns(state, self._order[~state.is_reserved[self._order]], self._lookalikes)
        fresh = np.setdiff1d(self._lookalikes[ranked], self._lookalikes[~state.is_open])
        return ranked[
            : len(fresh) if len(fresh) >= count else max(count, len(np.unique(self._lookalikes[ranked])))
        ]

    def _open_in_turns(self, state: State, pictures: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The open ones of `pictures`, those of the least shown groups first."""
        pictures = pictures[np.argsort(state.is_open[pictures], kind="stable")]
        ranked = in_turns(pictures, groups[pictures])
        return ranked[state.is_open[ranked]]

    def _guessed(self, state: State, learner: Learner, pictures: np.ndarray) -> list[Card]:
        guesses = learner.guesses(self._embeddings[pictures]).tolist()
        return [
            Card(one, state.classes[guess] if guess >= 0 else None)
            for one, guess in zip(pictures.tolist(), guesses, strict=True)
        ]

    def _learner(self, state: State, size: int | None = None) -> Learner:
        train = state.train[:size]
        return self._fit(tuple(state.classes), np.stack([train, state.labels[train]]).tobytes())

    def _fit_anew(self, classes: tuple[str, ...], content: bytes) -> Learner:
        train, labels = np.frombuffer(content, np.int64).reshape(2, -1).copy()
        names = self._embedder.of_names(classes, self._descriptions) if classes else torch.zeros(0, 0)
        return Learner.fit(self._embeddings, names, train, labels, self.pictures.groups)
