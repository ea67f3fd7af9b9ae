"""What `evenmix label` was asked for, checked before any slow work."""

from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

import yaml

from evenmix.console import typed_settings
from evenmix.data.options import DataOptions
from evenmix.data.sources.added_labels import AddedLabels
from evenmix.data.sources.gather import Gathered, gather_to_label
from evenmix.data.sources.naming import clean
from evenmix.data.sources.strays import may_mean_no_label
from evenmix.errors import EvenmixError
from evenmix.files import user_path
from evenmix.model.options import ModelOptions


def default_model() -> ModelOptions:
    """That of the default recipe, so that training finds its features in the cache."""
    return ModelOptions(
        **yaml.safe_load((files("evenmix.conf") / "model" / "mobilenet_dinov2_clip.yaml").read_bytes())
    )


def class_name(typed: str) -> str:
    """As a table would give it back."""
    return " ".join(clean(typed).split())


@dataclass(frozen=True)
class Request:
    data: DataOptions
    gathered: Gathered
    classes: list[str]  # those that were named
    table: Path
    model: ModelOptions
    device: str = "auto"

    @property
    def training_command(self) -> str:
        settings = typed_settings("data", self.data, DataOptions()) + typed_settings(
            "model", self.model, default_model()
        )
        return " ".join(["evenmix train", *settings])

    @classmethod
    def of(cls, data: DataOptions, classes: str, model: ModelOptions, device: str = "auto") -> Request:
        table = user_path(str(data.labels)).resolve()
        if table.suffix.lower() != ".csv" or table.is_dir():
            raise EvenmixError(
                f"The labels go to a CSV file, and {table} is none. Save it as CSV, or name another."
            )
        names = list(dict.fromkeys(filter(None, map(class_name, classes.split(",")))))
        data = replace(data, keep=[*dict.fromkeys([*data.keep, *filter(may_mean_no_label, names)])])
        added = AddedLabels.read(table, data) if table.exists() else None
        return cls(data, gather_to_label(data, names, added), names, table, model, device)
