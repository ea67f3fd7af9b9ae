"""What the user sees while a command runs."""

import logging
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from evenmix.results.wording import printable

# Markup is off because file and class names may hold brackets. A notebook gets ordinary text too: rich's
# own mode there makes a block of every print, and has no bars without ipywidgets.
_console = partial(Console, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False)
console, error_console = _console(), _console(stderr=True)


def progress_bar(passing: bool = False) -> Progress:
    """A bar with the time left. It draws on standard error, which keeps piped results clean.

    A `passing` bar vanishes when its work is done, and so is drawn on a terminal alone.
    """
    return Progress(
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
