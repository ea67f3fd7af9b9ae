"""Models by name: fetching their weights, and building them with all of a file's weights or with none."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.overrides import TorchFunctionMode

from evenmix.backbones.own import OWN, TORCHVISION, Adapter
from evenmix.errors import EvenmixError

logger = logging.getLogger(__name__)

FILE_NAME = "model.safetensors"
# In seconds. A timeout that is set to years, for "never", overflows the hub client's timer.
LONGEST_WAIT = 86_400
_DRAWS = ("uniform_", "normal_", "erfinv_", "kaiming_uniform_", "trunc_normal_", "xavier_uniform_")


def name_and_side(name: str, size: int) -> tuple[str, int]:
    """`name@168` runs at that many pixels a side, and `name@0.75` at that share of the pictures' `size`."""
    model, _, own = name.partition("@")
    if not re.fullmatch(r"|[1-9]\d{0,3}|[01]?\.\d*[1-9]\d*", own):
        raise EvenmixError(
            f"After the @ of {name}, give pixels, as in @168, or a share of data.size, as in @0.75."
        )
    return model, round(float(own) * size) if "." in own else int(own or size)


def is_clip(name: str) -> bool:
    """Its last layer is no classifier, but the projection into the space that it shares with text."""
    return bool(re.search(r"_clip_.*\.(?!.*(?:ft_|in1k|in12k))", name))


class without_initialising(TorchFunctionMode):
    """For a model whose weights are all about to be loaded. Drawing a transformer's takes longer than that."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if getattr(function, "__name__", "") in _DRAWS:
            return (arguments[0] if arguments else options["tensor"]).detach().zero_()
        return function(*arguments, **options or {})


def fetch_weights(name: str) -> Path:
    settings = pretrained_settings(name := name.partition("@")[0])
    if settings.url and not settings.hf_hub_id:
        raise EvenmixError(
            f"The weights of {name} are not on the hub. Fetch {settings.url} and set model.weights=[FILE]."
        )
    if not settings.hf_hub_id:
        raise EvenmixError(
            f"timm publishes no weights for {name}. Set model.weights=[FILE], or name another."
        )
    file_name = (
        "open_clip_model.safetensors"
        if is_clip(name) and (name.endswith(".openai") or "open_clip" in (settings.hf_hub_filename or ""))
        else settings.hf_hub_filename or FILE_NAME
    )
    if isinstance(cached := try_to_load_from_cache(settings.hf_hub_id, file_name), str):
        return Path(cached)  # without asking the network, which can take long to fail
    logger.info(f"Downloading the weights of {name}. Without a network, HF_HUB_OFFLINE=1 saves the wait.")
    try:
        with patch.object(constants, "HF_HUB_ETAG_TIMEOUT", min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)):
            return Path(hf_hub_download(settings.hf_hub_id, file_name))
    except Exception as error:  # the hub's client raises those of its HTTP library too
        raise EvenmixError(
            f"Cannot download the weights of {name} ({type(error).__name__}). Connect once, or fetch "
            f"https://huggingface.co/{settings.hf_hub_id}/resolve/main/{file_name} elsewhere and set "
            "model.weights=[FILE], with a file for each backbone."
        ) from error


def create_body(
    name: str, side: int, weights: Path | nn.Module | None, projected: bool = False
) -> tuple[Any, int]:
    """The model, and the side nearest to `side` that its patches divide. `projected` keeps its last layer."""
    if isinstance(weights, nn.Module):
        return Adapter(weights), side
    if weights is None and (name == OWN or name.startswith(TORCHVISION)):  # a saved model is being loaded
        return Adapter.by_name(name), side
    settings = pretrained_settings(name)
    options: dict[str, Any] = {} if projected else {"num_classes": 0}
    if settings.fixed_input_size:
        if patch := next(
            (int(part[5:]) for part in settings.architecture.split("_") if part[:5] == "patch"), 0
        ):
            side = max(1, round(side / patch)) * patch
        options["img_size"] = side
    if weights is None:
        return timm.create_model(name, **options), side
    try:
        overlay = {"file": str(weights), "custom_load": weights.suffix == ".npz"}
        with (
            _whole_weights(settings.classifier or ()),
            without_initialising() if settings.fixed_input_size else nullcontext(),
        ):
            return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options), side
    except Exception as error:  # each file format fails in its own way
        reason = str(error).strip().partition("\n")[0][:120]
        own = settings.input_size[-1]
        message = f"{weights} does not hold the weights of {name} ({reason}). Check model.weights."
        if settings.fixed_input_size and side != own:
            message = f"{name} may need data.size={own}, its own size. If not, {message}"
        raise EvenmixError(message) from error


@contextmanager
def _whole_weights(classifier: str | tuple[str, ...]) -> Iterator[None]:
    """Without its classifier, timm loads whatever fits and leaves the other layers random. Refuse that."""
    heads = {name.split(".")[0] for name in ([classifier] if isinstance(classifier, str) else classifier)}
    loaded: list[tuple[nn.Module, Any]] = []
    with ExitStack() as hooks:

        def watch(parent: nn.Module, name: str, child: nn.Module) -> None:
            hooks.enter_context(parent.register_load_state_dict_post_hook(lambda *call: loaded.append(call)))

        hooks.enter_context(register_module_module_registration_hook(watch))
        hooks.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="timm")  # from resizing position tables
        timm_log = logging.getLogger("timm")  # it warns of the classifier's layers too
        hooks.callback(timm_log.setLevel, timm_log.level)
        timm_log.setLevel(logging.ERROR)
        yield
    for model, keys in loaded[-1:]:  # the whole model's hook runs last
        layers = dict(model.named_children()).keys() - heads
        if keys.missing_keys:
            raise ValueError(f"it lacks {keys.missing_keys[0]}")
        if extra := [key for key in keys.unexpected_keys if key.split(".")[0] in layers]:
            raise ValueError(f"it is of a larger model, with {extra[0]}")


def pretrained_settings(name: str) -> Any:
    """Only timm's own names are taken: a `hf-hub:` or `local-dir:` name would build from a stranger's config."""
    try:
        settings = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # an unknown tag
        settings = None
    if settings is None:
        nearest = get_close_matches(name, timm.list_pretrained(), n=3, cutoff=0)
        raise EvenmixError(f"timm has no model {name!r}. The nearest are {', '.join(nearest)}.")
    return settings
