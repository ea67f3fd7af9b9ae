"""`experiment=mine.yaml`: a recipe in a file of the user's."""

import re
from pathlib import Path

import yaml
from hydra.core.config_store import ConfigStore

from evenmix.errors import EvenmixError
from evenmix.training.config import flatten
from evenmix.training.names import NAME_KEYS


def register_recipe(name: str) -> str:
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
