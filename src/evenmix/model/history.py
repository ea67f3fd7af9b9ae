"""The curves of a training run. Values stay on the device for a while, so that no step waits for one."""

import math

import torch
from torch import Tensor, distributed

from evenmix.errors import EvenmixError

PREFERENCE = "calibrated_loss/val"  # the curve by which validation prefers weights
STEPS_PER_READ = 50  # from an accelerator


def diverged(where: str) -> EvenmixError:
    return EvenmixError(
        f"The loss stopped being finite {where}. The likely cause is too high a learning rate: lower optim.lr. "
        "With 16-bit precision, try trainer.precision=32 too."
    )


class History:
    def __init__(self) -> None:
        self.curves: dict[str, list[tuple[int, float]]] = {}  # name: (step, value)
        self._batches: list[Tensor] = []  # of the step under way
        self._unread: list[tuple[int, float, Tensor]] = []

    def add_batch(self, loss: Tensor, accuracy: Tensor) -> None:
        self._batches.append(torch.stack([loss, accuracy]))

    def end_step(self, step: int, rate: float) -> None:
        values, self._batches = torch.stack(self._batches).mean(dim=0), []
        self._unread.append((step, rate, values))
        if values.is_cpu or len(self._unread) >= STEPS_PER_READ:
            self.flush()

    def add(self, step: int, values: dict[str, float]) -> None:
        self.flush()
        if not all(map(math.isfinite, values.values())):
            raise diverged(f"at step {step}")
        for name, value in values.items():
            self.curves.setdefault(name, []).append((step, value))

    def flush(self) -> None:
        """With several processes, all must call this."""
        unread, self._unread = self._unread, []
        if not unread:
            return
        values = torch.stack([values for _, _, values in unread])
        if distributed.is_initialized():
            distributed.all_reduce(values.div_(distributed.get_world_size()))
        for (step, rate, _), (loss, accuracy) in zip(unread, values.tolist(), strict=True):
            self.add(step, {"loss/train": loss, "accuracy/train": accuracy, "learning_rate": rate})

    def has_validated(self, step: int) -> bool:
        return PREFERENCE in self.curves and self.curves[PREFERENCE][-1][0] == step

    def best_step(self) -> int:
        """The earliest, where validations tie."""
        return min(self.curves[PREFERENCE], key=lambda point: point[1])[0]

    def best_sharpness(self) -> float:
        """The factor on the logits that calibrates the best weights. A fitted head came with its own."""
        best = self.best_step()
        return dict(self.curves["sharpness/val"])[best] if best else 1.0

    def validations_since_best(self) -> int:
        best = self.best_step()
        return sum(step > best for step, _ in self.curves[PREFERENCE])
