"""Findings with known content, for testing what is shown without training anything."""

from collections import Counter
from pathlib import Path

import numpy as np

from evenmix.data.audit import Audit
from evenmix.data.pictures import PictureSet
from evenmix.data.stratify import Split
from evenmix.results.findings import Findings, MixedSamples, Predictions
from evenmix.results.metrics import score

NOTHING_SEEN = {"test_unseen": None, "test_seen": 0, "caveats": []}


def made_up_pictures(classes, labels, pixels=None, name="photo.jpg"):
    count = len(labels)
    names = [f"{index}/{name}" for index in range(count)]
    if pixels is None:
        pixels = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    conflict = [0, 1, count - 1]
    audit = Audit(
        names,
        [classes[label] for label in labels],
        exact_duplicates=[[2, 3]],
        near_duplicates=[conflict],
        label_conflicts=[conflict],
        groups=[conflict],
        group_counts=Counter(classes[label] for label in labels[1:]),
        scenes=[[2, 3]],
        sources=[name],
        description=name,
        unreadable=[(name, name)],
    )
    return PictureSet(
        names=names,
        files=[Path("photos", name).absolute() for name in names],
        roots=[Path("photos").absolute()],
        classes=classes,
        labels=labels,
        given_parts=[None] * count,
        groups=np.arange(count),
        certain_groups=np.arange(count),
        digests=[str(index) for index in range(count)],
        pixels=pixels,
        signatures=None,
        audit=audit,
    )


def made_up_run(pictures, skill=3.0):
    """Findings with every optional part, and their split. A higher `skill` makes fewer mistakes."""
    rng, classes, labels = np.random.default_rng(0), pictures.classes, pictures.labels
    everything = np.arange(len(labels))
    split = Split(
        everything[everything % 5 < 3], everything[everything % 5 == 3], everything[everything % 5 == 4]
    )
    odds = np.exp(1.5 * (rng.normal(size=(len(labels), len(classes))) + skill * np.eye(len(classes))[labels]))
    probabilities = (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)

    def counts(indices):
        return dict(zip(classes, np.bincount(labels[indices], minlength=len(classes)).tolist(), strict=True))

    metrics = {
        "recipe": "quick",
        "seed": 0,
        "counts": {
            "train": counts(split.train),
            "balanced": dict.fromkeys(classes, max(counts(split.train).values())),
            "val": counts(split.val),
            "test": counts(split.test),
        },
        "group_counts": {"train": counts(split.train)},
        **NOTHING_SEEN,
        "caveats": pictures.audit.caveats,
        "test": score(labels[split.test], probabilities[split.test], classes),
        "steps": 600,
        "folds": None,
        "seconds": 12.3,
        "describes": "These figures describe the saved model.",
        "command": f"evenmix train data.root={pictures.names[0]}",
        "hardware": {"device": "cpu"},
        "versions": {"evenmix": "0.1.0"},
    }
    partners, weights = rng.choice(split.train, (6, 3)), rng.dirichlet([1, 1, 1], 6)
    steps = range(1, 601)
    findings = Findings(
        pictures,
        Predictions(split.test, probabilities[split.test]),
        metrics,
        activation_maps=lambda pixels, _: rng.normal(size=(len(pixels), 4, 4)),
        out_of_fold=Predictions(split.train, probabilities[split.train]),
        history={
            "loss/train": [(step, 9 / (step + 4) ** 0.6 + rng.random() / 4) for step in steps],
            "loss/val": [(step, 9 / (step + 4) ** 0.7) for step in steps[29::30]],
            "accuracy/val": [(step, 1 - 2 / step**0.6) for step in steps[29::30]],
            "learning_rate": [(step, 0.001 / (1 + 0.01 * step)) for step in steps],
        },
        mixed=MixedSamples(
            np.einsum("sn,snhwc->shwc", weights, pictures.pixels[partners]).astype(np.uint8),
            np.einsum("sn,snc->sc", weights, np.eye(len(classes))[labels[partners]]),
        ),
    )
    return findings, split
