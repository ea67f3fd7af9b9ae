"""A batch from rows of a plan: gather, one affine warp, a weighted sum, all on the training device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision import transforms
from torchvision.transforms import v2

from evenmix.data.augment import Augmentation
from evenmix.data.pictures import PictureSet
from evenmix.data.plan import Plan
from evenmix.errors import EvenmixError

ONLY_FOR_TENSORS = (v2.GaussianNoise, v2.RandomErasing, transforms.RandomErasing)
RESIDENT_SHARE = 0.5  # of a card's free memory that the pictures may take


Transform = Callable[[Any], Any]  # from a PIL image to another, or to a tensor


class Batch(NamedTuple):
    pictures: Tensor  # floats from 0 to 255, [n, 3, side, side]
    targets: Tensor  # soft labels [n, classes]; with several devices, times the weight of this one's share


def white_level(pictures: Tensor) -> float:
    """The value of white in pictures from the user's own code: 1 or 255."""
    if pictures.min() < -0.1:  # resampling may overshoot a little
        raise EvenmixError(
            "These pictures have negative values. Leave Normalize out: the network normalises its input itself, "
            "so that the saved model does too."
        )
    return 1 if pictures.is_floating_point() and pictures.max() < 2 else 255


def transformed(pictures: Tensor, transform: Callable[[Tensor], Tensor], seeds: np.ndarray) -> Tensor:
    """uint8 [n, 3, side, side], a picture at a time and each from its own seed."""
    result = torch.empty_like(pictures)
    with torch.random.fork_rng(devices=[]):  # torchvision draws from the global generator
        for position, seed in enumerate(seeds.tolist()):
            torch.default_generator.manual_seed(seed)
            result[position] = transform(pictures[position])
    return result


def on_tensors(transform: Transform) -> Callable[[Tensor], Tensor]:
    """A transform as torchvision's data sets take it, made to keep the type and size of a uint8 picture."""
    steps = transform.transforms if isinstance(transform, v2.Compose | transforms.Compose) else [transform]
    steps = [step for step in steps if not isinstance(step, v2.Normalize | transforms.Normalize)]

    def apply(picture: Tensor) -> Tensor:
        result = v2.functional.to_pil_image(picture.cpu())
        for step in steps:
            is_for_tensors = isinstance(step, ONLY_FOR_TENSORS) and not isinstance(result, Tensor)
            result = step(v2.functional.to_image(result) / 255 if is_for_tensors else result)
        result = v2.functional.to_image(result).as_subclass(Tensor)
        result = v2.functional.resize(result * (255 / white_level(result)), list(picture.shape[1:]))
        return result.round().clamp(0, 255)

    return apply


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
        self,
        plan: Plan,
        rows: np.ndarray,
        augment: Augmentation,
        rng: np.random.Generator,
        transform: Transform | None = None,
    ) -> Batch:
        """`rows` of the plan. The draws cover all of it, so a row looks the same whichever device makes it."""
        slots = np.arange(plan.indices.size).reshape(plan.indices.shape)[rows].T.ravel()
        maps = augment.draw(plan.indices.size, rng)
        seeds = rng.integers(2**63, size=plan.indices.size)
        pictures = self.gather(plan.indices.ravel()[slots])
        if transform is not None:
            pictures = transformed(pictures, on_tensors(transform), ~seeds[slots])
        if augment.is_trivial_augment:
            trivial = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)
            pictures = transformed(pictures, trivial, seeds[slots])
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
        return Batch(mixed, upload(targets, self.device))
