"""What the decision finds, whether it keeps its promise, and what it and the server cost.

python benchmarks/decision.py unfamiliar WEATHER FOOD+HOLDOUT TRASHNET
python benchmarks/decision.py recall TRASHNET paper
python benchmarks/decision.py speed RUN PHOTOS
"""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import requests
import torch

import evenmix
from evenmix.data.pixels.decode import read_picture
from evenmix.model.decision import Decision, choose_point
from evenmix.model.options import DecisionOptions
from evenmix.process import tune_process
from in_process import fitter_for, show, split_of


def unfamiliar(*sets):
    """In percent, over five seeds."""
    fitters = [fitter_for(places) for places in sets]
    for places, fitter in zip(sets, fitters, strict=True):
        print(f"A model of {places} calls unfamiliar:")
        shares = []
        for seed in range(5):
            split = split_of(fitter, seed)
            predictor = fitter.fit(split).predictor
            shown = [
                (one.pictures, split.test if one is fitter else np.arange(len(one.pictures)))
                for one in fitters
            ]
            shares.append([100 * (predictor.judge(*pair).strangeness > 1).mean() for pair in shown])
        for other, values in zip(sets, zip(*shares, strict=True), strict=True):
            show("its own test pictures" if other == places else Path(other).name, values)


def recall(places, normal):
    """`quick` on a quarter of the pictures, so that the point is chosen from few, and errors are many."""
    fitter, asked = fitter_for(places, "experiment=quick", "data.split=[0.25,0,0.75]"), (0.8, 0.95, 0.99)
    classes, reached = fitter.pictures.classes, []
    for seed in range(200):
        split = split_of(fitter, seed)
        predictor = fitter.fit(split).predictor
        alarms = split.test[fitter.pictures.labels[split.test] != classes.index(normal)]
        probabilities, _, strangeness = map(torch.from_numpy, predictor.judge(fitter.pictures, alarms))
        points = [
            choose_point(DecisionOptions(normal, one), classes, predictor.prior, predictor.decision.held_out)
            for one in asked
        ]
        reached.append(
            [
                100 * (one.answers(probabilities, strangeness > 1) != one.normal).float().mean().item()
                for one in points
            ]
        )
    for one, values in zip(asked, zip(*reached, strict=True), strict=True):
        show(f"asked for {one:.0%}", values)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def speed(run, photos):
    tune_process()
    model, files = evenmix.load(run), sorted(Path(photos).rglob("*.jpg"))[::10][:100]
    expected, predictor = [one.predicted for one in model.predict(files)], model.predictor
    pixels = np.stack([read_picture(file, predictor.size, None) for file in files])
    features = torch.zeros(1, len(predictor.network.centre)).normal_()
    alone = np.median([seconds(lambda one=one: predictor(one[None])) for one in pixels])
    with torch.no_grad():
        full, bare = (
            np.median([seconds(lambda one=one: one(predictor.network, features)) for _ in range(200)])
            for one in (predictor.decision, Decision())
        )
    print(
        f"The model takes {1000 * alone:.1f} ms for one picture, and the decision adds {(full - bare) / alone:.2%}."
    )

    command = [sys.executable, "-m", "evenmix", "serve", run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            client = requests.Session()
            client.trust_env = False

            def ask(file):
                return client.post(f"{address}predict", files={"file": file.read_bytes()}).json()["predicted"]

            request = np.median([seconds(lambda file=file: ask(file)) for file in files])
            print(f"A request takes {1000 * request:.1f} ms, {request / alone:.2f} times as long.")
            for _ in range(5):
                with ThreadPoolExecutor(20) as pool:
                    right = sum(map(str.__eq__, pool.map(ask, files), expected, strict=True))
                print(
                    f"20 clients: {right} of {len(files)} right, "
                    f"{psutil.Process(server.pid).memory_info().rss / 1e6:.0f} MB"
                )
        finally:
            server.kill()


if __name__ == "__main__":
    {"unfamiliar": unfamiliar, "recall": recall, "speed": speed}[sys.argv[1]](*sys.argv[2:])
