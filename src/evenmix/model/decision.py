"""The one step from probabilities and features to an answer, and the choice of its operating point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from evenmix.errors import EvenmixError
from evenmix.model.familiarity import Familiarity, embed
from evenmix.model.network import Network
from evenmix.model.options import DecisionOptions

TINY = 1e-30  # stands for a probability of zero
CERTAIN = 100.0  # log-odds beyond any that probabilities give
ROUNDS = 20  # in which the classes' biases answer each other


class HeldOut(NamedTuple):
    """Training pictures, as judged by models that had not learnt from them."""

    probabilities: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    is_unfamiliar: np.ndarray


@dataclass(frozen=True)
class Point:
    """What the user asked for, and the rule that gives it."""

    asked: DecisionOptions = field(default_factory=DecisionOptions)
    normal: int | None = None
    threshold: float | None = None  # an alarm begins at these log-odds against the normal class
    biases: list[float] | None = None  # or else what is added to each class's log probability
    notes: list[str] = field(default_factory=list)  # of what cannot be promised

    @classmethod
    def from_plain(cls, stored: dict[str, Any]) -> Self:
        return replace(cls(**stored), asked=DecisionOptions(**stored["asked"]))

    def answers(self, probabilities: Tensor, is_unfamiliar: Tensor) -> Tensor:
        """[n]: the number of a class, or one past the last for `unfamiliar`."""
        scores = probabilities.clamp(min=TINY).log()
        chosen = (scores + torch.tensor(self.biases or 0.0)).argmax(dim=1)
        if self.normal is not None and self.threshold is not None:
            is_normal = torch.arange(scores.shape[1]) == self.normal
            likeliest_alarm = torch.where(is_normal, -2 * CERTAIN, scores).argmax(dim=1)
            chosen = torch.where(
                alarm_odds(probabilities, self.normal) >= self.threshold, likeliest_alarm, self.normal
            )
        return torch.where(is_unfamiliar, scores.shape[1], chosen)


@dataclass(frozen=True)
class Decision:
    """As it is, it gives the likeliest class."""

    familiarity: Familiarity | None = None
    point: Point = field(default_factory=Point)
    held_out: HeldOut | None = None  # to choose another point on
    examples: tuple[np.ndarray, np.ndarray] | None = None  # training pictures and embeddings; not saved

    def strangeness(self, network: Network, features: Tensor) -> Tensor:
        return (
            self.familiarity.strangeness(embed(network, features)) if self.familiarity else 0 * features[:, 0]
        )

    def __call__(self, network: Network, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Probabilities, answers and strangeness."""
        probabilities, strangeness = (
            network.classify(features).softmax(dim=1),
            self.strangeness(network, features),
        )
        return probabilities, self.point.answers(probabilities, strangeness > 1), strangeness


def alarm_odds(probabilities: Tensor, normal: int) -> Tensor:
    """From the sum of the others, since one minus a probability near one has no digits left."""
    others = (probabilities * (torch.arange(probabilities.shape[1]) != normal)).sum(dim=1)
    return others.clamp(min=TINY).log() - probabilities[:, normal].clamp(min=TINY).log()


def choose_point(
    asked: DecisionOptions, classes: Sequence[str], prior: Sequence[float], held_out: HeldOut | None
) -> Point:
    asked.check_classes(classes)
    normal = None if asked.normal is None else classes.index(asked.normal)
    if asked.recall is None and asked.cost is None:
        return Point(asked, normal)
    if held_out is None:
        raise EvenmixError("This model has no held-out predictions to choose a point on. Train it again.")
    probabilities, labels, groups, is_unfamiliar = held_out
    if normal is not None:
        odds, is_alarm = alarm_odds(torch.from_numpy(probabilities), normal).numpy(), labels != normal
        require_both_kinds(asked, classes, labels)
        if asked.cost is not None:
            return Point(
                asked, normal, _cheapest_threshold(odds[~is_unfamiliar], is_alarm[~is_unfamiliar], asked.cost)
            )
        threshold = _lowest_caught(np.where(is_unfamiliar, CERTAIN, odds)[is_alarm], asked.recall)
        if notes := _too_few(groups[is_alarm], asked.recall, "alarms"):
            # New alarms will often score under the few that were seen, and the gap below those costs nothing.
            lower = odds[~is_alarm & (odds < threshold)]
            threshold = (threshold + float(lower.max())) / 2 if len(lower) else threshold
        return Point(asked, normal, threshold, notes=notes)
    if asked.cost is not None:  # Bayes' rule, for the classes as often as they came in training
        costs = np.array([asked.cost.get(name, 1.0) for name in classes])
        return Point(
            asked, biases=np.log(costs * np.bincount(labels, minlength=len(classes)).clip(1) / prior).tolist()
        )
    return _point_by_class(asked, classes, held_out)


