"""Any picture as upright 8-bit RGB, recognised by its content."""

import io
import logging
import math
import threading
import warnings
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from evenmix.data.pixels.depth import EACH, Levels, to_eight_bits, value_range
from evenmix.data.pixels.samples import MAX_PIXELS, PNG, Samples, read_png, read_samples, stored_size
from evenmix.errors import EvenmixError

FLATTENED_PIXELS = 16_000_000  # a transparent picture is reduced by a whole factor, to no less than this
# Not all of Pillow's: it hands some, such as EPS, to other programs.
FORMATS = (
    "JPEG", "PNG", "GIF", "BMP", "DIB", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "PCX", "QOI", "PSD", "TGA"
)  # fmt: skip
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


class UnreadablePicture(EvenmixError):
    """The message is the reason alone, for the caller to put beside the file's name."""


def read_picture(
    source: Path | IO[bytes] | Image.Image | np.ndarray, size: int, levels: Levels = None
) -> np.ndarray:
    """The picture squashed to uint8 [size, size, 3]. An array is [height, width] or has channels last."""
    with _reasons():
        if isinstance(source, np.ndarray):
            image = _to_rgb(_from_array(source, levels), levels)
        elif isinstance(source, Image.Image):
            image = _from_pillow(source, size, levels)
        else:
            [image] = open_picture(source, [size], levels)
        return squash(image, size)


def open_picture(source: Path | IO[bytes], sizes: Sequence[int], levels: Levels = None) -> list[Image.Image]:
    """An RGB picture for each size. A JPEG is decoded at the smallest scale that covers that size.

    Each one's `info` has the `stored` format and size and, for more than 8 bits, the `range` of its values.
    """
    with _reasons(), ExitStack() as stack:
        stream = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        decoded: dict[tuple[int, int], Image.Image] = {}
        pictures: list[Image.Image] = []
        for size in sizes:
            if pictures and pictures[0].info["stored"][0] not in ("JPEG", "MPO"):
                return pictures * len(sizes)
            image, stored = _open_whole(stream, size, levels, skip=decoded)
            if (scaled_size := image.size) not in decoded:
                decoded[scaled_size] = _to_rgb(image, levels)
                decoded[scaled_size].info["stored"] = stored
            pictures.append(decoded[scaled_size])
        return pictures


def _open_whole(
    stream: IO[bytes], size: int, levels: Levels, skip: Container[tuple[int, int]]
) -> tuple[Image.Image, tuple[str, tuple[int, int]]]:
    """Loaded, unless its size is among those to `skip`; and its format and size as stored."""
    stream.seek(0)
    is_png = stream.read(4) == PNG
    try:
        if not (samples := read_samples(stream, first_page=levels == EACH)):
            image = _open(stream)
            stored = str(image.format), image.size
            if isinstance(image, JpegImageFile):
                image.draft("RGB", (size, size))
            return image if image.size in skip else _loaded(image, stream, size), stored
    except OSError, ValueError, SyntaxError, UnreadablePicture:
        if not is_png:
            raise
        # Pillow refuses huge or damaged text and profiles, which libpng passes over.
        samples = read_png(stream)
    made = _from_samples(samples, levels)
    return made, ("PNG" if is_png else "TIFF", made.size)


def _loaded(image: ImageFile.ImageFile, stream: IO[bytes], size: int) -> Image.Image:
    grey_depth = str(image.tile[0].args) if image.tile else ""
    try:
        image.load()
    except OSError:
        if isinstance(image, JpegImageFile) and (mended := _with_end_marker(stream, size)):
            return mended
        raise
    if grey_depth in ("L;2", "L;4") and "transparency" in image.info:
        # Pillow scales the greys, and not their key.
        top = 2 ** int(grey_depth[-1]) - 1
        image.info["transparency"] = (image.info["transparency"] & top) * 255 // top
    return image


def _with_end_marker(stream: IO[bytes], size: int) -> Image.Image | None:
    """A JPEG that lacks only that. If some of its pixels are missing too, they change with what comes after it."""
    stream.seek(0)
    content = stream.read()
    ended, filled, mended = (
        Image.open(io.BytesIO(content + more + b"\xff\xd9")) for more in (b"", bytes(range(255)), b"")
    )
    mended.draft("RGB", (size, size))
    return mended if ended.tobytes() == filled.tobytes() else None


