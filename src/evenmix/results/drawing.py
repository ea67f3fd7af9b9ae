"""What all matplotlib figures share: the look, and text that stays text in any script."""

import io
import string
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.ft2font import FT2Font

from evenmix.results.wording import printable, shortened

BLUE, ORANGE, GREY, INK = "#2563a8", "#d9711c", "#a9b4c2", "#1d2733"
BUNDLED_FONT = "DejaVu Sans"

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # or a name with two dollar signs is a formula
    "text.usetex": False,
    "text.color": INK,
    "axes.labelcolor": INK,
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
def style(names: Iterable[str] = ()) -> Iterator[Callable[[str], str]]:
    """Make and save figures inside this block. It yields a function that makes one of `names` drawable.

    Installed fonts supply the letters that matplotlib's own lacks. One that no font has is written as
    its code point, since names made of empty boxes could not be told apart.
    """
    families, missing = _fonts_for(set(printable("".join(names))) - set(string.printable))
    code_points = {ord(letter): f"<{ord(letter):04X}>" for letter in missing}
    with matplotlib.rc_context({**_STYLE, "font.family": families}):
        yield lambda name: shortened(name.translate(code_points))


def png_bytes(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", pil_kwargs={"compress_level": 3})
    return stream.getvalue()


def _fonts_for(letters: set[str]) -> tuple[list[str], set[str]]:
    """Font families that between them have these letters, and the letters that none has."""
    families = [BUNDLED_FONT]
    upright = [font for font in fontManager.ttflist if (font.style, font.weight) == ("normal", 400)]
    upright.sort(key=lambda font: (font.name != BUNDLED_FONT, "Sans" not in font.name, font.name))
    for font in upright:
        if not letters:
            break
        if "lastresort" in font.name.replace(" ", "").lower():  # it has a box for every letter
            continue
        try:
            face = FT2Font(font.fname)
        except (OSError, RuntimeError):  # matplotlib's list outlives a font that is uninstalled
            continue
        if found := {letter for letter in letters if face.get_char_index(ord(letter))}:
            families.append(font.name)
            letters = letters - found
    return families, letters
