"""Pictures and class names as vectors in one space. With those in the cache, no network is even loaded."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from evenmix.backbones.text import PROMPTS, as_phrase, embed_phrases
from evenmix.console import counted
from evenmix.data.pictures import PictureSet
from evenmix.data.pixels.store import DECODER_VERSION
from evenmix.data.rows import RowStore, chunks
from evenmix.files import user_path
from evenmix.hardware import Hardware
from evenmix.model.build import new_network, text_readers
from evenmix.model.familiarity import embed
from evenmix.model.linear import CHUNK
from evenmix.model.options import ModelOptions
from evenmix.model.predictor import READOUT_VERSION, Predictor

logger = logging.getLogger(__name__)


class Embedder:
    def __init__(self, options: ModelOptions, size: int, hardware: Hardware) -> None:
        self._options, self._size, self._hardware = options, size, hardware
        own_weights = [file.stat().st_mtime_ns for file in map(user_path, options.weights) if file.exists()]
        self._key = ascii((READOUT_VERSION, DECODER_VERSION, PROMPTS, options, own_weights, size, hardware))
        widths = RowStore("embeddings", self._key, (), np.int64)
        self._width = int(
            widths.rows(["width"], lambda _: [np.array(self._embed(self._blank(1)).shape[1:])])[0]
        )

    def of_pictures(self, pictures: PictureSet) -> Tensor:
        """float32 [n, width]"""

        def compute(missing: list[int]) -> Iterator[np.ndarray]:
            logger.info(
                f"The first pass over {counted(len(missing), 'picture')} is slow. Later starts skip it."
            )
            features = self._predictor.features(pictures, np.array(missing))
            return (self._embed(features[rows]) for rows in chunks(len(missing), CHUNK))

        stored = RowStore("embeddings", self._key, [self._width], np.float16).rows(pictures.keys, compute)
        return torch.from_numpy(stored[:]).float()

    def of_names(self, classes: Sequence[str], descriptions: dict[str, str]) -> Tensor:
        """float32 [classes, width]; zeros if no backbone knows text."""
        phrases = [descriptions.get(name) or as_phrase(name) for name in classes]

        def compute(missing: list[int]) -> list[np.ndarray]:
            features = self._blank(len(missing))
            for place, file in text_readers(self._predictor.network) if self._options.names else ():
                features[:, place] = embed_phrases([phrases[one] for one in missing], file)
            return [self._embed(features)]

        keys = [xxh3_128_hexdigest(phrase.encode()) for phrase in phrases]
        return torch.from_numpy(
            RowStore("embeddings", self._key, [self._width], np.float32).rows(keys, compute)[:]
        )

    @cached_property
    def _predictor(self) -> Predictor:
        network = new_network(self._options, ["a", "b"], np.full(2, 0.5), self._size, seed=0)
        return Predictor(network.eval(), self._hardware, cached=True)

    def _blank(self, count: int) -> np.ndarray:
        return np.zeros((count, len(self._predictor.network.centre)), np.float32)

    def _embed(self, features: np.ndarray) -> np.ndarray:
        return embed(self._predictor.network, torch.from_numpy(features)).numpy()
