"""Writing settings in Hydra's override grammar, so that paths and names need no quotes of their own."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from evenmix.errors import EvenmixError
from evenmix.training.names import NAME_KEYS, split_outside_brackets, write_names
from evenmix.training.own_recipe import register_recipe

GROUPS = ("experiment", "mix", "balance", "augment", "model", "loss", "optim")
PLACES = ("root", "test", "split_from", "pictures")  # the keys of `data` that name a place on disk
TEXT_KEYS = {
    *(f"data.{key}" for key in (*PLACES, "group", "pattern")),
    "resume",
    "hydra.run.dir",
    "hydra.sweep.dir",
}


def override(key: str, value: object) -> str:
    """`key=value` in Hydra's grammar, whatever characters the value holds."""
    value = write_names(value) if NAME_KEYS.fullmatch(key) else value
    return f"{key}={value if key in GROUPS else _literal(value)}"


def _literal(value: object) -> str:
    if isinstance(value, Mapping):
        keys = (re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", str(key)) for key in value)
        return (
            "{"
            + ",".join(f"{key}:{_literal(item)}" for key, item in zip(keys, value.values(), strict=True))
            + "}"
        )
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, str | os.PathLike):
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", str(os.fspath(value)))  # not an interpolation
        return QuotedString(text, Quote.single).with_quotes()
    return "null" if value is None else str(value)


def for_hydra(typed: Sequence[str], sweep: bool) -> list[str]:
    """The overrides with paths quoted, and every key allowed in: the schema, not Hydra, says which exist."""
    overrides = []
    for text in typed:
        key, equals, value = text.lstrip("+").partition("=")
        if not equals or not re.fullmatch(r"[\w./@-]+", key):
            fix = (
                "A value with spaces needs quotes around it, and none go beside the =."
                if any(one.startswith("data.root") for one in typed)
                else f"For pictures, write {shell_word(f'data.root={text}')}."
            )
            raise EvenmixError(f"{text!r} is not key=value. {fix}")
        if key in GROUPS and value in ("", "null"):
            raise EvenmixError(f"{text} names no option. Leave it out, or name one.")
        if key in ("hydra.run.dir", "hydra.sweep.dir"):  # a shell leaves the ~ in these alone
            value = os.path.expanduser(value)  # noqa: PTH111
        if key == "experiment":
            value = ",".join(map(register_recipe, [value] if os.path.isfile(value) else value.split(",")))  # noqa: PTH113
        elif key in TEXT_KEYS or NAME_KEYS.fullmatch(key):
            is_swept = sweep and key.startswith(("data.", "model.")) and not os.path.exists(value)  # noqa: PTH110
            choices = split_outside_brackets(value, ",") if is_swept else [value]
            value = ",".join(_as_typed(key, choice) for choice in choices)
        if key.startswith(("hydra.", "hydra/")):  # only a section such as hydra.job.env_set takes new keys
            prefix = text[: text.index(key)] if key.count(".") > 2 else ""
        else:
            prefix = "" if key in GROUPS else "++"
        overrides.append(f"{prefix}{key}={value}")
        _check_grammar(overrides[-1], key, value, sweep, typed, text)
    return overrides


def _as_typed(key: str, value: str) -> str:
    """Quoted for Hydra, unless the user did that or means something else than text."""
    is_quoted = re.fullmatch(r"""(['"]).*\1""", value, re.DOTALL)
    is_interpolated = key.startswith("hydra.") and "${" in value
    return value if value in ("null", "") or is_quoted or is_interpolated else _literal(value)


def _check_grammar(prepared: str, key: str, value: str, sweep: bool, typed: Sequence[str], text: str) -> None:
    try:
        [parsed] = OverridesParser.create().parse_overrides([prepared])
    except HydraException as error:
        if key.startswith("data.merge."):
            fixed_merge = shell_word(f"data.merge={{{key.split('.', 2)[2]}:{text.partition('=')[2]}}}")
            raise EvenmixError(f"Hydra's grammar cannot read {text}. Write {fixed_merge}.") from error
        is_list = value[:1] + value[-1:] == "[]"
        items = value[1:-1].split(",") if is_list else value.split(",") if sweep else [value]
        quoted = ",".join(map(_literal, items))
        fixed = [f"{key}={f'[{quoted}]' if is_list else quoted}" if one == text else one for one in typed]
        command = " ".join(["evenmix train", *["-m"] * sweep, *map(shell_word, fixed)])
        raise EvenmixError(f"Hydra's grammar cannot read {text}. With quotes it can:\n  {command}") from error
    if parsed.is_sweep_override() and not sweep:
        fix = f"For one list, write {key}=[{value}]" if key == "data.split" else "Add -m to run each of them"
        raise EvenmixError(f"{text} names several values. {fix}.")


def shell_word(text: str) -> str:
    """In double quotes where those are safe, since every system's shell reads them."""
    if re.fullmatch(r"[\w=./:,+@-]+", text):
        return text
    return shlex.quote(text) if re.search(r'["$`!]|\\\\|\\$', text) else f'"{text}"'
