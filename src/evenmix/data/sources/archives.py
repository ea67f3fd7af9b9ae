"""Unpacking a zip or tar file into the cache, once, and nowhere else."""

import logging
import lzma
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from pathlib import Path
from typing import IO

import xxhash
from filelock import FileLock

from evenmix.data.cache import claim_entry
from evenmix.data.sources.cells import encoding_of
from evenmix.data.sources.scan import MAX_FILES, is_litter, scan
from evenmix.errors import EvenmixError

log = logging.getLogger(__name__)

MAX_BYTES = 100 * 2**30
MAX_EXPANSION = 200  # photos hardly shrink; plain bitmaps do, but far less than a bomb's 1,000 times
ALWAYS_ALLOWED_BYTES = 256 * 2**20
CHUNK_BYTES = 2**20
_ARCHIVE_ENDING = re.compile(r"\.(?:zip|tar|tgz|tbz2|txz|tzst|tar\.(?:gz|bz2|xz|zst))$", re.IGNORECASE)
_UTF8_NAME_FLAG = 0x800
_NAME_ENCODINGS = ("utf-8", "cp437", "cp850", "cp866", "cp932", "gb18030", "cp949", "cp1252")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, ZstdError, EOFError, ValueError)

Member = tuple[str, IO[bytes] | str]  # a name, and its content or the name that it links to


def is_archive(path: Path) -> bool:
    try:
        return bool(_ARCHIVE_ENDING.search(path.name)) or zipfile.is_zipfile(path) or tarfile.is_tarfile(path)
    except _DAMAGE:
        return True  # compressed and cut short, which unpacking will report


def unpack(archive: Path) -> Path:
    """The folder of the archive's files. It appears by one rename, so it is whole or absent."""
    try:
        entry = claim_entry("archives", _fingerprint(archive), archive.stat().st_size)
        folder, scratch = entry / "files", entry / "partial"
        with FileLock(entry / "unpacking.lock"):
            if not folder.is_dir():
                log.info("Unpacking %s", archive.name)
                shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
                try:
                    _Unpacker(archive, scratch).run()
                    scratch.rename(folder)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise EvenmixError(f"{archive} is damaged or incomplete ({reason}). Get it again.") from error
    except (OSError, RuntimeError) as error:  # zipfile's error for passwords and unknown compression
        reason = "it needs a password" if "password" in str(error) else str(error)
        raise EvenmixError(
            f"Cannot unpack {archive}: {reason}. Unpack it yourself and name the folder."
        ) from error
    return folder


def _is_zip(archive: Path) -> bool:
    # is_zipfile looks at the end alone, so it also says yes to a tar whose last file is a zip.
    return not tarfile.is_tarfile(archive)


def _fingerprint(archive: Path) -> str:
    digest = xxhash.xxh3_128(b"2")  # change it whenever an archive would unpack otherwise
    if _is_zip(archive):  # its index has a checksum of every file, which spares reading them
        with zipfile.ZipFile(archive) as zipped:
            digest.update(ascii([(m.orig_filename, m.file_size, m.CRC) for m in zipped.infolist()]).encode())
    else:
        with archive.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
    return digest.hexdigest()


def _name_encoding(archive: Path) -> str:
    """Names without the UTF-8 flag are in their writer's encoding: UTF-8 on macOS, a code page on Windows."""
    with zipfile.ZipFile(archive, metadata_encoding="latin-1") as zipped:  # which keeps the bytes
        names = [
            member.orig_filename for member in zipped.infolist() if not member.flag_bits & _UTF8_NAME_FLAG
        ]
    steps = sorted({step for name in names for step in name.split("/") if not step.isascii()})
    return encoding_of("\n".join(steps).encode("latin-1"), _NAME_ENCODINGS, f"The index of {archive.name}")


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive, metadata_encoding=_name_encoding(archive)) as zipped:
        for member in zipped.infolist():
            if not member.filename.endswith(("/", "\\")):
                with zipped.open(member) as content:
                    if stat.S_ISLNK(member.external_attr >> 16):
                        target = content.read(4096).decode(errors="replace")
                        yield member.filename, posixpath.join(posixpath.dirname(member.filename), target)
                    else:
                        yield member.filename, content