def _from_samples(samples: Samples, levels: Levels) -> Image.Image:
    values = samples.values.reshape(*samples.values.shape[:2], -1)
    colours, alpha = np.split(values, [3 if values.shape[2] > 2 else 1], axis=2)
    found_range = None
    if values.dtype != np.uint8:
        if levels == EACH and values.shape[2] > 1 and values.dtype == np.uint16 and colours.max() >= 2**14:
            scaled = (colours >> 8).astype(np.uint8)
        else:
            scaled = to_eight_bits(colours, levels)
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        values, found_range = (
            np.dstack([scaled, to_eight_bits(alpha, (0, opaque)) if alpha.size else alpha.astype(np.uint8)]),
            value_range(colours),
        )
    image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    image.getexif()[ExifTags.Base.Orientation] = samples.orientation
    image.info["range"] = found_range
    return image


def _from_array(values: np.ndarray, levels: Levels) -> Image.Image:
    if values.shape[2:] not in [(), (1,), (2,), (3,), (4,)] or values.ndim < 2 or not values.size:
        raise ValueError(f"an array of shape {values.shape} is not [height, width] or [height, width, 3]")
    if values.dtype.kind in "iu" and values.dtype != np.uint16 and 0 <= values.min() <= values.max() < 256:
        values = values.astype(np.uint8)
    elif levels == EACH or (values.shape[2:] in [(2,), (4,)] and values.dtype != np.uint16):
        # Alpha is on the same scale.
        values = to_eight_bits(values, levels)
    return _from_samples(Samples(values), levels)


def count_pixels(stream: IO[bytes]) -> int:
    """From the header alone."""
    with _reasons():
        return math.prod(stored_size(stream) or _open(stream).size)


def squash(image: Image.Image, size: int) -> np.ndarray:
    return np.array(image.resize((size, size), Image.Resampling.BILINEAR))


def _open(stream: IO[bytes]) -> ImageFile.ImageFile:
    try:
        return Image.open(stream, formats=FORMATS)
    except UnidentifiedImageError:
        stream.seek(0)
        header = stream.read(12)
    if header[8:] not in HEIF_BRANDS:
        raise UnreadablePicture("not a picture in a known format" if header else "the file is empty")
    try:
        import pillow_heif  # noqa: PLC0415 - an extra
    except ImportError:
        raise UnreadablePicture('HEIC needs an extra: pip install "evenmix[heic]"') from None
    stream.seek(0)
    image = pillow_heif.HeifImageFile(stream)  # registering it would change the caller's Pillow
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _from_pillow(image: Image.Image, size: int, levels: Levels) -> Image.Image:
    """Decode the image's own file where it still shows that file, and never change the caller's image."""
    if isinstance(image, ImageFile.ImageFile) and image.format in (*FORMATS, "MPO") and image.tell() == 0:
        if image.tile and image.fp:  # not loaded yet
            return open_picture(image.fp, [size], levels)[0]
        if isinstance(image, JpegImageFile) and image.filename:
            with suppress(OSError), Image.open(image.filename) as saved:
                if (saved.size, saved.getexif(), saved.tobytes()) == (
                    image.size,
                    image.getexif(),
                    image.tobytes(),
                ):
                    return open_picture(Path(str(image.filename)), [size], levels)[0]
    return _to_rgb(image.copy(), levels)


def _to_rgb(image: Image.Image, levels: Levels) -> Image.Image:
    with suppress(Exception):  # damaged metadata does not spoil the pixels
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _from_samples(Samples(np.asarray(image)), levels)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    # A strip at a time, and a huge picture smaller, so that it is in memory only once.
    factor = max(1, math.isqrt(image.width * image.height // FLATTENED_PIXELS))
    flat, rows = Image.new("RGB", (-(-image.width // factor), -(-image.height // factor))), 512 * factor
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height))).convert("RGBA")
        on_white = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip).convert("RGB")
        flat.paste(on_white.reduce(factor), (0, top // factor))
    flat.info["range"] = image.info.get("range")
    return flat


class _PillowSettings:
    """Pillow's limit and its warnings are global. They are ours only while some thread decodes."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._undo.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
                Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses twice its limit
                self._undo.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module=r"PIL\.")  # of large pictures and odd metadata
                for log in map(logging.getLogger, ("tifffile", "imagecodecs")):
                    self._undo.callback(log.setLevel, log.level)
                    log.setLevel(logging.CRITICAL)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


pillow_settings = _PillowSettings()


@contextmanager
def _reasons() -> Iterator[None]:
    try:
        with pillow_settings:
            yield
    except UnreadablePicture:
        raise
    except Image.DecompressionBombError:
        raise UnreadablePicture(f"more than {MAX_PIXELS // 10**6} megapixels") from None
    except Exception as error:  # decoders raise all kinds on a damaged file
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise UnreadablePicture(reason) from error
