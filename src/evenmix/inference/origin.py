"""What a run's folder tells of how its model was made. A model folder alone tells nothing."""

from dataclasses import dataclass, field
from pathlib import Path

from evenmix.data.dealing import LEFT_OUT, TRAIN, UNTESTED
from evenmix.data.groups.signatures import Signatures, read_signatures
from evenmix.data.split_record import read_entries
from evenmix.errors import EvenmixError
from evenmix.stored_config import read_stored_config

LEARNT_FROM = "learnt_from.npz"


@dataclass(frozen=True)
class Origin:
    merge: dict[str, list[str]] = field(default_factory=dict)
    exclude: list[str] = field(default_factory=list)
    group: str | None = None
    weights: list[str] = field(default_factory=list)  # the user's own files
    # The pictures that the model learnt from: their signatures, or else their digests, or nothing.
    learnt_from: Signatures | set[str] | None = None


def read_origin(run: Path) -> Origin:
    """The config is read as plain values."""
    path = run / "config.yaml"
    if not path.is_file():
        return Origin(learnt_from=_learnt_from(run, refit=False))
    config = read_stored_config(run)
    try:
        merge = {str(new): [*map(str, olds)] for new, olds in config["data"]["merge"].items()}
        exclude, weights = (
            [*map(str, config["data"]["exclude"])],
            [*map(str, config.get("model", {}).get("weights", []))],
        )
        refit, group = bool(config["refit"]), config["data"].get("group")
    except (KeyError, TypeError, AttributeError) as error:
        raise EvenmixError(f"{path} is damaged. Restore it from a copy, or name {run / 'model'}.") from error
    return Origin(merge, exclude, group and str(group), weights, _learnt_from(run, refit))


def _learnt_from(run: Path, refit: bool) -> Signatures | set[str] | None:
    if (run / LEARNT_FROM).is_file():
        return read_signatures(run / LEARNT_FROM)
    try:
        entries = read_entries(run)
    except EvenmixError:
        return None
    return {
        one.digest
        for one in entries
        if one.part == TRAIN or one.fold != UNTESTED or (refit and one.part != LEFT_OUT)
    }
