from itertools import product

import numpy as np
import pytest
import torch
from timm.loss import LabelSmoothingCrossEntropy, SoftTargetCrossEntropy
from torch.nn.functional import cross_entropy, one_hot
from torchvision.ops import sigmoid_focal_loss

from evenmix.data.balance import Balancing
from evenmix.model.linear import minimise
from evenmix.model.losses import BalancedSoftmax, ClassWeighted, Focal, Loss, model_prior

COUNTS = np.array([400, 100, 25])
EXCESS = torch.tensor(3 * COUNTS / COUNTS.sum(), dtype=torch.float32)
LOGITS = 3 * torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(40) % 3
HARD = one_hot(LABELS).float()
SOFT = 0.7 * HARD + 0.3 * HARD.roll(1, 0)


def test_cross_entropy_and_smoothing_equal_timms():
    torch.testing.assert_close(Loss()(LOGITS, SOFT, EXCESS).mean(), SoftTargetCrossEntropy()(LOGITS, SOFT))
    smoothed = Loss(label_smoothing=0.2)(LOGITS, HARD, EXCESS).mean()
    torch.testing.assert_close(smoothed, LabelSmoothingCrossEntropy(0.2)(LOGITS, LABELS))


def test_class_weights_equal_torchs_with_scikit_learns_balanced_weights():
    weight = torch.tensor(COUNTS.sum() / (3 * COUNTS), dtype=torch.float32)
    expected = cross_entropy(LOGITS, SOFT, weight, reduction="none", label_smoothing=0.1)
    torch.testing.assert_close(ClassWeighted(label_smoothing=0.1)(LOGITS, SOFT, EXCESS), expected)


def test_balanced_softmax_follows_the_paper():
    scaled = torch.from_numpy(COUNTS) * LOGITS.exp()
    expected = -(scaled[range(40), LABELS] / scaled.sum(dim=1)).log()
    torch.testing.assert_close(BalancedSoftmax()(LOGITS, HARD, EXCESS), expected)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss_equals_torchvisions_for_two_classes_and_has_a_gradient_when_sure(gamma):
    labels = LABELS % 2
    expected = sigmoid_focal_loss(LOGITS[:, 1] - LOGITS[:, 0], labels.float(), alpha=-1, gamma=gamma)
    torch.testing.assert_close(Focal(gamma=gamma)(LOGITS[:, :2], one_hot(labels), EXCESS), expected)
    sure = (200 * HARD).requires_grad_()
    Focal(gamma=gamma)(sure, HARD, EXCESS).sum().backward()
    assert sure.grad.isfinite().all()


@pytest.mark.parametrize(
    ("balance", "loss", "aim"),
    list(
        product(
            Balancing.choices, ["cross_entropy", "weighted", "balanced_softmax"], ["balanced", "accuracy"]
        )
    ),
)
def test_the_prior_is_corrected_exactly_once(balance, loss, aim):
    """On pictures that say nothing, the best answer is the prior that the model states."""
    sampled, loss = Balancing.choices[balance]().targets(COUNTS), Loss.choices[loss]()
    prior = model_prior(aim, loss, COUNTS, sampled)
    shares = torch.tensor(sampled / sampled.sum())
    excess = shares / torch.tensor(prior)
    best = minimise(
        lambda x: loss(x.expand(3, 3), torch.eye(3), excess) @ shares, torch.zeros(3).double(), 50
    )
    np.testing.assert_allclose(best.softmax(dim=0), prior, atol=2e-3)
    if loss.name != "cross_entropy":
        np.testing.assert_allclose(prior, [1 / 3] * 3 if aim == "balanced" else COUNTS / COUNTS.sum())


@pytest.mark.parametrize("loss", [None, Loss.choices["refit_head"]()])
def test_a_fitted_head_takes_the_aim_whatever_was_sampled(loss):
    np.testing.assert_allclose(model_prior("balanced", loss, COUNTS, COUNTS), 1 / 3)
    np.testing.assert_allclose(model_prior("accuracy", loss, COUNTS, np.ones(3)), COUNTS / 525)
