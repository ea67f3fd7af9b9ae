"""The share of a training step that is neither the network's forward and backward pass nor validation, on a CPU.

    python benchmarks/step_overhead.py experiment=mixup_weather data.root=WEATHER trainer.max_steps=30

It runs the recipe as `train.py` does, and clocks the network from inside.
"""

import sys
import tempfile
import time

import torch

from evenmix.model import module
from evenmix.training.launch import train_once


def main():
    passes = []  # (start, end) of each forward and backward pass, in turn
    plain_training, plain_backward = module.fast_training, module.Classifier.backward

    def clocked(function):
        def call(*arguments, **options):
            started = time.perf_counter()
            result = function(*arguments, **options)
            if torch.is_grad_enabled():  # not in validation
                passes.append((started, time.perf_counter()))
            return result

        return call

    module.fast_training = lambda *arguments: clocked(plain_training(*arguments))
    module.Classifier.backward = clocked(plain_backward)
    with tempfile.TemporaryDirectory() as folder:
        train_once([*sys.argv[1:], f"hydra.run.dir={folder}", "trainer.val_check_interval=1000000"])
    steps = passes[2:-2]  # from the second step's forward pass to the last one's
    whole, network = passes[-2][0] - steps[0][0], sum(end - start for start, end in steps)
    print(
        f"{1000 * whole / (len(steps) / 2):.0f} ms a step, {1 - network / whole:.1%} of it outside the network"
    )


if __name__ == "__main__":
    main()
