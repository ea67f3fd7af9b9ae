"""Choosing the device and the precision from the machine."""

import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from evenmix.errors import EvenmixError

DTYPES = {"64": torch.float64, "32": torch.float32, "bf16": torch.bfloat16, "16": torch.float16}
PRECISIONS = {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str  # as Lightning names it
    is_shared: bool = False  # all the processes of a distributed run divide each piece of work

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision.partition("-")[0]]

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
        _fastest_precision(device) if precision == "auto" else PRECISIONS.get(str(precision), str(precision))
    )
    if precision not in PRECISIONS.values():
        raise EvenmixError(
            f"The precision {precision!r} is not supported. Use auto, {', '.join(PRECISIONS)}."
        )
    return Hardware(device, precision)


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.get_device_capability(device) >= (8, 0) else "16-mixed"
    return "bf16-mixed" if device.type == "cpu" and has_native_bf16() else "32-true"


def has_native_bf16() -> bool:
    """Emulated bf16 is 16 times slower than float32, and oneDNN's own check counts it as supported."""
    in_chip = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return bool(in_chip and torch.ops.mkldnn._is_mkldnn_bf16_supported())  # ONEDNN_MAX_CPU_ISA can forbid it


@contextmanager
def exact_float32() -> Iterator[None]:
    """Whatever the caller has allowed, as by `torch.set_float32_matmul_precision`, and without a card's TF32."""
    backends: Any = torch.backends
    with torch.autocast("cpu", enabled=False), ExitStack() as restore:
        for kernels in (
            backends.mkldnn.matmul,
            backends.mkldnn.conv,
            backends.cuda.matmul,
            backends.cudnn.conv,
        ):
            restore.callback(setattr, kernels, "fp32_precision", kernels.fp32_precision)
            kernels.fp32_precision = "ieee"
        yield


def from_each_process(value: object) -> list[object]:
    if not torch.distributed.is_initialized():
        return [value]
    values = [value] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values
