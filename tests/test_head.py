import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge

from evenmix.model.heads import fitted as head_module
from evenmix.model.heads.fitted import fit_head
from evenmix.model.linear import logistic_path, ridge_path
from evenmix.pca import principal_axes


def gaussians(counts, width=8, gap=1.5, seed=0):
    """Class k is a unit Gaussian around `gap` on axis k, so the log likelihoods are gap × features."""
    labels = np.repeat(np.arange(len(counts)), counts)
    features = np.random.default_rng(seed).normal(size=(len(labels), width)) + gap * np.eye(width)[labels]
    return features.astype(np.float32), labels


def fitted(features, labels, groups=None, prior=None, views=None):
    classes = labels.max() + 1
    groups = np.arange(len(labels)) if groups is None else groups
    prior = np.full(classes, 1 / classes) if prior is None else np.array(prior)
    return fit_head(features, views or [slice(0, features.shape[1])], labels, groups, prior, seed=0)


def answers(head, features):
    logits = (torch.from_numpy(features) - head.centre) / head.spread @ head.weight.T + head.bias
    return logits.softmax(dim=1).numpy()


def path_problem(counts, rotated=True):
    features, labels = gaussians(counts)
    centred = torch.from_numpy(features - features.mean(axis=0)) / 8**0.5
    components = torch.cat(
        [centred @ principal_axes(centred)[0] if rotated else centred, torch.ones(len(labels), 1)], dim=1
    )
    trains_on = torch.arange(len(labels)) % 5 != torch.arange(6)[:, None]
    return components, torch.from_numpy(labels), len(counts), trains_on


@pytest.mark.parametrize("rotated", [True, False])
def test_ridge_equals_scikit_learns_in_each_fold(rotated):
    components, labels, _, trains_on = problem = path_problem([60, 25, 10], rotated)
    for penalty, fits in zip([10, 3, 1], ridge_path(*problem), strict=False):
        for rows, weights in zip(trains_on, fits, strict=True):
            targets = np.eye(3)[labels[rows]] / np.sqrt(np.bincount(labels[rows]))
            reference = Ridge(penalty, fit_intercept=False).fit(components[rows], targets)
            np.testing.assert_allclose(weights.T, reference.coef_, atol=1e-4)


def test_logistic_regression_equals_scikit_learns_in_each_fold():
    components, labels, _, trains_on = problem = path_problem([40, 40, 40])
    for penalty, fits in zip([1, 0.1], logistic_path(*problem), strict=False):
        for rows, weights in zip(trains_on, fits, strict=True):
            reference = LogisticRegression(alpha=penalty, fit_intercept=False, tol=1e-8, max_iter=500)
            reference.fit(components[rows].double(), labels[rows])
            np.testing.assert_allclose(weights.T, reference.coef_, atol=0.03)


@pytest.mark.parametrize("prior", [[1 / 3] * 3, [0.8, 0.16, 0.04], [0.1, 0.2, 0.7]])
@pytest.mark.parametrize("ridge_alone", [False, True])
def test_probabilities_are_the_true_posterior_under_the_stated_prior(prior, ridge_alone, monkeypatch):
    if ridge_alone:
        monkeypatch.setattr(head_module, "MAX_LOGISTIC_WORK", 0)
    head = fitted(*gaussians([2000, 400, 100]), prior=prior)
    fresh, _ = gaussians([500] * 3, seed=1)
    truth = softmax(1.5 * fresh[:, :3] + np.log(prior), axis=1)
    assert np.abs(answers(head, fresh) - truth).mean() < (0.06 if ridge_alone else 0.035)


def test_ridge_alone_gives_rare_classes_their_share(monkeypatch):
    monkeypatch.setattr(head_module, "MAX_LOGISTIC_WORK", 0)
    head = fitted(*gaussians(np.geomspace(500, 8, 40).astype(int), width=64, gap=3))
    fresh, labels = gaussians([50] * 40, width=64, gap=3, seed=1)
    found = answers(head, fresh)
    assert found[:, 20:].sum(axis=1).mean() == pytest.approx(0.5, abs=0.05)
    assert (found.argmax(axis=1) == labels).mean() > 0.65


