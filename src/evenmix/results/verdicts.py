"""What the scores and the audit mean, in the sentences that the terminal and the pages share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from evenmix.results.wording import counted, listed

if TYPE_CHECKING:
    from evenmix.data.audit import Audit

# Even ten right out of ten only show, with 95% confidence, that recall is above 69%.
ENOUGH_TO_JUDGE = 10


def score_notes(scores: Mapping[str, Any]) -> list[str]:
    """What to know before quoting the result of `metrics.score`."""
    rows = scores["per_class"]
    absent = [name for name, row in rows.items() if not row["count"]]
    few = [f"{name} ({row['count']})" for name, row in rows.items() if 0 < row["count"] < ENOUGH_TO_JUDGE]
    missed = [name for name, row in rows.items() if row["recall"] == 0]
    notes = []
    if scores["balanced_accuracy_interval"][0] <= 1 / (len(rows) - len(absent)) < 1:
        notes.append("These test pictures do not show that the model does better than guessing.")
    if few:
        notes.append(f"Too few test pictures to judge (under {ENOUGH_TO_JUDGE}): {listed(few)}.")
    if missed:
        notes.append(f"Never recognised: {listed(missed)}.")
    if absent:
        notes.append(f"No test pictures, so left out of the balanced accuracy: {listed(absent)}.")
    return notes


def audit_notes(audit: "Audit") -> list[str]:
    counts = audit.class_counts
    notes = [f"{audit.obstacle}, so a run would stop."] if audit.obstacle else []
    if len(counts) - len(audit.unreadable_classes) > 1:
        notes.append(f"The largest class is {audit.imbalance:,.1f} times the size of the smallest.")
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
    if audit.scene_warning:
        notes.append(audit.scene_warning)
    if small := [f"{name} ({counts[name]})" for name in audit.small_classes]:
        notes.append(f"Too small to test: {listed(small)}.")
    return notes
