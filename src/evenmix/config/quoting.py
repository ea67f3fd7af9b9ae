"""The one step before Hydra's parser: quoting paths, patterns and names, so that they arrive as typed.

Hydra would refuse `my photos (é)`, and read the class `1.10` as 1.1 and the class `null` as nothing.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from evenmix.config.schema import GROUPS, OBJECTS, Config
from evenmix.errors import EvenmixError

PLACES = ("root", "test", "split_from", "pictures", "labels")  # the keys of `data` that name a place on disk
FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
TEXT_KEYS = {
    *(f"data.{key}" for key in (*PLACES, "group", "pattern", "table", "unmarked")),
    "resume",
    "decision.normal",
    *FOLDER_KEYS,
}
NAME_KEYS = re.compile(
    r"data\.(merge|exclude|keep|columns|descriptions)(\..*)?|model\.(backbones|weights)|decision\.(recall|cost)"
)
QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*\""""  # a quote inside is doubled; a backslash is only itself


def quoted(typed: str, sweep: bool) -> str:
    """An override in Hydra's grammar. No key of evenmix's needs a `+`, and one does no harm."""
    key, equals, value = typed.lstrip("+").partition("=")
    if not equals or key.startswith("~"):
        return typed
    if key in GROUPS:
        if value in ("", "null") and key not in OBJECTS:
            raise EvenmixError(f"{typed} names no option. Leave it out, or name one.")
        return f"{key}={'none' if value in ('', 'null', 'false') else value}"
    if key in FOLDER_KEYS:  # a shell leaves the ~ in these alone
        value = os.path.expanduser(value)  # noqa: PTH111
    if (key in TEXT_KEYS or NAME_KEYS.fullmatch(key)) and not re.match(r"(interval|range|tag)\(", value):
        is_swept = sweep and key.startswith(("data.", "model.", "decision.")) and not os.path.exists(value)  # noqa: PTH110
        listed = re.fullmatch(r"choice\((.*)\)", value, re.DOTALL)
        choices = split_outside_brackets(listed[1] if listed else value, ",") if is_swept else [value]
        value = ",".join(_as_typed(key, choice.strip() if listed else choice) for choice in choices)
    is_ours = key.partition(".")[0] in vars(Config()) or key == "resume"
    is_ours |= key.startswith(("hydra.run.", "hydra.sweep."))
    return f"{key if is_ours else typed.partition('=')[0]}={value}"


def _as_typed(key: str, value: str) -> str:
    """In quotes, unless the user did that or means something else than text."""
    is_quoted = re.fullmatch(r"""(['"]).*\1""", value, re.DOTALL)
    if key == "data.root" and value[:1] + value[-1:] == "[]" and not os.path.exists(value):  # noqa: PTH110
        return _literal(read_names(value))
    is_interpolated = key in FOLDER_KEYS and "${" in value
    if value in ("null", "") or is_quoted:
        return value
    return QuotedString(value, Quote.single).with_quotes() if is_interpolated else _literal(value)


def override(key: str, value: object) -> str:
    """A Python value as an override."""
    if key in GROUPS:
        return f"{key}={'none' if value in (None, False) else _option(value)}"
    return (
        f"{key}={_literal(_write_names(value) if NAME_KEYS.fullmatch(key) and value is not None else value)}"
    )


def _option(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_option, value))}]"
    if not isinstance(value, str | os.PathLike):
        raise EvenmixError(
            f"train takes the name of an option or of a YAML file, not a {type(value).__name__}. For objects, use "
            "evenmix.PictureDataModule and evenmix.Classifier in a Trainer of your own."
        )
    return str(value)


def _literal(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, str | os.PathLike):
        return QuotedString(escaped(str(os.fspath(value))), Quote.single).with_quotes()
    return "null" if value is None else str(value)


def escaped(value: Any) -> Any:
    """With `${` as text, not as an interpolation."""
    if isinstance(value, Mapping):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(escaped, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def read_names(text: str) -> Any:
    """`a`, `[a,b]` or `{a:[b,c]}`, with every name as text."""
    text = text.strip()
    items = [item for item in split_outside_brackets(text[1:-1], ",") if item.strip()]
    if text[:1] + text[-1:] == "[]":
        return [read_names(item) for item in items]
    if text[:1] + text[-1:] == "{}":
        entries = (split_outside_brackets(item, ":") for item in items)
        return {_unquoted(key.strip()): read_names(":".join(rest)) for key, *rest in entries}
    return _unquoted(text)


def _write_names(value: object) -> str:
    if isinstance(value, Mapping):
        return (
            "{" + ",".join(f"{_write_names(key)}:{_write_names(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_write_names, value))}]"
    text = str(value)
    return text if re.fullmatch(r"[\w./-]+", text) else "'" + text.replace("'", "''") + "'"


def split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, depth = [""], 0
    # A quote opens a name only at its start: `kid's bike` has none.
    for token in re.findall(rf"(?<![^\[{{,:])\s*(?:{QUOTED})|.", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def _unquoted(text: str) -> str:
    return text[1:-1].replace(2 * text[0], text[0]) if re.fullmatch(QUOTED, text) else text
