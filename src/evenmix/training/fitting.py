"""One model from one split: fit or draw the head, train for zero or more epochs, predict."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np

from evenmix.data.dealing import Split
from evenmix.data.pictures import PictureSet
from evenmix.model.building import fit_network_head, new_network
from evenmix.model.features import extract, probabilities
from evenmix.model.hardware import Hardware
from evenmix.model.history import diverged
from evenmix.model.network import Network
from evenmix.model.prior import model_prior
from evenmix.results.findings import Predictions
from evenmix.training.config import Config
from evenmix.training.folder import FitFiles

logger = logging.getLogger(__name__)

SURE = 0.99  # above this probability, 16-bit rounding changes the third decimal at most


@dataclass(frozen=True)
class Training:
    steps: int = 0
    resumed_from_step: int = 0
    kept_step: int | None = None  # the one whose weights validation preferred, if it chose
    kept_share: float = 1.0  # of the schedule, at the weights that were kept
    sharpness: float = 1.0  # the factor on their logits that validation chose
    seconds: float = 0.0
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Fitted:
    network: Network
    out_of_fold: Predictions | None
    training: Training


@dataclass(frozen=True)
class Fitter:
    config: Config
    pictures: PictureSet
    hardware: Hardware

    def fit(self, split: Split, files: FitFiles, stop_at: float = 1.0) -> Fitted:
        """Training goes on from its checkpoint if that exists, and ends after the share `stop_at` of its schedule."""
        config, counts = self.config, np.bincount(self.pictures.labels[split.train])
        prior = model_prior(config.aim, config.active_loss, counts, config.balance.targets(counts))
        network = new_network(config.model, self.pictures, prior, config.seed)
        out_of_fold = None
        if config.model.head == "fitted":
            if not config.folds:  # which are counted aloud already
                logger.info(f"Fitting the head to {len(split.train):,} pictures.")
            out_of_fold = self._fit_head(network, split.train)
        if not config.trains:
            return Fitted(network.eval(), out_of_fold, Training())
        from evenmix.training.trainer import train  # Lightning takes seconds to import

        training = train(config, network, (self.pictures, split), self.hardware, files, stop_at)
        return Fitted(network.cpu().eval(), out_of_fold, training)

    def fit_to_all(self, indices: np.ndarray, files: FitFiles, tested: Sequence[Training]) -> Fitted:
        """With nothing left to validate on, it stops where the tested models did, and is calibrated like them."""
        logger.info("Making the saved model from all the pictures.")
        none = np.empty(0, np.int64)
        fitted = self.fit(Split(indices, none, none), files, median(one.kept_share for one in tested))
        if fitted.training.steps:
            fitted.network.sharpen(median([one.sharpness for one in tested if one.kept_step] or [1.0]))
        return fitted

    def predict(self, network: Network, indices: np.ndarray) -> Predictions:
        return Predictions(indices, self._probabilities(network, indices, self.hardware))

    def predict_as_saved(self, fitted: Fitted, indices: np.ndarray) -> Predictions:
        """What the saved model will give, by using float32 wherever rounding could show."""
        exact, held_out = replace(self.hardware, precision="32-true"), fitted.out_of_fold
        # A 16-bit pass costs about half as much, so it pays only if it settles half of the pictures.
        if self.hardware == exact or (held_out and _is_unsure(held_out.probabilities).mean() > 0.5):
            return Predictions(indices, self._probabilities(fitted.network, indices, exact))
        found = self._probabilities(fitted.network, indices, self.hardware)
        unsure = _is_unsure(found)
        found[unsure] = self._probabilities(fitted.network, indices[unsure], exact)
        return Predictions(indices, found)

    def cross_validated(self, train: np.ndarray) -> Predictions | None:
        """Out-of-fold predictions for a recipe that fits no head, from one on its pretrained backbones."""
        if not self.config.model.pretrained:
            return None
        logger.info("Looking for labels that seem wrong.")
        uniform = np.full(len(self.pictures.classes), 1 / len(self.pictures.classes))
        network = new_network(
            replace(self.config.model, head="fitted"), self.pictures, uniform, self.config.seed
        )
        return self._fit_head(network, train)

    def _fit_head(self, network: Network, train: np.ndarray) -> Predictions:
        return Predictions(
            train, fit_network_head(network, self.pictures, train, self.hardware, self.config.seed)
        )

    def _probabilities(self, network: Network, indices: np.ndarray, hardware: Hardware) -> np.ndarray:
        features = extract(network, self.pictures, indices, hardware, cached=not self.config.trains)
        found = probabilities(network, features, len(indices))
        if not np.isfinite(found).all():
            raise diverged("in the last step")
        return found


def _is_unsure(found: np.ndarray) -> np.ndarray:
    return found.max(axis=1) < SURE
