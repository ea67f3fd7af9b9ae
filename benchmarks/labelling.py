"""What chosen labels are worth, and how fast the page is.

    python benchmarks/labelling.py worth WEATHER FOOD+HOLDOUT TRASHNET
    python benchmarks/labelling.py speed 10000 [KEY=VALUE ...]

The simulated labeller is always right. It sees each seed's training and validation parts in one folder, under
names that tell nothing, and the classes are called k0, k1 and so on. `speed` needs playwright and chromium.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from evenmix.data.options import DataOptions
from evenmix.data.stratify import Split
from evenmix.labelling.request import Request, default_model
from evenmix.labelling.session import Session
from in_process import balanced_accuracy, fitter_for, show, split_of
from processes import python
from scale import CLASSES, draw, measured

GRID = 20


def answer(session, cards, truth):
    state = session.state()
    session.change({one: (None, session.mark(one, f"k{truth[one]}", state)) for one, _ in cards})


def score(fitter, train, test):
    """Of the default recipe. A class that got no label is never recognised."""
    pictures = fitter.pictures
    known, labels = np.unique(pictures.labels[train]), np.zeros(len(pictures), np.int64)
    labels[train] = np.searchsorted(known, pictures.labels[train])
    classes = [f"k{one}" for one in known]
    own = replace(fitter, pictures=replace(pictures, labels=labels, classes=classes))
    predictor = own.fit(Split(np.sort(train), train[:0], test)).predictor
    return balanced_accuracy(
        pictures.labels[test], known[predictor.judge(pictures, test).probabilities.argmax(axis=1)]
    )


def simulate(fitter, seed, scratch):
    split, pictures, random = split_of(fitter, seed), fitter.pictures, np.random.default_rng(seed)
    pool = random.permutation(np.union1d(split.train, split.val))
    for index in pool:
        shutil.copy(pictures.files[index], scratch / f"IMG_{index:05}.jpg")
    data = DataOptions(str(scratch), labels=str(scratch / "labels.csv"))
    session = Session(
        Request.of(data, ",".join(f"k{n}" for n in range(len(pictures.classes))), default_model())
    )
    indices = np.array([int(name[4:9]) for name in session.pictures.names])
    truth = pictures.labels[indices]
    while len(session.state().train) < 100:
        answer(session, session.next_cards(GRID), truth)
    chosen = indices[session.state().train[:100]]
    fitter.fit(Split(np.sort(pool[:300]), pool[:0], split.test))  # which loads the backbones for all the fits
    found = {"100 chosen": score(fitter, chosen, split.test)}
    for count in (100, 250, 300):  # the mean of three draws
        found[f"{count} random"] = np.mean(
            [score(fitter, random.permutation(pool)[:count], split.test) for _ in range(3)]
        )
    rare = np.bincount(truth).argmin()
    found["rarest class, % of all"] = 100 * (truth == rare).mean()
    found["rarest class, % of chosen"] = 100 * (pictures.labels[chosen] == rare).mean()

    # Afresh, from one example of each class.
    session.change({one: (mark, None) for one, mark in session.table.marks.items()})
    free = random.permutation(np.flatnonzero(~session.state().is_reserved))
    answer(session, [(int(one), None) for one in free[np.unique(truth[free], return_index=True)[1]]], truth)
    like = [card.picture for card in session.cards_like(GRID, None, f"k{rare}")]
    return found | {"rarest class, % of 'like this'": 100 * (truth[like] == rare).mean()}


def worth(*sets):
    for places in sets:
        print(places, flush=True)
        fitter, runs = fitter_for(places), []
        for seed in range(5):
            with tempfile.TemporaryDirectory() as scratch:
                runs.append(simulate(fitter, seed, Path(scratch)))
        for title in runs[0]:
            show(title, [run[title] for run in runs])


def speed(count, *settings):
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as name, sync_playwright() as driver:
        scratch = Path(name)
        draw(scratch / "pictures", int(count))
        command = [
            "-m",
            "evenmix",
            "label",
            scratch / "pictures",
            "--labels",
            scratch / "labels.csv",
            "--layout",
            "none",
            *settings,
        ]
        command += ["--classes", ",".join(f"k{n}" for n in range(CLASSES))]
        cache = {"EVENMIX_CACHE": str(scratch / "cache")}
        with measured("The first pass"):
            python(*command, "--next", GRID, **cache)
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def until(condition, started):
            page.wait_for_function(f"() => {condition}", polling=5, timeout=120_000)
            return time.perf_counter() - started

        is_shown = "document.querySelector('#grid img') && !document.querySelector('#grid .done') && "
        is_shown += "[...document.querySelectorAll('#grid img')].every(one => one.complete)"
        started, keys, grids = time.perf_counter(), [], []
        arguments = [sys.executable, *map(str, command), "--port", "0"]
        with (
            subprocess.Popen(arguments, env=os.environ | cache, stderr=subprocess.PIPE, text=True) as server,
            measured("The page"),
        ):
            try:
                page.goto(
                    next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
                )
                print(f"From the start of the process to the first grid: {until(is_shown, started):.1f} s")
                for number in range(1, 20 * GRID + 1):
                    label = int(page.get_attribute(".current img", "title").split("/")[0])
                    started = time.perf_counter()
                    page.keyboard.press(str((label + 1) % 10))
                    keys.append(
                        until(
                            f"document.querySelector('#counts').textContent.startsWith('{number} of')",
                            started,
                        )
                    )
                    if number % GRID == 0:
                        grids.append(until(is_shown, started))
                for title, values in ("A key", keys), ("The next grid", grids):
                    print(
                        f"{title}: median {np.median(values):.3f} s, 99% under {np.quantile(values, 0.99):.3f} s"
                    )
            finally:
                server.kill()


if __name__ == "__main__":
    {"worth": worth, "speed": speed}[sys.argv[1]](*sys.argv[2:])
