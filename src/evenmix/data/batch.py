"""A batch from rows of a plan: gather, one affine warp, a weighted sum, all on the training device."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenmix.data.augment import Augmentation
from evenmix.data.pictures import PictureSet
from evenmix.data.plan import Plan

RESIDENT_SHARE = 0.5  # of a card's free memory that the pictures may take


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work queued there."""
    tensor = torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def warp(pictures: Tensor, maps: Tensor) -> Tensor:
    """Resample [n, 3, side, side] through affine maps [n, 2, 3]: bilinear, with black fill."""
    side = pictures.shape[-1]
    centres = (2 * torch.arange(side, device=maps.device) + 1) / side - 1
    # The grid of `affine_grid`, as the sum of a row and a column: several times faster on a CPU.
    along_x = (maps[:, None, :, 0] * centres[:, None]).flatten(1)  # [n, side * 2]
    along_y = (maps[:, None, :, 1] * centres[:, None] + maps[:, None, :, 2]).repeat(1, 1, side)
    grid = along_y.add_(along_x[:, None]).unflatten(2, (side, 2))
    return functional.grid_sample(pictures.float(), grid, align_corners=False)


def blend(pictures: Tensor, weights: Tensor, boxes: Tensor | None) -> Tensor:
    """[N, n, 3, side, side] and weights [n, N] to [n, 3, side, side]. See `mix.Blend` for the boxes."""
    if len(pictures) == 1:
        return pictures[0].float()
    weights = weights.T[:, :, None, None, None]
    mixed = pictures[0] * weights[0]
    for picture, weight in zip(pictures[1:], weights[1:], strict=True):
        mixed.addcmul_(picture, weight)
    if boxes is None:
        return mixed
    top, bottom, left, right = boxes.T[:, :, None, None, None]
    x = torch.arange(pictures.shape[-1], device=pictures.device)
    y = x[:, None]
    return torch.where((top <= y) & (y < bottom) & (left <= x) & (x < right), pictures[-1], mixed)


class BatchMaker:
    """Keeps the pictures on a CUDA card when they fit, and else reads them from the memory-mapped cache."""

    def __init__(self, pictures: PictureSet, device: torch.device) -> None:
        self.pictures = pictures
        self.device = device
        self.resident: Tensor | None = None
        first = pictures.pixels[np.arange(1)][0]
        if (
            device.type == "cuda"
            and len(pictures) * first.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
        ):
            self.resident = torch.empty((len(pictures), *first.shape), dtype=torch.uint8, device=device)
            for chunk in torch.arange(len(pictures)).split(256):
                self.resident[chunk] = torch.from_numpy(pictures.pixels[chunk.numpy()]).to(device)

    def gather(self, indices: np.ndarray) -> Tensor:
        """uint8 [n, 3, side, side], channels last in memory."""
        if self.resident is None:
            return upload(self.pictures.pixels[indices], self.device).permute(0, 3, 1, 2)
        return self.resident[upload(indices, self.device)].permute(0, 3, 1, 2)

    def make(
        self, plan: Plan, rows: np.ndarray, augment: Augmentation, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Pictures from 0 to 255 [n, 3, side, side] and soft labels [n, classes], for `rows` of the plan.

        The draws cover all of the plan, so a row looks the same whichever device makes it.
        """
        slots = np.arange(plan.indices.size).reshape(plan.indices.shape)[rows].T.ravel()
        maps = augment.draw(plan.indices.size, rng)
        seeds = rng.integers(2**63, size=plan.indices.size)
        pictures = augment.retouch(self.gather(plan.indices.ravel()[slots]), seeds[slots])
        if maps is not None:
            pictures = warp(pictures, upload(maps[slots], self.device))

        indices, (weights, shares, boxes) = plan.take(rows)
        targets = np.zeros((len(rows), len(self.pictures.classes)))
        np.add.at(targets, (np.arange(len(rows))[:, None], self.pictures.labels[indices]), shares)
        mixed = blend(
            pictures.unflatten(0, (-1, len(rows))),
            upload(weights, self.device),
            None if boxes is None else upload(boxes, self.device),
        )
        return mixed, upload(targets, self.device)
