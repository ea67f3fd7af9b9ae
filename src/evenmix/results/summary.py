"""Counts and scores on the terminal, and the sentences on them that the pages share."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from evenmix.console import (
    console,
    counted,
    listed,
    percent,
    percent_range,
    printable,
    shortened,
    with_groups,
)
from evenmix.data.pictures import PictureSet
from evenmix.data.split import ENOUGH_TEST_GROUPS
from evenmix.results.findings import smallest_classes, weakest_classes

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


def show_scores(metrics: Mapping[str, Any], decision_words: Sequence[str] = ()) -> None:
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
        if scores.get("unfamiliar"):
            console.print(
                f"{percent(scores['unfamiliar'])} of them are answered `unfamiliar`, and scored by their "
                "likeliest class."
            )
    if decision := metrics.get("decision"):
        console.print("\n".join(decision_words), style="bold")
    for note in score_notes(metrics) + (decision["notes"] if decision else []):
        console.print(printable(note), style="yellow")


def show_audit(pictures: PictureSet) -> None:
    audit = pictures.audit
    if audit.class_counts:
        show_counts({"pictures": audit.class_counts}, {"pictures": audit.group_counts})
    for note in audit.notes() + audit.caveats:
        console.print(printable(note))

    for title, lines in audit.examples().items():
        if lines:
            console.print(f"\n{title}", style="bold")
        for line in lines[:MAX_EXAMPLES]:
            console.print(f"  {printable(line)}")
        if len(lines) > MAX_EXAMPLES:
            console.print(f"  and {len(lines) - MAX_EXAMPLES:,} more")


def headlines(metrics: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """The scores to give, the truest first, each under a title if there are two."""
    test, unseen = metrics["test"], metrics["test_unseen"]
    if unseen is None:
        return [("", test)]
    return [
        (f"On the {counted(unseen['pictures'], 'test picture')} with no look-alike in training", unseen),
        (
            f"On all {test['pictures']:,}, of which {metrics['test_seen']:,} look like a training picture",
            test,
        ),
    ]


def score_notes(metrics: Mapping[str, Any]) -> list[str]:
    """What to know before quoting the first of the `headlines`."""
    scores = metrics["test_unseen"] or metrics["test"]
    rows = scores["per_class"]
    absent = [name for name, row in rows.items() if not row["count"]]
    few = [
        f"{name} ({row['groups']})" for name, row in rows.items() if 0 < row["groups"] < ENOUGH_TEST_GROUPS
    ]
    missed = [name for name, row in rows.items() if row["recall"] == 0]
    notes = list(metrics["caveats"])
    if metrics["test_seen"] == metrics["test"]["pictures"]:
        notes.append(
            "Every test picture has a copy or a look-alike in training, so the score says nothing of new things."
        )
    if metrics.get("only_random") and absent:
        notes.append(
            "There is no balanced accuracy until the pictures drawn at random cover every class. Label more of them."
        )
    elif scores["balanced_accuracy"] is None:
        notes.append("Only one class was tested, so there is no balanced accuracy.")
    elif scores["balanced_accuracy_interval"][0] <= 1 / (len(rows) - len(absent)):
        notes.append("These test pictures do not show that the model does better than guessing.")
    if few:
        unit = "pictures" if scores["groups"] == scores["pictures"] else "groups"
        notes.append(f"Too few test {unit} to judge (under {ENOUGH_TEST_GROUPS}): {listed(few)}.")
    if missed:
        notes.append(f"Never recognised: {listed(missed)}.")
    if absent:
        which = "pictures without a look-alike" if metrics["test_unseen"] else "pictures"
        consequence = ", so left out of the balanced accuracy" * (scores["balanced_accuracy"] is not None)
        notes.append(f"No test {which}{consequence}: {listed(absent)}.")
    return notes


def _table(headings: Sequence[str]) -> Table:
    table = Table("class", box=box.HORIZONTALS, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _print(table: Table) -> None:
    console.print("", table, "")
