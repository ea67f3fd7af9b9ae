"""Time decoding, auditing and splitting.

python benchmarks/decoding.py photos DATA [--count 60]
    12-megapixel JPEGs, tiled from the photos in DATA, beside torchvision's ImageFolder with Resize
python benchmarks/decoding.py scale FOLDER --count 25000 [--size 224]
    a first and a second run on generated pictures, which are drawn into FOLDER unless it exists
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from evenmix.data.options import DataOptions
from evenmix.data.pictures import load_pictures
from evenmix.data.pixels.decode import read_picture
from evenmix.data.split import split_pictures
from evenmix.data.synthetic import draw_pictures

TILE = 504  # 8 by 6 of them make 4032 by 3024


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["EVENMIX_CACHE"] = folder
        yield


def time_evenmix(folder: Path, size: int) -> float:
    started = time.perf_counter()
    options = DataOptions(root=str(folder), size=size, group_similar=False)  # groups.py times look-alikes
    split_pictures(load_pictures(options), options, seed=0)
    return time.perf_counter() - started


def time_torchvision(folder: Path, size: int) -> float:
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    started = time.perf_counter()
    resize = transforms.Compose([transforms.Resize((size, size)), transforms.PILToTensor()])
    # Python's default, a fork server, would make each worker import torch again.
    workers = {"num_workers": os.process_cpu_count(), "multiprocessing_context": "fork"}
    for _ in DataLoader(datasets.ImageFolder(folder, resize), batch_size=5, **workers):
        pass
    return time.perf_counter() - started


def compare_on_photos(data: Path, count: int, size: int) -> None:
    """Tiles keep the detail per pixel, and so the file size, of a real photo; enlarging one would not."""
    random = np.random.default_rng(0)
    tiles = np.array(
        [read_picture(file, TILE) for file in random.permutation(sorted(data.rglob("*.jpg")))[:200]]
    )
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"class{number % 2}", f"{number}.jpg") for number in range(count)]
        for file in files:
            file.parent.mkdir(exist_ok=True)
            mosaic = tiles[random.integers(len(tiles), size=(6, 8))].swapaxes(1, 2).reshape(6 * TILE, -1, 3)
            Image.fromarray(mosaic).save(file, quality=92)
        print(f"{count} JPEGs of {statistics.mean(file.stat().st_size for file in files) / 1e6:.1f} MB")
        for name, timer in [("evenmix", time_evenmix), ("torchvision", time_torchvision)]:
            rates = []
            for _ in range(3):
                with empty_cache():
                    rates.append(count / timer(Path(scratch), size))
            rate = statistics.median(rates)
            print(
                f"{name}: {rate:.1f}/s ({min(rates):.1f} to {max(rates):.1f}), {1e4 / rate:.0f} s for 10,000"
            )


def run_twice(folder: Path, count: int, size: int) -> None:
    if not folder.exists():
        draw_pictures(folder, {f"class{label}": count // 5 for label in range(5)}, side=96, seed=0)
        time.sleep(2)  # digests of younger files are not cached
    with empty_cache():
        for run in ["first", "second"]:
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                print(f"{run} run: {fresh.submit(time_evenmix, folder, size).result():.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["photos", "scale"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--size", type=int, default=224)
    arguments = parser.parse_args()
    benchmark = compare_on_photos if arguments.mode == "photos" else run_twice
    benchmark(arguments.folder, arguments.count, arguments.size)
