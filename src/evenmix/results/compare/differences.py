"""A row per setting: its scores over the seeds, its difference from the baseline, and the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from evenmix.console import counted, listed
from evenmix.data.groups.partitions import joined
from evenmix.results.compare.duel import Duel
from evenmix.results.compare.runs import PART_NAMES, LeftOut, ScoredRun
from evenmix.results.compare.settings import Setting
from evenmix.results.compare.significance import CONFIDENCE, margin_from_pictures, margin_from_scores

Pairs = list[tuple[ScoredRun, ScoredRun]]  # (the setting's run, the baseline's)


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # standard deviation over seeds; unknown with one


@dataclass(frozen=True)
class Result:
    setting: Setting
    balanced_accuracy: Spread
    accuracy: Spread
    verdict: str
    pairs: int = 0  # runs that were paired with one of the baseline
    difference: float | None = None  # in balanced accuracy, as a fraction, over the pairs
    interval: tuple[float, float] | None = None
    is_on_shared: bool = False  # the difference is of other pictures than the scores


@dataclass(frozen=True)
class Comparison:
    part: str
    baseline: Setting | None  # None if no run has a balanced accuracy
    rows: list[Result]
    notes: list[str]
    left_out: list[LeftOut]
    duel: Duel | None = None  # if there are just two runs


def compare_settings(
    settings: Sequence[Setting],
    baseline: Setting,
    part: str,
    left_out: list[LeftOut],
    duel: Duel | None = None,
) -> Comparison:
    pairings = [[] if setting is baseline else _pair(setting.runs, baseline.runs) for setting in settings]
    comparisons = sum(map(bool, pairings))
    rows = []
    for setting, pairs in zip(settings, pairings, strict=True):
        scores = (
            _spread([run.balanced_accuracy for run in setting.runs]),
            _spread([run.accuracy for run in setting.runs]),
        )
        if not pairs and setting is not baseline and duel and duel.margin is not None:
            first, second = duel.scores
            gain, reach = (
                second - first if setting.runs[0].folder == duel.folders[1] else first - second,
                duel.margin,
            )
            ends = max(gain - reach, -1), min(gain + reach, 1)
            rows.append(Result(setting, *scores, judge(gain, reach, 1), 1, gain, ends, is_on_shared=True))
            continue
        if not pairs:
            rows.append(Result(setting, *scores, "baseline" if setting is baseline else "not paired"))
            continue
        differences = np.array([run.balanced_accuracy - base.balanced_accuracy for run, base in pairs])
        difference = float(differences.mean())
        margin = (
            _test_margin(pairs, comparisons)
            if part == "test"
            else _val_margin(pairs, differences, comparisons)
        )
        interval = None if margin is None else (max(difference - margin, -1), min(difference + margin, 1))
        verdict = judge(difference, margin, len(pairs))
        rows.append(Result(setting, *scores, verdict, len(pairs), difference, interval))
    return Comparison(part, baseline, rows, _notes(rows, baseline, part), left_out, duel)


def judge(difference: float, margin: float | None, seeds: int) -> str:
    if margin is None:
        return "cannot tell"
    if abs(difference) <= margin:
        return "no detectable difference"
    if seeds == 1:  # the two models differ, but a second training might have done that as well
        return "needs more seeds"
    return "better" if difference > 0 else "worse"


def _spread(scores: list[float]) -> Spread:
    return Spread(fmean(scores), stdev(scores) if len(scores) > 1 else None)


def _pair(runs: list[ScoredRun], baseline_runs: list[ScoredRun]) -> Pairs:
    """Runs scored on the same pictures, each used once: first those of one seed, then any others."""
    candidates = [
        (run, base) for run in runs for base in baseline_runs if run.part_digest == base.part_digest
    ]
    pairs: Pairs = []
    used: set[Path] = set()
    for run, base in sorted(candidates, key=lambda pair: pair[0].seed != pair[1].seed):
        if not {run.folder, base.folder} & used and run.outcomes.keys() == base.outcomes.keys():
            pairs.append((run, base))
            used |= {run.folder, base.folder}
    return pairs


def _test_margin(pairs: Pairs, comparisons: int) -> float:
    pictures = sorted({picture for run, _ in pairs for picture in run.outcomes})
    gains = np.array(
        [
            [run.outcomes[key] - base.outcomes[key] if key in run.outcomes else np.nan for key in pictures]
            for run, base in pairs
        ]
    )
    labels = np.unique([label for _, label in pictures], return_inverse=True)[1]
    group_size = max(run.group_size for pair in pairs for run in pair)
    runs = [run for pair in pairs for run in pair]
    groups = joined(*(np.array([run.groups.get(name, -1) for name, _ in pictures]) for run in runs))
    return margin_from_pictures(gains, labels, comparisons, group_size, groups)


def _val_margin(pairs: Pairs, differences: np.ndarray, comparisons: int) -> float | None:
    """Runs keep only the scores of this part, so its sampling error shows only if every seed drew it anew."""
    if len(pairs) == 1 or len({run.part_digest for run, _ in pairs}) < len(pairs):
        return None
    run = pairs[0][0]
    share = sum(run.part_counts) / (sum(run.part_counts) + run.training_pictures)
    return margin_from_scores(differences, np.array(run.part_counts), share, comparisons)


def _notes(rows: list[Result], baseline: Setting, part: str) -> list[str]:
    """What the reader must know so as not to misread the table."""
    judged = [row for row in rows if row.interval]
    part_name, notes = PART_NAMES[part], []
    if judged:
        together = f", corrected for {len(judged)} comparisons" if len(judged) > 1 else ""
        notes.append(
            f"Differences are points of balanced accuracy against {baseline.label}, with {CONFIDENCE:.0%} "
            f"intervals{together}. No detectable difference does not mean equal: any value in the interval "
            "may be the true one."
        )
    cases = {
        "Each score is on the run's own test pictures. The difference is on those that neither learnt from: {}.": [
            row for row in rows if row.is_on_shared
        ],
        f"Not paired, because their {part_name} pictures or file names are not the baseline's: "
        "{}. To compare them with it, use the same data, split, folds and seeds.": [
            row for row in rows if row.verdict == "not paired"
        ],
        f"Only some runs have a partner on the same {part_name} pictures, and the difference uses "
        "those alone: {}.": [
            row for row in rows if 0 < row.pairs < max(len(row.setting.runs), len(baseline.runs))
        ],
        "One seed cannot show how much a second training would differ, so the interval covers the choice of "
        "test pictures alone: {}. Sweep seed=0,1,2,3,4 for a verdict on the setting.": [
            row for row in judged if row.pairs == 1
        ],
        "An interval on the validation part needs two or more seeds that each draw that part anew: {}.": [
            row for row in rows if row.pairs and not row.interval
        ],
        "Validation preferred the weights from before training in some or all runs of {}, so mixing, "
        "balancing and the like left no mark on those. optim.keep_best=false compares the trained weights.": [
            row for row in rows if any(run.kept_step == 0 for run in row.setting.runs)
        ],
        "Some test pictures look like training pictures, which flatters the scores of {}. Each run's report "
        "gives its score without them.": [
            row for row in rows if part == "test" and any(run.seen for run in row.setting.runs)
        ],
        "The validation part also chose the weights of {}, which flatters those scores.": [
            row for row in rows if part == "val" and any(run.kept_step for run in row.setting.runs)
        ],
    }
    notes += [
        text.format(listed([row.setting.label for row in concerned], limit=4))
        for text, concerned in cases.items()
        if concerned
    ]
    if few := [
        row.pairs for row in judged if 1 < row.pairs < 5 and row.verdict == "no detectable difference"
    ]:
        notes.append(
            f"With {counted(min(few), 'seed')} only a large difference shows; five narrow the intervals."
        )
    return notes
