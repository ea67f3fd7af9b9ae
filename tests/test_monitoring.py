import pytest
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score, log_loss

from evenmix.model.monitoring import Scores
from evenmix.model.network import Blueprint, Network

PRIOR = [0.7, 0.2, 0.1]


def drawn(count):
    """Logits that are the true posterior of Gaussian classes, and the labels."""
    torch.manual_seed(0)
    labels = torch.tensor(PRIOR).multinomial(count, replacement=True)
    return 2 * (2 * torch.eye(3)[labels] + torch.randn(count, 3)), labels


def scored(evidence, labels):
    scores = Scores(PRIOR)
    for rows in torch.arange(len(labels)).split(700):
        scores.update(evidence[rows] + torch.tensor(PRIOR).log(), torch.eye(3)[labels[rows]])
    return {name: value.item() for name, value in scores.compute().items()}


def test_scores_equal_scikit_learns():
    evidence, labels = drawn(2000)
    found, posterior = (
        scored(evidence, labels),
        (evidence.double() + torch.tensor(PRIOR).log()).softmax(dim=1),
    )
    assert found["loss"] == pytest.approx(log_loss(labels, posterior), rel=1e-4)
    assert found["accuracy"] == pytest.approx(accuracy_score(labels, posterior.argmax(dim=1)))
    assert found["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels, posterior.argmax(dim=1))
    )


def test_one_class_has_no_balanced_accuracy():
    evidence, labels = drawn(100)
    assert "balanced_accuracy" not in scored(evidence[labels == 0], labels[labels == 0])


@pytest.mark.parametrize("distortion", [0.4, 1, 2.5])
def test_a_miscalibrated_network_is_judged_as_the_calibrated_one(distortion):
    evidence, labels = drawn(10_000)
    found = scored(distortion * evidence, labels)
    assert found["temperature"] == pytest.approx(distortion, rel=0.08)
    assert found["calibrated_loss"] == pytest.approx(scored(evidence, labels)["loss"], rel=0.03)


def test_a_temperature_leaves_the_prior_in_place():
    network = Network(Blueprint(["test_resnet"], False, 32, list("abc"), PRIOR))
    features, log_prior = torch.randn(5, network.head.in_features), torch.tensor(PRIOR).log()
    evidence = network.classify(features) - log_prior
    network.apply_temperature(0.5)
    torch.testing.assert_close(network.classify(features), 2 * evidence + log_prior)
