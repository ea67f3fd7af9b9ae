"""Training with its validation, with and without Winograd convolutions, on a CPU with AVX2 alone.

python benchmarks/winograd_gain.py experiment=mixup_weather data.root=WEATHER trainer.max_steps=30
"""

import sys
import tempfile
from unittest import mock

import evenmix
from evenmix.model import winograd


def training_seconds():
    with tempfile.TemporaryDirectory() as folder:
        return evenmix.train(None, *sys.argv[1:], output=folder).metrics["training_seconds"]


if __name__ == "__main__":
    fast = training_seconds()
    with mock.patch.object(winograd, "pays_off", return_value=False):
        plain = training_seconds()
    print(f"{fast:.1f} s with Winograd and {plain:.1f} s without: {plain / fast:.2f} times")
