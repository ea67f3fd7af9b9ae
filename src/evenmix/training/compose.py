"""From overrides to a checked Config, through Hydra."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from evenmix.data.mix import Mixing, NoMixing
from evenmix.errors import EvenmixError
from evenmix.training.config import Config, flatten
from evenmix.training.overrides import GROUPS, PLACES
from evenmix.training.parsing import parse_config

TRAINING_ONLY = re.compile(
    r"(mix|balance|augment|loss|optim|checkpoint)\b|model\.(train_stages|freeze_norm)"
    r"|trainer\.(?!max_epochs|max_steps|accelerator|devices|num_nodes|precision|enable_progress_bar)"
)


@contextmanager
def hydra_session() -> Iterator[None]:
    """Hydra on evenmix's configs, with its errors as short messages. A caller's own Hydra is put back after."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module("evenmix.conf", version_base="1.3", job_name="evenmix"):
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
            raise _no_such_option(error.missing_cfg_file, error.options) from error
        message = re.split("Config search path:|To append to your config", str(error))[0].strip()
        raise EvenmixError(message or str(error.__cause__)) from error
    finally:
        GlobalHydra.instance().hydra = outer


def _no_such_option(file: str, options: Sequence[str]) -> EvenmixError:
    group, _, name = file.rpartition("/")
    otherwise = {
        "model": f" For one of timm's models, write model.backbones={name}.",
        "experiment": " A recipe of your own is a file that ends in .yaml.",
    }
    return EvenmixError(
        f"There is no {group}={name}. Choose one of: {', '.join(options)}.{otherwise.get(group, '')}"
    )


def compose(overrides: Sequence[str]) -> DictConfig:
    """Hydra's whole config, with its own `hydra` node. Needs a `hydra_session`."""
    return hydra.compose("config", list(overrides), return_hydra_config=True)


def to_config(composed: DictConfig, hydra_node: Any) -> Config:
    """Parse the settings, and refuse any override that this run would ignore."""
    settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    values = cast(dict[str, Any], OmegaConf.to_container(settings, resolve=True))
    config = parse_config(values | {"experiment": hydra_node.runtime.choices.experiment})
    if "folds" not in values and not config.trains:
        config.folds = "auto"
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
