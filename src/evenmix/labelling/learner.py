"""The head that follows the labels as they come: its guesses, and its doubts."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from evenmix.data.stratify import in_turns
from evenmix.model.heads.fitted import Fit, fit_head

MAX_FITTED = 2000  # labels, so that a grid need not wait
TRUSTED_NAMES = (
    0.7  # the share of the labels that names must have guessed, to go on proposing a class with none
)


@dataclass(frozen=True)
class Learner:
    """Made by `fit`. Labels are numbers of classes, and -1 for none."""

    names: Tensor  # [classes, width]
    known: np.ndarray  # the classes that the head has examples of
    head: Fit | None  # None with fewer than two of those
    fitted: np.ndarray  # the pictures that the head saw
    trusts_names: bool

    @classmethod
    def fit(
        cls, embeddings: Tensor, names: Tensor, train: np.ndarray, labels: np.ndarray, groups: np.ndarray
    ) -> Learner:
        """`labels` are those of `train`, and `groups` of all the pictures."""
        # The newest of each class.
        kept = np.sort(in_turns(np.arange(len(train))[::-1], labels[::-1])[:MAX_FITTED])
        train, labels = train[kept], labels[kept]
        known, compact = np.unique(labels, return_inverse=True)
        head, view, trusts_names = None, slice(0, embeddings.shape[1]), bool(names.any())
        if trusts_names and len(train):
            trusts_names = (
                (embeddings[train] @ names.T).argmax(dim=1).numpy() == labels
            ).mean() >= TRUSTED_NAMES
        if len(known) > 1:
            vectors = [(view, names[known].numpy())] if names.any() else []
            prior = np.full(len(known), 1 / len(known))
            head = fit_head(embeddings[train].numpy(), [view], compact, groups[train], prior, 0, vectors)
        return cls(names, known, head, train, trusts_names)

    def probabilities(self, embeddings: Tensor) -> np.ndarray | None:
        """[n, classes], from the head alone."""
        if (head := self.head) is None:
            return None
        weight, found = head.weight / head.spread, np.zeros((len(embeddings), len(self.names)), np.float32)
        found[:, self.known] = torch.addmm(head.bias - weight @ head.centre, embeddings, weight.T).softmax(
            dim=1
        )
        return found

    def guesses(self, embeddings: Tensor) -> np.ndarray:
        """The names guess until there is a head, and after that for the classes that it has not met."""
        by_names = (
            (embeddings @ self.names.T).argmax(dim=1).numpy()
            if self.names.any()
            else np.full(len(embeddings), -1)
        )
        if (probabilities := self.probabilities(embeddings)) is None:
            return by_names
        return np.where(
            self.trusts_names & ~np.isin(by_names, self.known), by_names, probabilities.argmax(axis=1)
        )

    def held_out(self, embeddings: Tensor) -> np.ndarray | None:
        """Probabilities for all the pictures, none from a fit that saw that picture."""
        found = self.probabilities(embeddings)
        if found is not None and self.head:
            found[np.ix_(self.fitted, self.known)] = self.head.out_of_fold
        return found
