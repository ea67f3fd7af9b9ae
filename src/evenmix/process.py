"""Settings of the whole process."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@cache  # once, so that its exit handler runs after those of the libraries
def tune_process() -> None:
    """For evenmix's own commands and workers alone: a program that imports it keeps its settings."""
    # Importing torch makes a million lasting objects. By default the collector walks them again and again,
    # and once more at exit.
    gc.set_threshold(100_000)
    atexit.register(_leave_without_collecting)
    _keep_freed_memory(up_to=2**31 - 1, blocks_up_to=2**28)


def _leave_without_collecting() -> None:
    """Saves a second. The bindings of triton and onnx would then list on stderr what was not freed."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


@contextmanager
def memory_kept() -> Iterator[None]:
    """For a run inside the user's program. Afterwards the limits are those that glibc itself grows to."""
    _keep_freed_memory(up_to=2**31 - 1, blocks_up_to=2**28)
    try:
        yield
    finally:
        _keep_freed_memory(up_to=2**26, blocks_up_to=2**25)


def _keep_freed_memory(up_to: int, blocks_up_to: int) -> None:
    """In bytes. glibc hands large blocks back to the system, so that each step pays page faults for them again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, up_to)
        libc.mallopt(mmap_threshold, blocks_up_to)
        libc.malloc_trim(0)


@contextmanager
def signals_kept() -> Iterator[None]:
    """Lightning and torch's launcher leave their own handlers behind."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) != handler:
                signal.signal(number, handler)
