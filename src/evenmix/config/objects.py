"""Making the objects that the groups `logger`, `callbacks` and `transform` name by `_target_`."""

import inspect
from collections.abc import Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from evenmix.errors import EvenmixError


def make_objects(group: str, section: Mapping[str, Any], kind: Any, **defaults: object) -> list[Any]:
    """`section` is one object, or several by name. Each gets those `defaults` that it takes and was not given."""
    made = []
    for entry in filter(None, [section] if "_target_" in section else section.values()):
        if not isinstance(entry, Mapping) or "_target_" not in entry:
            raise EvenmixError(
                f"Each entry of {group} needs a `_target_`, the class to make. {entry} has none."
            )
        try:
            taken = inspect.signature(get_object(entry["_target_"])).parameters
            made.append(
                instantiate(
                    {key: defaults[key] for key in taken if key in defaults} | dict(entry), _convert_="all"
                )
            )
        except (ImportError, InstantiationException, ValueError, TypeError) as error:
            reason = str(error.__cause__ or error).strip().partition("\n")[0]
            extra = next((name for name in ("wandb", "mlflow") if name in reason.lower()), None)
            is_missing = extra and isinstance(error.__cause__, ImportError)
            fix = (
                f'It needs an extra: pip install "evenmix[{extra}]"'
                if is_missing
                else f"Check its entry in {group}."
            )
            raise EvenmixError(f"Cannot make {entry['_target_']} ({reason}). {fix}") from error
        if not isinstance(made[-1], kind):
            raise EvenmixError(
                f"{entry['_target_']} is not a {kind.__name__}, so it does not belong in {group}."
            )
    return made
