"""`evenmix label --next`: the page's choice as a table, for those who label elsewhere."""

import logging
import sys
from pathlib import Path

from evenmix.console import counted
from evenmix.data.sources.added_labels import AddedLabels
from evenmix.data.sources.listed_picks import remember_picks
from evenmix.data.sources.reading import CHOSEN, RANDOM, SKIPPED
from evenmix.data.sources.strays import is_unlabelled
from evenmix.errors import EvenmixError
from evenmix.files import stream_csv, write_csv
from evenmix.labelling.request import Request
from evenmix.labelling.session import Session
from evenmix.labelling.table import HEADER, Mark
from evenmix.run_folder import check_output

logger = logging.getLogger(__name__)

MAX_LISTED = 5000


def list_next(request: Request, count: int, output: Path | None) -> None:
    """The labels that were filled into an earlier `output` go to the table first."""
    if not 0 <= count <= MAX_LISTED:
        raise EvenmixError(f"--next is {count}. Give a number from 0 to {MAX_LISTED:,}.")
    earlier = None
    if output and (output := output.resolve()) == request.table:
        raise EvenmixError(f"{output} is the table of labels. Choose another --output.")
    if output and output.suffix.lower() == ".csv" and output.is_file():
        earlier = (
            AddedLabels.read(output, request.data)
            if b"guess" in output.read_bytes().replace(b"\0", b"")[:1024]
            else None
        )
    if output and not (earlier and earlier.table.is_own_output):
        check_output(output, ".csv")
    session = Session(request)
    if earlier:
        _take_in(session, earlier)
    cards, is_reserved = session.next_cards(count), session.state().is_reserved
    start = output.parent if output else request.table.parent
    rows = [
        [session.table.path_of(picture, start), "", RANDOM if is_reserved[picture] else CHOSEN, guess or ""]
        for picture, guess in cards
    ]
    for beside in {start, request.table.parent}:  # the paths may come back as listed, or as from the table
        remember_picks(
            request.table,
            {
                session.table.path_of(card.picture, beside): row[2]
                for card, row in zip(cards, rows, strict=True)
            },
        )
    if output:
        write_csv(output, [*HEADER, "guess"], rows)
        logger.info(
            f"{counted(len(rows), 'picture')} to label are in {output}. Fill in its column label, or "
            "write unsure, and run this "
            f"command again: it moves them to {request.table}."
        )
    else:
        stream_csv(sys.stdout, [*HEADER, "guess"], rows)


def _take_in(session: Session, filled: AddedLabels) -> None:
    with session.table.current() as marks:
        changes, classes = {}, session.state().classes
        for picture, label, row in zip(
            filled.match(session.table.files), filled.labels, filled.table.rows, strict=True
        ):
            old = marks.get(-1 if picture is None else picture, Mark("", ""))
            if label and (picture is None or old.label not in ("", label)):
                reason = (
                    "is not in the data" if picture is None else f"is {old.label} in {session.table.path}"
                )
                raise EvenmixError(
                    f"{row.name}, in row {row.line} of {filled.path}, {reason}. Correct that, or delete the row."
                )
            new = Mark(label or old.label, row.picked or old.picked)
            if is_unlabelled(label, classes):
                new = Mark(old.label, old.picked if old.label else SKIPPED)
            if picture is not None and new != old and (new.label or new.picked == SKIPPED):
                changes[picture] = new
        if changes:
            session.table.save(changes)
            logger.info(f"{counted(len(changes), 'label')} went from {filled.path} to {session.table.path}.")
