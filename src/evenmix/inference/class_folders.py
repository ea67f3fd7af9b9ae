"""Copying pictures into a folder per class, without replacing any file."""

import filecmp
import os
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from evenmix.files import explaining_failure
from evenmix.run_folder import File

MAX_NAME_BYTES = 200  # file systems take 255; the rest is for a number and the extension
# What some system forbids in a name, would hide, or takes for a device.
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))|^$', re.I)


class ClassFolders:
    def __init__(self, root: Path, classes: Sequence[str], is_marked: bool = False) -> None:
        """A search for pictures passes over a folder that `is_marked`."""
        self._root, self._is_new = root, is_marked and not any(root.glob("*"))
        self._folders: dict[str, Path] = {}
        self._tried: Counter[Path] = Counter()  # how many numbered forms of each wanted name are used up
        taken = set()
        for name in sorted(classes, key=lambda name: _safe(name) != name):  # safe names get the first choice
            number = 1
            while (key := _as_compared(folder := _numbered(_safe(name), number))) in taken:
                number += 1
            taken.add(key)
            self._folders[name] = root / folder

    def add(self, file: Path, label: str) -> None:
        """A copy that an earlier command made is not made again."""
        wanted = self._folders[label] / file.name
        with explaining_failure(f"copy to {wanted}"):
            wanted.parent.mkdir(parents=True, exist_ok=True)
            if self._is_new:
                (self._root / File.COPIES_MARK).touch()
                self._is_new = False
            while True:
                self._tried[wanted] += 1
                target = wanted.with_name(_numbered(_cut(file.stem), self._tried[wanted]) + file.suffix)
                if _copy_if_free(file, target) or (target.is_file() and filecmp.cmp(file, target, False)):
                    return


def _copy_if_free(file: Path, target: Path) -> bool:
    try:
        target.touch(exist_ok=False)  # claims the name, against another process too
    except FileExistsError:
        return False
    try:
        shutil.copy2(file, target)
    except BaseException:
        target.unlink()
        raise
    return True


def _safe(name: str) -> str:
    return _UNSAFE.sub("_", _cut(name))


def _cut(name: str) -> str:
    while len(os.fsencode(name)) > MAX_NAME_BYTES:
        name = name[: min(len(name) - 1, MAX_NAME_BYTES)]
    return name


def _numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{name} ({number})"


def _as_compared(name: str) -> str:
    """Windows and macOS take names for equal that Linux tells apart."""
    return unicodedata.normalize("NFC", name).casefold()
