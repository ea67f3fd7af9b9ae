"""Digest and decode many files, in threads, doing only what the cache lacks."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from xxhash import xxh3_128, xxh3_128_hexdigest

from evenmix.console import progress_bar
from evenmix.data.pixels.canvas import turned_photo
from evenmix.data.pixels.decode import UnreadablePicture, open_picture, read_picture, squash
from evenmix.data.pixels.depth import EACH, Levels, levels_of_set
from evenmix.data.rows import Rows, RowStore

DECODER_VERSION = "2"  # change it whenever a file would give other pixels
THUMBNAIL_SIDE, PREVIEW_SIDE, SQUARE_SIDE = 32, 96, 48
# These three always come from the decoding for this size, so that no split depends on `data.size`.
THUMBNAIL_SOURCE_SIZE = 224
HEADER = np.dtype(
    [("width", "<i4"), ("height", "<i4"), ("format", "S8"), ("is_deep", "?"), ("range", "<f8", 2)]
)
SETTLING_NS = 2 * 10**9  # a file younger than the coarsest file clock can change and keep its time
BATCH_BYTES = 40 * 10**6
MAX_THREADS = 16


@dataclass(frozen=True)
class Decoded:
    unreadable: dict[int, str]  # position among the files: reason
    digests: list[str]  # this and the rest are for the readable files, in order
    pixels: Rows
    thumbnails: Rows  # squashed, as the previews are
    previews: Rows
    squares: Rows  # the middle of each preview, unsquashed and grey
    headers: Rows  # of the type HEADER
    keys: list[str]  # that name the pixels: the digest, with the levels where those matter
    levels: Levels  # of the pictures with more than 8 bits


def decode_files(files: Sequence[Path], size: int, levels: Levels | Literal["auto"] = "auto") -> Decoded:
    """Grouping sees each picture by its own levels, which no setting changes."""
    digests, unreadable = _digest_files(files)
    own: Levels = EACH if levels == EACH else None
    version = f"{DECODER_VERSION} {own}"
    stores = [
        RowStore("pixels", version, (size, size, 3), np.uint8),
        RowStore("thumbnails", version, (THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8),
        RowStore("previews", version, (PREVIEW_SIDE, PREVIEW_SIDE, 3), np.uint8),
        RowStore("squares", version, (SQUARE_SIDE, SQUARE_SIDE), np.uint8),
        RowStore("headers", version, (), HEADER),
    ]
    file_of = {digest: files[i] for i, digest in digests.items()}
    distinct = list(file_of)
    lacking = [{distinct[i] for i in store.missing(distinct)} for store in stores]
    undescribed = set().union(*lacking[1:])

    def decode(digest: str) -> tuple[np.ndarray, ...]:
        sizes = [size, THUMBNAIL_SOURCE_SIZE] if digest in undescribed else [size]
        image, *source = open_picture(file_of[digest], sizes, own)
        rows = squash(image, size), *(_small_forms(*source) if source else ())
        if _digest(file_of[digest]) != digest:
            raise UnreadablePicture("it changed while it was being read")
        return rows

    failures: dict[str, str] = {}  # never cached: installing a decoder may cure them
    todo = [digest for digest in distinct if digest in lacking[0] or digest in undescribed]
    batch_size = max(BATCH_BYTES // (3 * max(size, THUMBNAIL_SOURCE_SIZE) ** 2), MAX_THREADS)
    for batch in _with_progress(decode, todo, failures, batch_size, "Decoding"):
        for column, (store, wanted) in enumerate(zip(stores, lacking, strict=True)):
            new = [digest for digest in batch if digest in wanted]
            store.append(new, [batch[digest][column] for digest in new], len(wanted))

    unreadable |= {i: failures[digest] for i, digest in digests.items() if digest in failures}
    readable = [digests[i] for i in range(len(files)) if i not in unreadable]
    thumbnails, previews, squares, headers = (store.view(readable) for store in stores[1:])
    is_deep = headers[:]["is_deep"]
    if levels == "auto":
        levels = levels_of_set(headers[:]["range"][is_deep]) if is_deep.any() else None
    keys = [
        f"{digest} {levels}" if deep and levels else digest
        for digest, deep in zip(readable, is_deep, strict=True)
    ]

    def with_levels(missing: list[int]) -> Iterator[np.ndarray]:
        for batch in in_threads(
            lambda i: read_picture(file_of[readable[i]], size, levels), missing, batch_size
        ):
            if errors := [
                f"{file_of[readable[i]]}: {one}" for i, one in batch if isinstance(one, UnreadablePicture)
            ]:
                raise UnreadablePicture(f"Cannot read {errors[0]}")
            yield np.array([pixels for _, pixels in batch])

    pixels = stores[0].rows(keys, with_levels) if is_deep.any() else stores[0].view(keys)
    return Decoded(unreadable, readable, pixels, thumbnails, previews, squares, headers, keys, levels)


def _small_forms(image: Image.Image) -> tuple[np.ndarray, ...]:
    """The thumbnail, the preview, the square and the header."""
    preview = squash(image, PREVIEW_SIDE)
    if photo := turned_photo(image, preview):
        preview = squash(photo, PREVIEW_SIDE)
    sides = (photo or image).size
    left, top = (PREVIEW_SIDE * (1 - min(sides) / side) / 2 for side in sides)
    middle = left, top, PREVIEW_SIDE - left, PREVIEW_SIDE - top
    square = (
        Image.fromarray(preview).convert("L").resize((SQUARE_SIDE,) * 2, Image.Resampling.BILINEAR, middle)
    )
    file_format, stored = image.info["stored"]
    width, height = sorted(stored, reverse=image.width > image.height)  # as it is shown, upright
    found_range = image.info.get("range")
    header = np.array((width, height, file_format, bool(found_range), found_range or (0, 0)), HEADER)
    return squash(image, THUMBNAIL_SIDE), preview, np.asarray(square), header


def _digest_files(files: Sequence[Path]) -> tuple[dict[int, str], dict[int, str]]:
    """By position: the digests, and the reasons for those that cannot be had."""
    unreadable: dict[int, str] = {}
    stamps: dict[int, str] = {}
    settled, now = set(), time.time_ns()
    for i, file in enumerate(files):
        try:
            stat = file.stat()
        except OSError as error:
            unreadable[i] = error.strerror or str(error)
            continue
        # The change time gives away an edit that kept both the size and the modification time.
        stamp = f"{file} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        stamps[i] = xxh3_128_hexdigest(os.fsencode(stamp))
        if min(abs(now - stat.st_mtime_ns), abs(now - stat.st_ctime_ns)) > SETTLING_NS:
            settled.add(stamps[i])

    store = RowStore("digests", "xxh3-128", (), "S32")
    file_of = {stamp: files[i] for i, stamp in stamps.items()}
    distinct = list(file_of)
    todo = [distinct[i] for i in store.missing(distinct)]
    known = list(file_of.keys() - set(todo))
    digest_of = dict(zip(known, store.view(known)[:].astype(str).tolist(), strict=True))
    failures: dict[str, str] = {}
    for batch in _with_progress(lambda stamp: _digest(file_of[stamp]), todo, failures, 2048, "Reading"):
        digest_of |= batch
        lasting = [stamp for stamp in batch if stamp in settled]
        store.append(lasting, [batch[stamp] for stamp in lasting], len(todo))
    unreadable |= {i: failures[stamp] for i, stamp in stamps.items() if stamp in failures}
    return {i: digest_of[stamp] for i, stamp in stamps.items() if i not in unreadable}, unreadable


def _digest(file: Path) -> str:
    try:
        with file.open("rb", buffering=0) as stream:
            return hashlib.file_digest(stream, xxh3_128).hexdigest()
    except OSError as error:
        raise UnreadablePicture(error.strerror or str(error)) from error


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], batch_size: int
) -> Iterator[list[tuple[Item, Result | UnreadablePicture]]]:
    """Each item with its result, in batches. The threads work on the next batch while the caller has this one."""

    def attempt(item: Item) -> tuple[Item, Result | UnreadablePicture]:
        try:
            return item, work(item)
        except UnreadablePicture as error:
            return item, UnreadablePicture(str(error))  # without the frames, which hold pixels

    waiting, pool = iter(items), ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_THREADS))
    try:
        ahead = [pool.submit(attempt, item) for item in islice(waiting, batch_size)]
        while batch := ahead:
            ahead = [pool.submit(attempt, item) for item in islice(waiting, batch_size)]
            yield [future.result() for future in batch]
    finally:
        pool.shutdown(cancel_futures=True)


def _with_progress[Result](
    work: Callable[[str], Result], keys: list[str], failures: dict[str, str], batch_size: int, title: str
) -> Iterator[dict[str, Result]]:
    """Yield the results in batches, and note the reason for each unreadable picture in `failures`."""
    with progress_bar(passing=len(keys) < batch_size) as bar:
        task = bar.add_task(title, total=len(keys))
        for batch in in_threads(work, keys, batch_size):
            failures |= {key: str(result) for key, result in batch if isinstance(result, UnreadablePicture)}
            bar.advance(task, len(batch))
            yield {key: result for key, result in batch if not isinstance(result, UnreadablePicture)}
