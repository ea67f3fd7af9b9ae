"""A photo that was turned on a canvas large enough to hold it, and so has plain corners."""

import numpy as np
from PIL import Image

PLAIN = 10  # grey levels by which the canvas may vary, as JPEG makes it
SLACK = 0.045  # how far the outline may lie from a rectangle on average, over its short side
ANGLES = np.radians(np.arange(0, 360, 2))


def turned_photo(image: Image.Image, preview: np.ndarray) -> Image.Image | None:
    """The photo within `image`, turned back to lie on its long side. `preview` [side, side, 3] is `image`, squashed."""
    side, (width, height) = len(preview), image.size
    # JPEG lets colour bleed much farther than brightness.
    grey = np.asarray(Image.fromarray(preview).convert("L"), np.int16)
    if np.ptp(corners := grey[:: side - 1, :: side - 1]) > PLAIN:
        return None
    is_photo = np.abs(grey - corners[0, 0]) > PLAIN
    if not len(rows := np.flatnonzero(is_photo.any(axis=1))):
        return None
    columns = np.concatenate([is_photo[rows].argmax(axis=1), side - 1 - is_photo[rows, ::-1].argmax(axis=1)])
    outline = (np.stack([columns, np.tile(rows, 2)]) + 0.5) / side - 0.5
    # How far the photo reaches from the middle in each direction. Dark spots within it change nothing.
    reach = (np.stack([width * np.cos(ANGLES), height * np.sin(ANGLES)], axis=1) @ outline).max(axis=1)
    across = reach + np.roll(reach, len(ANGLES) // 2)
    short, long = across.min(), across[across.argmin() - len(ANGLES) // 4]
    angle = ANGLES[across.argmin()]  # along the short side
    of_rectangle = (short * np.abs(np.cos(ANGLES - angle)) + long * np.abs(np.sin(ANGLES - angle))) / 2
    is_rectangle = np.abs(reach - of_rectangle).mean() < SLACK * short
    is_aslant = abs(np.sin(2 * angle)) > 0.2  # by 6 degrees; else it is rather a frame, and small anyway
    if not (is_rectangle and is_aslant and np.ptp(outline, axis=1).min() > 0.9):
        return None
    # The top left, bottom left, bottom right and top right, a little inside the blurred edge.
    spans = 0.48 * (short * np.array([-1, 1, 1, -1]) + 1j * long * np.array([1, 1, -1, -1]))
    quad = (width + 1j * height) / 2 + spans * np.exp(1j * angle)
    size = round(long), round(short)
    return image.transform(size, Image.Transform.QUAD, quad.view(float).tolist(), Image.Resampling.BILINEAR)
