"""`evenmix compare`: runs in; a table on the terminal, a CSV file, a page and a plot out."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.table import Column, Table

from evenmix.console import MISSING, console, percent, printable
from evenmix.errors import EvenmixError
from evenmix.files import write_bytes, write_csv
from evenmix.results.compare.differences import Comparison, Result, Spread, compare_settings
from evenmix.results.compare.duel import duel
from evenmix.results.compare.plot import comparison_png
from evenmix.results.compare.runs import PART_NAMES, LeftOut, find_run_folders, read_run
from evenmix.results.compare.settings import choose_baseline, group_runs
from evenmix.results.pages import data_address, render_page
from evenmix.run_folder import File, is_finished, is_run, new_output_folder, require_ours

HEADINGS = ("setting", "seeds", "balanced accuracy", "accuracy", "difference (interval)", "verdict")
MAX_PRINTED = 5  # pictures on which two runs differ
FIGURES_WIDTH = 90  # characters that the columns after the first take, unwrapped


def compare_runs(
    places: Sequence[Path], output: Path | None = None, baseline: str | None = None, part: str = "test"
) -> Comparison:
    """Compare the runs in and under `places`, print the table and write `comparison.{csv,html,png}`.

    `baseline` is `key=value`; without it the first setting is the baseline. `part` is `test` or `val`.
    """
    if part not in PART_NAMES:
        raise EvenmixError(f"There is no part called {part} to compare. Choose test or val.")
    folders = find_run_folders(places)
    settings, left_out = group_runs([read_run(folder, part) for folder in folders])
    is_pair = (
        part == "test"
        and len(folders) == 2
        and all(run.state in ("repeat", "not scored") for run in left_out)
    )
    two = duel(*folders) if is_pair and all((one / File.SPLIT_RECORD).exists() for one in folders) else None
    if not settings and not two:
        raise EvenmixError("\n".join(["There is no finished run to compare.", *map(_describe, left_out)]))
    output = _output_folder(places, output)
    for name in (
        File.COMPARISON,
        File.COMPARISON_TABLE,
        File.DIFFERING,
        *[File.COMPARISON_PLOT] * (not (output / File.COMPARISON_TABLE).exists()),
    ):
        require_ours(output / name, "--output")
    comparison = Comparison(part, None, [], [], left_out, two)
    if settings:
        comparison = compare_settings(settings, choose_baseline(settings, baseline), part, left_out, two)
    _print(comparison)
    _write_table(comparison, output / File.COMPARISON_TABLE)
    _write_page(comparison, output)
    (output / File.DIFFERING).unlink(missing_ok=True)  # an earlier comparison's
    if two:
        rows = ([str(case.file), case.label, case.first, case.second] for case in two.differing)
        write_csv(output / File.DIFFERING, ["picture", "true", "first", "second"], rows)
    console.print(f"The table and the plot are in {printable(str(output / File.COMPARISON))}")
    return comparison


def _output_folder(places: Sequence[Path], output: Path | None) -> Path:
    if output is None and len(places) == 1 and not is_run(places[0]):
        return places[0]
    output = output or new_output_folder("compare-")
    for folder in (output.resolve(), *output.resolve().parents):
        if is_finished(folder) and (folder / File.CONFIG).is_file():
            raise EvenmixError(f"{output} is inside the finished run {folder}. Choose another --output.")
    return output


def _cells(row: Result) -> list[str]:
    """The row as the terminal and the page show it, under HEADINGS."""
    difference = MISSING if row.difference is None else f"{100 * row.difference:+z.1f}"
    if row.interval:
        difference += f" ({100 * row.interval[0]:+.1f} to {100 * row.interval[1]:+.1f})"
    seeds = len(row.setting.runs)
    return [
        row.setting.label,
        f"{row.pairs} of {seeds}" if 0 < row.pairs < seeds else str(seeds),
        _with_spread(row.balanced_accuracy),
        _with_spread(row.accuracy),
        difference,
        row.verdict,
    ]


def _with_spread(score: Spread) -> str:
    return percent(score.mean) + ("" if score.deviation is None else f" ± {100 * score.deviation:.1f}")


def _caption(comparison: Comparison) -> str:
    return f"Scores on the {PART_NAMES[comparison.part]} part: mean ± standard deviation over seeds."


def _describe(run: LeftOut) -> str:
    return printable(f"  {run.folder} ({run.state}): {run.reason}")


def _print(comparison: Comparison) -> None:
    if comparison.rows:
        _print_table(comparison)
    for note in comparison.notes:
        console.print(note, soft_wrap=False)
    if comparison.left_out:
        console.print("Left out:", *map(_describe, comparison.left_out), sep="\n")
    if two := comparison.duel:
        console.print("", *map(printable, two.in_words()), sep="\n")
        for case in two.differing[:MAX_PRINTED]:
            console.print(
                printable(f"  {case.name} ({case.label}): first {case.first}, second {case.second}")
            )


def _print_table(comparison: Comparison) -> None:
    labels = [row.setting.label for row in comparison.rows]
    # On a narrow terminal the figures wrap at their spaces before a `key=value` is cut in two.
    room = max(console.width - FIGURES_WIDTH, *map(cell_len, " ".join(labels).split()))
    width = min(max(map(cell_len, [HEADINGS[0], *labels])), room, console.width // 3)
    table = Table(
        Column(HEADINGS[0], overflow="fold", width=width),
        *(Column(heading, overflow="fold") for heading in HEADINGS[1:]),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )
    for row in comparison.rows:
        table.add_row(*_cells(row))
    console.print(_caption(comparison), "", table, "", sep="\n", soft_wrap=False)


def _write_table(comparison: Comparison, path: Path) -> None:
    records: list[dict[str, object]] = [
        {
            "setting": row.setting.label,
            "part": comparison.part,
            "seeds": len(row.setting.runs),
            "balanced_accuracy": row.balanced_accuracy.mean,
            "balanced_accuracy_sd": row.balanced_accuracy.deviation,
            "accuracy": row.accuracy.mean,
            "accuracy_sd": row.accuracy.deviation,
            "pairs": row.pairs,
            "difference": row.difference,
            "low": row.interval and row.interval[0],
            "high": row.interval and row.interval[1],
            "verdict": row.verdict,
            "runs": "; ".join(str(run.folder) for run in row.setting.runs),
        }
        for row in comparison.rows
    ]
    records += [
        {"verdict": f"{run.state}: {run.reason}", "runs": str(run.folder)} for run in comparison.left_out
    ]
    header = list(records[0])
    write_csv(path, header, ([record.get(column) for column in header] for record in records))


def _write_page(comparison: Comparison, folder: Path) -> None:
    if plot := comparison_png(comparison) if comparison.rows else None:
        write_bytes(folder / File.COMPARISON_PLOT, plot)
    render_page(
        "compare.html",
        folder / File.COMPARISON,
        comparison=comparison,
        caption=_caption(comparison),
        headings=HEADINGS,
        table=[_cells(row) for row in comparison.rows],
        plot=plot and data_address(plot, "png"),
    )
