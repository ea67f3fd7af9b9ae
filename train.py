"""`python train.py …` is `evenmix train …`."""

import sys

from evenmix.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
