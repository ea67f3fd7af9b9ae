"""Loss and accuracy per class, summed over batches and devices."""

import torch
from torch import Tensor
from torchmetrics import Metric

from evenmix.model.network import sharpened

LOG_SHARPNESSES = torch.linspace(-1.5, 1.5, 31)  # factors on the logits that are tried; the middle one is 1
SHARPNESS_PENALTY = 2.0  # a normal prior of deviation 0.5 on that logarithm, since validation parts are small


class Tally(Metric):
    full_state_update = False
    sums: Tensor  # [2 + sharpnesses, classes]: samples, right answers, then cross-entropy at each sharpness
    prior: Tensor
    sharpnesses: Tensor

    def __init__(self, prior: list[float]) -> None:
        super().__init__()
        self.register_buffer("prior", torch.tensor(prior), persistent=False)
        self.register_buffer("sharpnesses", LOG_SHARPNESSES.exp(), persistent=False)
        self.add_state("sums", torch.zeros(2 + len(LOG_SHARPNESSES), len(prior)), dist_reduce_fx="sum")

    def update(self, logits: Tensor, targets: Tensor, weight: float) -> None:
        chosen = torch.zeros_like(targets).scatter_(1, logits.argmax(dim=1, keepdim=True), 1.0)
        surprises = -sharpened(logits, self.sharpnesses[:, None, None], self.prior).log_softmax(dim=2)
        measures = torch.cat([torch.stack([torch.ones_like(targets), chosen]), surprises])
        self.sums += weight * (measures * targets).sum(dim=1)

    def compute(self) -> dict[str, Tensor]:
        """Averages over classes leave out those without a sample. A balanced accuracy needs two.

        `calibrated_loss` is weighted to the prior, at the best `sharpness`. Mixing makes a network modest and
        long training makes it bold: this judges weights by what they tell apart instead.
        """
        present = self.sums[0] > 0
        sums, prior = self.sums[:, present].cpu(), self.prior[present].cpu()
        samples, right, losses = sums[0], sums[1], sums[2:]
        at_prior = (losses / samples * prior).sum(dim=1) / prior.sum()
        calibrated, best = (at_prior + SHARPNESS_PENALTY * LOG_SHARPNESSES**2 / samples.sum()).min(dim=0)
        balanced = {"balanced_accuracy": (right / samples).mean()} if len(samples) > 1 else {}
        return {
            "loss": losses[len(losses) // 2].sum() / samples.sum(),
            "accuracy": right.sum() / samples.sum(),
            **balanced,
            "calibrated_loss": calibrated,
            "sharpness": LOG_SHARPNESSES[best].exp(),
        }
