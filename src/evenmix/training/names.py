"""Lists of class and file names, kept as typed. Hydra would read `1.10` as 1.1 and `null` as nothing."""

import re
from collections.abc import Mapping
from typing import Any

NAME_KEYS = re.compile(r"data\.(merge|exclude|columns)(\..*)?|model\.(backbones|weights)")
QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*\""""  # a quote inside is doubled; a backslash is only itself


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


def write_names(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{write_names(key)}:{write_names(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(write_names, value))}]"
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
