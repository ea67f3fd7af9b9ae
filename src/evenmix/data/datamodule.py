"""The LightningDataModule: the plan's batches, by their position, on any number of devices."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from evenmix.data.augment import Augmentation
from evenmix.data.balance import Balancing
from evenmix.data.batch import Batch, BatchMaker, Transform
from evenmix.data.mix import Mixing
from evenmix.data.options import DataOptions
from evenmix.data.pictures import PictureSet, load_pictures
from evenmix.data.plan import Plan, Planner, Purpose, generator
from evenmix.data.split import split_pictures
from evenmix.data.stratify import Split
from evenmix.errors import EvenmixError

logger = logging.getLogger(__name__)

EVALUATION_BATCH = {"cpu": 16, "mps": 64, "cuda": 128}  # per device


class PictureDataModule(LightningDataModule):
    """`source` is anything that `data.root` takes, all the data settings, or pictures with their split.

    `batch_size` counts the samples of a step on all devices together. A `transform` of torchvision's is applied
    to each training picture before `augment` and mixing.
    """

    def __init__(
        self,
        source: str | Path | DataOptions | tuple[PictureSet, Split],
        num_mix_up: int = 1,
        mix: Mixing | None = None,
        balance: Balancing | None = None,
        augment: Augmentation | Transform | None = None,
        batch_size: int = 32,
        seed: int = 0,
        transform: Transform | None = None,
    ) -> None:
        super().__init__()
        if callable(augment) and transform is not None:
            raise EvenmixError("Both augment and transform are transforms. Join them in one Compose.")
        self.augment, self.transform = (
            (Augmentation(), augment) if callable(augment) else (augment or Augmentation(), transform)
        )
        self.planner = Planner(num_mix_up, mix or Mixing(), balance or Balancing(), seed)
        self.source, self.seed, self._wanted_batch_size = source, seed, batch_size
        self._position = 0  # of the next training batch, counted through all epochs
        self._plan: tuple[int, Plan] | None = None
        self._maker: BatchMaker | None = None
        self._device, self._rank, self._devices, self._epochs = torch.device("cpu"), 0, 1, math.inf

    @property
    def pictures(self) -> PictureSet:
        return self._loaded[0]

    @property
    def split(self) -> Split:
        return self._loaded[1]

    @cached_property
    def counts(self) -> np.ndarray:
        """Training pictures per class."""
        return np.bincount(self.pictures.labels[self.split.train])

    @cached_property
    def sampled(self) -> np.ndarray:
        """Samples per class in an epoch."""
        return self.planner.balance.targets(self.counts)

    @cached_property
    def batch_size(self) -> int:
        return min(self._wanted_batch_size, int(self.sampled.sum()))  # else a small set would give no step

    @cached_property
    def batches_per_epoch(self) -> int:
        return int(self.sampled.sum()) // self.batch_size

    def prepare_data(self) -> None:
        """Download, decode and group into the cache, where the other processes then find it all."""
        _ = self._loaded

    def setup(self, stage: str | None = None) -> None:
        self.prepare_data()
        if (trainer := self.trainer) is None:
            return
        self._device, self._rank, self._devices = (
            trainer.strategy.root_device,
            trainer.global_rank,
            trainer.world_size,
        )
        self._maker = self._plan = None
        if stage != "fit":
            return
        self._position = 0  # a checkpoint is loaded after this
        if self.batch_size < 2 * self._devices:
            raise EvenmixError(
                f"A batch of {self.batch_size} is too small for {self._devices} devices: batch norm needs two "
                "samples on each. Raise optim.batch_size or use fewer devices."
            )
        limit, batches = trainer.limit_train_batches, self.batches_per_epoch
        batches = min(limit, batches) if isinstance(limit, int) else int(limit * batches)
        by_steps = math.ceil(trainer.max_steps / math.ceil(max(batches, 1) / trainer.accumulate_grad_batches))
        self._epochs = min(
            (one for one in (trainer.max_epochs, by_steps) if one and one > 0), default=math.inf
        )
        if self.planner.ways > 1 and not self.planner.mix.is_on(0, self._epochs):
            raise EvenmixError(
                f"mix.off_epochs={self.planner.mix.off_epochs} turns mixing off in all {self._epochs} epochs. "
                "Lower it, or raise trainer.max_epochs."
            )

    def teardown(self, stage: str | None = None) -> None:
        self._device, self._maker = torch.device("cpu"), None  # frees the card

    def train_dataloader(self) -> DataLoader[Batch]:
        return _loader(self.batches_per_epoch, self.training_batch, self._positions)

    def val_dataloader(self) -> list[DataLoader[Batch]]:
        """The validation pictures as they are and, with mixing, mixed the same way each time."""
        plans = [Plan.unmixed(self.split.val)]
        if self.planner.ways > 1:
            rng = generator(self.seed, Purpose.VALIDATION)
            plans.append(self.planner.mixed(self.split.val, self.pictures.pixels.shape[1], rng))
        return [self._evaluation_loader(plan, self._rank, self._devices) for plan in plans]

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._evaluation_loader(Plan.unmixed(self.split.test), self._rank, self._devices)

    def predict_dataloader(self) -> DataLoader[Batch]:
        """The test pictures, in order and all of them on each device."""
        return self._evaluation_loader(Plan.unmixed(self.split.test), rank=0, devices=1)

    def training_batch(self, position: int) -> Batch:
        """This device's share of a batch. Positions count through all epochs."""
        epoch, step = divmod(position, self.batches_per_epoch)
        if self._plan is None or self._plan[0] != epoch:
            labels, side = self.pictures.labels, self.pictures.pixels.shape[1]
            self._plan = epoch, self.planner.epoch(self.split.train, labels, side, epoch, self._epochs)
        rows = np.arange(self.batch_size)
        plan, mine = self._plan[1].take(rows + step * self.batch_size), rows[self._rank :: self._devices]
        rng = generator(self.seed, Purpose.AUGMENT, position)
        batch = self._batch_maker().make(plan, mine, self.augment, rng, self.transform)
        if self._devices > 1:  # DDP averages over devices, whose shares may differ
            batch.targets.mul_(len(mine) * self._devices / self.batch_size)
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"position": self._position}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._position = state_dict["position"]

    @cached_property
    def _loaded(self) -> tuple[PictureSet, Split]:
        if isinstance(self.source, tuple):
            return self.source
        options = self.source if isinstance(self.source, DataOptions) else DataOptions(root=str(self.source))
        pictures = load_pictures(options)
        for caveat in pictures.audit.caveats:  # a run puts them beside its score
            logger.warning(caveat)
        return pictures, split_pictures(pictures, options, self.seed)

    def _batch_maker(self) -> BatchMaker:
        self._maker = self._maker or BatchMaker(self.pictures, self._device)
        return self._maker

    def _positions(self, epoch: int) -> Iterator[int]:
        """An epoch's, or those that are left of it in a resumed fit."""
        start, end = epoch * self.batches_per_epoch, (epoch + 1) * self.batches_per_epoch
        is_resumed = self.trainer is not None and self.trainer.training and start < self._position < end
        for position in range(self._position if is_resumed else start, end):
            self._position = position + 1
            yield position

    def _evaluation_loader(self, plan: Plan, rank: int, devices: int) -> DataLoader[Batch]:
        size = EVALUATION_BATCH.get(self._device.type, 64) * devices

        def make(number: int) -> Batch:
            rows = np.arange(number * size, min((number + 1) * size, len(plan.indices)))
            # Devices must take equally many steps: one without a share gets a sample that counts for nothing.
            mine = plan.take(rows[rank::devices] if len(rows) > rank else rows[:1])
            rng = np.random.default_rng(0)
            batch = self._batch_maker().make(mine, np.arange(len(mine.indices)), Augmentation(), rng)
            return batch if len(rows) > rank else batch._replace(targets=0 * batch.targets)

        count = math.ceil(len(plan.indices) / size)
        return _loader(count, make, lambda epoch: iter(range(count)))


def _loader(
    count: int, make: Callable[[int], Batch], positions: Callable[[int], Iterator[int]]
) -> DataLoader[Batch]:
    """It needs no workers: whole batches are made on the training device."""
    batches = _Batches(count, make)
    # With a generator of its own, it leaves torch's global one alone.
    return _Loader(
        batches, batch_size=None, sampler=_Sampler(batches, positions), generator=torch.Generator()
    )


@dataclass(frozen=True)
class _Batches(Dataset[Batch]):
    count: int
    make: Callable[[int], Batch]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, position: int) -> Batch:
        return self.make(position)


class _Sampler(DistributedSampler[int]):
    """Every device takes every position, and its share of that batch. Lightning replaces other kinds of sampler."""

    def __init__(self, batches: _Batches, positions: Callable[[int], Iterator[int]]) -> None:
        super().__init__(batches, num_replicas=1, rank=0, shuffle=False)
        self.positions = positions

    def __iter__(self) -> Iterator[int]:
        yield from self.positions(self.epoch)  # at the first batch, by when Lightning has set the epoch
        self.epoch += 1  # for a loop of the user's own


class _Loader(DataLoader[Batch]):
    """Lightning takes it for resumable by these two methods. The position is in the DataModule's state."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
