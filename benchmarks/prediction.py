"""Time prediction beside fastai's `get_preds` on ResNet-18, from process start and within a process.

    python benchmarks/prediction.py RUN PHOTOS [--precision auto] [--count 1000] [--repeats 3]

RUN is a run or model folder. The pictures under PHOTOS are repeated as far as is needed to make the count.
fastai runs in float32 at its own defaults, with the model's picture size. Its weights are random, which
does not change its speed.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path


def fastai_predictor(learner_file):
    import torch
    from fastai.vision.all import load_learner

    learner = load_learner(learner_file, cpu=not torch.cuda.is_available())

    def predict(files):
        with learner.no_bar():
            probabilities, _ = learner.get_preds(dl=learner.dls.test_dl(files))
        assert len(probabilities) == len(files)

    return predict


def save_learner(files, size, path):
    from fastai.vision.all import (
        ImageDataLoaders,
        Normalize,
        Resize,
        imagenet_stats,
        resnet18,
        vision_learner,
    )

    loaders = ImageDataLoaders.from_lists(
        path.parent,
        files * 10,
        list(islice(cycle("ab"), 10 * len(files))),
        item_tfms=Resize(size, method="squish"),
        batch_tfms=Normalize.from_stats(*imagenet_stats),
    )
    vision_learner(loaders, resnet18, pretrained=False).export(path.name)


def median_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main():
    import evenmix
    from evenmix.data.sources.find import list_pictures
    from evenmix.run_folder import model_folder

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--precision", default="32", help="evenmix's")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    size = json.loads((model_folder(options.run) / "model.json").read_bytes())["preprocessing"]["size"]

    def in_process(work):
        return median_seconds(work, options.repeats)

    def from_start(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return in_process(lambda: subprocess.run(command, check=True, capture_output=True))

    def show(title, ours, theirs):
        print(
            f"{title:<36} evenmix {ours:6.2f} s   fastai {theirs:6.2f} s   {theirs / ours:.2f} times as fast"
        )

    with tempfile.TemporaryDirectory() as scratch:
        many, one, learner = Path(scratch, "many"), Path(scratch, "one"), Path(scratch, "learner.pkl")
        for folder, count in ((many, options.count), (one, 1)):
            folder.mkdir()
            for number, (_, file) in enumerate(islice(cycle(list_pictures(options.photos)), count)):
                shutil.copyfile(file, folder / f"{number:06}{file.suffix}")
        files = sorted(many.iterdir())
        save_learner(files[:16], size, learner)

        print(f"Medians of {options.repeats}, at {size} pixels, evenmix at precision {options.precision}")
        print(f"evenmix --help: {from_start('-m', 'evenmix', '--help'):.2f} s")
        for title, folder in (("1 picture", one), (f"{options.count:,} pictures", many)):
            ours = from_start(
                "-m", "evenmix", "predict", options.run, folder, "--precision", options.precision
            )
            show(f"{title}, from process start", ours, from_start(__file__, "fastai", learner, folder))

        # fastai goes first, because loading an evenmix model tunes the allocator of the whole process.
        predict = fastai_predictor(learner)
        predict(files[:16])
        theirs = in_process(lambda: predict(files))
        run = evenmix.load(options.run, precision=options.precision)
        run.predict(files[:16])
        show(f"{options.count:,} pictures, within a process", in_process(lambda: run.predict(many)), theirs)


if __name__ == "__main__":
    if sys.argv[1:2] == ["fastai"]:  # the process that stands for a fastai user's script
        fastai_predictor(sys.argv[2])(sorted(Path(sys.argv[3]).iterdir()))
    else:
        main()
