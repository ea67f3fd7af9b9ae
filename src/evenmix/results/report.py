"""Writing the results of a run or an evaluation: figures, suspects.csv, report.html and metrics.json."""

import time
from pathlib import Path

import numpy as np

from evenmix.console import console
from evenmix.data.split import ENOUGH_TEST_GROUPS
from evenmix.data.stratify import Split
from evenmix.files import write_bytes
from evenmix.results import galleries
from evenmix.results.audit import audit_values
from evenmix.results.decision import in_words
from evenmix.results.figures import draw_figures
from evenmix.results.findings import Findings, weakest_classes
from evenmix.results.metrics import WANTED_RECALL, confusion, tradeoff
from evenmix.results.pages import data_address, render_page
from evenmix.results.predictions import write_suspects
from evenmix.results.summary import headlines, score_notes, show_scores
from evenmix.run_folder import File, write_metrics

UNTESTED = (
    "The model is trained, but has no accuracy and no balanced accuracy yet: only pictures drawn at random give "
    "scores, and none of those is left to test on. Label more with evenmix label."
)


def write_results(folder: Path, findings: Findings, split: Split | None, started: float) -> None:
    """`split` is None for an evaluation and for cross-validation. `started` is when the command began."""
    findings.metrics["seconds"] = time.time() - started
    is_tested = len(findings.test.indices) > 0
    (write_report if is_tested else _write_untested)(folder, findings, split)
    write_metrics(folder, findings.metrics | {"seconds": time.time() - started})
    if is_tested:
        show_scores(findings.metrics, _decision_words(findings))
    else:
        console.print(UNTESTED, style="yellow")


def _write_untested(folder: Path, findings: Findings, split: Split | None) -> None:
    if findings.out_of_fold is not None:
        write_suspects(folder / File.SUSPECTS, findings.pictures, findings.out_of_fold, split)
    values = audit_values(findings.pictures, findings.metrics["counts"], findings.metrics["group_counts"])
    render_page("untested.html", folder / File.REPORT, reason=UNTESTED, **values)


def write_report(folder: Path, findings: Findings, split: Split | None) -> None:
    pictures, test, scores = findings.pictures, findings.test, findings.metrics["test"]
    figures = draw_figures(findings, split.train if split else np.arange(len(pictures)))
    chart = figures.pop("confusion.svg")
    (folder / File.FIGURES / "mistakes.png").unlink(missing_ok=True)  # an earlier evaluation's
    for name, content in figures.items():
        write_bytes(folder / File.FIGURES / name, content)
    if findings.out_of_fold is not None:
        write_suspects(folder / File.SUSPECTS, pictures, findings.out_of_fold, split)

    counts = findings.metrics["counts"]
    if findings.metrics.get("folds"):  # no fixed part is held out
        counts = {part: counts[part] for part in ("train", "balanced")}
    labels = pictures.labels[test.indices]
    rows = weakest_classes(scores["per_class"])
    render_page(
        "report.html",
        folder / File.REPORT,
        metrics=findings.metrics,
        scores=scores,
        headlines=headlines(findings.metrics),
        notes=score_notes(findings.metrics),
        rows=rows,
        decision=findings.metrics.get("decision"),
        decision_words=_decision_words(findings),
        enough_to_judge=ENOUGH_TEST_GROUPS,
        wanted_recall=WANTED_RECALL,
        tradeoffs={
            name: tradeoff(labels == index, test.probabilities[:, index])
            for index, name in enumerate(pictures.classes)
            if name in rows and rows[name]["count"]
        },
        confusion=confusion(labels, test.probabilities),
        confusion_chart=data_address(chart, "svg+xml"),
        curves=data_address(figures["curves.png"], "png") if "curves.png" in figures else None,
        mistakes=galleries.mistake_cards(findings),
        suspects=galleries.suspect_cards(findings),
        attention=galleries.attention_cards(findings),
        mixed=galleries.mixed_cards(findings),
        **audit_values(pictures, counts, findings.metrics["group_counts"]),
    )


def _decision_words(findings: Findings) -> list[str]:
    return in_words(decision) if (decision := findings.metrics.get("decision")) else []
