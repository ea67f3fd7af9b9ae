"""Finding a backbone's pretrained weights."""

import logging
from pathlib import Path

from evenmix.errors import EvenmixError
from evenmix.model.options import ModelOptions
from evenmix.model.zoo import pretrained_settings

logger = logging.getLogger(__name__)

FILE_NAME = "model.safetensors"


def find_weights(options: ModelOptions) -> list[Path] | None:
    """A file for each backbone, or None where the user asks for random weights."""
    if not options.pretrained:
        return None
    files = [Path(file).expanduser() for file in options.weights]
    if missing := [file for file in files if not file.is_file()]:
        raise EvenmixError(f"There is no file {missing[0]}. Check model.weights.")
    return files or [fetch_weights(name) for name in options.backbones]


def fetch_weights(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    settings = pretrained_settings(name)
    if not settings.hf_hub_id:
        raise EvenmixError(
            f"timm publishes no weights for {name}. Set model.weights=[FILE], or name another."
        )
    file_name = settings.hf_hub_filename or FILE_NAME
    if isinstance(cached := try_to_load_from_cache(settings.hf_hub_id, file_name), str):
        return Path(cached)  # without asking the network, which can take long to fail
    logger.info(f"Downloading the weights of {name}. Without a network, HF_HUB_OFFLINE=1 saves the wait.")
    try:
        return Path(hf_hub_download(settings.hf_hub_id, file_name))
    except Exception as error:  # the hub's client raises those of its HTTP library too
        raise EvenmixError(
            f"Cannot download the weights of {name} ({type(error).__name__}). Connect once, or fetch "
            f"https://huggingface.co/{settings.hf_hub_id}/resolve/main/{file_name} elsewhere and set "
            "model.weights=[FILE], with a file for each backbone."
        ) from error
