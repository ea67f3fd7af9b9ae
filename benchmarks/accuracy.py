"""Balanced accuracy over five seeds: `best` with true and meaningless names and from five pictures a class; `small`.

python benchmarks/accuracy.py WEATHER FOOD+HOLDOUT TRASHNET [--int8]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime

import evenmix
from evenmix.data.stratify import in_turns
from in_process import data_settings, fitter_for, score, show, split_of

SEEDS = range(5)


def five_a_class(pictures, split, seed):
    """Of different groups."""
    shuffled = np.random.default_rng(seed).permutation(split.train)
    ranked = in_turns(shuffled, pictures.groups[shuffled])
    few = [ranked[pictures.labels[ranked] == label][:5] for label in range(len(pictures.classes))]
    return replace(split, train=np.sort(np.concatenate(few)))


def milliseconds(file):
    """For one picture, on one core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, times = onnxruntime.InferenceSession(file, options), []
    pixels = np.zeros((1, *session.get_inputs()[0].shape[1:]), np.uint8)
    for _ in range(100):
        started = time.perf_counter()
        session.run(None, {"pictures": pixels})
        times.append(time.perf_counter() - started)
    return 1000 * np.median(times)


def as_int8(places, scratch):
    scores = []
    for seed in SEEDS:
        run = evenmix.train(
            None,
            *data_settings(places),
            experiment="small",
            seed=seed,
            folds=None,
            output=scratch / str(seed),
        )
        file = run.export(int8=True)
        tested = evenmix.load(file).evaluate(run.folder / "predictions.csv", scratch / f"scored{seed}")
        scores.append(100 * tested.metrics["test"]["balanced_accuracy"])
    show("small, as int8", scores)
    quick = evenmix.train(
        None, *data_settings(places), experiment="quick", folds=None, output=scratch / "quick"
    ).export()
    for name, path in ("small, as int8", file), ("quick", quick):
        print(f"  {name}: {path.stat().st_size / 1e6:.1f} MB, {milliseconds(path):.1f} ms", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", metavar="ROOT[+TEST]")
    parser.add_argument("--int8", action="store_true", help="`small` as an exported file, instead of `best`")
    options = parser.parse_args()
    for places in options.sets:
        print(places, flush=True)
        if options.int8:
            with tempfile.TemporaryDirectory() as scratch:
                as_int8(places, Path(scratch))
            continue
        fitter = fitter_for(places)
        pictures = fitter.pictures
        for names, phrases in (
            ("", {}),
            (", meaningless names", {name: f"k{n}" for n, name in enumerate(pictures.classes)}),
        ):
            fitter.pictures = replace(pictures, descriptions=phrases)
            show(f"best{names}", [score(fitter, split_of(fitter, seed)) for seed in SEEDS])
            show(
                "  from five a class",
                [score(fitter, five_a_class(pictures, split_of(fitter, seed), seed)) for seed in SEEDS],
            )


if __name__ == "__main__":
    main()
