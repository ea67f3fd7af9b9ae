"""Choosing the device and the precision from the machine."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch

from evenmix.errors import EvenmixError

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
SHORT_NAMES = {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str  # as Lightning names it

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    def describe(self) -> dict[str, str]:
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        elif self.device.type == "cpu":
            name = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
        else:
            name = "Apple GPU"
        return {"device": self.device.type, "name": name, "precision": self.precision}


def choose_hardware(accelerator: str = "auto", precision: str | int = "auto", index: int = 0) -> Hardware:
    """`index` says which CUDA card."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    wanted = {"auto": list(present), "gpu": ["cuda", "mps"]}.get(accelerator, [accelerator])
    kind = next((kind for kind in wanted if present.get(kind)), None)
    if kind is None:
        usable = ", ".join(kind for kind in present if present[kind])
        raise EvenmixError(f"This machine has no accelerator {accelerator!r}. Use auto, or one of: {usable}.")
    if kind == "cuda" and index >= torch.cuda.device_count():
        raise EvenmixError(
            f"This machine has {torch.cuda.device_count()} CUDA card(s). Lower trainer.devices."
        )
    device = torch.device(kind, index) if kind == "cuda" else torch.device(kind)
    precision = (
        _fastest_precision(device) if precision == "auto" else SHORT_NAMES.get(str(precision), str(precision))
    )
    if precision not in DTYPES:
        raise EvenmixError(f"The precision {precision!r} is not supported. Use auto, {', '.join(DTYPES)}.")
    return Hardware(device, precision)


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.get_device_capability(device) >= (8, 0) else "16-mixed"
    return "bf16-mixed" if device.type == "cpu" and has_native_bf16() else "32-true"


def has_native_bf16() -> bool:
    """Emulated bf16 is 16 times slower than float32, and oneDNN's own check counts it as supported."""
    # These two are what `torch.cpu.get_capabilities` reads, and torch 2.9 has them too.
    in_chip = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return bool(in_chip and torch.ops.mkldnn._is_mkldnn_bf16_supported())  # ONEDNN_MAX_CPU_ISA can forbid it


@contextmanager
def exact_float32() -> Iterator[None]:
    """On the processor, whatever the caller has allowed, as by `torch.set_float32_matmul_precision`."""
    with torch.autocast("cpu", enabled=False), ExitStack() as restore:
        for kernels in (getattr(torch.backends.mkldnn, name) for name in ("matmul", "conv")):
            restore.callback(setattr, kernels, "fp32_precision", kernels.fp32_precision)
            kernels.fp32_precision = "ieee"
        yield


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so that each step pays page faults for them again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 2**28)
