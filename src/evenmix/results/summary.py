"""The tables that commands show in the terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table

from evenmix.results.selection import smallest_classes, weakest_classes
from evenmix.results.verdicts import audit_notes, headlines, score_notes
from evenmix.results.wording import counted, listed, percent, percent_range, printable, shortened, with_groups
from evenmix.terminal import console

if TYPE_CHECKING:
    from evenmix.data.pictures import PictureSet

MAX_EXAMPLES = 5  # of each kind of trouble

Counts = Mapping[str, Mapping[str, int]]  # part → class → how many


def show_counts(counts: Counts, groups: Counts) -> None:
    """Pictures and groups per class in each part."""
    first = next(iter(counts.values()))
    table = _table(list(counts))
    shown = smallest_classes(first)
    for name in shown:
        cells = (with_groups(counts[part].get(name, 0), groups.get(part, {}).get(name)) for part in counts)
        table.add_row(shortened(name), *cells)
    table.add_section()
    table.add_row("total", *(f"{sum(part.values()):,}" for part in counts.values()), style="bold")
    _print(table)
    if len(shown) < len(first):
        console.print(f"These are the {len(shown)} smallest of {len(first):,} classes; the total is of all.")
    if any(groups[part].items() - counts[part].items() for part in groups):
        console.print("In brackets: the groups of related pictures that these form.")


def show_scores(metrics: Mapping[str, Any]) -> None:
    """Recall per class, then the headline figures, from the content of metrics.json."""
    titled = headlines(metrics)
    scores, table = titled[0][1], _table(["pictures", "recall", "95% interval"])
    shown = weakest_classes(scores["per_class"])
    for name, row in shown.items():
        recall, interval = percent(row["recall"]), percent_range(row["recall_interval"], 0)
        table.add_row(shortened(name), with_groups(row["count"], row["groups"]), recall, interval)
    _print(table)
    if len(shown) < len(scores["per_class"]):
        console.print(
            f"These are the {len(shown)} of {len(scores['per_class']):,} classes with the lowest recall."
        )
    for title, scores in titled:
        if title:
            console.print(f"{title}:")
        for key in ("accuracy", "balanced_accuracy"):
            if scores[key] is not None:
                name = key.replace("_", " ").capitalize()
                console.print(f"{name:<18}{percent(scores[key]):>6}", style="bold", end="")
                console.print(f"  (95% interval {percent_range(scores[f'{key}_interval'])})")
        console.print(
            f"Always guessing the largest class gets {percent(scores['majority_accuracy'])} "
            f"of these {counted(scores['pictures'], 'picture')} right."
        )
    for note in score_notes(metrics):
        console.print(printable(note), style="yellow")


def show_audit(pictures: "PictureSet") -> None:
    audit = pictures.audit
    show_counts({"pictures": audit.class_counts}, {"pictures": audit.group_counts})
    for note in audit_notes(audit) + audit.caveats:
        console.print(printable(note))

    def described(sets: list[list[int]]) -> list[str]:
        return [listed([f"{audit.names[i]} ({audit.labels[i]})" for i in members], 3) for members in sets]

    for title, lines in {
        "Unreadable files": [f"{name}: {reason}" for name, reason in audit.unreadable],
        "One picture under different labels": described(audit.label_conflicts),
        "Identical files": described(audit.exact_duplicates),
        "Near duplicates": described(audit.near_duplicates),
        "Groups of related pictures": described(audit.groups),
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
