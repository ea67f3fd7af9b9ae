"""PNG and TIFF files that hold more than Pillow keeps: over 8 bits, or a page for each channel."""

import math
import struct
from typing import IO, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

MAX_PIXELS = 250_000_000
PNG, TIFF = b"\x89PNG", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Samples(NamedTuple):
    # [height, width], or with up to four channels last, of which a second or fourth is alpha.
    values: np.ndarray
    orientation: int = 1  # as in EXIF


def read_samples(stream: IO[bytes], first_page: bool) -> Samples | None:
    """None for a file that Pillow reads rightly. `first_page` takes a TIFF's stored values, whatever its tags say."""
    stream.seek(0)
    header = stream.read(25)
    stream.seek(0)
    if header.startswith(PNG) and header[24:] == b"\x10":
        return read_png(stream)
    return _read_tiff(stream, first_page) if header.startswith(TIFF) else None


def stored_size(stream: IO[bytes]) -> tuple[int, ...] | None:
    """Of a PNG or a TIFF, which Pillow may be unable to open."""
    stream.seek(0)
    header = stream.read(24)
    stream.seek(0)
    if header.startswith(TIFF):
        with tifffile.TiffFile(stream) as tiff:
            return _extent(tiff.pages.first)
    return struct.unpack(">II", header[16:]) if header.startswith(PNG) else None


def read_png(stream: IO[bytes]) -> Samples:
    _check_size(*stored_size(stream) or (0, 0))
    return Samples(imagecodecs.png_decode(stream.read()))


def _read_tiff(stream: IO[bytes], first_page: bool) -> Samples | None:
    with tifffile.TiffFile(stream) as tiff:
        page, kinds = tiff.pages.first, tifffile.PHOTOMETRIC
        is_grey, is_deep = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE), page.bitspersample > 8
        bands = page.samplesperpixel - sum(
            one != tifffile.EXTRASAMPLE.UNSPECIFIED for one in page.extrasamples
        )
        pages = (
            [0] if first_page or not is_grey or page.samplesperpixel > 1 else _channel_pages(tiff, is_deep)
        )
        if (channels := max(len(pages), bands * is_grey)) > 3:
            raise ValueError(
                f"it has {channels} channels or pages, and a picture has up to three. Save the three that matter"
            )
        if not (is_grey or page.photometric == kinds.RGB) or not (is_deep or channels > 1):
            return None
        for index in pages:
            _check_size(*_extent(tiff.pages[index].aspage()))
        values = np.dstack([_channels_last(tiff.pages[index].asarray(), page.axes) for index in pages])
        if page.photometric == kinds.MINISWHITE and not first_page:
            values = 1 - values if values.dtype.kind == "f" else (2**page.bitspersample - 1) - values
        if channels == 2:  # as red and green
            values = np.dstack([values[..., :2], np.zeros_like(values[..., 0])])
        has_alpha = bands < page.samplesperpixel
        return Samples(values[..., : 4 if has_alpha else 3], int(page.tags.valueof("Orientation", 1)))


def _channel_pages(tiff: tifffile.TiffFile, is_deep: bool) -> list[int]:
    """Of a grey file. Where it does not say what its pages are, a few equal ones are taken for channels."""
    series = tiff.series[0]
    sizes = dict(zip(series.axes[:-2], series.shape[:-2], strict=True))
    if "C" in sizes:
        return (
            np.arange(np.prod(list(sizes.values())))
            .reshape(*sizes.values())[tuple(slice(None) if axis == "C" else 0 for axis in sizes)]
            .tolist()
        )
    count = len(tiff.pages)
    is_few = 1 < count <= 8 if is_deep else count == 3 and tiff.pages.first.bitspersample == 8
    are_equal = is_few and all(tiff.pages[index].shape == tiff.pages.first.shape for index in range(count))
    return list(range(count)) if are_equal and not sizes.keys() & {"T", "Z"} else [0]


def _channels_last(values: np.ndarray, axes: str) -> np.ndarray:
    return np.moveaxis(values, axes.index("S"), -1) if "S" in axes else values


def _extent(page: tifffile.TiffPage) -> tuple[int, ...]:
    """Factors of the pixels that decoding holds, counting tiles, depth, and each further four channels."""
    sides = (
        (page.imagewidth, page.imagelength, page.imagedepth),
        (page.tilewidth, page.tilelength, page.tiledepth),
    )
    return *map(max, *sides, strict=True), -(-page.samplesperpixel // 4)


def _check_size(*extent: int) -> None:
    if math.prod(extent) > MAX_PIXELS:
        raise Image.DecompressionBombError
