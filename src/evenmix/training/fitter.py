"""One model from one split: start the head, train for zero or more epochs, and set its decision."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from lightning.pytorch.loggers import Logger

from evenmix.config.schema import Config
from evenmix.data.pictures import PictureSet
from evenmix.data.stratify import Split
from evenmix.errors import diverged
from evenmix.hardware import Hardware
from evenmix.model.build import decide_familiarity, new_network, start_head, with_new_head
from evenmix.model.decision import HeldOut, choose_point
from evenmix.model.losses import model_prior
from evenmix.model.predictor import Judged, Predictor
from evenmix.results.findings import Predictions
from evenmix.training.trainer import Training, train

logger = logging.getLogger(__name__)

NONE = np.empty(0, np.int64)
SURE = 0.99  # above this probability, 16-bit rounding changes the third decimal at most
NEARLY_STRANGE = 0.1  # so near to the limit, rounding could make a picture unfamiliar


class Lesson(NamedTuple):
    """What a model with a validation part tells one that has none."""

    training: Training
    widening: float | None  # of what is familiar, since trained backbones know their own pictures too well
    validated: HeldOut | None


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor  # with the network and its decision
    out_of_fold: Predictions | None  # for the training pictures, from fitting the head
    val: Predictions | None
    lesson: Lesson


@dataclass
class Fitter:
    """Makes and tests the models of one run."""

    config: Config
    pictures: PictureSet
    hardware: Hardware
    folder: Path
    loggers: list[Logger]
    _shared: Predictor | None = None  # backbones that are not trained serve every fold

    def fit(self, split: Split, name: str = "", lessons: Sequence[Lesson] = ()) -> Fitted:
        """Training goes on from the checkpoint `name`, if that exists.

        A model without a validation part follows the `lessons`: in where it stops, in its temperature, in
        the widening of what is familiar, and in the held-out pictures for its operating point.
        """
        config, pictures, counts = self.config, self.pictures, np.bincount(self.pictures.labels[split.train])
        prior = model_prior(config.aim, config.active_loss, counts, config.balance.targets(counts))
        if config.model.head == "fitted" and not config.folds:  # which are counted aloud already
            logger.info(f"Fitting the head to {len(split.train):,} pictures.")
        predictor, out_of_fold = self._untrained(config.model.head, prior, split.train)
        network, training = predictor.network, Training()
        if config.trains:
            stop_at = median(one.training.kept_share for one in lessons) if lessons else 1.0
            training = train(
                config, network, (pictures, split), self.hardware, self.folder, name, self.loggers, stop_at
            )
            if lessons and training.steps:
                network.apply_temperature(
                    median([one.training.temperature for one in lessons if one.training.kept_step] or [1.0])
                )
            predictor = Predictor(network.cpu().eval(), self.hardware)

        # The decision. Trained backbones have seen every training picture, so only validation is held out from them.
        is_trained = training.steps > 0 and training.kept_step != 0
        widenings = [one.widening for one in lessons if one.widening]
        predictor, strangeness, widening = decide_familiarity(
            predictor, pictures, split, is_trained, config.seed, median(widenings) if widenings else None
        )
        val = self._judge(predictor, split.val)
        held_out = validated = (
            self._held_out(split.val, val.probabilities, val.strangeness) if len(split.val) else None
        )
        if out_of_fold and not is_trained:
            held_out = self._held_out(split.train, out_of_fold.probabilities, strangeness)
        elif not validated and (earlier := [one.validated for one in lessons if one.validated]):
            held_out = HeldOut(*map(np.concatenate, zip(*earlier, strict=True)))
        point = choose_point(config.decision, pictures.classes, prior.tolist(), held_out)
        predictor = predictor.but(decision=replace(predictor.decision, point=point, held_out=held_out))
        val_found = Predictions(split.val, val.probabilities) if len(split.val) else None
        return Fitted(predictor, out_of_fold, val_found, Lesson(training, widening, validated))

    def test(self, fitted: Fitted, indices: np.ndarray) -> Judged:
        """With one split, what the saved model will give: float32 is used wherever rounding could show."""
        predictor, held_out = fitted.predictor, fitted.out_of_fold
        if self.config.folds or self.hardware.precision == "32-true":
            return self._judge(predictor, indices)
        in_float32 = replace(self.hardware, precision="32-true")
        exact = Predictor(predictor.network, in_float32, predictor.cached, predictor.decision)
        # A 16-bit pass costs about half as much, so it pays only if it settles half of the pictures.
        is_mostly_unsure = held_out and (held_out.probabilities.max(axis=1) < SURE).mean() > 0.5
        if is_mostly_unsure or self.config.decision.has_target:
            return self._judge(exact, indices)
        found = self._judge(predictor, indices)
        again = (found.probabilities.max(axis=1) < SURE) | (np.abs(found.strangeness - 1) < NEARLY_STRANGE)
        for rough, precise in zip(found, self._judge(exact, indices[again]), strict=True):
            rough[again] = precise
        return found

    def cross_validated(self, indices: np.ndarray) -> Predictions | None:
        """Out-of-fold predictions for a recipe that fits no head, from one on its pretrained backbones."""
        if not self.config.model.pretrained:
            return None
        logger.info("Looking for labels that seem wrong.")
        classes = len(self.pictures.classes)
        return self._untrained("fitted", np.full(classes, 1 / classes), indices)[1]

    def _untrained(
        self, head: str, prior: np.ndarray, indices: np.ndarray
    ) -> tuple[Predictor, Predictions | None]:
        config, pictures, options = self.config, self.pictures, replace(self.config.model, head=head)
        if self._shared:
            predictor = self._shared.but(
                network=with_new_head(self._shared.network, pictures.classes, prior).eval()
            )
        else:
            network = new_network(
                options, pictures.classes, prior, config.data.size, config.seed, levels=pictures.levels
            )
            predictor = Predictor(network if config.trains else network.eval(), self.hardware, cached=True)
            self._shared = None if config.trains else predictor
        found = start_head(options, predictor, pictures, indices, config.seed)
        return predictor, None if found is None else Predictions(indices, found)

    def _judge(self, predictor: Predictor, indices: np.ndarray) -> Judged:
        found = predictor.judge(self.pictures, indices)
        if not np.isfinite(found.probabilities).all():
            raise diverged("in the last step")
        return found

    def _held_out(self, indices: np.ndarray, probabilities: np.ndarray, strangeness: np.ndarray) -> HeldOut:
        return HeldOut(
            probabilities, self.pictures.labels[indices], self.pictures.groups[indices], strangeness > 1
        )
