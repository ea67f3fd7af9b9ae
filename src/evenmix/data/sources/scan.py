"""Walking a folder for its pictures, past the litter that systems leave there."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evenmix.errors import EvenmixError
from evenmix.run_folder import File, is_result

MAX_FILES = 1_000_000
MAX_DEPTH = 64  # folders

# Camera raw files and the like are listed too, so that they are reported as unreadable and not overlooked.
PICTURE_EXTENSIONS = {
    "jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "gif", "bmp", "dib", "tif", "tiff", "webp", "avif",
    "heic", "heif", "hif", "jp2", "j2k", "jpx", "jxl", "pbm", "pgm", "ppm", "pnm", "pcx", "tga", "qoi", "psd",
    "dcm", "dng", "cr2", "cr3", "nef", "arw", "orf", "raf", "rw2",
}  # fmt: skip
TABLE_EXTENSIONS = {"csv", "tsv", "xlsx", "xlsm", "xls", "ods", "json", "jsonl", "ndjson", "parquet"}
# Known to be something else, so not worth opening: some sets have one such file beside each picture.
_OTHER_EXTENSIONS = {"txt", "xml", "xmp", "aae", "yaml", "html", "npy", "mat", "pdf", "mov", "mp4"}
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

    by_folder: dict[str, list[str]]  # the pictures directly in each
    tables: list[str]
    own_output: list[str]  # folders of copies that `predict` made, which were passed over

    @cached_property
    def pictures(self) -> list[str]:
        return sorted(name for names in self.by_folder.values() for name in names)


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
    by_folder, tables, own_output, count = {}, [], [], 0
    pending: list[tuple[str, str, tuple[str, ...]]] = [(str(root), "", (os.path.realpath(root),))]
    while pending:
        folder, prefix, real_ancestry = pending.pop()
        if len(real_ancestry) > MAX_DEPTH:
            raise EvenmixError(
                f"{root} has folders more than {MAX_DEPTH} deep. Name the folder of the pictures."
            )
        if prefix and Path(folder, File.COPIES_MARK).exists():
            own_output.append(prefix.rstrip("/"))
            continue
        pictures, own_tables = [], []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if (count := count + 1) > MAX_FILES:
                        raise EvenmixError(
                            f"{root} holds more than {MAX_FILES:,} files. Name the folder of the pictures."
                        )
                    name = entry.name
                    if (ending := extension(name)) in PICTURE_EXTENSIONS and not entry.is_dir():
                        is_ours = name.startswith(_LITTER_PREFIXES) or (
                            name == File.COMPARISON_PLOT and is_result(folder, name)
                        )
                        if not is_ours and (entry.is_file() or entry.is_symlink()):
                            # A named pipe would never answer.
                            pictures.append(prefix + name)
                    elif is_litter(name) or is_result(folder, name):
                        continue
                    elif entry.is_dir():
                        real = os.path.realpath(entry.path)
                        if not any(Path(ancestor).is_relative_to(real) for ancestor in real_ancestry):
                            pending.append((entry.path, f"{prefix}{name}/", (*real_ancestry, real)))
                    elif ending in TABLE_EXTENSIONS:
                        own_tables.append(prefix + name)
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
        if pictures:
            by_folder[prefix.rstrip("/")] = sorted(pictures)
        # Some sets have a JSON file for each picture.
        is_json = [extension(name) == "json" for name in own_tables]
        are_many = sum(is_json) > 20
        stems = {*pictures, *map(picture_stem, pictures)} if any(is_json) else set()
        tables += [
            name
            for name, one in zip(own_tables, is_json, strict=True)
            if not (one and (are_many or name[:-5] in stems))
        ]
    return Contents(dict(sorted(by_folder.items())), sorted(tables), sorted(own_output))
