"""Starting evenmix and its peers as a user would: each in a new process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent


def python(*arguments, **environment):
    """Returns what it printed, and when it was started."""
    started = time.time()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout, started


def train(folder, cache, *overrides):
    """metrics.json, with the seconds from the start of the process to its test predictions."""
    _, started = python(
        HERE.parent / "train.py", f"hydra.run.dir={folder}", *overrides, EVENMIX_CACHE=str(cache)
    )
    metrics = json.loads((folder / "metrics.json").read_text("utf-8"))
    return metrics | {"to_predictions": (folder / "predictions.csv").stat().st_mtime - started}


def peer(name, run):
    printed, started = python(HERE / "peers.py", name, run)
    result = json.loads(printed.splitlines()[-1])
    return result | {"to_predictions": result.get("finished", time.time()) - started}
