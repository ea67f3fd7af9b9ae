"""Runs that take a second or two, and what the tests read from their folders."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from evenmix.training.launch import train_once

COUNTS = {"blue": 30, "green": 20, "red": 10}  # 42 train, 6 validate and 12 are tested
TINY = ["model.backbones=[test_resnet]", "model.pretrained=false", "data.size=32", "trainer.precision=32"]
TINY += ["trainer.accelerator=cpu", "data.group_similar=false"]
FITTED = ["experiment=quick", "folds=null", *TINY]
# Mixup, oversampling and augmentation: 63 samples, so 2 epochs of 4 steps.
TRAINED = ["experiment=demo", *TINY, "optim.batch_size=15", "optim.lr=0.003", "trainer.max_epochs=2"]
TRAINED += ["trainer.val_check_interval=3"]


def draw_tinted(folder, counts=COUNTS, seed=0):
    """Noise, with one channel brighter for each class."""
    random = np.random.default_rng(seed)
    for channel, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = random.integers(0, 180, (8, 8, 3), np.uint8)
            pixels[..., channel] += 70
            Image.fromarray(pixels).resize((32, 32)).save(folder / name / f"{number:02}.png")
    return folder


def distinct(settings):
    """Of two values for a key, the later one counts."""
    return list({text.partition("=")[0]: text for text in settings}.values())


def overrides(photos, folder, *settings):
    return distinct([f"data.root={photos}", f"hydra.run.dir={folder}", *settings])


def train(photos, folder, *settings):
    return train_once(overrides(photos, folder, *settings))


def start(*arguments, **options):
    command = [sys.executable, "-m", "evenmix", "train", *arguments]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **options
    )


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.01)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_bytes())


def rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def board(folder):
    return EventMultiplexer(tensor_size_guidance={"scalars": 0}).AddRunsFromDirectory(str(folder)).Reload()


def curves(folder):
    """(TensorBoard's run, tag): [(step, value)]"""
    events = board(folder / "tensorboard")
    return {
        (Path(run).as_posix(), tag): [
            (event.step, event.tensor_proto.float_val[0]) for event in events.Tensors(run, tag)
        ]
        for run, tags in events.PluginRunToTagToContent("scalars").items()
        for tag in tags
    }


def steps(folder, run, tag="loss"):
    return [step for step, _ in curves(folder)[run, tag]]


def result(folder):
    """All that must repeat exactly."""
    description = json.loads((folder / "model" / "model.json").read_bytes())
    found = {"weights": description["weights_xxh3_128"], "predictions": rows(folder / "predictions.csv")}
    return found | curves(folder) | {key: metrics(folder)[key] for key in ("steps", "test", "val")}
