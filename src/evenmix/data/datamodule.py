"""The LightningDataModule: the plan's batches, in order, from any position and on any number of devices."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from evenmix.data.augment import Augmentation
from evenmix.data.balance import Balancing
from evenmix.data.batch import BatchMaker
from evenmix.data.dealing import Split
from evenmix.data.mix import Mixing
from evenmix.data.options import DataOptions
from evenmix.data.pictures import PictureSet, load_pictures
from evenmix.data.plan import Plan, Planner, Purpose, generator
from evenmix.data.split import split_pictures
from evenmix.errors import EvenmixError

logger = logging.getLogger(__name__)

EVALUATION_BATCH = {"cpu": 16, "mps": 64, "cuda": 128}  # per device


class Batch(NamedTuple):
    pictures: Tensor  # from 0 to 255, [n, 3, side, side]
    targets: Tensor  # soft labels [n, classes]
    weight: float  # what each of these samples counts for in a sum over samples and devices


@dataclass(frozen=True)
class Batches:
    """Stands in for a DataLoader. Lightning wraps no sampler around it, and starts no workers."""

    count: int
    make: Callable[[int], Batch]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return map(self.make, range(self.count))

    # Lightning looks for these two. The position is in the DataModule's own state.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class PictureDataModule(LightningDataModule):
    """`source` is anything that `data.root` takes, all the data settings, or pictures with their split.

    `batch_size` counts the samples of a step on all devices together.
    """

    def __init__(
        self,
        source: str | Path | DataOptions | tuple[PictureSet, Split],
        num_mix_up: int = 1,
        mix: Mixing | None = None,
        balance: Balancing | None = None,
        augment: Augmentation | None = None,
        batch_size: int = 32,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.planner = Planner(num_mix_up, mix or Mixing(), balance or Balancing(), seed)
        if not isinstance(source, tuple):
            options = source if isinstance(source, DataOptions) else DataOptions(root=str(source))
            pictures = load_pictures(options)
            for caveat in pictures.audit.caveats:  # a run puts them beside its score
                logger.warning(caveat)
            source = pictures, split_pictures(pictures, options, seed)
        self.pictures, self.split = source
        self.augment, self.seed = augment or Augmentation(), seed
        self.counts = np.bincount(self.pictures.labels[self.split.train])
        self.sampled = self.planner.balance.targets(self.counts)  # samples per class in an epoch
        self.batch_size = min(batch_size, int(self.sampled.sum()))  # else a small set would give no step
        self.batches_per_epoch = int(self.sampled.sum()) // self.batch_size
        self.position = 0  # training batches handed out
        self._side = self.pictures.pixels.shape[1]
        self._maker = BatchMaker(self.pictures, torch.device("cpu"))
        self._plan: tuple[int, Plan] | None = None
        self._rank, self._devices, self._epochs = 0, 1, math.inf

    def setup(self, stage: str) -> None:
        if (trainer := self.trainer) is None:
            return
        self._maker = BatchMaker(self.pictures, trainer.strategy.root_device)
        self._rank, self._devices, self._plan = trainer.global_rank, trainer.world_size, None
        if stage != "fit":
            return
        # A new Trainer starts at 0. A checkpoint is loaded after this.
        self.position = trainer.fit_loop.total_batch_idx + 1
        if self.batch_size < 2 * self._devices:
            raise EvenmixError(
                f"A batch of {self.batch_size} is too small for {self._devices} devices: batch norm needs two "
                "samples on each. Raise optim.batch_size or use fewer devices."
            )
        by_steps = math.ceil(trainer.max_steps * trainer.accumulate_grad_batches / self.batches_per_epoch)
        self._epochs = min(
            (limit for limit in (trainer.max_epochs, by_steps) if limit and limit > 0), default=math.inf
        )
        if self.planner.ways > 1 and not self.planner.mix.is_on(0, self._epochs):
            raise EvenmixError(
                f"mix.off_epochs={self.planner.mix.off_epochs} turns mixing off in all {self._epochs} epochs. "
                "Lower it, or raise trainer.max_epochs."
            )

    def teardown(self, stage: str) -> None:
        self._maker = BatchMaker(self.pictures, torch.device("cpu"))  # frees the card

    def train_dataloader(self) -> Batches:
        return Batches(self.batches_per_epoch, lambda _: self._next_training_batch())

    def val_dataloader(self) -> list[Batches]:
        """The validation pictures as they are and, with mixing, mixed the same way each time."""
        val = self.split.val
        plans = [Plan.unmixed(val)]
        if self.planner.ways > 1:
            plans.append(self.planner.mixed(val, self._side, generator(self.seed, Purpose.VALIDATION)))
        return [self._evaluation_batches(plan) for plan in plans]

    def test_dataloader(self) -> Batches:
        return self._evaluation_batches(Plan.unmixed(self.split.test))

    def training_batch(self, position: int) -> Batch:
        """This device's share of a batch. Positions count through all epochs."""
        epoch, step = divmod(position, self.batches_per_epoch)
        if self._plan is None or self._plan[0] != epoch:
            plan = self.planner.epoch(self.split.train, self.pictures.labels, self._side, epoch, self._epochs)
            self._plan = epoch, plan
        rows = np.arange(self.batch_size)
        plan = self._plan[1].take(rows + step * self.batch_size)
        rng = generator(self.seed, Purpose.AUGMENT, position)
        mine = rows[self._rank :: self._devices]
        return Batch(*self._maker.make(plan, mine, self.augment, rng), weight=1 / self.batch_size)

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.position = state_dict["position"]

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch  # it was made there

    def _next_training_batch(self) -> Batch:
        self.position += 1
        return self.training_batch(self.position - 1)

    def _evaluation_batches(self, plan: Plan) -> Batches:
        size = EVALUATION_BATCH.get(self._maker.device.type, 64) * self._devices

        def make(number: int) -> Batch:
            rows = np.arange(number * size, min((number + 1) * size, len(plan.indices)))
            mine = rows[self._rank :: self._devices]
            # Devices must take equally many steps: one without a share gets a sample that counts for nothing.
            made = plan.take(mine if len(mine) else rows[:1])
            samples = self._maker.make(
                made, np.arange(len(made.indices)), Augmentation(), np.random.default_rng(0)
            )
            return Batch(*samples, weight=float(len(mine) > 0))

        return Batches(math.ceil(len(plan.indices) / size), make)
