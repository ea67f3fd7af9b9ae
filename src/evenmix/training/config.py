"""The typed schema of a run's settings. Parsing builds dataclasses from plain values and runs nothing else."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from difflib import SequenceMatcher
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_type_hints

from evenmix.data.augment import Augmentation
from evenmix.data.balance import Balancing
from evenmix.data.mix import Mixing
from evenmix.data.options import DataOptions
from evenmix.data.plan import Planner
from evenmix.errors import EvenmixError
from evenmix.methods import Method, require
from evenmix.model.losses import BalancedSoftmax, Loss
from evenmix.model.options import ModelOptions, OptimOptions
from evenmix.model.prior import check_aim, follows_aim
from evenmix.training.values import typed_value

# Arguments of Lightning's Trainer that a run sets itself.
OWN_TRAINER_KEYS = {
    *("logger", "callbacks", "plugins", "default_root_dir", "model_registry", "barebones"),
    *("enable_checkpointing", "enable_model_summary", "num_sanity_val_steps"),
}
USUAL_NAMES = {"epochs": "trainer.max_epochs", "gpus": "trainer.devices", "learning_rate": "optim.lr"}


@dataclass
class CheckpointOptions:
    every_n_steps: int | None = None  # null is once a minute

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
    folds: int | None = None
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
        require(self.folds is None or self.folds > 1, "folds", self.folds, "2 or more, or null")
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


def parse_config(values: Mapping[str, Any]) -> Config:
    """Check every key and type. What `values` leaves out gets its default."""
    defaults = vars(Config())
    parsed = {
        key: value for key, value in values.items() if not hasattr(defaults.get(key), "__dataclass_fields__")
    }
    parsed = _typed(Config, parsed, "")
    for key in values.keys() - parsed.keys():
        section, kind = values[key], type(defaults[key])
        if isinstance(section, str) and key not in ("data", "trainer", "checkpoint"):
            raise EvenmixError(
                f"In a file, choose {key} under `defaults:`, as `- override /{key}: {section}`."
            )
        if not isinstance(section, Mapping):
            raise EvenmixError(
                f"{key} is a group of keys. Set one of them, such as {key}.{fields(kind)[0].name}=…."
            )
        section = dict(section)
        if issubclass(kind, Method):
            name = section.pop("name", kind.name)
            require(str(name) in kind.choices, f"{key}.name", name, f"one of {', '.join(kind.choices)}")
            kind = kind.choices[name]
        if kind is TrainerOptions:
            section = _with_others(section)
        parsed[key] = kind(**_typed(kind, section, f"{key}."))
    return Config(**parsed)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and not prefix:
            yield from flatten(value, f"{key}.")
        else:
            yield f"{prefix}{key}", value


def _typed(kind: type, values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    if unknown := values.keys() - {one.name for one in fields(kind)}:
        key = min(map(str, unknown))
        if "." in key:
            raise EvenmixError(f"In a file, write each part of {key} on a line of its own, indented.")
        while isinstance(inner := values.get(key.rpartition(".")[2]), Mapping) and inner:
            key, values = f"{key}.{next(iter(inner))}", inner
        raise _unknown_key(prefix + key, [prefix + one.name for one in fields(kind)])
    kinds = get_type_hints(kind)
    return {key: typed_value(prefix + key, value, kinds[key]) for key, value in values.items()}


def trainer_arguments() -> set[str]:
    """Read from Lightning's source, since importing it takes seconds."""
    package = find_spec("lightning")
    assert package is not None and package.origin is not None
    tree = ast.parse((Path(package.origin).parent / "pytorch/trainer/trainer.py").read_bytes())
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return {one.arg for one in next(node for node in functions if node.name == "__init__").args.kwonlyargs}


def _with_others(section: dict[str, Any]) -> dict[str, Any]:
    early = {one.name for one in fields(TrainerOptions)} - {"others"}
    others = {key: value for key, value in section.items() if key not in early}
    if others:
        arguments = trainer_arguments()
        if own := others.keys() & OWN_TRAINER_KEYS:
            raise EvenmixError(
                f"evenmix sets trainer.{min(own)} itself. For that, use your own Trainer from Python."
            )
        if unknown := others.keys() - arguments:
            raise _unknown_key(
                f"trainer.{min(unknown)}", [f"trainer.{key}" for key in arguments - OWN_TRAINER_KEYS]
            )
    return {key: section[key] for key in section.keys() & early} | {"others": others}


def _unknown_key(key: str, siblings: Iterable[str]) -> EvenmixError:
    defaults = Config()
    group, _, leaf = key.partition(".")
    if isinstance(method := getattr(defaults, group, None), Method) and (
        readers := [name for name, kind in method.choices.items() if leaf in kind.__dataclass_fields__]
    ):
        return EvenmixError(f"Nothing reads {key} here. It belongs to {group}={' or '.join(readers)}.")

    def likeness(known: str) -> float:
        wanted, other = (text.lower().replace("_", "") for text in (key, known))
        pairs = (wanted, other), (wanted.rpartition(".")[2], other.rpartition(".")[2])
        whole, last = (SequenceMatcher(None, *pair).ratio() for pair in pairs)
        return whole + 2 * last

    known = {*siblings, *dict(flatten(defaults.to_plain())), *vars(defaults), "resume", "hydra.run.dir"}
    if isinstance(method, Method):
        known |= {f"{group}.{one.name}" for kind in method.choices.values() for one in fields(kind)}
    nearest = USUAL_NAMES.get(key.rpartition(".")[2]) or max(sorted(known), key=likeness)
    return EvenmixError(f"Nothing reads {key}. Did you mean {nearest}?")
