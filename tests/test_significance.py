import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from evenmix.results.compare.significance import margin_from_pictures, margin_from_scores

SIMULATION = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "false_alarms.py"))
LABELS = np.repeat([0, 1], [3000, 1000])


def random_gains(seeds):
    return np.random.default_rng(0).choice([-1.0, 0.0, 1.0], (seeds, len(LABELS)))


def test_one_seed_gives_the_stratified_standard_error():
    gains = random_gains(1)
    error = np.hypot(*(stats.sem(gains[0, label == LABELS]) for label in (0, 1))) / 2
    assert margin_from_pictures(gains, LABELS, 1) == pytest.approx(1.96 * error, rel=0.002)


def test_seeds_that_repeat_the_same_answers_add_no_certainty():
    gains = random_gains(1)
    once = margin_from_pictures(gains, LABELS, 1)
    assert margin_from_pictures(gains.repeat(5, axis=0), LABELS, 1) == pytest.approx(once)


def test_seeds_that_share_no_picture_give_the_paired_t_interval():
    gains = random_gains(4)
    gains[np.arange(len(LABELS)) % 4 != np.arange(4)[:, None]] = np.nan
    differences = np.mean([np.nanmean(gains[:, label == LABELS], axis=1) for label in (0, 1)], axis=0)
    expected = np.ptp(stats.ttest_1samp(differences, 0).confidence_interval(0.95 ** (1 / 3))) / 2
    assert margin_from_pictures(gains, LABELS, 3) == pytest.approx(expected, rel=0.002)


def test_scores_alone_give_the_corrected_resampled_t_interval():
    differences = np.array([0.01, 0.04, -0.02, 0.03])
    expected = stats.t.ppf(0.975, 3) * np.sqrt((1 / 4 + 100 / 700) * differences.var(ddof=1))
    assert margin_from_scores(differences, np.array([10**6]), 100 / 800, 1) == pytest.approx(expected)


def test_one_picture_gained_under_every_seed_proves_nothing():
    gains = np.zeros((5, 20))
    gains[:, 0] = 1
    assert margin_from_pictures(gains, np.arange(20) // 10, 1) > 1 / 20
    assert margin_from_pictures(0 * gains, np.arange(20) // 10, 1) > 0


@pytest.mark.parametrize(
    ("design", "world"), [("fixed", "steady"), ("re-split", "noisy"), ("fixed", "trade")]
)
def test_equal_recipes_are_rarely_called_different(design, world):
    sizes = SIMULATION["CLASS_SIZES"]["food"]
    ours, plain = SIMULATION["rates"](sizes, design, 3, SIMULATION["EQUAL"][world], 1000)
    assert ours <= 0.07 < plain


def test_a_real_difference_is_found():
    sizes = SIMULATION["CLASS_SIZES"]["weather"]
    assert SIMULATION["rates"](sizes, "re-split", 5, SIMULATION["UNEQUAL"]["+8"], 200)[0] > 0.9
