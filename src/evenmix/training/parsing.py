"""From plain values to a Config. It builds the schema's dataclasses, and runs nothing that the values name."""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import fields
from difflib import SequenceMatcher
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_type_hints

from evenmix.errors import EvenmixError
from evenmix.methods import Method, require
from evenmix.training.config import Config, TrainerOptions, flatten
from evenmix.training.values import typed_value

# Arguments of Lightning's Trainer that a run sets itself.
OWN_TRAINER_KEYS = {
    *("logger", "callbacks", "plugins", "default_root_dir", "model_registry", "barebones"),
    *("enable_checkpointing", "enable_model_summary", "num_sanity_val_steps"),
}
USUAL_NAMES = {
    "epochs": "trainer.max_epochs",
    "gpus": "trainer.devices",
    "device": "trainer.accelerator",
    "learning_rate": "optim.lr",
    "output": "hydra.run.dir",
}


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
