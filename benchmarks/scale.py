"""Time and peak private memory of whole runs on generated pictures, and of the head alone. Linux only.

python benchmarks/scale.py [--counts 1000 10000 100000] [KEY=VALUE ...]
python benchmarks/scale.py --head PICTURES CLASSES

Private memory is the kernel's RssAnon. It leaves out the memory-mapped cache, which the system can drop.
"""

import argparse
import re
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from itertools import pairwise, starmap
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from processes import train

CLASSES = 10


@contextmanager
def measured(title):
    """Watches this process and its children."""
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.1):
            for process in (psutil.Process(), *psutil.Process().children()):
                with suppress(OSError, TypeError):  # it has just ended
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak.append(int(re.search(r"RssAnon:\s+(\d+)", status)[1]))

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    yield
    done.set()
    print(f"{title}: {time.perf_counter() - started:.1f} s, {max(peak) * 1024 / 1e9:.2f} GB", flush=True)


def draw(folder, count):
    """Coarse noise over a tint per class: quick to make, and no two alike."""
    rng = np.random.default_rng(0)
    tints = rng.integers(60, size=(CLASSES, 3))
    for number in range(count):
        label = number % CLASSES
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        noise = (rng.integers(196, size=(8, 8, 3)) + tints[label]).astype(np.uint8)
        Image.fromarray(noise).resize((96, 96)).save(folder / str(label) / f"{number}.jpg")


def head_alone(count, classes, scratch):
    from evenmix.model.heads.fitted import fit_head
    from evenmix.process import tune_process

    tune_process()
    rng, width = np.random.default_rng(0), 10_976  # the features of `best`
    labels, centres = np.arange(count) % classes, 0.1 * rng.standard_normal((classes, width), np.float32)
    features = np.memmap(scratch / "features", np.float32, "w+", shape=(count, width))
    for rows in np.array_split(np.arange(count), 100):
        features[rows] = centres[labels[rows]] + rng.standard_normal((len(rows), width), np.float32)
    views = [*starmap(slice, pairwise([0, 352, 2272, 3552, 5856, 10_464, width])), slice(5472, 5856)]
    with measured(f"head of {count:,} pictures in {classes:,} classes"):
        fit_head(features, views, labels, np.arange(count), np.full(classes, 1 / classes), seed=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--counts", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--head", type=int, nargs=2)
    options = parser.parse_args()
    for count in options.head[:1] if options.head else options.counts:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            if options.head:
                head_alone(*options.head, scratch)
                continue
            draw(scratch / "pictures", count)
            with measured(f"{count:,} pictures"):
                train(
                    scratch / "run",
                    scratch / "cache",
                    f"data.root={scratch / 'pictures'}",
                    *options.overrides,
                )


if __name__ == "__main__":
    main()
