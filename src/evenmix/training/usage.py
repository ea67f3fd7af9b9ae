"""The arguments of `evenmix train`. Kept apart from the code behind them, so that --help is instant."""

import argparse
from pathlib import Path

EXAMPLES = """\
  evenmix train data.root=photos/                    the default recipe, on your pictures
  evenmix train experiment=quick data.root=photos/   a smaller model, in seconds
  evenmix train experiment=demo                      a synthetic sample; no data needed
  evenmix train experiment=mixup_weather             a published recipe; fetches its data
  evenmix train experiment=oversample_food           the other one
  evenmix train -m experiment=finetune data.root=photos/ numMixUp=1,2,3 seed=0,1,2
  evenmix train resume=outputs/RUN                   continue a run that was stopped"""


def train_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="evenmix train",
        description="Train a classifier, or a sweep of them. In a clone, `python train.py` is the same command.",
        epilog=f"examples:\n{EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="settings; --cfg job lists them")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run each combination of KEY=A,B,C and compare"
    )
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the settings and train nothing")
    parser.add_argument(
        "-cd", "--config-dir", type=Path, metavar="DIR", help="a folder with your own experiment/*.yaml"
    )
    return parser