def require_both_kinds(asked: DecisionOptions, classes: Sequence[str], held_out_labels: np.ndarray) -> None:
    if asked.normal is not None and len({classes[label] == asked.normal for label in held_out_labels}) < 2:
        raise EvenmixError(
            f"Choosing a point needs held-out pictures of {asked.normal} and of another class. Add some, or with "
            "epochs raise the second fraction of data.split."
        )


def _point_by_class(asked: DecisionOptions, classes: Sequence[str], held_out: HeldOut) -> Point:
    probabilities, labels, groups, is_unfamiliar = held_out
    recalls = {classes.index(name): recall for name, recall in asked.recall.items()}
    wanted = {label: recall for label, recall in recalls.items() if label in labels}
    scores = np.log(probabilities.clip(TINY))

    def needed(others: np.ndarray) -> np.ndarray:
        """Each class's bias, against these biases of the others."""
        biases = np.zeros(len(classes))
        for label, recall in wanted.items():
            own = scores[labels == label]
            margins = own[:, label] - np.delete(own + others, label, axis=1).max(axis=1)
            lost = np.where(is_unfamiliar[labels == label], margins.min(), margins)
            biases[label] = -_lowest_caught(lost, recall)
        return biases

    biases = first = needed(np.zeros(len(classes)))
    for _ in range(ROUNDS):
        biases = needed(biases)
    if not np.allclose(biases, needed(biases), atol=0.01):  # they outbid each other, and would drown the rest
        biases = first
    notes = [
        note
        for label, recall in recalls.items()
        for note in _too_few(groups[labels == label], recall, classes[label])
    ]
    point = Point(asked, biases=biases.tolist(), notes=notes)
    answers = point.answers(torch.from_numpy(probabilities), torch.from_numpy(is_unfamiliar)).numpy()
    if short := [
        classes[label]
        for label, recall in wanted.items()
        if (answers[labels == label] == label).mean() < recall - 0.02
    ]:
        notes.append(
            f"The recall of {', '.join(short)} is not reached: other classes, or `unfamiliar`, take too many of "
            "those pictures. Ask for less."
        )
    return point


def _lowest_caught(scores: np.ndarray, recall: float) -> float:
    """A new picture outscores the k-th lowest of n with the chance 1 - k / (n + 1), whatever their distribution."""
    return float(np.quantile(scores, 1 - recall, method="weibull")) - 1e-4  # and a tie is caught


def _too_few(groups: np.ndarray, recall: float, what: str) -> list[str]:
    needed, count = math.ceil(round(recall / (1 - recall), 6)), len(np.unique(groups))
    return [
        f"A recall of {100 * recall:g}% cannot be promised: that needs {needed:,} different held-out "
        f"examples of {what}, and there "
        f"are {count:,}. Expect about {count / (count + 1):.0%}."
    ] * (count < needed)


def _cheapest_threshold(odds: np.ndarray, is_alarm: np.ndarray, cost: float) -> float:
    """Where a miss costs as much as a false alarm is worth, by a logistic fit. Counting errors would be noisier."""
    alarms, scores = is_alarm.sum(), torch.from_numpy(odds).double()
    # Platt's targets keep the fit finite when the two kinds lie apart.
    targets = torch.from_numpy(np.where(is_alarm, (alarms + 1) / (alarms + 2), 1 / (len(odds) - alarms + 2)))

    def loss(line: np.ndarray) -> float:
        return functional.binary_cross_entropy_with_logits(line[0] * scores + line[1], targets).item()

    slope, offset = minimize(loss, np.array([1.0, 0.0]), bounds=[(1e-3, None), (None, None)]).x
    return float((-math.log(cost) - offset) / slope)
