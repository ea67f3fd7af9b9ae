"""From plain values to a Config, through OmegaConf's structured configs. Nothing that they name is run."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from difflib import SequenceMatcher
from typing import Any, get_args

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from evenmix.config.quoting import NAME_KEYS, TEXT_KEYS, escaped, read_names
from evenmix.config.schema import GROUPS, OBJECTS, PASSED_ON, Config, TrainerOptions
from evenmix.errors import EvenmixError, require
from evenmix.formats import flatten
from evenmix.methods import Method
from evenmix.model.options import as_target

WANTED = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list[float]: "a list of numbers, as [0.8,0.2]",
}
USUAL_NAMES = {
    "epochs": "trainer.max_epochs",
    "gpus": "trainer.devices",
    "device": "trainer.accelerator",
    "learning_rate": "optim.lr",
    "output": "hydra.run.dir",
    "transforms": "transform",
}
LEAST_LIKENESS = 2.1  # out of 3


def check_config(values: Mapping[str, Any]) -> Config:
    """What `values` leaves out gets its default."""
    kinds = {key: type(one) for key, one in vars(Config()).items() if is_dataclass(one) or key in OBJECTS}
    sections = {key: _section(key, kinds[key], values[key]) for key in values if key in kinds}
    rest = {key: value for key, value in values.items() if key not in kinds}
    return Config(**_typed(Config, rest, ""), **sections)


def _section(group: str, kind: Any, given: object) -> Any:
    if isinstance(given, str) and group in GROUPS:
        raise EvenmixError(f"In a file, choose {group} under `defaults:`, as `- override /{group}: {given}`.")
    if group in OBJECTS and not given:
        return {}
    if not isinstance(given, Mapping):
        example = "_target_" if group in OBJECTS else fields(kind)[0].name
        raise EvenmixError(f"{group} is a group of keys. Set one of them, such as {group}.{example}=….")
    values = dict(given)
    if group in OBJECTS:
        return values
    if issubclass(kind, Method):
        name = values.pop("name", kind.name)
        require(str(name) in kind.choices, f"{group}.name", name, f"one of {', '.join(kind.choices)}")
        kind = kind.choices[name]
    others = {}
    if kind is TrainerOptions:
        others["others"] = {key: values.pop(key) for key in PASSED_ON if key in values}
    return kind(**_typed(kind, values, f"{group}."), **others)


def _typed(kind: type, values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The values in the types of the dataclass's fields."""
    types = {field.name: field.type for field in fields(kind) if field.name != "others"}
    schema, typed = OmegaConf.structured(kind), {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if "." in str(name):
            raise EvenmixError(f"In a file, write each part of {name} on a line of its own, indented.")
        if name not in types:
            raise unknown_key(next(flatten({key: value}), (key,))[0])
        if key in ("decision.recall", "decision.cost"):
            typed[name] = as_target(read_names(value) if isinstance(value, str) else value)
        elif NAME_KEYS.fullmatch(key):
            typed[name] = _names(key, value, types[name])
        elif key == "data.root" and value is not None:
            typed[name] = list(map(str, value)) if isinstance(value, list) else str(value)
        elif key in TEXT_KEYS and isinstance(value, str):
            typed[name] = value
        else:
            try:
                schema[name] = escaped(value)
                found = schema[name]
                typed[name] = OmegaConf.to_object(found) if OmegaConf.is_config(found) else found
                is_valid = not isinstance(found, float) or math.isfinite(found)
            except OmegaConfBaseException:
                is_valid = False
            wanted = next((text for one, text in WANTED.items() if types[name] in (one, one | None)), "text")
            require(is_valid, key, "null" if value is None else value, wanted)
    return typed


def _names(key: str, value: object, kind: Any) -> Any:
    """OmegaConf would take the 7 that YAML makes of 007 for the name "7"."""
    if isinstance(value, str) and kind is not str:
        value = read_names(value)
        value = [value] if isinstance(value, str) else value
    inner = get_args(kind)
    if isinstance(value, list) and len(inner) == 1:
        return [_names(key, item, str) for item in value]
    if isinstance(value, dict) and len(inner) == 2:
        return {_names(key, name, str): _names(key, item, inner[1]) for name, item in value.items()}
    form = (
        "{a:[b,c]}"
        if key == "data.merge"
        else "{a:b}"
        if key in ("data.columns", "data.descriptions")
        else "[a,b]"
    )
    require(
        kind is str and isinstance(value, str),
        key,
        value,
        f"names, as {form}; in a YAML file, put them in quotes",
    )
    return value


def unknown_key(key: str) -> EvenmixError:
    group, _, leaf = key.partition(".")
    defaults = Config()
    known = {
        *dict(flatten(defaults.to_plain())),
        *GROUPS,
        *(f"trainer.{name}" for name in PASSED_ON),
        "resume",
    }
    if isinstance(method := getattr(defaults, group, None), Method):
        owners = {name: [field.name for field in fields(kind)] for name, kind in method.choices.items()}
        if readers := [name for name, keys in owners.items() if leaf in keys]:
            return EvenmixError(f"Nothing reads {key} here. It belongs to {group}={' or '.join(readers)}.")
        known |= {f"{group}.{name}" for keys in owners.values() for name in keys}
    if key in ("trainer.logger", "trainer.callbacks"):
        return EvenmixError(f"Nothing reads {key}. Use the config group {leaf}=….")

    def likeness(other: str) -> float:
        whole = [text.lower().replace("_", "") for text in (key, other)]
        last = [text.rpartition(".")[2] for text in whole]
        return (
            SequenceMatcher(None, whole[0], whole[1]).ratio()
            + 2 * SequenceMatcher(None, last[0], last[1]).ratio()
        )

    nearest = max(sorted(known), key=likeness)
    if meant := USUAL_NAMES.get(key.rpartition(".")[2]) or (likeness(nearest) >= LEAST_LIKENESS and nearest):
        return EvenmixError(f"Nothing reads {key}. Did you mean {meant}?")
    return EvenmixError(f"Nothing reads {key}. `evenmix train --cfg job` lists the settings.")
