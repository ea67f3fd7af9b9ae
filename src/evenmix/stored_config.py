"""A run's config.yaml, as plain values, whichever release wrote it."""

from pathlib import Path
from typing import Any

import yaml

from evenmix.storage import read_versioned_json, write_bytes

FORMAT = 3


def write_stored_config(run: Path, settings: dict[str, Any]) -> None:
    text = yaml.safe_dump({"format": FORMAT, **settings}, sort_keys=False, allow_unicode=True)
    write_bytes(run / "config.yaml", text.encode())


def read_stored_config(run: Path) -> dict[str, Any]:
    """The settings as today's format states them."""
    settings = read_versioned_json(run / "config.yaml", FORMAT, yaml.safe_load)
    stored_format = settings.pop("format")
    if stored_format < 3 and isinstance(data := settings.get("data"), dict):
        data["group_similar"] = False
    if stored_format == 1 and isinstance(model := settings.get("model"), dict):
        model["layers_per_stage"] = 1 if model.get("head") == "fitted" else 4  # a random head ignores it
    return settings
