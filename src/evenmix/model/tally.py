"""Loss and accuracy per class, summed over batches and devices."""

import torch
from torch import Tensor
from torchmetrics import Metric


class Tally(Metric):
    full_state_update = False
    sums: Tensor  # [3, classes]: samples, right answers, cross-entropy

    def __init__(self, prior: list[float]) -> None:
        super().__init__()
        self.prior = torch.tensor(prior)
        self.add_state("sums", torch.zeros(3, len(prior)), dist_reduce_fx="sum")

    def update(self, logits: Tensor, targets: Tensor, weight: float) -> None:
        chosen = torch.zeros_like(targets).scatter_(1, logits.argmax(dim=1, keepdim=True), 1.0)
        measures = torch.stack([torch.ones_like(targets), chosen, -logits.log_softmax(dim=1)])
        self.sums += weight * (measures * targets).sum(dim=1)

    def compute(self) -> dict[str, Tensor]:
        """Averages over classes leave out those without a sample."""
        sums = self.sums.cpu()
        present = sums[0] > 0
        (samples, right, loss), prior = sums[:, present], self.prior[present]
        return {
            "loss": loss.sum() / samples.sum(),
            "accuracy": right.sum() / samples.sum(),
            "balanced_accuracy": (right / samples).mean(),
            "loss_at_prior": (loss / samples * prior).sum() / prior.sum(),
        }
