"""`experiment=mine.yaml`, `logger=mine.yaml`: an option of any group, from a file of the user's."""

import io
import re
from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import cast

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from evenmix.config.quoting import NAME_KEYS
from evenmix.config.schema import GROUPS
from evenmix.errors import EvenmixError
from evenmix.files import user_path
from evenmix.formats import flatten


def with_own_files(override: str) -> str:
    """Hydra finds options by name, so put each file that is named by its path in the store."""
    group, _, value = override.partition("=")
    if group not in GROUPS:
        return override
    if _is_yaml(value) and user_path(value).is_file():
        return f"{group}={_register(group, value)}"
    pieces = re.split(r"(^choice\(|^\[|\s*,\s*|[\])]$)", value)
    return f"{group}={''.join(_register(group, one) if _is_yaml(one) else one for one in pieces)}"


def put_on_top(composed: DictConfig, group: str, option: str, typed: Collection[str]) -> None:
    """Hydra lets a recipe's keys replace those of any option. A file that the user names must count for more."""
    stored = ConfigStore.instance().repo.get(group, {}).get(f"{option}.yaml")
    if stored and option.startswith("own_") and group != "experiment":
        prefix = "" if stored.package == "_global_" else f"{stored.package}."
        for key, value in flatten(cast(dict, OmegaConf.to_container(stored.node)), prefix):
            if key != f"{prefix}defaults" and not {key, f"~{key}"} & set(typed):
                OmegaConf.update(composed, key, value, force_add=True)


def _is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def _register(group: str, file: str) -> str:
    """Returns the name to choose it by."""
    try:
        source = user_path(file).read_bytes()
        as_text = yaml.load(source, yaml.BaseLoader)
        is_settings = isinstance(as_text, dict)  # OmegaConf, unlike PyYAML, reads 1e-3 as a number
        content = OmegaConf.to_container(OmegaConf.load(io.BytesIO(source))) if is_settings else None
    except OSError as error:
        if isinstance(error, FileNotFoundError) and Path(file).name == file and group != "experiment":
            return file  # Hydra may find it under --config-dir
        raise EvenmixError(
            f"Cannot read the {group} file {file}: {error.strerror}. Check the path."
        ) from error
    except yaml.YAMLError as error:
        raise EvenmixError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise EvenmixError(f"{file} holds no settings: it should have `key: value` lines.")
    header = re.search(rb"#\s*@package\s+(\S+)", source)
    package = header[1].decode() if header else {"experiment": "_global_", "head": "model"}.get(group, group)
    _keep_names(content, as_text, "" if package == "_global_" else f"{package}.")
    defaults = content.pop("defaults", None) or []
    if not isinstance(defaults, list) or not all(isinstance(entry, str | dict) for entry in defaults):
        raise EvenmixError(f"`defaults` in {file} must be a list, such as `defaults: [finetune]`.")
    if "_self_" not in defaults:  # Hydra wants it after the includes and before the overrides
        includes = sum(
            isinstance(entry, str) or not any("override" in key for key in entry) for entry in defaults
        )
        defaults.insert(includes, "_self_")
    store, stem = ConfigStore.instance(), "own_" + re.sub(r"\W", "_", Path(file).stem, flags=re.ASCII)
    names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
    name = next(name for name in names if f"{name}.yaml" not in store.repo.get(group, ()))
    store.store(name, {"defaults": defaults, **content}, group, package)
    return name


def _keep_names(content: dict, as_text: dict, prefix: str) -> None:
    """YAML reads the class 007 as 7, and the class `no` as false."""
    for key, value in content.items():
        if (
            NAME_KEYS.fullmatch(f"{prefix}{key}") or f"{prefix}{key}" == "decision.normal"
        ) and value is not None:
            content[key] = as_text[key]
        elif isinstance(value, dict) and not prefix and key in as_text:
            _keep_names(value, as_text[key], f"{key}.")
