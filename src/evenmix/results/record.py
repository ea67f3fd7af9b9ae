"""The parts of metrics.json that describe the data and the machine."""

import platform
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_128_hexdigest

if TYPE_CHECKING:
    from evenmix.data.pictures import PictureSet
    from evenmix.model.hardware import Hardware

FORMAT = 1
PACKAGES = ("evenmix", "torch", "timm", "lightning", "numpy", "pillow")


def environment(hardware: "Hardware") -> dict[str, dict[str, str]]:
    return {
        "hardware": hardware.describe() | {"system": platform.system()},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
    }


def count_classes(pictures: "PictureSet", indices: np.ndarray) -> dict[str, int]:
    counts = np.bincount(pictures.labels[indices], minlength=len(pictures.classes))
    return dict(zip(pictures.classes, counts.tolist(), strict=True))


def digest(pictures: "PictureSet", indices: np.ndarray) -> str:
    """Equal for the same pictures with the same labels, whatever their names and order."""
    entries = sorted((pictures.digests[index], pictures.classes[pictures.labels[index]]) for index in indices)
    return xxh3_128_hexdigest(ascii(entries).encode())