def _tar_members(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.issym():
                yield member.name, posixpath.join(posixpath.dirname(member.name), member.linkname)
            elif member.islnk():
                yield member.name, member.linkname
            elif member.isfile() and (content := tar.extractfile(member)):
                yield member.name, content
        # tarfile takes a file that was cut off at a header for one that ends there.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("its end is missing")


class _Unpacker:
    """Writes plain files only, so no link can lead a later one out of the folder."""

    def __init__(self, archive: Path, folder: Path) -> None:
        self.archive, self.folder = archive, folder
        self.byte_limit = min(MAX_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.stat().st_size))
        self.bytes = self.files = 0
        self.written: set[Path] = set()

    def run(self) -> None:
        self.folder.mkdir()
        self.extract(self.archive, self.folder)
        inner = sorted(path for path in self.written if _ARCHIVE_ENDING.search(path.name))
        if inner and not scan(self.folder).pictures:  # a site's "download all"; one level deep
            for archive in inner:
                self.extract(archive, archive.with_name(_ARCHIVE_ENDING.sub("", archive.name)))
                archive.unlink()

    def extract(self, archive: Path, folder: Path) -> None:
        is_zip, links = _is_zip(archive), []
        if is_zip:  # its index allows a refusal before anything is written
            with zipfile.ZipFile(archive) as zipped:
                self.check_limits(len(zipped.infolist()), sum(m.file_size for m in zipped.infolist()))
        for name, content in _zip_members(archive) if is_zip else _tar_members(archive):
            self.files += 1
            self.check_limits(self.files, self.bytes)
            path = _inside(folder, name.lstrip("/"))
            if path is None:
                raise self.refusal(f"would write {name!r} outside its folder")
            if any(map(is_litter, path.relative_to(folder).parts)):
                continue
            if isinstance(content, str):
                links.append((path, _inside(folder, content)))
            else:
                self.write(path, content)
        for path, target in links:
            if target and target != path and target in self.written:
                with target.open("rb") as content:
                    self.write(path, content)
        if lost := [path.name for path, _ in links if path not in self.written]:
            log.warning(
                "Left out %d links that lead to no file in %s, such as %s", len(lost), archive.name, lost[0]
            )

    def write(self, path: Path, content: IO[bytes]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        earlier = path.read_bytes() if path in self.written else None
        # "x" stops A.jpg from replacing a.jpg on a disk that ignores case.
        with path.open("xb" if earlier is None else "wb") as file:
            while chunk := content.read(CHUNK_BYTES):
                self.bytes += len(chunk)
                self.check_limits(self.files, self.bytes)
                file.write(chunk)
        if earlier is not None and earlier != path.read_bytes():
            raise EvenmixError(
                f"{self.archive} holds the name {path.relative_to(self.folder).as_posix()} twice, with different "
                "content, so unpacking would lose pictures. Pack it again with a name of its own for each file."
            )
        self.written.add(path)

    def check_limits(self, files: int, size: int) -> None:
        if files > MAX_FILES:
            raise self.refusal(f"holds more than {MAX_FILES:,} files")
        if size > self.byte_limit:
            raise self.refusal(f"unpacks to more than {self.byte_limit >> 20:,} MiB")

    def refusal(self, reason: str) -> EvenmixError:
        return EvenmixError(
            f"{self.archive} {reason}. If you trust it, unpack it yourself and name the folder."
        )


def _inside(folder: Path, name: str) -> Path | None:
    steps = posixpath.normpath(name.replace("\\", "/")).split("/")
    if steps[0] in ("", ".", "..") or any(Path(step).drive for step in steps):
        return None
    return folder.joinpath(*steps)
