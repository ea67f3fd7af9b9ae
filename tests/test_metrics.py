import json

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from evenmix.results.findings import class_shares, weakest_classes
from evenmix.results.intervals import accuracy_interval, balanced_accuracy_interval
from evenmix.results.metrics import confusion, score, tradeoff


def guesses(seed, classes=4, count=200):
    rng = np.random.default_rng(seed)
    labels = np.append(np.arange(classes), rng.choice(classes, count, p=rng.dirichlet([2] * classes)))
    odds = np.exp(rng.normal(size=(len(labels), classes)) + 2 * np.eye(classes)[labels])
    return labels, odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(5))
def test_scores_agree_with_scikit_learn(seed):
    labels, probabilities = guesses(seed)
    predicted, scores = probabilities.argmax(axis=1), score(labels, probabilities, "abcd")
    assert scores["accuracy"] == pytest.approx(reference.accuracy_score(labels, predicted))
    assert scores["balanced_accuracy"] == pytest.approx(reference.balanced_accuracy_score(labels, predicted))
    assert scores["macro_f1"] == pytest.approx(reference.f1_score(labels, predicted, average="macro"))
    assert scores["log_loss"] == pytest.approx(reference.log_loss(labels, probabilities))
    expected = reference.precision_recall_fscore_support(labels, predicted, average=None)
    for key, values in zip(["precision", "recall", "f1", "count"], expected, strict=True):
        assert [row[key] for row in scores["per_class"].values()] == pytest.approx(values)
    assert (confusion(labels, probabilities).counts == reference.confusion_matrix(labels, predicted)).all()


def test_what_cannot_be_known_is_null_in_json():
    scores = score(np.array([0, 0, 0, 1]), np.eye(3, dtype=np.float32)[[0, 0, 2, 0]], "abc")
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores
    assert scores["balanced_accuracy"] == pytest.approx(1 / 3)
    assert scores["majority_accuracy"] == 0.75
    assert scores["per_class"]["b"]["precision"] is None
    assert scores["per_class"]["c"]["recall"] is None


def test_calibration_error_is_weighted_to_the_prior():
    labels, probabilities = np.array([0] * 9 + [1]), np.tile([0.9, 0.1], (10, 1))
    assert score(labels, probabilities, "ab")["calibration_error"] == pytest.approx(0)
    even = score(labels, probabilities, "ab", prior={"a": 0.5, "b": 0.5})
    assert even["calibration_error"] == pytest.approx(0.4)


def test_calibration_errors_of_different_bins_do_not_cancel():
    probabilities = np.repeat([[0.7, 0.3], [0.9, 0.1]], 10, axis=0)
    labels = np.array([0] * 8 + [1] * 2 + [0] * 8 + [1] * 2)
    assert score(labels, probabilities, "ab")["calibration_error"] == pytest.approx(0.1)


@pytest.mark.parametrize(("right", "count"), [(0, 1), (1, 1), (1, 2), (2, 2), (0, 9), (88, 97), (225, 225)])
def test_independent_pictures_get_the_clopper_pearson_interval(right, count):
    interval = accuracy_interval(np.arange(count) < right, np.arange(count))
    assert interval == pytest.approx(list(binomtest(right, count).proportion_ci()))


def test_copies_of_test_pictures_do_not_narrow_the_intervals():
    labels, probabilities = guesses(0)
    rows = np.repeat(np.arange(len(labels)), 5)
    once, copied = (
        score(labels, probabilities, "abcd"),
        score(labels[rows], probabilities[rows], "abcd", rows),
    )
    for key in ("accuracy_interval", "balanced_accuracy_interval"):
        assert copied[key] == pytest.approx(once[key])
    assert copied["per_class"]["a"]["recall_interval"] == pytest.approx(
        once["per_class"]["a"]["recall_interval"]
    )


@pytest.mark.parametrize("rare_recall", [0.4, 0.8, 0.99])
def test_the_balanced_interval_covers_the_truth_with_tiny_classes(rare_recall):
    sizes, rng = np.array([3, 1, 18, 2, 24, 3, 30, 4, 12]), np.random.default_rng(0)
    labels, recalls = np.repeat(np.arange(9), sizes), np.where(sizes < 5, rare_recall, 0.99)
    outcomes = rng.random((400, len(labels))) < recalls[labels]
    low, high = np.transpose([balanced_accuracy_interval(row, labels, np.arange(97)) for row in outcomes])
    assert ((low <= recalls.mean()) & (recalls.mean() <= high)).mean() >= 0.93
    assert (high - low).mean() < 0.45


def test_any_interval_holds_its_estimate():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        count = rng.integers(1, 30)
        labels, groups = (rng.integers(0, rng.integers(1, most), count) for most in (8, 30))
        correct = rng.random(count) < rng.random()
        estimate = np.mean([correct[labels == label].mean() for label in set(labels)])
        low, high = balanced_accuracy_interval(correct, labels, groups)
        assert 0 <= low <= estimate <= high <= 1
        assert low < high


@pytest.mark.parametrize("decimals", [1, 8])  # with ties and without
def test_the_tradeoff_agrees_with_scikit_learn(decimals):
    labels, probabilities = guesses(1)
    members, values = labels == 0, probabilities[:, 0].round(decimals)
    result = tradeoff(members, values)
    assert result.average_precision == pytest.approx(reference.average_precision_score(members, values))
    precision, recall, thresholds = reference.precision_recall_curve(members, values)
    assert set(result.curve) <= set(zip(recall, precision, strict=True))
    assert result.threshold == pytest.approx(thresholds[recall[:-1] >= 0.95].max(), rel=0.011)
    assert (values[members] >= result.threshold).mean() >= 0.95
    assert result.false_alarms == (values[~members] >= result.threshold).sum()


def test_of_many_classes_the_troubled_ones_are_shown_and_no_picture_is_lost():
    labels = np.arange(200).repeat(2)
    predicted = np.where(labels == 150, 199, labels)
    predicted[np.flatnonzero(labels == 199)[0]] = 198
    probabilities = np.eye(200)[predicted]
    chart = confusion(labels, probabilities)
    assert chart.counts.shape == (80, 81)
    assert {150, 198, 199} < set(chart.classes)
    assert [[chart.classes[i] for i in cell] for cell in chart.mix_ups()] == [[150, 199], [199, 198]]
    assert (chart.counts.sum(axis=1) == 2).all()
    per_class = score(labels, probabilities, [str(label) for label in range(200)])["per_class"]
    assert {"150", "199"} < set(weakest_classes(per_class))


def test_each_share_stands_beside_its_own_class():
    assert class_shares(np.array([0.25, 0, 0.75]), ["a", "b", "c"]) == ["75% c", "25% a"]
    assert class_shares(np.full(10, 0.1), list("abcdefghij"))[4:] == ["10% e", "50% of 5 more classes"]
