"""A saved network, ready to run on a device."""

from pathlib import Path

import numpy as np
import torch

from evenmix.inference.saved import load_model
from evenmix.model.frozen import FrozenBackbones
from evenmix.model.hardware import choose_hardware, keep_freed_memory


class Predictor:
    def __init__(self, model_folder: Path, device: str, precision: str) -> None:
        keep_freed_memory()
        self.hardware = choose_hardware(device, precision)
        self.network = load_model(model_folder)
        self.classes, self.size = self.network.blueprint.classes, self.network.blueprint.size
        self._backbones = FrozenBackbones(self.network.parts, self.hardware.device, self.hardware.dtype)
        self.batch_size = self._backbones.batch_size

    @torch.no_grad()
    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 [n, size, size, 3] to float32 [n, classes]."""
        return self.network.classify(self._backbones(torch.from_numpy(pixels))).softmax(dim=1).numpy()
