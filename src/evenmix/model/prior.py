"""Which class shares a model's probabilities are calibrated for."""

import numpy as np

from evenmix.methods import require
from evenmix.model.losses import Loss


def check_aim(aim: str) -> None:
    require(aim in ("balanced", "accuracy"), "aim", aim, "balanced or accuracy")


def follows_aim(loss: Loss | None) -> bool:
    """`loss` is None where nothing is trained, and the fitted head is the model."""
    return loss is None or loss.corrects_prior


def model_prior(aim: str, loss: Loss | None, counts: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """From the training pictures per class, and the samples per class after balancing."""
    check_aim(aim)
    aimed = np.ones(len(counts)) if aim == "balanced" else counts
    shares = aimed if follows_aim(loss) else sampled
    return shares / shares.sum()
