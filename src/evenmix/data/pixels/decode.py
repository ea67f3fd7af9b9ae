"""Any picture as upright 8-bit RGB, recognised by its content."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from evenmix.data.pixels import depth
from evenmix.errors import EvenmixError

MAX_PIXELS = 250_000_000
# Not all of Pillow's: it hands some, such as EPS, to other programs.
FORMATS = (
    "JPEG", "PNG", "GIF", "BMP", "DIB", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "PCX", "QOI", "PSD", "TGA"
)  # fmt: skip
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


class UnreadablePicture(EvenmixError):
    """The message is the reason alone, for the caller to put beside the file's name."""


def read_picture(source: Path | IO[bytes] | Image.Image | np.ndarray, size: int) -> np.ndarray:
    """The picture squashed to uint8 [size, size, 3]. An array is [height, width] or has channels last."""
    with _reasons():
        if isinstance(source, np.ndarray):
            image = _to_rgb(depth.from_array(source))
        elif isinstance(source, Image.Image):
            image = _from_pillow(source, size)
        else:
            [image] = open_picture(source, [size])
        return squash(image, size)


def open_picture(source: Path | IO[bytes], sizes: Sequence[int]) -> list[Image.Image]:
    """An RGB picture for each size. A JPEG is decoded at the smallest scale that covers that size."""
    with _reasons(), ExitStack() as stack:
        stream = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        decoded: dict[tuple[int, int], Image.Image] = {}
        pictures = []
        for size in sizes:
            image = _open(stream)
            if isinstance(image, JpegImageFile):
                image.draft("RGB", (size, size))
            if (stored_size := image.size) not in decoded:
                decoded[stored_size] = _to_rgb(depth.load(image, reopen=lambda: _open(stream)))
            pictures.append(decoded[stored_size])
        return pictures


def read_header(file: Path) -> tuple[str, tuple[int, int]]:
    """The format by its content, and the size as it is stored."""
    with _reasons(), file.open("rb") as stream:
        image = _open(stream)
        return str(image.format), image.size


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


def _from_pillow(image: Image.Image, size: int) -> Image.Image:
    """Decode the image's own file where it still shows that file, and never change the caller's image."""
    if isinstance(image, ImageFile.ImageFile) and image.format in (*FORMATS, "MPO") and image.tell() == 0:
        if image.tile and image.fp:  # not loaded yet
            return open_picture(image.fp, [size])[0]
        if isinstance(image, JpegImageFile) and image.filename:
            with suppress(OSError), Image.open(image.filename) as saved:
                if (saved.size, saved.getexif(), saved.tobytes()) == (
                    image.size,
                    image.getexif(),
                    image.tobytes(),
                ):
                    return open_picture(Path(str(image.filename)), [size])[0]
    return _to_rgb(image.copy())


def _to_rgb(image: Image.Image) -> Image.Image:
    with suppress(Exception):  # damaged metadata does not spoil the pixels
        ImageOps.exif_transpose(image, in_place=True)
    image = depth.to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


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
