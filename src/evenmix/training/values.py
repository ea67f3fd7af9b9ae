"""Checking one setting against the type of its field."""

import math
from collections.abc import Mapping
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from evenmix.errors import EvenmixError
from evenmix.training.names import NAME_KEYS, read_names, write_names

WANTED = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    list[float]: "a list of numbers, as [0.8,0.2]",
    list[str]: "a list of names, as [a,b]; in a YAML file, put them in quotes",
    dict[str, str]: "names with their values, as {a:b}",
    dict[str, list[str]]: "names with their lists, as {a:[b,c]}; in a YAML file, put them in quotes",
}


def typed_value(key: str, value: object, kind: Any) -> Any:
    if kind in (Any, dict[str, Any]) or (value is None and NoneType in get_args(kind)):
        return value
    kind, *others = get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]
    if value in (words := [word for other in others for word in get_args(other)]):  # of a Literal
        return value
    try:
        return _converted(value, kind, is_name=bool(NAME_KEYS.fullmatch(key)))
    except TypeError:
        shown = "null" if value is None else value if isinstance(value, str) else write_names(value)
        raise EvenmixError(
            f"{key}={shown} is not possible: it must be {' or '.join([WANTED[kind], *words])}."
        ) from None


def _converted(value: Any, kind: Any, is_name: bool) -> Any:
    container, inner = get_origin(kind), get_args(kind)
    if container and is_name and isinstance(value, str):
        value = read_names(value)
        value = [value] if isinstance(value, str) else value
    if container is list and isinstance(value, list | tuple):
        return [_converted(item, inner[0], is_name) for item in value]
    if container is dict and isinstance(value, Mapping):
        return {
            _converted(key, inner[0], is_name): _converted(item, inner[1], is_name)
            for key, item in value.items()
        }
    if kind is float and type(value) in (int, float, str):  # YAML reads 1e-3 as text
        with suppress(ValueError):
            if math.isfinite(float(value)):
                return float(value)
    elif type(value) is kind:
        return value
    elif (
        kind is str and type(value) is int and not is_name
    ):  # trainer.precision=16; but the 7 of a name was 007
        return str(value)
    raise TypeError
