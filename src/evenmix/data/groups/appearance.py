"""What a picture looks like, as features that no setting of a run changes.

They always come from the same weights at the same size, in float32 on the processor.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from evenmix.backbones.backbone import Backbone
from evenmix.backbones.frozen import FrozenBackbone
from evenmix.backbones.zoo import fetch_weights
from evenmix.data.pixels.store import DECODER_VERSION, PREVIEW_SIDE
from evenmix.data.rows import Rows, RowStore
from evenmix.errors import EvenmixError
from evenmix.hardware import Hardware

VERSION = "1"  # change it whenever a picture would get other features
BACKBONE = "resnet18.tv_in1k"
WEIGHTS_SHA256 = "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81"
STAGES, LAYERS = 3, 4  # the last stage tells kinds of things apart, rather than things of one kind
WIDTH = (LAYERS + 1) * (64 + 128 + 256)
BATCH = 32


def find_appearances(digests: list[str], previews: Rows, own_weights: Sequence[str]) -> Rows | None:
    """float16 [n, WIDTH], or None if the weights are not at hand. `own_weights` are files that may hold them."""
    if (weights := _find_weights(own_weights)) is None:
        return None

    def compute(missing: list[int]) -> Iterator[np.ndarray]:
        with torch.random.fork_rng(devices=[]):  # building draws weights; the caller keeps its seed
            backbone = Backbone(BACKBONE, PREVIEW_SIDE, "stages", LAYERS, weights, STAGES)
        frozen = FrozenBackbone(backbone, Hardware(torch.device("cpu"), "32-true"), BATCH)
        return frozen.in_batches(
            lambda rows: _evenly_exposed(previews[rows]), missing, "Looking for look-alikes"
        )

    return RowStore("appearances", f"{VERSION} {DECODER_VERSION}", [WIDTH], np.float16).rows(digests, compute)


def _evenly_exposed(pixels: np.ndarray) -> np.ndarray:
    """One mean for each colour and one contrast, whatever the exposure and the tint were."""
    pictures = torch.from_numpy(pixels).float()
    pictures -= pictures.mean(dim=(1, 2), keepdim=True)
    return (115 + 55 * pictures / (pictures.square().mean(dim=(1, 2, 3), keepdim=True).sqrt() + 2)).numpy()


def _find_weights(own_weights: Sequence[str]) -> Path | None:
    for file in (Path(name).expanduser() for name in own_weights):
        with suppress(OSError), file.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() == WEIGHTS_SHA256:
                return file
    with suppress(EvenmixError):
        return fetch_weights(BACKBONE)
    return None
