"""One set of pictures while it is labelled: what to show, and what each answer changes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from evenmix.data.groups.grouping import group_pictures
from evenmix.data.pictures import inspect_pictures
from evenmix.data.sources.gather import data_places
from evenmix.data.sources.naming import folded
from evenmix.data.sources.reading import CHECKED, CHOSEN, NO_LABEL, RANDOM, SKIPPED
from evenmix.data.sources.strays import keeps, may_mean_no_label
from evenmix.data.split import earlier_record
from evenmix.data.stratify import TEST, in_turns
from evenmix.errors import EvenmixError
from evenmix.hardware import choose_hardware
from evenmix.labelling.choosing import choose, doubt_in, most_like, places_of
from evenmix.labelling.embeddings import Embedder
from evenmix.labelling.learner import Learner
from evenmix.labelling.progress import learning_curve
from evenmix.labelling.request import Request, class_name
from evenmix.labelling.state import RANDOM_SHARE, State, drawing_order, state_of
from evenmix.labelling.table import LabelTable, Mark

MAX_EXAMPLES = 200  # of a class, and of the others, that "more like this" measures against


class Card(NamedTuple):
    picture: int
    guess: str | None = None  # never for a picture of the random share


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
        self._keep = request.data.keep
        self._embedder = Embedder(request.model, request.data.size, hardware)
        self._embeddings = self._embedder.of_pictures(pictures)
        # A patient or a folder may be one group, and still hold many pictures that are worth a label.
        self._lookalikes = (
            group_pictures(replace(pictures.signatures, ids={})).groups
            if pictures.audit.sources
            else pictures.groups
        )
        self._order = drawing_order(pictures)
        self._places = places_of(self._embeddings, self._order)
        self._is_tested = np.array([part == "test" for part in pictures.given_parts])
        if request.data.split_from and (record := earlier_record(pictures, request.data)).folds.max() < 0:
            self._is_tested |= record.parts == TEST
        self._confirmed: set[int] = set()  # labels that the user has looked at twice
        self._fit = lru_cache(maxsize=32)(self._fit_anew)

    def state(self) -> State:
        return state_of(self.pictures, self.table.marks, self._named, self._order, self._is_tested)

    def next_cards(self, count: int) -> list[Card]:
        """Those drawn at random, then the chosen ones, sorted by their guess."""
        state = self.state()
        drawn = ((state.picked == RANDOM) & ~state.is_open).sum()
        due = round(RANDOM_SHARE * (np.isin(state.picked, (RANDOM, CHOSEN)).sum() + count)) - drawn
        wanted = int(np.clip(due, 0, math.ceil(2 * RANDOM_SHARE * count)))
        random = self._open_in_turns(state, self._order[state.is_reserved[self._order]], self.pictures.groups)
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
            return self._learner(state, size).guesses(self._embeddings[torch.from_numpy(tested)])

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
        if may_mean_no_label(name) and not keeps(self._keep, name):
            raise EvenmixError(
                f"Training would take {name} for a missing label. Skip such pictures, or choose another name."
            )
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
