"""The parts of metrics.json that describe the data, the scores and the machine."""

import platform
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from evenmix.data.groups.stated import count_groups
from evenmix.results.metrics import score

if TYPE_CHECKING:
    from evenmix.data.pictures import PictureSet
    from evenmix.model.hardware import Hardware
    from evenmix.results.findings import Predictions

PACKAGES = ("evenmix", "torch", "timm", "lightning", "numpy", "pillow")


def environment(hardware: "Hardware") -> dict[str, dict[str, str]]:
    return {
        "hardware": hardware.describe() | {"system": platform.system()},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
    }


def count_classes(pictures: "PictureSet", indices: np.ndarray) -> dict[str, int]:
    counts = np.bincount(pictures.labels[indices], minlength=len(pictures.classes))
    return dict(zip(pictures.classes, counts.tolist(), strict=True))


def count_class_groups(pictures: "PictureSet", indices: np.ndarray) -> dict[str, int]:
    counts = count_groups(pictures.groups[indices], pictures.labels[indices], len(pictures.classes))
    return dict(zip(pictures.classes, counts.tolist(), strict=True))


def scores(pictures: "PictureSet", found: "Predictions", prior: dict[str, float]) -> dict[str, Any]:
    rows = found.indices
    return score(pictures.labels[rows], found.probabilities, pictures.classes, pictures.groups[rows], prior)


def test_scores(
    pictures: "PictureSet", test: "Predictions", is_seen: np.ndarray, prior: dict[str, float]
) -> dict[str, Any]:
    """`is_seen` marks the test pictures that have a look-alike in training."""
    unseen = replace(test, indices=test.indices[~is_seen], probabilities=test.probabilities[~is_seen])
    return {
        "test_unseen": scores(pictures, unseen, prior) if is_seen.any() and not is_seen.all() else None,
        "test": scores(pictures, test, prior),
        "test_seen": int(is_seen.sum()),
    }


def digest(pictures: "PictureSet", indices: np.ndarray) -> str:
    """Equal for the same pictures with the same labels, whatever their names and order."""
    entries = sorted((pictures.digests[index], pictures.classes[pictures.labels[index]]) for index in indices)
    return xxh3_128_hexdigest(ascii(entries).encode())
