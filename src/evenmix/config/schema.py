"""A run's settings as dataclasses: their keys, types, defaults and rules. It imports no torch."""

import os
from dataclasses import asdict, dataclass, field
from typing import Any

from evenmix.data.augment import Augmentation
from evenmix.data.balance import Balancing
from evenmix.data.mix import Mixing
from evenmix.data.options import DataOptions
from evenmix.data.plan import Planner
from evenmix.errors import EvenmixError, require
from evenmix.model.losses import BalancedSoftmax, Loss, check_aim, follows_aim
from evenmix.model.options import DecisionOptions, ModelOptions, OptimOptions

OBJECTS = ("logger", "callbacks", "transform")  # groups whose options name Python objects, by `_target_`
GROUPS = ("experiment", "mix", "balance", "augment", "model", "head", "loss", "optim", *OBJECTS)
# Arguments of Lightning's Trainer that are handed on as they are, if they are given.
PASSED_ON = (
    *(
        "accumulate_grad_batches",
        "gradient_clip_val",
        "gradient_clip_algorithm",
        "sync_batchnorm",
        "strategy",
    ),
    *("min_epochs", "min_steps", "max_time", "fast_dev_run", "overfit_batches", "log_every_n_steps"),
    *("limit_train_batches", "limit_val_batches", "limit_test_batches", "limit_predict_batches"),
    *("deterministic", "benchmark", "inference_mode", "profiler", "detect_anomaly", "enable_autolog_hparams"),
    *("use_distributed_sampler", "reload_dataloaders_every_n_epochs"),
)


@dataclass
class CheckpointOptions:
    every_n_steps: int | None = None  # null goes by the clock
    keep: bool | None = None  # the last one of a finished run; null keeps it, except in a sweep

    def __post_init__(self) -> None:
        steps = self.every_n_steps
        require(steps is None or steps > 0, "checkpoint.every_n_steps", steps, "1 or more")


@dataclass
class TrainerOptions:
    """The Trainer's arguments that evenmix reads itself. `others` holds those of PASSED_ON."""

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
        plain = self.to_plain()
        for key in ("val_check_interval", "check_val_every_n_epoch", "accumulate_grad_batches"):
            value = plain.get(key)  # Lightning divides by these unchecked
            require(
                value is None or (isinstance(value, int | float) and value > 0),
                f"trainer.{key}",
                value,
                "above 0",
            )
        strategy = plain.get("strategy", "auto")
        require(strategy in ("auto", "ddp"), "trainer.strategy", strategy, "auto or ddp")

    @property
    def node_rank(self) -> int:
        """Only the first machine writes the run's folder."""
        if self.num_nodes == 1:
            return 0
        rank = os.environ.get("NODE_RANK") or os.environ.get("SLURM_NODEID") or ""
        if not (rank.isdigit() and os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")):
            raise EvenmixError(
                "With trainer.num_nodes, set MASTER_ADDR, MASTER_PORT and NODE_RANK on each machine."
            )
        return int(rank)

    def to_plain(self) -> dict[str, Any]:
        plain = asdict(self)
        return plain | plain.pop("others")


@dataclass
class Config:
    experiment: str = "best"
    numMixUp: int = 1
    seed: int = 0
    aim: str = "balanced"
    folds: Any = None  # a number, auto or null; composing makes it auto for a recipe without epochs
    refit: bool = False
    data: DataOptions = field(default_factory=DataOptions)
    mix: Mixing = field(default_factory=Mixing)
    balance: Balancing = field(default_factory=Balancing)
    augment: Augmentation = field(default_factory=Augmentation)
    model: ModelOptions = field(default_factory=ModelOptions)
    loss: Loss = field(default_factory=BalancedSoftmax)
    optim: OptimOptions = field(default_factory=OptimOptions)
    decision: DecisionOptions = field(default_factory=DecisionOptions)
    trainer: TrainerOptions = field(default_factory=TrainerOptions)
    checkpoint: CheckpointOptions = field(default_factory=CheckpointOptions)
    logger: dict[str, Any] = field(default_factory=dict)
    callbacks: dict[str, Any] = field(default_factory=dict)
    transform: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed", self.seed, f"from 0 to {2**32 - 1}")
        require(
            self.folds in (None, "auto") or (isinstance(self.folds, int) and self.folds > 1),
            "folds",
            self.folds,
            "2 or more, auto or null",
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
