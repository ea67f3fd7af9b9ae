"""Walking a folder for its pictures, past the litter that systems leave there."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from evenmix.errors import EvenmixError
from evenmix.run_folder import is_result

MAX_FILES = 1_000_000

# Camera raw files and the like are listed too, so that they are reported as unreadable and not overlooked.
PICTURE_EXTENSIONS = {
    "jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "gif", "bmp", "dib", "tif", "tiff", "webp", "avif",
    "heic", "heif", "hif", "jp2", "j2k", "jpx", "jxl", "pbm", "pgm", "ppm", "pnm", "pcx", "tga", "qoi", "psd",
    "dcm", "dng", "cr2", "cr3", "nef", "arw", "orf", "raf", "rw2",
}  # fmt: skip
TABLE_EXTENSIONS = {"csv", "tsv", "xlsx", "xlsm", "xls", "ods"}
# Known to be something else, so not worth opening: some sets have one such file beside each picture.
_OTHER_EXTENSIONS = {"txt", "json", "xml", "xmp", "aae", "yaml", "html", "npy", "mat", "pdf", "mov", "mp4"}
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|P[1-6]\s"
    rb"|.{4}ftyp(?:hei[cmsx]|hev[cx]|m[is]f1|avi[fs])|\0\0\0\x0c(?:jP  |JXL )|\xffO\xffQ|qoif|8BPS",
    re.DOTALL,
)
_LITTER_PREFIXES = (".", "~$", "@__thumb")
_LITTER = {
    "__macosx", "icon\r", "network trash folder", "temporary items", "__pycache__", "lost+found",
    "thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "recycler", "system volume information",
    "@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@transcode", "@tmp", "@sharebin",
    "~snapshot",
}  # fmt: skip


@dataclass(frozen=True)
class Contents:
    """Sorted paths relative to the folder, with forward slashes."""

    pictures: list[str]
    tables: list[str]


def is_litter(name: str) -> bool:
    return name.startswith(_LITTER_PREFIXES) or name.lower() in _LITTER


def extension(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return ending.lower() if dot else ""


def picture_stem(name: str) -> str:
    """The name without a picture's extension; `cat.0` stays whole."""
    return name.rpartition(".")[0] if extension(name) in PICTURE_EXTENSIONS else name


def starts_like_picture(path: str | Path) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return _SIGNATURE.match(file.read(16)) is not None
    except OSError:
        return True  # it may be one, and the decoder reports what it cannot read


def scan(root: Path) -> Contents:
    """Find the pictures and tables under `root`. Links are followed, except round in a circle."""
    pictures, tables, count = [], [], 0
    pending: list[tuple[str, str, tuple[str, ...]]] = [(str(root), "", (os.path.realpath(root),))]
    while pending:
        folder, prefix, real_ancestry = pending.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    count += 1
                    if count > MAX_FILES:
                        raise EvenmixError(
                            f"{root} holds more than {MAX_FILES:,} files. Name the folder of the pictures."
                        )
                    name = entry.name
                    if is_litter(name) or is_result(folder, name):
                        continue
                    if entry.is_dir():
                        real = os.path.realpath(entry.path)
                        if not any(Path(ancestor).is_relative_to(real) for ancestor in real_ancestry):
                            pending.append((entry.path, f"{prefix}{name}/", (*real_ancestry, real)))
                    elif (ending := extension(name)) in PICTURE_EXTENSIONS:
                        if entry.is_file() or entry.is_symlink():  # opening a named pipe would never return
                            pictures.append(prefix + name)
                    elif ending in TABLE_EXTENSIONS:
                        tables.append(prefix + name)
                    elif (
                        ending not in _OTHER_EXTENSIONS
                        and entry.is_file()
                        and starts_like_picture(entry.path)
                    ):
                        pictures.append(prefix + name)
        except OSError as error:
            raise EvenmixError(
                f"Cannot read {error.filename or folder}: {error.strerror}. Fix its permissions."
            ) from error
    return Contents(sorted(pictures), sorted(tables))
