"""How many made copies the near-duplicate finder finds, and which of a set's own pictures it joins.

python benchmarks/duplicates.py DATA... [--copies 150] [--sheets FOLDER]

`--sheets` draws every set of the data's own pictures that was joined, to be judged by eye.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from evenmix.data.decode import open_picture
from evenmix.data.duplicates import find_copies
from evenmix.data.options import DataOptions
from evenmix.data.pictures import PictureSet, load_pictures
from evenmix.data.reading import decode_files


def halve(image: Image.Image) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2), Image.Resampling.BICUBIC)


# name: the change, then the extension and quality that it is saved with
EDITS: dict[str, tuple[Callable[[Image.Image], Image.Image], str, int]] = {
    "JPEG quality 75": (Image.Image.copy, "jpg", 75),
    "JPEG quality 30": (Image.Image.copy, "jpg", 30),
    "WebP quality 75": (Image.Image.copy, "webp", 75),
    "half size": (halve, "jpg", 85),
    "squashed to 128 x 128": (lambda image: image.resize((128, 128)), "jpg", 85),
    "mirrored": (ImageOps.mirror, "jpg", 85),
    "mirrored, half size, quality 60": (lambda image: halve(ImageOps.mirror(image)), "jpg", 60),
}


def found_copies(pictures: PictureSet, count: int, scratch: Path) -> dict[str, float]:
    """Each kind of copy is sought on its own among all the pictures, so that it cannot lean on another."""
    chosen = np.random.default_rng(0).permutation(len(pictures))[:count]
    originals = [open_picture(pictures.files[i], [1024])[0] for i in chosen]
    shares = {}
    for name, (change, extension, quality) in EDITS.items():
        files = [scratch / f"{name} {i}.{extension}" for i in chosen]
        for original, file in zip(originals, files, strict=True):
            change(original).save(file, quality=quality)
        decoded = decode_files(pictures.files + files, pictures.pixels.shape[1])
        copies = find_copies(decoded.digests, decoded.thumbnails)
        shares[name] = float(np.mean(copies[chosen] == copies[len(pictures) :]))
    return shares


def draw_sheet(pictures: PictureSet, path: Path, columns: int = 8, side: int = 96) -> None:
    sets = pictures.audit.near_duplicates
    cell = side * max(map(len, sets)) + side // 4
    sheet = Image.new("RGB", (cell * columns, (side + 4) * (len(sets) // columns + 1)), "white")
    for number, members in enumerate(sets):
        row, column = divmod(number, columns)
        for place, pixels in enumerate(pictures.pixels[members]):
            corner = (column * cell + place * side, row * (side + 4))
            sheet.paste(Image.fromarray(pixels).resize((side, side)), corner)
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--copies", type=int, default=150)
    parser.add_argument("--sheets", type=Path)
    arguments = parser.parse_args()
    for data in arguments.data:
        pictures = load_pictures(DataOptions(root=data))
        audit = pictures.audit
        print(
            f"{data}: {len(pictures)} pictures, {len(audit.exact_duplicates)} exact sets, "
            f"{len(audit.near_duplicates)} near sets, largest group {np.bincount(pictures.groups).max()}"
        )
        if arguments.sheets and audit.near_duplicates:
            draw_sheet(pictures, arguments.sheets / f"{Path(data).name}.png")
        with tempfile.TemporaryDirectory() as scratch:
            for name, share in found_copies(pictures, arguments.copies, Path(scratch)).items():
                print(f"  {name:34}{share:7.1%}")


if __name__ == "__main__":
    main()
