"""A whole run, with and without Winograd convolutions, on a CPU with AVX2 alone.

python benchmarks/winograd_gain.py experiment=mixup_weather data.root=WEATHER

Each run is a new process with an empty cache, timed to the end of its report.
"""

import sys
import tempfile
import time

from processes import python

COMMAND = "from evenmix.cli import main; main()"
WITHOUT = "from evenmix.backbones import winograd; winograd.pays_off = lambda *_, **__: False; "


def seconds(script):
    with tempfile.TemporaryDirectory() as scratch:
        arguments = "train", *sys.argv[1:], f"hydra.run.dir={scratch}/run"
        _, started = python("-c", script, *arguments, EVENMIX_CACHE=f"{scratch}/cache")
        return time.time() - started


if __name__ == "__main__":
    fast, plain = seconds(COMMAND), seconds(WITHOUT + COMMAND)
    print(f"{fast:.1f} s with Winograd and {plain:.1f} s without: {plain / fast:.2f} times")
