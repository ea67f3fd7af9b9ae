"""The cache: folders that can be made again, under one least-recently-used size limit.

An entry is the folder `KIND/KEY`, with a marker `KIND/KEY.used` whose time is its last use. Only marked
folders are ever deleted. Each process lists its entries in a lease, which lasts as long as its file lock.
Arrays with a row per picture are kept in such entries by `evenmix.data.rows.RowStore`.
"""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_path

from evenmix.errors import EvenmixError
from evenmix.files import explaining_failure

DEFAULT_LIMIT_GB = 20


def cache_folder() -> Path:
    return Path(os.environ.get("EVENMIX_CACHE") or user_cache_path("evenmix", appauthor=False)).expanduser()


def claim_entry(kind: str, key: str, expected_bytes: int = 0) -> Path:
    """The folder for `key`, safe from eviction until this process ends. Both must be valid file names.

    Making a new entry first evicts old ones, until the cache and `expected_bytes` fit the limit.
    """
    with _locked() as root:
        entry = root / kind / key
        with (
            Path(_lease(root, os.getpid()).lock_file).with_suffix(".txt").open("a", encoding="utf-8") as lease
        ):
            lease.write(f"{kind}/{key}\n")
        if not entry.is_dir():
            _evict(root, keep_bytes=_limit_bytes() - expected_bytes)
            entry.mkdir(parents=True)
        entry.with_name(f"{key}.used").write_text("used")
    return entry


def size() -> int:
    """Bytes in the cache."""
    return sum(map(_folder_bytes, _entries(cache_folder())))


def clear() -> None:
    """Delete every entry that no live process uses."""
    with _locked() as root:
        _evict(root, keep_bytes=-1)


def writing() -> AbstractContextManager[None]:
    return explaining_failure(
        f"write to the cache in {cache_folder()}", "set EVENMIX_CACHE to another folder"
    )


@contextmanager
def _locked() -> Iterator[Path]:
    root = cache_folder().absolute()
    with writing():
        (root / ".leases").mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".lock"):
            yield root


@cache
def _lease(root: Path, pid: int) -> BaseFileLock:
    lock = FileLock(root / ".leases" / f"{pid}-{uuid.uuid4().hex}.lock", thread_local=False)
    lock.acquire()
    return lock


def _entries_in_use(root: Path) -> set[Path]:
    in_use: set[Path] = set()
    for lease in (root / ".leases").glob("*.txt"):
        lock = lease.with_suffix(".lock")
        try:
            with FileLock(lock, timeout=0):
                lease.unlink()
            lock.unlink(missing_ok=True)
        except Timeout:
            in_use.update(root / name for name in lease.read_text(encoding="utf-8").splitlines())
    return in_use


def _evict(root: Path, keep_bytes: int) -> None:
    in_use = _entries_in_use(root)
    sizes = {entry: _folder_bytes(entry) for entry in _entries(root)}
    excess = sum(sizes.values()) - keep_bytes
    trash = root / ".evicted"
    for entry in sizes:
        if excess > 0 and entry not in in_use:
            trash.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):  # a rename, so that a kill cannot leave half an entry
                entry.rename(trash / uuid.uuid4().hex)
            entry.with_name(f"{entry.name}.used").unlink()
            excess -= sizes[entry]
    shutil.rmtree(trash, ignore_errors=True)


def _entries(root: Path) -> list[Path]:
    """Least recently used first."""
    markers = sorted(root.glob("*/*.used"), key=lambda marker: marker.stat().st_mtime_ns)
    return [marker.with_suffix("") for marker in markers]


def _folder_bytes(folder: Path | str) -> int:
    with suppress(FileNotFoundError), os.scandir(folder) as children:  # another run may be at work in it
        return sum(
            _folder_bytes(child.path) if child.is_dir(follow_symlinks=False) else child.stat().st_size
            for child in children
        )
    return 0


def _limit_bytes() -> int:
    limit = os.environ.get("EVENMIX_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return int(float(limit) * 1e9)
    except ValueError, OverflowError:
        raise EvenmixError(f"EVENMIX_CACHE_GB is {limit!r}. Set it to a number of gigabytes.") from None
