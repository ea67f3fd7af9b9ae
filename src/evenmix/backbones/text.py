"""Class names as vectors in the space of a CLIP backbone's embedding (Radford et al., arXiv:2103.00020)."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch.nn import functional

from evenmix.backbones.zoo import without_initialising
from evenmix.hardware import exact_float32

MODEL = "vit_base_patch32_clip_quickgelu_224.openai"  # whose text side has open_clip's default shape
PROMPTS = ("a photo of {}.", "a photo of a {}.", "a close-up photo of the {}.")
BATCH = 256


def reads_text(name: str, weights: Path) -> bool:
    """A file of the user's may hold the side for pictures alone."""
    if name.partition("@")[0] != MODEL or weights.suffix != ".safetensors":
        return False
    with safe_open(weights, "pt") as stored:
        return "text_projection" in stored.keys()  # noqa: SIM118 - it is no dict


def as_phrase(name: str) -> str:
    """`apple pie` for `apple_pie`, `03-ApplePie` and `003.Apple_pie`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[_/-]", " ", re.sub(r"^\d+[ ._-]+(?=\D)", "", name))
    return " ".join(words.split())


@torch.no_grad()
@exact_float32()
def embed_phrases(phrases: Sequence[str], weights: Path) -> np.ndarray:
    """float32 [n, width], of unit length. `weights` is open_clip's file of the whole model."""
    from open_clip import tokenize  # noqa: PLC0415 - no other recipe waits for it
    from open_clip.transformer import QuickGELU, TextTransformer  # noqa: PLC0415

    with torch.random.fork_rng(devices=[]), without_initialising():
        tower = TextTransformer(act_layer=QuickGELU).eval()
    with safe_open(weights, "pt") as stored:
        tower.load_state_dict(
            {name: stored.get_tensor(name).float() for name in tower.state_dict()}, assign=True
        )
    tokens = tokenize([prompt.format(phrase) for phrase in phrases for prompt in PROMPTS])
    # Attention looks only backwards, so the padding after the longest text can go.
    found = torch.cat([tower(some[:, : some.argmax(dim=1).max() + 1]) for some in tokens.split(BATCH)])
    return functional.normalize(
        functional.normalize(found).unflatten(0, (-1, len(PROMPTS))).mean(dim=1)
    ).numpy()
