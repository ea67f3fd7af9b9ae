"""The score that a folder gets with nothing said, beside the score with its true groups.

python benchmarks/true_scores.py FOLDER... [--seeds 5] [--recipe best]

The true groups are in FOLDER.groups.csv, with the columns path, label and group. Each score is the balanced
accuracy over five folds, as the mean of the seeds.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from processes import HERE, python


def scores(seeds, *settings):
    """The mean score, and the mean ends of its interval."""
    with tempfile.TemporaryDirectory() as sweep:
        seed = "seed=" + ",".join(map(str, range(seeds)))
        python(HERE.parent / "train.py", "-m", f"hydra.sweep.dir={sweep}", "folds=5", seed, *settings)
        tests = [json.loads(file.read_bytes())["test"] for file in Path(sweep).glob("*/metrics.json")]
    means = np.mean(
        [[test["balanced_accuracy"], *test["balanced_accuracy_interval"]] for test in tests], axis=0
    )
    return "{:.1%} ({:.1%} to {:.1%})".format(*means)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--recipe", default="best")
    options = parser.parse_args()
    recipe = f"experiment={options.recipe}"
    for folder in options.folders:
        unaided = scores(options.seeds, recipe, f"data.root={folder}")
        true = scores(options.seeds, recipe, f"data.root={folder}.groups.csv", "data.group_similar=false")
        print(f"{folder.name:16}nothing said: {unaided}   true groups: {true}", flush=True)


if __name__ == "__main__":
    main()
