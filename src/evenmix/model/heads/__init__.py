"""Ways to start the linear head. Each module here is a `Head`, and an option of the config group `head`."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import numpy as np

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]  # without importing them, and so torch


class Examples(NamedTuple):
    """The training pictures. What takes time is computed only for a head that asks for it."""

    features: Callable[[], Any]  # gives rows, so that rows[start:stop] is float32 [n, width]
    labels: np.ndarray
    groups: np.ndarray
    # For each backbone that knows text: its embedding among the features, and the class names there [classes, width].
    class_names: Callable[[], list[tuple[slice, np.ndarray]]]


class Head(Protocol):
    READS_DEEP: bool  # features of several depths, rather than the last layer's

    def start(self, network: Any, examples: Examples, seed: int) -> np.ndarray | None:
        """Set the network's head. Returns the examples' out-of-fold probabilities, if it has them."""


def head_named(name: str) -> Head:
    return import_module(f"{__name__}.{name}")
