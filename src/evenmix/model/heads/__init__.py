"""Ways to start the linear head. Each module here is a `Head`, and an option of the config group `head`."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]  # without importing them, and so torch


class Head(Protocol):
    READS_DEEP: bool  # features of several depths, rather than the last layer's

    def start(
        self, network: Any, features: Callable[[], Any], labels: Any, groups: Any, seed: int
    ) -> Any | None:
        """Set the network's head, from the training pictures. Returns their out-of-fold probabilities, if any."""


def head_named(name: str) -> Head:
    return import_module(f"{__name__}.{name}")
