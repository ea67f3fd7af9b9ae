"""From a command line's overrides to a checked Config, through Hydra."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from evenmix.errors import EvenmixError
from evenmix.training.config import Config, flatten, parse_config

GROUPS = ("experiment", "mix", "balance", "augment", "model", "loss", "optim")
PLACES = ("root", "test", "split_from", "pictures")  # the keys of `data` that name a place on disk
TEXT_KEYS = {
    *(f"data.{key}" for key in (*PLACES, "group", "pattern")),
    "resume",
    "hydra.run.dir",
    "hydra.sweep.dir",
}
TRAINING_ONLY = re.compile(
    r"(mix|balance|augment|loss|optim|checkpoint)\b|model\.(train_stages|freeze_norm)"
    r"|trainer\.(?!max_epochs|max_steps|accelerator|devices|num_nodes|precision|enable_progress_bar)"
)


def override(key: str, value: object) -> str:
    """`key=value` in Hydra's grammar, whatever characters the value holds."""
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
        return QuotedString(str(os.fspath(value)).replace("${", r"\${"), Quote.single).with_quotes()
    return "null" if value is None else str(value)


@contextmanager
def hydra_session() -> Iterator[None]:
    """Hydra on evenmix's configs, with its errors as short messages. A caller's own Hydra is put back after."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module("evenmix.conf", version_base="1.3", job_name="evenmix"):
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        message = str(error).partition("Config search path:")[0].strip()
        raise EvenmixError(message or str(error.__cause__)) from error
    finally:
        GlobalHydra.instance().hydra = outer


def for_hydra(typed: Sequence[str], sweep: bool) -> list[str]:
    """The overrides with paths quoted, and every key allowed in: the schema, not Hydra, says which exist."""
    overrides = []
    for text in typed:
        key, equals, value = text.lstrip("+").partition("=")
        if not equals:
            raise EvenmixError(
                f"{text!r} is not key=value. For pictures, write {shlex.quote(f'data.root={text}')}. "
                "A value with spaces needs quotes around it."
            )
        is_swept = sweep and "," in value and not Path(value).exists() and key.startswith("data.")
        if key in TEXT_KEYS and value not in ("null", "") and value[0] not in "'\"" and not is_swept:
            value = value if key.startswith("hydra.") and "${" in value else _literal(value)
        if key == "experiment":
            value = ",".join(map(_experiment, value.split(",") if not Path(value).is_file() else [value]))
        is_group = key in GROUPS or key.startswith("hydra")
        overrides.append(f"{key}={value}" if is_group else f"++{key}={value}")
        _check_grammar(overrides[-1], key, value, sweep, typed, text)
    return overrides


def _experiment(name: str) -> str:
    """Register a user's own experiment file, and return the name to choose it by."""
    if not name.lower().endswith((".yaml", ".yml")):
        return name
    try:
        content = yaml.safe_load(Path(name).expanduser().read_bytes())
    except OSError as error:
        raise EvenmixError(
            f"Cannot read the experiment file {name}: {error.strerror}. Check the path."
        ) from error
    if not isinstance(content, dict):
        raise EvenmixError(f"{name} is not an experiment file: it should hold `key: value` lines.")
    stem = "own_" + re.sub(r"\W", "_", Path(name).stem, flags=re.ASCII)
    defaults = content.pop("defaults", [])
    if "_self_" not in defaults:  # Hydra wants it after the includes and before the overrides
        includes = sum(
            not any("override" in key for key in entry) or isinstance(entry, str) for entry in defaults
        )
        defaults.insert(includes, "_self_")
    ConfigStore.instance().store(stem, {"defaults": defaults, **content}, "experiment", package="_global_")
    return stem


def _check_grammar(prepared: str, key: str, value: str, sweep: bool, typed: Sequence[str], text: str) -> None:
    try:
        [parsed] = OverridesParser.create().parse_overrides([prepared])
    except HydraException as error:
        is_list = value[:1] + value[-1:] == "[]"
        items = value[1:-1].split(",") if is_list else value.split(",") if sweep else [value]
        quoted = ",".join(map(_literal, items))
        fixed = [f"{key}={f'[{quoted}]' if is_list else quoted}" if one == text else one for one in typed]
        command = " ".join(["evenmix train", *["-m"] * sweep, *map(shell_word, fixed)])
        raise EvenmixError(f"Hydra's grammar cannot read {text}. With quotes it can:\n  {command}") from error
    if parsed.is_sweep_override() and not sweep:
        raise EvenmixError(f"{text} names several values. Add -m to run each of them.")


def shell_word(text: str) -> str:
    """In double quotes where those are safe, since every system's shell reads them."""
    if re.fullmatch(r"[\w=./:,+@-]+", text):
        return text
    return shlex.quote(text) if re.search(r'["$`!]|\\\\|\\$', text) else f'"{text}"'


def compose(overrides: Sequence[str]) -> DictConfig:
    """Hydra's whole config, with its own `hydra` node. Needs a `hydra_session`."""
    return hydra.compose("config", list(overrides), return_hydra_config=True)


def to_config(composed: DictConfig, hydra_node: Any) -> Config:
    """Parse the settings, and refuse any override that this run would ignore."""
    settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    values = cast(dict[str, Any], OmegaConf.to_container(settings, resolve=True))
    config = parse_config(values | {"experiment": hydra_node.runtime.choices.experiment})
    if not config.trains:
        current, defaults = (dict(flatten(one.to_plain())) for one in (config, Config()))
        for text in hydra_node.overrides.task:
            key, _, value = text.lstrip("+").partition("=")
            is_neutral = value == "none" or (key in defaults and current[key] == defaults[key])
            if TRAINING_ONLY.match(key) and not is_neutral:
                raise config.needs_epochs(text.lstrip("+"))
    elif "++aim=balanced" in hydra_node.overrides.task and not config.reaches_balance:
        raise EvenmixError(
            f"aim=balanced has no effect with loss={config.loss.name} and balance={config.balance.name}. "
            "Add loss=balanced_softmax or balance=oversample."
        )
    return with_absolute_paths(config)


def with_absolute_paths(config: Config) -> Config:
    """So that a run resumes from any folder."""

    def absolute(place: str) -> str:
        path = Path(os.path.expanduser(place))  # noqa: PTH111 - Path's raises on a name such as ~photos
        return str(path.resolve()) if os.path.exists(path) else place  # noqa: PTH110 - and on a long URL

    places: dict[str, Any] = {key: absolute(place) for key in PLACES if (place := getattr(config.data, key))}
    model = replace(config.model, weights=[absolute(file) for file in config.model.weights])
    return replace(config, data=replace(config.data, **places), model=model)
