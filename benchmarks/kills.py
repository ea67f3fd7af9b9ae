"""Stop runs at random moments, resume each, and compare it with an unbroken run. Needs POSIX signals.

python benchmarks/kills.py [--kills 30] [OVERRIDES, such as data.root=photos/]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

# Mixup, oversampling and augmentation. Frequent checkpoints put some of the kills inside their writing.
RECIPE = ["experiment=demo", "data.size=48", "checkpoint.every_n_steps=3"]
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def start(place: Path, arguments: list[str]) -> subprocess.Popen[bytes]:
    """With a cache of its own, so that decoding and feature extraction can be hit too."""
    return subprocess.Popen(
        [sys.executable, "-m", "evenmix", "train", *arguments],
        env=os.environ | {"EVENMIX_CACHE": str(place / "cache")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )


def finish(process: subprocess.Popen[bytes]) -> None:
    errors = process.communicate()[1]
    if process.returncode:
        sys.exit(errors.decode())


def result(run: Path) -> list[bytes]:
    """The weights, the predictions, and the curves as they are drawn."""
    files = [run / "model" / "model.safetensors", run / "predictions.csv", *run.glob("figures/curves.png")]
    return [file.read_bytes() for file in files]


def kill_and_resume(place: Path, settings: list[str], number: int, seconds: float) -> str | None:
    """From where the run went on, or None if it had finished before the signal."""
    run = place / "run"
    arguments = [*settings, f"hydra.run.dir={run}"]
    process = start(place, arguments)
    time.sleep(seconds)
    process.send_signal(number)
    process.communicate()
    if (run / "metrics.json").exists():
        return None
    has_begun = (run / "config.yaml").exists()
    finish(start(place, [f"resume={run}"] if has_begun else arguments))
    step = json.loads((run / "metrics.json").read_bytes())["resumed_from_step"]
    return f"resumed from step {step}" if has_begun else "started again"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children would ignore it
    settings = list({text.partition("=")[0]: text for text in RECIPE + options.overrides}.values())
    with TemporaryDirectory() as scratch:
        started = time.monotonic()
        finish(start(Path(scratch), [*settings, f"hydra.run.dir={scratch}/run"]))
        duration, expected = time.monotonic() - started, result(Path(scratch, "run"))
    print(f"The unbroken run took {duration:.1f} s.")

    moments, identical = random.Random(options.seed), []
    while len(identical) < options.kills:
        number, seconds = SIGNALS[len(identical) % len(SIGNALS)], moments.uniform(0, duration)
        with TemporaryDirectory() as scratch:
            if how := kill_and_resume(Path(scratch), settings, number, seconds):
                identical.append(result(Path(scratch, "run")) == expected)
                verdict = "identical" if identical[-1] else "DIFFERENT"
                print(f"{number.name:<8}at {seconds:5.1f} s, {how}: {verdict}", flush=True)
    print(f"{sum(identical)} of {len(identical)} are identical.")
    sys.exit(not all(identical))


if __name__ == "__main__":
    main()
