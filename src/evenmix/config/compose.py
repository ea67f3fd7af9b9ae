"""Hydra's side: the schema and the options in its store, its errors in short, and its result as a Config."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from evenmix.config.checking import check_config, unknown_key
from evenmix.config.own_files import put_on_top, with_own_files
from evenmix.config.quoting import PLACES, quoted
from evenmix.config.schema import GROUPS, OBJECTS, Config
from evenmix.console import shell_word
from evenmix.data.mix import Mixing, NoMixing
from evenmix.data.options import DataOptions
from evenmix.errors import EvenmixError
from evenmix.files import absolute_place, user_path
from evenmix.formats import flatten
from evenmix.methods import Method
from evenmix.model import heads
from evenmix.model.options import ModelOptions
from evenmix.run_folder import new_output_folder

CONFIGS = "evenmix.conf"
TRAINING_ONLY = re.compile(
    r"(mix|balance|augment|loss|optim|checkpoint|callbacks|transform)\b|model\.(train_stages|freeze_norm)"
    r"|trainer\.(?!max_epochs|max_steps|accelerator|devices|num_nodes|precision|enable_progress_bar)"
)


@contextmanager
def hydra_session() -> Iterator[None]:
    """Inside, Hydra is evenmix's alone and its errors are short. A caller's own Hydra is put back after."""
    store, running, job = ConfigStore.instance(), GlobalHydra.instance(), HydraConfig.instance()
    outer = store.repo, running.hydra, job.cfg
    store.repo = {name: store.repo[name] for name in ("hydra", "_dummy_empty_config_.yaml")}
    running.clear()
    _register(store)
    try:
        with short_errors():
            yield
    finally:
        store.repo, running.hydra, job.cfg = outer


@contextmanager
def short_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise _explained(error) from error


def _register(store: ConfigStore) -> None:
    """The schema has every key with its default. Types are checked once the method of each section is known."""
    schema = Config().to_plain() | {
        "experiment": "${evenmix.choice:experiment}",
        "numMixUp": "${evenmix.ways:${evenmix.choice:mix}}",
        "folds": "${evenmix.folds:${oc.select:trainer.max_epochs,0},${oc.select:trainer.max_steps,-1}}",
        "resume": None,
    }
    for group, method in vars(Config()).items():
        if isinstance(method, Method):
            schema[group] = {"name": method.name}
            for name in method.choices:
                store.store(name, {"name": name}, group)
    for name in heads.NAMES:
        store.store(name, {"head": name}, "head", package="model")
    for group in OBJECTS:
        store.store("none", {}, group)
    node = OmegaConf.create(schema)
    for key, section in schema.items():
        if isinstance(section, dict):
            OmegaConf.set_struct(node[key], False)  # so that no key needs a +
    store.store("schema", node)


def _ways(option: str | None, *, _root_: DictConfig) -> int:
    """Choosing an option of `mix` turns mixing on."""
    return 2 if option and _root_.get("mix") != {"name": NoMixing.name} else 1


for _name, _resolver in {
    "choice": lambda group: HydraConfig.get().runtime.choices.get(group),
    "ways": _ways,
    "folds": lambda epochs, steps: "auto" if (epochs, steps) == (0, -1) else None,
    "folder": lambda resume: str(
        user_path(resume) if resume and user_path(resume).is_dir() else new_output_folder()
    ),
}.items():
    OmegaConf.register_new_resolver(
        f"evenmix.{_name}", cast(Any, _resolver), replace=True, use_cache=_name == "folder"
    )


def _explained(error: Exception) -> EvenmixError:
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        otherwise = (
            f"For one of timm's models, write model.backbones={name}."
            if group == "model"
            else "A file of your own ends in .yaml."
        )
        return EvenmixError(
            f"There is no {group}={name}. Choose one of: {', '.join(error.options)}. {otherwise}"
        )
    if isinstance(error, OverrideParseException):
        key, _, value = error.override.partition("=")
        fixed = (
            f"data.merge={{{key.split('.', 2)[2]}:{value.strip(chr(39))}}}"
            if key.startswith("data.merge.")
            else f"{key}='{value}'"
        )
        reason = str(error).partition("\n")[0]
        return EvenmixError(
            f"Hydra's grammar cannot read {error.override} ({reason}). Try {shell_word(fixed)}."
        )
    message = re.split("Config search path:|To append to your config", str(error))[0].strip()
    if (key_found := re.match(r"Could not override '(?!hydra)([\w.]+)'", message)) and isinstance(
        error.__cause__, ConfigAttributeError | ConfigKeyError
    ):
        return unknown_key(key_found[1])
    if several := re.match(r"Ambiguous value for argument '(.*?)=(.*)'\n", message):
        return EvenmixError(
            f"{several[1]} has several values. Add -m to run each, or for one list write {several[1]}=[{several[2]}]."
        )
    return EvenmixError(message or str(error.__cause__))


def for_hydra(typed: Sequence[str], sweep: bool = False) -> list[str]:
    """Needs a `hydra_session`."""
    for text in typed:
        if not re.match(r"~[\w./@-]+$|[+~]*[\w./@-]+=", text) or text.startswith("~/"):
            is_rest = any(one.startswith("data.root") for one in typed)
            fix = f"For pictures, write {shell_word(f'data.root={text}')}."
            spaces = "A value with spaces needs quotes around it, and none go beside the =."
            raise EvenmixError(f"{text!r} is not key=value. {spaces if is_rest else fix}")
    return [with_own_files(quoted(text, sweep)) for text in typed]


def compose(overrides: Sequence[str], name: str = "config") -> DictConfig:
    """As `hydra.main` does for a job, without running one. Needs a `hydra_session`."""
    if not GlobalHydra.instance().is_initialized():
        hydra.initialize_config_module(CONFIGS, version_base="1.3", job_name="evenmix")
    composed = hydra.compose(name, list(overrides), return_hydra_config=True)
    HydraConfig.instance().set_config(composed)
    return composed


def plain_values(composed: DictConfig) -> dict[str, Any]:
    settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    return cast(dict[str, Any], OmegaConf.to_container(settings, resolve=True))


def typed_keys() -> dict[str, str]:
    """The overrides of the job that was last composed."""
    pairs = (text.lstrip("+").partition("=") for text in HydraConfig.get().overrides.task)
    return {key: value for key, _, value in pairs}


def to_config(composed: DictConfig) -> Config:
    """Check the settings, and refuse any that this run would ignore."""
    typed = typed_keys()
    for group in typed.keys() & GROUPS:
        put_on_top(composed, group, typed[group], typed)
    values = plain_values(composed)
    for group in OBJECTS:  # `none` also removes what a recipe wrote out itself
        if typed.get(group) == "none" and not any(key.startswith(f"{group}.") for key in typed):
            values[group] = {}
    config = check_config(
        {
            key: value
            for key, value in values.items()
            if key != "resume" and (key, value) != ("experiment", None)
        }
    )
    _refuse_idle_settings(config, typed)
    return with_absolute_paths(config)


def _refuse_idle_settings(config: Config, typed: dict[str, str]) -> None:
    """A typed numMixUp=1 or trainer.max_epochs=0 is a sweep's baseline, and may leave the recipe's idle."""
    if not config.trains:
        current, idle = (dict(flatten(one.to_plain())) for one in (config, Config()))
        changed = {key: value for key, value in current.items() if value != idle.get(key)}
        asked = {key: value for key, value in typed.items() if key in changed or key in GROUPS}
        from_files = {} if "trainer.max_epochs" in typed else changed
        for key, value in [*asked.items(), *from_files.items()]:
            if TRAINING_ONLY.match(key) and value != "none" and key != "checkpoint.keep":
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
    """So that a run resumes from any folder. They start where the command did, also with hydra.job.chdir."""
    start = HydraConfig.get().runtime.cwd

    def absolute(place: Any) -> Any:
        return (
            list(map(absolute, place))
            if isinstance(place, list)
            else str(absolute_place(place, start) or place)
        )

    places: dict[str, Any] = {key: absolute(place) for key in PLACES if (place := getattr(config.data, key))}
    model = replace(config.model, weights=[absolute(file) for file in config.model.weights])
    return replace(config, data=replace(config.data, **places), model=model)


def with_settings[Options: (DataOptions, ModelOptions)](options: Options, typed: Sequence[str]) -> Options:
    """For the commands that train nothing: `data.KEY=VALUE` or `model.KEY=VALUE` on top of these options."""
    section = "data" if isinstance(options, DataOptions) else "model"
    with hydra_session():
        given = getattr(to_config(compose(for_hydra(typed))), section)
    keys = {re.split("[.=]", text)[1] for text in typed if text.startswith(f"{section}.")}
    return replace(options, **{key: getattr(given, key) for key in keys})
