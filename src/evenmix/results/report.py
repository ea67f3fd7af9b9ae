"""The figures, report.html and suspects.csv of a run or evaluation, and the page of an audit."""

from pathlib import Path
from typing import Any

import numpy as np

from evenmix.data.dealing import Split
from evenmix.data.pictures import PictureSet
from evenmix.data.split import ENOUGH_TEST_GROUPS
from evenmix.results import galleries
from evenmix.results.findings import Findings
from evenmix.results.pages import data_address, render_page
from evenmix.results.selection import confusion, smallest_classes, weakest_classes
from evenmix.results.summary import Counts
from evenmix.results.suspects import write_suspects
from evenmix.results.tradeoffs import WANTED_RECALL, tradeoff
from evenmix.results.verdicts import audit_notes, headlines, score_notes
from evenmix.storage import write_bytes


def write_results(folder: Path, findings: Findings, split: Split | None) -> None:
    """`split` is None for an evaluation and for cross-validation."""
    from evenmix.results.figures import draw_figures  # an audit need not wait for matplotlib

    pictures, test, scores = findings.pictures, findings.test, findings.metrics["test"]
    figures = draw_figures(findings, split.train if split else np.arange(len(pictures)))
    for name, content in figures.items():
        write_bytes(folder / "figures" / f"{name}.png", content)
    if findings.out_of_fold is not None:
        write_suspects(folder / "suspects.csv", pictures, findings.out_of_fold, split)

    labels = pictures.labels[test.indices]
    rows = weakest_classes(scores["per_class"])
    render_page(
        "report.html",
        folder / "report.html",
        metrics=findings.metrics,
        scores=scores,
        headlines=headlines(findings.metrics),
        notes=score_notes(findings.metrics),
        rows=rows,
        enough_to_judge=ENOUGH_TEST_GROUPS,
        wanted_recall=WANTED_RECALL,
        tradeoffs={
            name: tradeoff(labels == index, test.probabilities[:, index])
            for index, name in enumerate(pictures.classes)
            if name in rows and rows[name]["count"]
        },
        confusion=confusion(labels, test.probabilities),
        curves=data_address(figures["curves"], "png") if "curves" in figures else None,
        mistakes=galleries.mistake_cards(findings),
        suspects=galleries.suspect_cards(findings),
        attention=galleries.attention_cards(findings),
        mixed=galleries.mixed_cards(findings),
        **_audit_values(pictures, findings.metrics["counts"], findings.metrics["group_counts"]),
    )


def write_audit_page(path: Path, pictures: PictureSet) -> None:
    audit = pictures.audit
    values = _audit_values(pictures, {"pictures": audit.class_counts}, {"pictures": audit.group_counts})
    render_page("audit.html", path, **values)


def _audit_values(pictures: PictureSet, counts: Counts, groups: Counts) -> dict[str, Any]:
    """What data.html needs."""

    def least_like_first(members: list[int]) -> int:
        """The copy to show beside the first: one under another label, or else with other bytes."""
        first, *others = members
        labels, digests = pictures.labels, pictures.digests
        return max(
            others, key=lambda other: (labels[other] != labels[first], digests[other] != digests[first])
        )

    return {
        "least_like_first": least_like_first,
        "classes": pictures.classes,
        "audit": pictures.audit,
        "audit_notes": audit_notes(pictures.audit, counts.get("train")),
        "pixels": pictures.pixels,
        "counts": counts,
        "group_counts": groups,
        "counted_classes": smallest_classes(next(iter(counts.values()))),
    }
