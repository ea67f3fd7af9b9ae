"""Calibration of `best` over 5 folds, and how many flipped labels its list of suspects finds.

python benchmarks/trust.py ROOT [ROOT ...] [--flip ROOT]
"""

import argparse
import csv
import random
import shutil
import tempfile
from pathlib import Path

from evenmix.data.cache import cache_folder
from processes import train

FLIPPED, INSPECTED = 0.05, 0.07  # shares of the training pictures


def read(table):
    with table.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def flipped_labels_found(scratch, root):
    train(scratch / "clean", cache_folder(), f"data.root={root}", "folds=null")
    rows = read(scratch / "clean" / "split.csv")
    classes, training = {row["label"] for row in rows}, [row for row in rows if row["part"] == "train"]
    random.seed(0)
    flipped = random.sample(training, round(FLIPPED * len(training)))
    for row in flipped:
        row["label"] = random.choice(sorted(classes - {row["label"]}))
    shutil.copy(scratch / "clean" / "sources.json", scratch)
    with (scratch / "split.csv").open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    train(scratch / "flipped", cache_folder(), f"data.root={scratch / 'split.csv'}")
    suspects = {
        row["path"] for row in read(scratch / "flipped" / "suspects.csv")[: round(INSPECTED * len(training))]
    }
    return sum(row["path"] in suspects for row in flipped), len(flipped)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="+")
    parser.add_argument("--flip", metavar="ROOT")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for number, root in enumerate(options.roots):
            run = train(scratch / str(number), cache_folder(), f"data.root={root}", "folds=5")
            print(
                f"{root}: calibration error {run['test']['calibration_error']:.3f}, balanced accuracy "
                f"{run['test']['balanced_accuracy']:.1%}",
                flush=True,
            )
        if options.flip:
            found, flipped = flipped_labels_found(scratch, options.flip)
            print(
                f"{found} of {flipped} flipped labels ({found / flipped:.0%}) are in the top {INSPECTED:.0%}"
            )


if __name__ == "__main__":
    main()
