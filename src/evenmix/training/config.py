"""The typed schema of a run's settings."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from evenmix.data.augment import Augmentation
from evenmix.data.balance import Balancing
from evenmix.data.mix import Mixing
from evenmix.data.options import DataOptions
from evenmix.data.plan import Planner
from evenmix.errors import EvenmixError
from evenmix.methods import require
from evenmix.model.losses import BalancedSoftmax, Loss
from evenmix.model.options import ModelOptions, OptimOptions
from evenmix.model.prior import check_aim, follows_aim


@dataclass
class CheckpointOptions:
    every_n_steps: int | None = None  # null goes by the clock

    def __post_init__(self) -> None:
        steps = self.every_n_steps
        require(steps is None or steps > 0, "checkpoint.every_n_steps", steps, "1 or more")


@dataclass
class TrainerOptions:
    """The Trainer's arguments that are read before Lightning is imported. Any other one is passed on as it is."""

    max_epochs: int = 0
    max_steps: int = -1
    accelerator: str = "auto"
    devices: Any = 1
    num_nodes: int = 1
    precision: str = "auto"
    val_check_interval: Any = None
    check_val_every_n_epoch: int | None = 1
    enable_progress_bar: bool = True
    others: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(self.max_epochs >= 0, "trainer.max_epochs", self.max_epochs, "0 or more")
        require(
            self.max_steps > 0 or self.max_steps == -1,
            "trainer.max_steps",
            self.max_steps,
            "1 or more, or -1",
        )
        require(self.num_nodes > 0, "trainer.num_nodes", self.num_nodes, "1 or more")

    def to_plain(self) -> dict[str, Any]:
        plain = asdict(self)
        return plain | plain.pop("others")


@dataclass
class Config:
    experiment: str = "best"
    numMixUp: int = 1
    seed: int = 0
    aim: str = "balanced"
    folds: int | Literal["auto"] | None = None  # composing makes it auto for a recipe without epochs
    refit: bool = False
    data: DataOptions = field(default_factory=DataOptions)
    mix: Mixing = field(default_factory=Mixing)
    balance: Balancing = field(default_factory=Balancing)
    augment: Augmentation = field(default_factory=Augmentation)
    model: ModelOptions = field(default_factory=ModelOptions)
    loss: Loss = field(default_factory=BalancedSoftmax)
    optim: OptimOptions = field(default_factory=OptimOptions)
    trainer: TrainerOptions = field(default_factory=TrainerOptions)
    checkpoint: CheckpointOptions = field(default_factory=CheckpointOptions)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed", self.seed, f"from 0 to {2**32 - 1}")
        require(
            not isinstance(self.folds, int) or self.folds > 1, "folds", self.folds, "2 or more, auto or null"
        )
        check_aim(self.aim)
        self.planner()
        if not self.trains and self.numMixUp > 1:
            raise self.needs_epochs(f"numMixUp={self.numMixUp}")
        if not self.trains and self.model.head == "random":
            raise EvenmixError(
                "A random head needs training. Raise trainer.max_epochs, or set model.head=fitted."
            )
        if self.aim == "accuracy" and self.balance.name != "none" and not follows_aim(self.active_loss):
            raise EvenmixError(
                f"aim=accuracy keeps the class frequencies, and balance={self.balance.name} changes them. "
                "Drop one of the two, or add loss=balanced_softmax, which restores them."
            )

    @property
    def trains(self) -> bool:
        return self.trainer.max_epochs > 0 or self.trainer.max_steps > 0

    @property
    def active_loss(self) -> Loss | None:
        return self.loss if self.trains else None

    @property
    def reaches_balance(self) -> bool:
        return follows_aim(self.active_loss) or self.balance.name != "none"

    def planner(self) -> Planner:
        return Planner(self.numMixUp, self.mix, self.balance, self.seed)

    def needs_epochs(self, setting: str) -> EvenmixError:
        return EvenmixError(
            f"{setting} has no effect: this run only fits a head, and trains for no epochs. "
            f"Use experiment=finetune {setting}."
        )

    def to_plain(self) -> dict[str, Any]:
        sections = {
            name: value.to_plain() for name, value in vars(self).items() if hasattr(value, "to_plain")
        }
        return asdict(self) | sections


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and not prefix:
            yield from flatten(value, f"{key}.")
        else:
            yield f"{prefix}{key}", value
