"""How often `evenmix compare` calls equal recipes different, and how often it finds a real difference.

    python benchmarks/false_alarms.py [weather food trashnet] [--trials 2000]

A trial is a sweep of four settings whose true recalls are known. A picture is classified rightly when the
sum of these normal terms is low enough: its own difficulty, a part that one recipe finds in it under every
seed, a part that each training draws anew, and the luck of that training, overall and for the class.
"""

import argparse
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import ndtri, stdtrit

from evenmix.results.compare.differences import judge
from evenmix.results.compare.significance import margin_from_pictures, margin_from_scores

CLASS_SIZES = {
    "weather": [300, 214, 253, 354],
    "food": [26, 15, 181, 24, 238, 31, 299, 40, 124],
    "trashnet": [403, 501, 410, 594, 482, 137],
}
DESIGNS = ("re-split", "fixed", "folds", "validation")
SETTINGS = 4


@dataclass(frozen=True)
class World:
    """Standard deviations beside a picture's difficulty, which has 1. Luck of 0.2 is about 4 points."""

    lasting: float = 0.35
    fresh: float = 0.35
    luck: tuple[float, ...] = (0.05,) * SETTINGS
    trade: float = 0.0  # recall that the smaller classes gain on the larger, at equal balanced accuracy
    gain: float = 0.0  # of the last setting


EQUAL = {
    "usual": World(),
    "steady": World(lasting=0.5, fresh=0.0, luck=(0.0,) * SETTINGS),
    "noisy": World(luck=(0.2,) * SETTINGS),
    "noisy base": World(luck=(0.3, 0.0, 0.0, 0.0)),
    "trade": World(trade=0.15),
}
UNEQUAL = {"+5": World(gain=0.05), "+8": World(gain=0.08)}


def draw_sweep(
    rng: np.random.Generator, sizes: np.ndarray, design: str, seeds: int, world: World
) -> tuple[np.ndarray, np.ndarray]:
    """Gains over the first setting [settings - 1, seeds, pictures], NaN where untested, and the labels."""
    recalls = np.tile(np.interp(sizes, [15, 300], [0.6, 0.9]), (SETTINGS, 1))
    is_small = sizes < np.median(sizes)
    recalls[1:] += world.trade * (is_small - is_small.mean())
    recalls[-1] += world.gain

    share = {"folds": 1.0, "validation": 0.1}.get(design, 0.2)
    counts = np.floor(sizes * share + 0.5).astype(int)
    pool = counts if design == "fixed" else sizes
    labels = np.repeat(np.arange(len(sizes)), pool)
    first_of_each_class = np.concatenate(
        [np.arange(n) < count for n, count in zip(pool, counts, strict=True)]
    )
    chosen = np.argsort(labels + rng.random((seeds, len(labels))))[:, first_of_each_class]  # [seeds, tested]
    classes = labels[chosen[0]]

    normal, luck = rng.standard_normal, np.array(world.luck)[:, None, None]
    trouble = (normal(len(labels)) + world.lasting * normal((SETTINGS, len(labels))))[:, chosen]
    trouble += world.fresh * normal(trouble.shape)
    trouble += luck * (normal((SETTINGS, seeds, 1)) + normal((SETTINGS, seeds, len(sizes))))[..., classes]
    deviation = np.sqrt(1 + world.lasting**2 + world.fresh**2 + 2 * luck**2)
    right = (trouble < deviation * ndtri(recalls)[:, None, classes]).astype(float)

    gains = np.full((SETTINGS - 1, seeds, len(labels)), np.nan)
    gains[:, np.arange(seeds)[:, None], chosen] = right[1:] - right[0]
    tested = np.unique(chosen)
    return gains[..., tested], labels[tested]


def verdicts(gains: np.ndarray, labels: np.ndarray, design: str) -> tuple[list[str], list[str]]:
    """Those of `compare`, and those of a plain paired t-test over the seeds with no correction."""
    seeds = gains.shape[1]
    counts = np.bincount(labels, ~np.isnan(gains[0, 0]))
    ours, plain = [], []
    for rows, differences in zip(
        gains, np.nan_to_num(gains) @ (1 / (len(counts) * counts))[labels], strict=True
    ):
        if design == "validation":
            margin = margin_from_scores(differences, counts, 0.1 / 0.8, len(gains))
        else:
            margin = margin_from_pictures(rows, labels, len(gains))
        ours.append(judge(differences.mean(), margin, seeds))
        if seeds > 1:
            margin = stdtrit(seeds - 1, 0.975) * differences.std(ddof=1) / seeds**0.5
            plain.append(judge(differences.mean(), margin, seeds))
    return ours, plain


def rates(sizes: list[int], design: str, seeds: int, world: World, trials: int) -> np.ndarray:
    """For both tests, the share of sweeps that find the real gain or, without one, any difference at all."""
    rng = np.random.default_rng(0)
    hits = np.zeros(2)
    for _ in range(trials):
        both = verdicts(*draw_sweep(rng, np.array(sizes), design, seeds, world), design)
        if world.gain:
            hits += [found[-1:] == ["better"] for found in both]
        else:
            hits += [bool(set(found) - {"no detectable difference"}) for found in both]
    return hits / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", default=list(CLASS_SIZES), help="whose class sizes to take")
    parser.add_argument("--designs", nargs="+", default=DESIGNS, choices=DESIGNS)
    parser.add_argument("--seeds", nargs="+", default=[1, 3, 5], type=int)
    parser.add_argument("--trials", default=2000, type=int)
    arguments = parser.parse_args()
    worlds = EQUAL | UNEQUAL
    print(
        "Percent of sweeps with a difference found (a plain t-test's in brackets). With one seed no setting"
    )
    print("is called better or worse; those rows count 'needs more seeds' as a false alarm.")
    print(f"{'set':9}{'design':11}seeds", *(f"{name:>11}" for name in worlds))
    for name, design, seeds in product(arguments.sets, arguments.designs, arguments.seeds):
        if (design, seeds) == ("validation", 1):
            continue
        found = [
            100 * rates(CLASS_SIZES[name], design, seeds, world, arguments.trials)
            for world in worlds.values()
        ]
        cells = [f"{ours:.1f} ({plain:.0f})" if seeds > 1 else f"{ours:.1f}" for ours, plain in found]
        print(f"{name:9}{design:11}{seeds:5}", *(f"{cell:>11}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
