"""The tables that commands show in the terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table

from evenmix.results.selection import smallest_classes, weakest_classes
from evenmix.results.verdicts import audit_notes, score_notes
from evenmix.results.wording import counted, listed, percent, percent_range, printable, shortened
from evenmix.terminal import console

if TYPE_CHECKING:
    from evenmix.data.pictures import PictureSet

MAX_EXAMPLES = 5  # of each kind of trouble


def show_counts(counts: Mapping[str, Mapping[str, int]]) -> None:
    """Pictures per class in each part: `counts` is part → class → pictures."""
    first = next(iter(counts.values()))
    table = _table(list(counts))
    shown = smallest_classes(first)
    for name in shown:
        table.add_row(shortened(name), *(f"{part.get(name, 0):,}" for part in counts.values()))
    table.add_section()
    table.add_row("total", *(f"{sum(part.values()):,}" for part in counts.values()), style="bold")
    _print(table)
    if len(shown) < len(first):
        console.print(f"These are the {len(shown)} smallest of {len(first):,} classes; the total is of all.")


def show_scores(scores: Mapping[str, Any]) -> None:
    """Recall per class, then the headline figures, from the result of `metrics.score`."""
    table = _table(["pictures", "recall", "95% interval"])
    shown = weakest_classes(scores["per_class"])
    for name, row in shown.items():
        recall, interval = percent(row["recall"]), percent_range(row["recall_interval"], 0)
        table.add_row(shortened(name), f"{row['count']:,}", recall, interval)
    _print(table)
    if len(shown) < len(scores["per_class"]):
        console.print(
            f"These are the {len(shown)} of {len(scores['per_class']):,} classes with the lowest recall."
        )
    for key in ("accuracy", "balanced_accuracy"):
        console.print(
            f"{key.replace('_', ' ').capitalize():<18}{percent(scores[key]):>6}", style="bold", end=""
        )
        console.print(f"  (95% interval {percent_range(scores[f'{key}_interval'])})")
    console.print(
        f"Always guessing the largest class gets {percent(scores['majority_accuracy'])} "
        f"of these {counted(scores['pictures'], 'picture')} right."
    )
    for note in score_notes(scores):
        console.print(note, style="yellow")


def show_audit(pictures: "PictureSet") -> None:
    audit = pictures.audit
    show_counts({"pictures": audit.class_counts})
    for note in audit_notes(audit):
        console.print(note)

    def described(sets: list[list[int]]) -> list[str]:
        return [listed([f"{audit.names[i]} ({audit.labels[i]})" for i in members], 3) for members in sets]

    for title, lines in {
        "Unreadable files": [f"{name}: {reason}" for name, reason in audit.unreadable],
        "One picture under different labels": described(audit.label_conflicts),
        "Identical files": described(audit.exact_duplicates),
        "Near duplicates": described(audit.near_duplicates),
    }.items():
        if lines:
            console.print(f"\n{title}", style="bold")
        for line in lines[:MAX_EXAMPLES]:
            console.print(f"  {printable(line)}")
        if len(lines) > MAX_EXAMPLES:
            console.print(f"  and {len(lines) - MAX_EXAMPLES:,} more")


def _table(headings: Sequence[str]) -> Table:
    table = Table("class", box=box.HORIZONTALS, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _print(table: Table) -> None:
    console.print("", table, "")