def test_repeated_poses_do_not_make_it_overconfident():
    features, labels = gaussians([20, 20], width=100, gap=0)
    groups = np.repeat(np.arange(40), 5)
    poses = features[groups] + np.random.default_rng(1).normal(0, 0.05, (200, 100)).astype(np.float32)
    fresh, _ = gaussians([200, 200], width=100, gap=0, seed=2)
    grouped, leaking = fitted(poses, labels[groups], groups), fitted(poses, labels[groups])
    assert answers(grouped, fresh).max(axis=1).mean() < 0.65 < answers(leaking, fresh).max(axis=1).mean()
    assert (grouped.out_of_fold.argmax(axis=1) == labels[groups]).mean() < 0.8


@pytest.mark.parametrize(
    "counts", [[3, 3, 3], [50, 50, 3], [50, 50, 1], [2, 2], [1, 1], [1, 1, 1, 2], [4] * 150]
)
def test_tiny_classes_are_learnt(counts):
    means = np.random.default_rng(2).normal(0, 3, (len(counts), 160)).astype(np.float32)
    (noise, known), (fresh, labels) = gaussians(counts, 160, 0), gaussians([20] * len(counts), 160, 0, seed=1)
    head, fresh = fitted(noise + means[known], known), fresh + means[labels]
    assert np.bincount(labels, answers(head, fresh).argmax(axis=1) == labels).min() >= 16
    np.testing.assert_allclose(head.out_of_fold.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("tied", [[2], [0, 1, 2]])
def test_a_class_in_one_group_is_learnt(tied):
    features, labels = gaussians([30, 30, 10], gap=8)
    head = fitted(features, labels, np.where(np.isin(labels, tied), labels, 3 + np.arange(70)))
    fresh, labels = gaussians([20] * 3, gap=8, seed=1)
    assert np.bincount(labels, answers(head, fresh).argmax(axis=1) == labels).min() >= 18


def test_constant_features_change_nothing_and_alone_give_the_prior():
    features, labels = gaussians([60, 20])
    constant = np.tile(np.float32([0, 0.1, 1234.5]), (80, 1))
    padded = np.hstack([features, constant])
    expected = answers(fitted(features, labels), features)
    np.testing.assert_allclose(answers(fitted(padded, labels), padded + 1e-3), expected, atol=0.06)
    np.testing.assert_allclose(
        answers(fitted(constant, labels, prior=[0.3, 0.7]), constant)[:, 0], 0.3, atol=0.05
    )


def test_a_useless_backbone_gets_no_say():
    features, labels = gaussians([150] * 3, width=108, gap=2)
    head = fitted(features, labels, views=[slice(0, 8), slice(8, 108)])
    assert head.weight[:, 8:].norm() < 0.15 * head.weight[:, :8].norm()


@pytest.mark.parametrize("distinct", [1, 3, 100])
def test_the_axes_of_near_identical_pictures_are_found(distinct):
    """Few distinct rows, with dead and all but dead features."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(distinct, 600))[random.integers(distinct, size=3000)] * (
        random.random(600) < 0.3
    )
    rows[:, :300] *= 1e-12
    rows -= rows.mean(axis=0)
    axes, energies = principal_axes(torch.from_numpy(rows).float())
    expected = np.linalg.svd(rows, compute_uv=False) ** 2
    expected = expected[expected > 1e-5 * max(expected[0], 1)]
    assert energies.numpy()[::-1] == pytest.approx(expected, rel=1e-3, abs=1e-6 * expected.sum())
    assert rows @ axes.numpy() @ axes.numpy().T == pytest.approx(rows, abs=0.05)


def test_class_names_help_where_they_tell_and_cost_nothing_where_they_mislead():
    random, scores = np.random.default_rng(0), []
    for _ in range(5):
        means = 0.3 * random.normal(size=(6, 64)).astype(np.float32)
        labels = np.arange(1230) % 6
        features = means[labels] + random.normal(size=(1230, 64)).astype(np.float32)
        scores.append([])
        for names in ([], *([(slice(0, 64), one)] for one in (means, np.roll(means, 1, axis=0)))):
            head = head_module.fit_head(
                features[:30], [slice(0, 64)], labels[:30], np.arange(30), np.ones(6) / 6, 0, names
            )
            logits = (torch.from_numpy(features[30:]) - head.centre) / head.spread @ head.weight.T + head.bias
            scores[-1].append((logits.argmax(dim=1).numpy() == labels[30:]).mean())
    without, telling, misleading = np.mean(scores, axis=0)
    assert telling > without + 0.15 and misleading > without - 0.02
