"""Balanced accuracy and time of the recipes beside fastai, logistic regression on DINOv2-S, and CLIP.

    python benchmarks/recipes.py WEATHER FOOD+HOLDOUT TRASHNET [--seeds 5] [--recipes ...] [--peers ...]

Time runs from the start of the process to the test predictions, for seed 0, with an empty evenmix cache and
the pretrained weights on disk. The peers run once, on the split of seed 0.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from processes import peer, train


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", metavar="ROOT[+TEST]")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--recipes", nargs="+", default=["quick", "best", "small", "finetune"])
    parser.add_argument(
        "--peers",
        nargs="*",
        default=["fastai-crop", "fastai-squash", "fastai-dinov2", "dinov2-logistic", "clip-names"],
    )
    options = parser.parse_args()
    for places in options.sets:
        print(places, flush=True)
        data = [
            f"data.{key}={place}" for key, place in zip(["root", "test"], places.split("+"), strict=False)
        ]
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            for recipe in options.recipes:
                runs = [
                    train(
                        scratch / f"{recipe}{seed}",
                        scratch / recipe,
                        f"experiment={recipe}",
                        f"seed={seed}",
                        "folds=null",  # the peers take one split
                        *data,
                    )
                    for seed in range(options.seeds)
                ]
                scores = [100 * run["test"]["balanced_accuracy"] for run in runs]
                print(
                    f"  {recipe:16}{statistics.mean(scores):5.1f}% {runs[0]['to_predictions']:6.1f} s   by seed:",
                    ", ".join(
                        f"{score:.1f}% in {run['to_predictions']:.1f} s"
                        for score, run in zip(scores, runs, strict=True)
                    ),
                    flush=True,
                )
            for name in options.peers:
                result = peer(name, scratch / f"{options.recipes[0]}0")
                print(
                    f"  {name:16}{result['balanced_accuracy']:6.1%} {result['to_predictions']:6.1f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
