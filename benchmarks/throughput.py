"""Training pictures per second of the published recipes, beside a plain PyTorch loop and fastai.

    python benchmarks/throughput.py WEATHER FOOD [--steps 60 20] [KEY=VALUE ...]

All three take the same steps on the same split, and validate as often. The time is that of training with its
validation. The whole process, printed beside it, adds imports and evenmix's decoding into a cold cache.
"""

import argparse
import tempfile
from pathlib import Path

from processes import peer, train


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs=2)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", nargs=2, default=[-1, -1], help="default: the whole recipes")
    options = parser.parse_intermixed_args()
    for recipe, root, steps in zip(
        ["mixup_weather", "oversample_food"], options.roots, options.steps, strict=True
    ):
        with tempfile.TemporaryDirectory() as scratch:
            run, settings = Path(scratch) / "run", [f"experiment={recipe}", f"data.root={root}"]
            ours = train(
                run, Path(scratch) / "cache", *settings, f"trainer.max_steps={steps}", *options.overrides
            )
            pictures = ours["steps"] * {"mixup_weather": 25, "oversample_food": 64}[recipe]
            scores = ours["test"]["accuracy"], ours["test"]["balanced_accuracy"]
            print(f"{recipe}: {ours['steps']} steps on {ours['hardware']}")
            print("  accuracy {:.2%}, balanced {:.2%}".format(*scores))
            for name in ("evenmix", "plain-recipe", "fastai-recipe"):
                result = ours if name == "evenmix" else peer(name, run)
                seconds = result["training_seconds"]
                print(
                    f"  {name:14}{pictures / seconds:8.1f} pictures/s {seconds:7.1f} s"
                    f"{seconds / ours['training_seconds']:6.2f} times; whole process {result['to_predictions']:.1f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
