"""What grouping joins among a set's own pictures, what it costs, and how many made copies it finds.

python benchmarks/groups.py ROOT[+TEST]... [--copies 100] [--sheets FOLDER]

`--sheets` draws the largest groups of the set's own pictures, to be judged by eye.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from evenmix.data.groups import appearance, lookalikes  # noqa: F401  (a run imports torch in any case)
from evenmix.data.options import DataOptions
from evenmix.data.pictures import load_pictures
from evenmix.data.pixels.decode import open_picture
from evenmix.data.pixels.store import decode_files
from evenmix.data.sources.find import find_pictures
from evenmix.process import tune_process
from processes import train


def cropped(image, random, most):
    share = 1 - random.uniform(0, most)
    left, top = random.uniform(0, 1 - share, 2)
    return image.crop(tuple(np.array([left, top, left + share, top + share]) * (image.size * 2)))


def turned(image, random, **options):
    return image.rotate(random.uniform(0, 360), Image.Resampling.BILINEAR, **options)


def recoloured(image, random):
    shift = int(random.integers(256))
    hue, *rest = image.convert("HSV").split()
    shifted = Image.merge("HSV", [hue.point(lambda value: (value + shift) % 256), *rest]).convert("RGB")
    return ImageEnhance.Brightness(shifted).enhance(random.uniform(0.6, 1.3))


EDITS = {
    "mirrored, at half size": lambda image, _: ImageOps.mirror(image).reduce(2),
    "another hue and exposure": recoloured,
    "cropped by up to 25%": lambda image, random: cropped(image, random, 0.25),
    "cropped by up to 45%": lambda image, random: cropped(image, random, 0.45),
    "turned by any angle": turned,
    "turned, on a larger canvas": lambda image, random: turned(image, random, expand=True),
    "cropped, turned and recoloured": lambda image, random: recoloured(
        turned(cropped(image, random, 0.25), random), random
    ),
}


def group_timed(options):
    """The pictures, and the seconds that all but their decoding takes."""
    for source in filter(None, [options.root, options.test]):
        listing = find_pictures(source, options)
        decode_files([listing.root / name for name in listing.names], options.size)
    started = time.perf_counter()
    return load_pictures(options), time.perf_counter() - started


def copies_found(pictures, edit, count, scratch):
    """Each kind of copy is sought on its own among all the pictures, so that it cannot lean on another."""
    random = np.random.default_rng(0)
    chosen = random.permutation(len(pictures))[:count]
    for number, (file, label) in enumerate(zip(pictures.files, pictures.labels, strict=True)):
        (scratch / str(label)).mkdir(parents=True, exist_ok=True)
        (scratch / str(label) / f"{number}{file.suffix}").write_bytes(file.read_bytes())
        if number in chosen:
            copy = edit(open_picture(file, [512])[0], random)
            copy.save(scratch / str(label) / f"{len(pictures) + number}.jpg", quality=75)
    both = load_pictures(DataOptions(root=str(scratch)))
    groups = both.groups[np.argsort([int(file.stem) for file in both.files])]
    return np.mean(groups[np.sort(chosen)] == groups[len(pictures) :])


def draw_sheet(pictures, path, rows=40, columns=16, side=96):
    sheet = Image.new("RGB", (columns * side, rows * side), "white")
    for row, group in enumerate(np.argsort(-np.bincount(pictures.groups))[:rows]):
        for column, pixels in enumerate(pictures.pixels[np.flatnonzero(pictures.groups == group)[:columns]]):
            sheet.paste(Image.fromarray(pixels).resize((side, side)), (column * side, row * side))
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", metavar="ROOT[+TEST]")
    parser.add_argument("--copies", type=int, default=100)
    parser.add_argument("--sheets", type=Path)
    arguments = parser.parse_args()
    tune_process()
    for places in arguments.sets:
        data = dict(zip(["root", "test"], places.split("+"), strict=False))
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            run = train(scratch / "run", scratch / "cache", *(f"data.{key}={data[key]}" for key in data))
            os.environ["EVENMIX_CACHE"] = str(scratch / "another cache")
            pictures, seconds = group_timed(DataOptions(**data))
            sizes = np.bincount(pictures.groups)
            single = np.bincount(pictures.labels, sizes[pictures.groups] == 1) / np.bincount(pictures.labels)
            print(
                f"{places}: {len(pictures)} pictures in {len(sizes)} groups, the largest of {sizes.max()}\n"
                f"  single: {(sizes == 1).sum() / len(pictures):.1%}, and at least {single.min():.1%} of a class\n"
                f"  grouping: {seconds:.1f} s, {seconds / run['to_predictions']:.1%} of a default run",
                flush=True,
            )
            if arguments.sheets:
                draw_sheet(pictures, arguments.sheets / f"{Path(data['root']).name}.png")
            for title, edit in EDITS.items() if arguments.copies else ():
                share = copies_found(pictures, edit, arguments.copies, scratch / title)
                print(f"  {title:34}{share:5.0%}", flush=True)


if __name__ == "__main__":
    main()
