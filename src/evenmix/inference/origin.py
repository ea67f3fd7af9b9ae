"""What a run's folder tells of how its model was made. A model folder alone tells nothing."""

from dataclasses import dataclass, field
from pathlib import Path

from evenmix.errors import EvenmixError
from evenmix.storage import read_versioned_json
from evenmix.stored_config import read_stored_config


@dataclass(frozen=True)
class Origin:
    merge: dict[str, list[str]] = field(default_factory=dict)
    exclude: list[str] = field(default_factory=list)
    trained_on: set[str] | None = None  # digests of the files; None where the split is not at hand


def read_origin(run: Path) -> Origin:
    """The config is read as plain values."""
    path = run / "config.yaml"
    if not path.is_file():
        return Origin(trained_on=_trained_on(run, on_all_parts=False))
    config = read_stored_config(run)
    try:
        merge = {str(new): [*map(str, olds)] for new, olds in config["data"]["merge"].items()}
        exclude = [*map(str, config["data"]["exclude"])]
        on_all_parts = bool(config["refit"] or config.get("folds"))
    except (KeyError, TypeError, AttributeError) as error:
        raise EvenmixError(f"{path} is damaged. Restore it from a copy, or name {run / 'model'}.") from error
    return Origin(merge, exclude, _trained_on(run, on_all_parts))


def _trained_on(run: Path, on_all_parts: bool) -> set[str] | None:
    try:
        entries = read_versioned_json(run / "split.json", newest_format=1)["pictures"]
        return {digest for digest, _, part in entries if part == "train" or on_all_parts}
    except (EvenmixError, KeyError, TypeError, ValueError):
        return None
