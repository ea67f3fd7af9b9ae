"""What the names of files, folders and cells mean."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from evenmix.data.sources.scan import picture_stem
from evenmix.errors import EvenmixError

# A folder that is no class.
HOLDER = re.compile(r"(?:jpeg)?images?|imgs?|pictures|photos|data", re.IGNORECASE)
_PART = re.compile(
    r"(?:(?:seg|\d+|img|images?|data)[ _-]?)?"
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation|ate)?)?|dev)|(?P<test>test(?:ing)?|holdout))"
    r"(?:[ _-]?(?:set|data(?:set)?|images?|imgs?|labels|split|dir|\d{1,4}))?",
    re.IGNORECASE,
)
# What several pictures may be of. A subject's number is its own; recordings are often counted anew in each part.
SUBJECT = "patient|subject|participant|person|individual|animal|lesion|specimen|serial"
UNIT = f"{SUBJECT}|slide|case|study|exam|visit|session|clip|video|vid|sequence|seq|burst"
NUMBERED_UNIT = re.compile(rf"(?:.*[ _-])?(?:{UNIT})[ _-]?\d+", re.IGNORECASE)
_COPY_MARK = re.compile(r"(?:[ _-]+copy(?: \d+)?|(?<=\d) ?\(\d+\)|(?<=copy) \(\d+\))+$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*[^\s._(-])[\s._(-]+\d+\)?|(.*[^\d\s._(-])\d+|\d+[\s._-]+(\D+)")
# What cameras and programs call a file, and dates: these say nothing about its class.
_NO_LABEL = re.compile(
    r"(?:_?(?:img|mg|dsc[fn]?|pxl|dji|gopr|mvimg|pict?|image[ns]?|photo|foto|picture|frame|scan|file|download"
    r"|untitled|screen ?shot|whatsapp image)(?:[\W_]*\d.*|_e)?|.*\d{6}.*|.*\d{4}-\d\d-\d\d.*)",
    re.IGNORECASE,
)


def clean(text: str) -> str:
    """One spelling of accents (macOS stores them decomposed), with bytes that are no text made printable."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).encode(errors="backslashreplace").decode()


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def spelling(label: str) -> str:
    """What the ways of writing one label share. In labels as short as `Aa`, the case is the meaning."""
    return folded(label) if len(label) > 2 else label


def plain(text: str) -> str:
    """A heading or a folder's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", clean(text).casefold())


def part_named(name: str) -> str | None:
    """`train`, `val` or `test` for names such as `Training`, `valid` and `test_images`."""
    match = _PART.fullmatch(folded(name).rstrip("."))
    return match.lastgroup if match else None


def label_in_name(file_name: str) -> str | None:
    """The label of `rain12.jpg`, `cat.0.jpg`, `great_pyrenees_173.jpg`, `salad (1).jpg` or `12_cat.jpg`."""
    match = _NUMBERED.fullmatch(_COPY_MARK.sub("", picture_stem(clean(file_name))))
    if not match:
        return None
    label = match[1] or match[2] or match[3]
    return None if _NO_LABEL.fullmatch(label) or part_named(label) in ("val", "test") else label


def merely_numbered(names: Iterable[str]) -> bool:
    """Whether several names differ in their digits alone, as `batch1` and `batch2` do."""
    distinct = set(names)
    return len({re.sub(r"\d+", "0", name) for name in distinct}) == 1 < len(distinct)


def extract(key: str, expression: str, texts: list[str]) -> list[str | None]:
    """The first group of the user's expression in each text, or its whole match if it has no group."""
    try:
        pattern = re.compile(clean(expression))
    except re.error as error:
        raise EvenmixError(f"{key}={expression} is not a regular expression: {error}.") from error
    group = min(pattern.groups, 1)
    found = [(match[group] or None) if (match := pattern.search(clean(text))) else None for text in texts]
    if not set(found) - {None, expression}:  # a plain word, such as a mistyped heading, tells none apart
        raise EvenmixError(
            f"{key}={expression} picks nothing out. "
            f"Write a regular expression for names like {min(texts, default='cat_1.jpg')}."
        )
    return found


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map `Red  Fox` to a more common `red fox`."""
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        usual.setdefault(spelling(label), label)
    return {label: usual[spelling(label)] for label in counts if usual[spelling(label)] != label}
