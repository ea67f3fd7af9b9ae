"""`evenmix label --next`: the page's choice as a table, for those who label elsewhere."""

import logging
from pathlib import Path

from evenmix.console import counted
from evenmix.data.sources.added_labels import AddedLabels
from evenmix.data.sources.listed_picks import remember_picks
from evenmix.data.sources.reading import CHOSEN, RANDOM, SKIPPED
from evenmix.errors import EvenmixError
from evenmix.files import print_csv, write_csv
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
    if not count:
        return
    cards, is_reserved = session.next_cards(count), session.state().is_reserved

    def rows_from(start: Path) -> list[list[str]]:
        return [
            [
                session.table.path_of(picture, start),
                "",
                RANDOM if is_reserved[picture] else CHOSEN,
                guess or "",
            ]
            for picture, guess in cards
        ]

    rows = rows_from(output.parent if output else request.table.parent)
    # The paths may come back as they were listed, or as from the table's folder.
    remember_picks(request.table, {path: pick for path, _, pick, _ in rows + rows_from(request.table.parent)})
    if not output:
        print_csv([*HEADER, "guess"], rows)
    else:
        write_csv(output, [*HEADER, "guess"], rows)
        logger.info(
            f"{counted(len(rows), 'picture')} to label are in {output}. Fill in its column label, or write unsure. "
            f"Then run this command again: it moves them to {request.table}."
        )


def _take_in(session: Session, filled: AddedLabels) -> None:
    with session.table.current() as marks:
        changes = {}
        for picture, label, written, row in zip(
            filled.match(session.table.files),
            filled.labels,
            filled.as_written,
            filled.table.rows,
            strict=True,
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
            if written and not label:
                new = Mark(old.label, old.picked if old.label else SKIPPED)
            if picture is not None and new != old and (new.label or new.picked == SKIPPED):
                changes[picture] = new
        if changes:
            session.table.save(changes)
            logger.info(f"{counted(len(changes), 'label')} went from {filled.path} to {session.table.path}.")
