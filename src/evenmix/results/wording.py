"""Numbers and names as the terminal, the figures and the pages all write them."""

from collections.abc import Sequence

MISSING = "–"


def percent(fraction: float | None, digits: int = 1) -> str:
    return MISSING if fraction is None else f"{fraction:.{digits}%}"


def percent_range(interval: Sequence[float] | None, digits: int = 1) -> str:
    return MISSING if interval is None else " to ".join(percent(end, digits) for end in interval)


def counted(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def with_groups(pictures: int, groups: int | None) -> str:
    """`40 (6)` for 40 pictures in 6 groups."""
    return f"{pictures:,}" if groups in (None, pictures) else f"{pictures:,} ({groups:,})"


def printable(name: str) -> str:
    """Control characters spelled out, so that a name can neither break a line nor drive a terminal."""
    return "".join(
        ascii(letter)[1:-1]
        if letter < " " or "\x7f" <= letter <= "\x9f" or "\ud800" <= letter <= "\udfff"
        else letter
        for letter in name
    )


def shortened(name: str, length: int = 32) -> str:
    """Cut from the middle: long names tend to differ at their ends."""
    name = printable(name)
    return name if len(name) <= length else f"{name[: length // 2]}…{name[-((length - 1) // 2) :]}"


def listed(names: Sequence[str], limit: int = 10) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    *first, last = [*names[:limit], f"{len(names) - limit:,} more"] if len(names) > limit else names
    return printable(f"{', '.join(first)} and {last}" if first else last)
