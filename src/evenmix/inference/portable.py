"""An exported ONNX file, used as a saved model is. It needs no torch."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evenmix import formats
from evenmix.errors import require_extra

if TYPE_CHECKING:
    from evenmix.data.pictures import PictureSet

KEYS = ("format", "classes", "size", "levels", "prior", "precision", "point", "weights")  # each as JSON


class OnnxPredictor:
    activation_maps, batch_size = None, 16

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        require_extra("export", "onnxruntime")
        import onnxruntime  # noqa: PLC0415 - an extra

        with formats.reading(path):
            # From bytes, so that the file cannot name others to be read.
            self._session = onnxruntime.InferenceSession(
                content or path.read_bytes(), providers=["CPUExecutionProvider"]
            )
            metadata: dict[str, Any] = dict(self._session.get_modelmeta().custom_metadata_map)
            metadata = {key: json.loads(value) for key, value in metadata.items() if key in KEYS}
            stored = formats.ONNX.upgraded(metadata, path)
            self.classes, self.size, self.levels, self.prior = (
                stored[key] for key in ("classes", "size", "levels", "prior")
            )
            self.precision, self.stored_point = stored["precision"], stored["point"]
            self.normal, self.weights = self.stored_point and self.stored_point["normal"], stored["weights"]

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and answers. A file without the decision gives the likeliest class."""
        # Int8 activations are scaled by the whole batch, so a picture's neighbours would change its answer.
        batches = np.split(np.ascontiguousarray(pixels), len(pixels) if self.precision == "int8" else 1)
        outputs = (self._session.run(None, {"pictures": batch}) for batch in batches)
        probabilities, *answers = map(np.concatenate, zip(*outputs, strict=True))
        return probabilities, answers[0] if answers else probabilities.argmax(axis=1)

    def judge(self, pictures: PictureSet, indices: np.ndarray) -> tuple[np.ndarray, ...]:
        batches = np.split(indices, range(self.batch_size, len(indices), self.batch_size))
        return tuple(
            map(np.concatenate, zip(*(self(pictures.pixels[batch]) for batch in batches), strict=True))
        )

    def describe(self) -> dict[str, str]:
        return {"device": "cpu", "name": "onnxruntime", "precision": self.precision}
