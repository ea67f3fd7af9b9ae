"""Losses against soft labels, and the class prior that each leaves the model calibrated for.

`excess` [classes] is each class's share of the samples, after balancing, over its share in the prior that
the model aims at. It is 1 where sampling has already corrected the prior, so nothing corrects it twice.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from evenmix.errors import require
from evenmix.methods import Method

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor


@dataclass
class Loss(Method, name="cross_entropy"):
    corrects_prior: ClassVar[bool] = False  # true: training itself calibrates for the aimed prior
    refits_head: ClassVar[bool] = False
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        require(
            0 <= self.label_smoothing < 1, "loss.label_smoothing", self.label_smoothing, "from 0 to under 1"
        )

    def __call__(self, logits: Tensor, targets: Tensor, excess: Tensor) -> Tensor:
        """The loss of each sample, from logits and soft labels [n, classes]."""
        if self.label_smoothing:
            targets = targets.lerp(targets.mean(dim=1, keepdim=True), self.label_smoothing)
        return (targets * self.costs(logits, excess)).sum(dim=1)

    def costs(self, logits: Tensor, excess: Tensor) -> Tensor:
        """[n, classes]: a sample's loss if that class were its label."""
        return -logits.log_softmax(dim=1)


@dataclass
class ClassWeighted(Loss, name="weighted"):
    corrects_prior = True

    def costs(self, logits: Tensor, excess: Tensor) -> Tensor:
        return super().costs(logits, excess) / excess


@dataclass
class BalancedSoftmax(Loss, name="balanced_softmax"):
    """Ren et al., arXiv:2007.10740."""

    corrects_prior = True

    def costs(self, logits: Tensor, excess: Tensor) -> Tensor:
        return super().costs(logits + excess.log(), excess)


@dataclass
class Focal(Loss, name="focal"):
    """Lin et al., arXiv:1708.02002."""

    gamma: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.gamma >= 0, "loss.gamma", self.gamma, "0 or more")

    def costs(self, logits: Tensor, excess: Tensor) -> Tensor:
        surprise = super().costs(logits, excess)
        miss = -(-surprise).expm1()
        return miss.clamp(min=1e-12) ** self.gamma * surprise  # at 0 the gradient is infinite for gamma < 1


@dataclass
class RefitHead(BalancedSoftmax, name="refit_head"):
    """Training on the classes as sampled, then a new head with them balanced (after Kang et al., arXiv:1910.09217).

    The first part is cross-entropy but for a constant in the bias, which lets validation judge at the aimed prior.
    """

    refits_head = True


def check_aim(aim: str) -> None:
    require(aim in ("balanced", "accuracy"), "aim", aim, "balanced or accuracy")


def follows_aim(loss: Loss | None) -> bool:
    """`loss` is None where nothing is trained, and the fitted head is the model."""
    return loss is None or loss.corrects_prior


def model_prior(aim: str, loss: Loss | None, counts: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """From the training pictures per class, and the samples per class after balancing."""
    check_aim(aim)
    aimed = counts**0 if aim == "balanced" else counts
    shares = aimed if follows_aim(loss) else sampled
    return shares / shares.sum()
