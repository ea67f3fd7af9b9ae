"""Self-contained HTML pages: templates that escape everything, and pictures inside the file."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from evenmix.console import counted, percent, percent_range, shortened, with_groups
from evenmix.files import write_bytes

THUMBNAIL_SIDE = 160  # pixels


def render_page(template_name: str, path: Path, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader("evenmix.results"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=counted,
        percent=percent,
        percent_range=percent_range,
        shortened=shortened,
        with_groups=with_groups,
        embed_picture=embed_picture,
    )
    page = environment.get_template(template_name).render(values)
    write_bytes(path, page.encode(errors="backslashreplace"))  # a file name need not be valid Unicode


def embed_picture(pixels: np.ndarray) -> str:
    return data_address(as_jpeg(pixels), "jpeg")


def as_jpeg(pixels: np.ndarray, side: int = THUMBNAIL_SIDE) -> bytes:
    """A thumbnail of a uint8 [height, width, 3] picture."""
    picture, stream = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(stream, "JPEG", quality=80)
    return stream.getvalue()


def data_address(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
