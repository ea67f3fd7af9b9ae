"""Train an image classifier from a small, imbalanced set of photos."""

from importlib import import_module
from typing import TYPE_CHECKING

from evenmix.errors import EvenmixError

__version__ = "0.4.0"
__all__ = [
    "Classifier",
    "Evaluation",
    "EvenmixError",
    "PictureDataModule",
    "Prediction",
    "Run",
    "load",
    "train",
]

# Imported on first use, because torch and Lightning take seconds.
_HOMES = {
    "Classifier": "evenmix.model.module",
    "Evaluation": "evenmix.inference.evaluate",
    "PictureDataModule": "evenmix.data.datamodule",
    "Prediction": "evenmix.inference.answers",
    "Run": "evenmix.api",
    "load": "evenmix.api",
    "train": "evenmix.api",
}

if TYPE_CHECKING:
    from evenmix.api import Run, load, train
    from evenmix.data.datamodule import PictureDataModule
    from evenmix.inference.answers import Prediction
    from evenmix.inference.evaluate import Evaluation
    from evenmix.model.module import Classifier
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'evenmix' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
