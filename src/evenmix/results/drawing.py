"""The look that all figures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

BLUE, ORANGE, GREY, INK = "#2563a8", "#d9711c", "#a9b4c2", "#1d2733"
# A letter is taken from the first of these that is installed and has it. matplotlib brings the first.
FONTS = (
    *("DejaVu Sans", "Noto Sans", "Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
)

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # or a name with two dollar signs is a formula
    "text.usetex": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "svg.fonttype": "none",  # the reader's browser draws the letters, in any script
    "font.size": 9,
    "figure.dpi": 110,
    "axes.titlesize": 10,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e8ecf1",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
}


@contextmanager
def style() -> Iterator[None]:
    """Make and save figures inside this block."""
    installed = set(fontManager.get_font_names())
    settings: dict[Any, Any] = _STYLE | {"font.family": [font for font in FONTS if font in installed]}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def saved(figure: Figure, image_format: str = "png") -> bytes:
    stream = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if image_format == "png" else {}
    figure.savefig(stream, format=image_format, **options)
    return stream.getvalue()
