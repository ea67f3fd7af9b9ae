"""Samples of other than 8 bits, which Pillow's own conversion clips or cuts short."""

import re
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFile


def load(image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]) -> Image.Image:
    """Decode a freshly opened file, making up for what Pillow loses when it unpacks to 8 bits."""
    arguments = image.tile[0].args if image.tile else None
    packing = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
    image.load()
    if packing in ("L;2", "L;4") and "transparency" in image.info:  # the greys are scaled, their key is not
        top = 2 ** int(packing[-1]) - 1
        image.info["transparency"] = (image.info["transparency"] & top) * 255 // top
    if re.fullmatch(r"RGB[AX]?;16[BLN]", packing) and (high := np.array(image))[..., :3].max() < 64:
        # Pillow kept the high bytes, which are nearly empty. The other byte order gives the low ones.
        swapped, low = packing[:-1] + ("L" if packing.endswith("B") else "B"), reopen()
        low.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in low.tile
        ]
        high[..., :3] = _scale(high[..., :3].astype(np.uint16) << 8 | np.asarray(low)[..., :3])
        image.paste(Image.fromarray(high))
    elif packing == "RGB;16B" and "transparency" in image.info:
        image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])
    return image


def to_eight_bits(image: Image.Image) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return image
    samples = np.asarray(image)
    grey = _scale(samples)
    if "transparency" in image.info:
        grey[samples == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def from_array(samples: np.ndarray) -> Image.Image:
    if samples.ndim == 3 and samples.shape[2] == 1:
        samples = samples[..., 0]
    if samples.shape[2:] not in [(), (2,), (3,), (4,)] or samples.ndim < 2 or not samples.size:
        raise ValueError(f"an array of shape {samples.shape} is not [height, width] or [height, width, 3]")
    is_bytes = (
        samples.dtype.kind in "iu"
        and samples.dtype != np.uint16
        and 0 <= samples.min() <= samples.max() < 256
    )
    return Image.fromarray(samples.astype(np.uint8) if is_bytes else _scale(samples))


def _scale(samples: np.ndarray) -> np.ndarray:
    """Sensors put 10, 12 or 14 bits in 16-bit files, so white is the top of the least even depth used."""
    values = np.nan_to_num(samples.astype(np.float32), posinf=0, neginf=0)
    black, brightest = min(float(values.min()), 0), float(values.max())
    if black < 0:
        white = max(brightest, black + 1e-6)
    elif brightest < 256 and samples.dtype.kind in "fb":
        white = 1 if brightest < 2 else 255
    else:
        white = 4 ** max((int(brightest).bit_length() + 1) // 2, 1) - 1
    return np.rint((values - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
