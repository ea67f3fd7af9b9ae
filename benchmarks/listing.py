"""Time finding 25,000 pictures in each layout. Listing opens no picture, so the files are empty."""

import statistics
import tempfile
import time
from pathlib import Path

from evenmix.data.options import DataOptions
from evenmix.data.sources.find import find_pictures
from evenmix.files import write_csv

PICTURES, CLASSES, REPEATS = 25_000, 50, 5


def main() -> None:
    rows = [(f"kind{n % CLASSES}_{n}", f"kind{n % CLASSES}") for n in range(PICTURES)]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for stem, label in rows:
            for folder in (root / "folders" / label, root / "flat"):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{stem}.jpg").touch()
        write_csv(root / "paths.csv", ["path", "label"], [(f"{stem}.jpg", label) for stem, label in rows])
        write_csv(root / "ids.csv", ["id", "label"], rows)
        for source in ("folders", "flat", "paths.csv", "ids.csv"):
            seconds = []
            for _ in range(REPEATS):
                start = time.perf_counter()
                listing = find_pictures(
                    root / source, DataOptions(pictures=str(root / "flat") if ".csv" in source else None)
                )
                seconds.append(time.perf_counter() - start)
            spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
            print(f"{statistics.median(seconds):.2f} s ({spread})  {listing.description}")


if __name__ == "__main__":
    main()
