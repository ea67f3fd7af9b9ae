"""Watching a training run: the scores of a validation, and the curves."""

import math

import torch
from torch import Tensor, distributed
from torchmetrics import Metric

from evenmix.errors import diverged
from evenmix.model.network import tempered

PREFERENCE = "calibrated_loss/val"  # the curve by which validation prefers weights
STEPS_PER_READ = 50  # from an accelerator
LOG_TEMPERATURES = torch.linspace(1.5, -1.5, 31)  # those that are tried; the middle one is 0
TEMPERATURE_PENALTY = (
    2.0  # a normal prior of deviation 0.5 on that logarithm, since validation parts are small
)


class History:
    """Values stay on the device for a while, so that no step waits for one."""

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

    def best_temperature(self) -> float:
        """The one that calibrates the best weights. A fitted head came with its own."""
        best = self.best_step()
        return dict(self.curves["temperature/val"])[best] if best else 1.0

    def validations_since_best(self) -> int:
        best = self.best_step()
        return sum(step > best for step, _ in self.curves[PREFERENCE])


class Scores(Metric):
    """Loss and accuracy per class, summed over batches and devices. A target's sum is its weight."""

    full_state_update = False
    sums: (
        Tensor  # [2 + temperatures, classes]: samples, right answers, then cross-entropy at each temperature
    )
    prior: Tensor
    temperatures: Tensor

    def __init__(self, prior: list[float]) -> None:
        super().__init__()
        self.register_buffer("prior", torch.tensor(prior, dtype=torch.float32), persistent=False)
        self.register_buffer("temperatures", LOG_TEMPERATURES.exp(), persistent=False)
        self.add_state(
            "sums",
            torch.zeros(2 + len(LOG_TEMPERATURES), len(prior), dtype=torch.float32),
            dist_reduce_fx="sum",
        )

    def update(self, logits: Tensor, targets: Tensor) -> None:
        chosen = torch.zeros_like(targets).scatter_(1, logits.argmax(dim=1, keepdim=True), 1.0)
        surprises = -tempered(logits, self.temperatures[:, None, None], self.prior).log_softmax(dim=2)
        measures = torch.cat([torch.stack([torch.ones_like(targets), chosen]), surprises])
        self.sums += (measures * targets).sum(dim=1)

    def compute(self) -> dict[str, Tensor]:
        """Averages over classes leave out those without a sample. A balanced accuracy needs two.

        `calibrated_loss` is weighted to the prior, at the best `temperature`. Mixing makes a network
        underconfident and long training overconfident: this judges weights by what they tell apart instead.
        """
        present = self.sums[0] > 0
        sums, prior = self.sums[:, present].cpu(), self.prior[present].cpu()
        samples, right, losses = sums[0], sums[1], sums[2:]
        at_prior = (losses / samples * prior).sum(dim=1) / prior.sum()
        calibrated, best = (at_prior + TEMPERATURE_PENALTY * LOG_TEMPERATURES**2 / samples.sum()).min(dim=0)
        balanced = {"balanced_accuracy": (right / samples).mean()} if len(samples) > 1 else {}
        return {
            "loss": losses[len(losses) // 2].sum() / samples.sum(),
            "accuracy": right.sum() / samples.sum(),
            **balanced,
            "calibrated_loss": calibrated,
            "temperature": LOG_TEMPERATURES[best].exp(),
        }
