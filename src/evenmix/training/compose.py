"""From a command line's overrides to a checked Config, through Hydra."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.resources import files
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

from evenmix.data.mix import Mixing, NoMixing
from evenmix.errors import EvenmixError
from evenmix.training.config import Config, flatten, parse_config
from evenmix.training.names import NAME_KEYS, split_outside_brackets, write_names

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


@contextmanager
def hydra_session() -> Iterator[None]:
    """Hydra on evenmix's configs, with its errors as short messages. A caller's own Hydra is put back after."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module("evenmix.conf", version_base="1.3", job_name="evenmix"):
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        message = re.split("Config search path:|To append to your config", str(error))[0].strip()
        raise EvenmixError(message or str(error.__cause__)) from error
    finally:
        GlobalHydra.instance().hydra = outer


def for_hydra(typed: Sequence[str], sweep: bool) -> list[str]:
    """The overrides with paths quoted, and every key allowed in: the schema, not Hydra, says which exist."""
    overrides = []
    for text in typed:
        key, equals, value = text.lstrip("+").partition("=")
        if not equals or not re.fullmatch(r"[\w./@-]+", key):
            raise EvenmixError(
                f"{text!r} is not key=value. For pictures, write {shlex.quote(f'data.root={text}')}. "
                "A value with spaces needs quotes around it."
            )
        if key in GROUPS and value in ("", "null"):
            raise EvenmixError(f"{text} names no option. Leave it out, or name one.")
        if key == "experiment":
            value = ",".join(map(_experiment, [value] if os.path.isfile(value) else value.split(",")))  # noqa: PTH113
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


def _experiment(name: str) -> str:
    """Register a user's own experiment file, and return the name to choose it by."""
    if not name.lower().endswith((".yaml", ".yml")):
        return name
    try:
        source = Path(name).expanduser().read_bytes()
        content, as_text = yaml.safe_load(source), yaml.load(source, yaml.BaseLoader)
    except OSError as error:
        raise EvenmixError(
            f"Cannot read the experiment file {name}: {error.strerror}. Check the path."
        ) from error
    except yaml.YAMLError as error:
        raise EvenmixError(f"{name} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise EvenmixError(f"{name} is not an experiment file: it should hold `key: value` lines.")
    stem = "own_" + re.sub(r"\W", "_", Path(name).stem, flags=re.ASCII)
    for key, value in flatten(content):
        if NAME_KEYS.fullmatch(key) and "." not in key.partition(".")[2] and value is not None:
            section, _, leaf = key.partition(".")
            content[section][leaf] = as_text[section][leaf]  # YAML reads 007 as 7, and `no` as false
    defaults = content.pop("defaults", None) or []
    if not isinstance(defaults, list) or not all(isinstance(entry, str | dict) for entry in defaults):
        raise EvenmixError(f"`defaults` in {name} must be a list, such as `defaults: [finetune]`.")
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


def compose(overrides: Sequence[str]) -> DictConfig:
    """Hydra's whole config, with its own `hydra` node. Needs a `hydra_session`."""
    return hydra.compose("config", list(overrides), return_hydra_config=True)


def to_config(composed: DictConfig, hydra_node: Any) -> Config:
    """Parse the settings, and refuse any override that this run would ignore."""
    settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    values = cast(dict[str, Any], OmegaConf.to_container(settings, resolve=True))
    config = parse_config(values | {"experiment": hydra_node.runtime.choices.experiment})
    _refuse_idle_settings(config, [text.lstrip("+") for text in hydra_node.overrides.task])
    return with_absolute_paths(config)


def _refuse_idle_settings(config: Config, overrides: list[str]) -> None:
    """A typed numMixUp=1 or trainer.max_epochs=0 is a sweep's baseline, and may leave the recipe's idle."""
    typed = dict(text.split("=", 1) for text in overrides)
    if not config.trains:
        adamw = yaml.safe_load(files("evenmix.conf").joinpath("optim", "adamw.yaml").read_bytes())
        current, idle = (dict(flatten(one.to_plain())) for one in (config, parse_config({"optim": adamw})))
        changed = {key: value for key, value in current.items() if value != idle.get(key)}
        asked = {key: value for key, value in typed.items() if key in changed or key in GROUPS}
        from_files = {} if "trainer.max_epochs" in typed else changed
        for key, value in [*asked.items(), *from_files.items()]:
            if TRAINING_ONLY.match(key) and value != "none":
                raise config.needs_epochs(f"{key.removesuffix('.name')}={value}")
    elif (
        config.numMixUp == 1
        and not typed.keys() & {"numMixUp", "mix"}
        and config.mix not in (Mixing(), NoMixing())
    ):
        raise EvenmixError("The mix.* settings have no effect with numMixUp=1. Add numMixUp=2.")
    if typed.get("aim") == "balanced" and not config.reaches_balance:
        raise EvenmixError(
            f"aim=balanced has no effect with loss={config.loss.name} and balance={config.balance.name}. "
            "Add loss=balanced_softmax or balance=oversample."
        )


def with_absolute_paths(config: Config) -> Config:
    """So that a run resumes from any folder."""

    def absolute(place: str) -> str:
        path = Path(os.path.expanduser(place))  # noqa: PTH111 - Path's raises on a name such as ~photos
        if not os.path.exists(path):  # noqa: PTH110 - and on a long URL
            return place
        # A linked file keeps its own name, whose ending tells its format.
        return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)

    places: dict[str, Any] = {key: absolute(place) for key in PLACES if (place := getattr(config.data, key))}
    model = replace(config.model, weights=[absolute(file) for file in config.model.weights])
    return replace(config, data=replace(config.data, **places), model=model)
