"""`evenmix audit`: the findings on the terminal, as JSON, and as a page that shows the pictures."""

import logging
from pathlib import Path
from typing import Any

from evenmix import formats
from evenmix.data.options import DataOptions
from evenmix.data.pictures import PictureSet, inspect_pictures
from evenmix.data.sources.gather import gather
from evenmix.results.findings import smallest_classes
from evenmix.results.pages import render_page
from evenmix.results.summary import Counts, show_audit
from evenmix.run_folder import check_output, new_output_folder, require_ours

logger = logging.getLogger(__name__)


def audit_command(options: DataOptions, output: Path | None) -> None:
    output = output or new_output_folder("audit-") / "audit.json"
    page = output.parent / f"{output.stem}.html"
    check_output(output, ".json")
    check_output(page, ".html")
    require_ours(page, "output")
    pictures = inspect_pictures(gather(options, may_lack_labels=True), options)
    show_audit(pictures)
    formats.FIRST.write(output, pictures.audit.to_json())
    write_audit_page(page, pictures)
    logger.info(f"\nThe pictures are in {page}, and the full lists in {output}")


def write_audit_page(path: Path, pictures: PictureSet) -> None:
    audit = pictures.audit
    values = audit_values(pictures, {"pictures": audit.class_counts}, {"pictures": audit.group_counts})
    render_page("audit.html", path, **values)


def audit_values(pictures: PictureSet, counts: Counts, groups: Counts) -> dict[str, Any]:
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
        "classes": list(filter(None, pictures.classes)),
        "audit": pictures.audit,
        "audit_notes": pictures.audit.notes(counts.get("train")),
        "pixels": pictures.pixels,
        "counts": counts,
        "group_counts": groups,
        "counted_classes": smallest_classes(next(iter(counts.values()))),
    }
