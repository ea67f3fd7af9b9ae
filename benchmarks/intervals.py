"""Coverage and width of the 95% intervals, by simulating test sets whose true recalls are known.

python benchmarks/intervals.py [--trials 2000]
"""

import argparse

import numpy as np

from evenmix.results.intervals import accuracy_interval, balanced_accuracy_interval

# name: test pictures per class, and the largest group
TEST_SETS = {
    "weather, 20%": ([60, 43, 51, 71], 1),
    "food, 10%": ([3, 1, 18, 2, 24, 3, 30, 4, 12], 1),
    "food, 20%": ([5, 3, 36, 5, 48, 6, 60, 8, 25], 1),
    "trashnet, 20%": ([81, 100, 82, 119, 96, 27], 1),
    "trashnet, 20%, groups of 1 to 8": ([81, 100, 82, 119, 96, 27], 8),
    "2 classes, groups of 1 to 40": ([300, 100], 40),
    "80 classes of 2": ([2] * 80, 1),
}
# The true recalls of the smallest class and of the largest; the others lie between by their rank.
RECALLS = [(0.6, 0.6), (0.8, 0.8), (0.9, 0.9), (0.97, 0.97), (0.99, 0.99), (0.3, 0.95), (0.7, 0.99)]
CORRELATION = 0.5  # between the outcomes of two pictures of one group


def simulate(sizes, largest_group, recall_ends, trials, rng):
    """Coverage and mean width, each for accuracy and for balanced accuracy."""
    recalls = np.linspace(*recall_ends, len(sizes))[np.argsort(np.argsort(sizes))]
    labels = np.repeat(np.arange(len(sizes)), sizes)
    truth = np.array([recalls[labels].mean(), recalls.mean()])
    ends = np.empty((trials, 2, 2))
    for trial in range(trials):
        runs = np.repeat(np.arange(len(labels)), rng.integers(1, largest_group + 1, len(labels)))
        groups = runs[: len(labels)] + labels
        own, shared = rng.random(len(labels)), rng.random(groups.max() + 1)[groups]
        correct = np.where(rng.random(len(labels)) < CORRELATION**0.5, shared, own) < recalls[labels]
        ends[trial] = accuracy_interval(correct, groups), balanced_accuracy_interval(correct, labels, groups)
    low, high = ends[..., 0], ends[..., 1]
    return ((low <= truth) & (truth <= high)).mean(axis=0), (high - low).mean(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    print(f"{'':46}{'accuracy':>16}{'balanced':>16}")
    print(f"{'test set':34}{'true recall':12}{'  covers   width' * 2}")
    for name, (sizes, largest_group) in TEST_SETS.items():
        rng = np.random.default_rng(0)
        for recall_ends in RECALLS:
            results = zip(*simulate(sizes, largest_group, recall_ends, trials, rng), strict=True)
            cells = "".join(f"{coverage:8.1%}{width:8.1%}" for coverage, width in results)
            print(f"{name:34}{'{:.0%}-{:.0%}'.format(*recall_ends):12}{cells}")


if __name__ == "__main__":
    main()
