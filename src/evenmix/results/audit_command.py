"""`evenmix audit`: the findings on the terminal, as JSON, and as a page that shows the pictures."""

import logging
from pathlib import Path

from evenmix.data.options import DataOptions
from evenmix.data.pictures import inspect_pictures
from evenmix.places import check_output, new_output_folder
from evenmix.results.report import write_audit_page
from evenmix.results.summary import show_audit
from evenmix.storage import write_json

logger = logging.getLogger(__name__)


def audit_command(options: DataOptions, output: Path | None) -> None:
    output = output or new_output_folder("audit-") / "audit.json"
    page = output.parent / f"{output.stem}.html"
    check_output(output, ".json")
    check_output(page, ".html")
    pictures = inspect_pictures(options)
    show_audit(pictures)
    write_json(output, pictures.audit.to_json())
    write_audit_page(page, pictures)
    logger.info(f"\nThe pictures are in {page}, and the full lists in {output}")
