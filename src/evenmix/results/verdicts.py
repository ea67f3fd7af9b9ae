"""What the scores and the audit mean, in the sentences that the terminal and the pages share."""

from collections.abc import Mapping
from typing import Any

from evenmix.data.audit import Audit, imbalance
from evenmix.data.split import ENOUGH_TEST_GROUPS
from evenmix.results.wording import counted, listed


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
    if scores["balanced_accuracy"] is None:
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
        notes.append(f"No test {which}, so left out of the balanced accuracy: {listed(absent)}.")
    return notes


def audit_notes(audit: Audit, training: Mapping[str, int] | None = None) -> list[str]:
    """`training` has the pictures per class of a run's training part."""
    notes = [f"{audit.obstacle}, so a run would stop."] if audit.obstacle else []
    if len(set(audit.labels)) > 1:
        where = "In training, the" if training else "Outside the test part, the" if audit.held_out else "The"
        ratio = imbalance(training) if training else audit.imbalance
        notes.append(f"{where} largest class is {ratio:,.1f} times the size of the smallest.")
    troubles = [
        counted(len(found), singular, plural)
        for found, singular, plural in (
            (audit.unreadable, "unreadable file", "unreadable files"),
            (audit.exact_duplicates, "set of identical files", "sets of identical files"),
            (audit.near_duplicates, "set of near duplicates", "sets of near duplicates"),
            (audit.label_conflicts, "picture under different labels", "pictures under different labels"),
        )
        if found
    ]
    notes.append(f"Found {listed(troubles)}." if troubles else "No unreadable files and no duplicates.")
    notes += audit.group_notes
    if small := [f"{name} ({audit.group_counts.get(name, 0)})" for name in audit.small_classes]:
        in_groups = "" if audit.group_counts.items() <= audit.class_counts.items() else ", counted in groups"
        notes.append(f"Too small to test{in_groups}: {listed(small)}.")
    return notes
