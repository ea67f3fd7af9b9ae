"""What the user reads: numbers and names in words, the log, and progress bars."""

import json
import logging
import re
import shlex
from collections.abc import Sequence
from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, Task, TextColumn, TimeRemainingColumn

MISSING = "–"

# Markup is off because file and class names may hold brackets. A notebook gets ordinary text too: rich's
# own mode there makes a block of every print, and has no bars without ipywidgets.
_console = partial(Console, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False)
console, error_console = _console(), _console(stderr=True)
_latest: list[Progress] = []


def progress_bar(passing: bool = False) -> Progress:
    """A bar with the time left. It draws on standard error, which keeps piped results clean.

    A `passing` bar vanishes when its work is done, and so is drawn on a terminal alone.
    """
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=error_console,
        refresh_per_second=2,
        redirect_stdout=False,
        transient=passing,
        disable=passing and not error_console.is_terminal,
    )
    _latest[:] = [bar]
    return bar


def latest_task() -> Task | None:
    """What the newest bar shows, for a page to show too."""
    return next((task for bar in _latest for task in bar.tasks), None)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        lines = map(printable, record.getMessage().split("\n"))
        error_console.print("\n".join(lines), style="yellow" if record.levelno > logging.INFO else None)


_PRINTER = _Printer(logging.INFO)


def show_log() -> None:
    """Print what evenmix logs on standard error, above any progress bar. A second call changes nothing."""
    logger = logging.getLogger("evenmix")
    logger.setLevel(logging.INFO)
    logger.addHandler(_PRINTER)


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


def public_form(url: str) -> str:
    """The URL without the password or signature that it may carry."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


def without_secrets(text: str) -> str:
    return re.sub(r"(?i)https?://[^\s'\"]+", lambda url: public_form(url[0]), text)


def shell_word(text: str) -> str:
    """In double quotes where those are safe, since every system's shell reads them."""
    if re.fullmatch(r"[\w=./:,+@-]+", text):
        return text
    return shlex.quote(text) if re.search(r'["$`!]|\\\\|\\$', text) else f'"{text}"'


def as_typed(value: Any) -> str:
    """A value as it is written in an override, with one spelling for equal numbers."""
    if isinstance(value, list):
        return f"[{','.join(map(as_typed, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{as_typed(item)}' for key, item in sorted(value.items()))}}}"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def typed_settings(section: str, options: object, usual: object) -> list[str]:
    """The words of a command that sets what differs from the `usual` options."""
    changed = {key: value for key, value in vars(options).items() if value != getattr(usual, key)}
    return [
        shell_word(without_secrets(f"{section}.{key}={as_typed(value)}")) for key, value in changed.items()
    ]
