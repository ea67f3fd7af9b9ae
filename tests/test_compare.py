import csv
import json
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn.metrics import balanced_accuracy_score

from evenmix.errors import EvenmixError
from evenmix.files import write_csv
from evenmix.results.compare import compare_runs
from evenmix.results.compare.plot import plot_comparison

pytestmark = pytest.mark.filterwarnings("error")

LABELS = np.repeat([0, 1, 2], [600, 300, 100])
OVERSAMPLE = {"name": "oversample", "keep_all": True}


def write_run(folder, seed=0, recall=0.7, split=None, digest="data", groups=200, **config):
    """A run that tests a fifth of LABELS, chosen by `split` (the seed, unless given)."""
    split = seed if split is None else split
    tested = np.sort(np.random.default_rng(split).permutation(1000)[:200])
    luck = np.random.default_rng([seed, *json.dumps(config).encode()]).normal(0, 0.03, 1000)
    right = (np.random.default_rng(99).random(1000) + luck < recall)[tested]
    labels = LABELS[tested]
    predicted = np.where(right, labels, (labels + 1) % 3)
    scores = {"accuracy": right.mean(), "balanced_accuracy": balanced_accuracy_score(labels, predicted)}
    scores |= {"pictures": 200, "groups": groups}
    counts = dict(enumerate(np.bincount(labels).tolist()))
    metrics = {"format": 1, "seed": seed, "test": scores, "val": scores | {"accuracy": 0.5}}
    metrics["counts"] = {"train": {"0": 800}, "val": counts, "test": counts}
    metrics["digests"] = {"pictures": digest, "test": f"{digest}{split}", "val": f"{digest}{split}"}
    defaults = {"format": 1, "experiment": "quick", "seed": seed, "numMixUp": 1, "balance": {"name": "none"}}
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(defaults | config, sort_keys=False))
    (folder / "metrics.json").write_text(json.dumps(metrics))
    rows = [(f"{i}.jpg", f"c{a}", f"c{b}", 0.9) for i, a, b in zip(tested, labels, predicted, strict=True)]
    write_csv(folder / "predictions.csv", ["path", "label", "predicted", "confidence"], rows)
    return scores["balanced_accuracy"]


def write_sweep(folder, settings, seeds=(0,), **shared):
    jobs = enumerate(product(settings, seeds))
    scores = [write_run(folder / str(job), seed, **setting, **shared) for job, (setting, seed) in jobs]
    return np.reshape(scores, (len(settings), len(seeds)))


def labels_of(comparison):
    return [row.setting.label for row in comparison.rows]


@pytest.fixture
def no_page(monkeypatch):
    """Drawing takes most of the time."""
    monkeypatch.setattr("evenmix.results.compare._write_page", lambda *_: None)


def test_a_sweep_gives_table_files_and_verdicts(tmp_path, capsys):
    settings = [{"numMixUp": n, "recall": recall} for n, recall in [(1, 0.7), (2, 0.9), (3, 0.7), (4, 0.5)]]
    scores = write_sweep(tmp_path, settings, range(5))
    comparison = compare_runs([tmp_path])

    assert labels_of(comparison) == [f"numMixUp={n}" for n in (1, 2, 3, 4)]
    with (tmp_path / "comparison.csv").open(newline="") as stream:
        table = list(csv.DictReader(stream))
    assert [row["verdict"] for row in table] == ["baseline", "better", "no detectable difference", "worse"]
    assert [float(row["balanced_accuracy"]) for row in table] == pytest.approx(scores.mean(axis=1))
    assert [float(row["balanced_accuracy_sd"]) for row in table] == pytest.approx(scores.std(axis=1, ddof=1))
    assert float(table[3]["difference"]) == pytest.approx((scores[3] - scores[0]).mean())
    assert float(table[3]["low"]) < -0.2 < float(table[3]["high"])
    assert f"{scores[1].mean():.1%}" in capsys.readouterr().out
    assert f"{scores[1].mean():.1%}" in (tmp_path / "comparison.html").read_text(encoding="utf-8")
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([{}], ["experiment=quick"]),
        ([{}, {"balance": OVERSAMPLE}], ["balance=none", "balance=oversample"]),
        ([{}, {"experiment": "best", "numMixUp": 2}], ["experiment=quick", "experiment=best"]),
        (
            [{}, {"numMixUp": 2, "balance": OVERSAMPLE}],
            ["numMixUp=1 balance=none", "numMixUp=2 balance=oversample"],
        ),
        (
            [{}, {"balance": OVERSAMPLE}, {"balance": OVERSAMPLE | {"keep_all": False}}],
            [
                "balance=none",
                "balance=oversample balance.keep_all=true",
                "balance=oversample balance.keep_all=false",
            ],
        ),
        (
            [{"data": {"exclude": []}}, {"data": {"exclude": ["b"]}, "digest": "fewer"}],
            ["data.exclude=[]", "data.exclude=[b]"],
        ),
        ([{}, {"digest": "other"}], ["pictures=data", "pictures=other"]),
        ([{"data": {"root": "a"}}, {"data": {"root": "b"}, "digest": "b"}], ["data.root=a", "data.root=b"]),
    ],
)
def test_labels_name_what_differs_and_no_more(tmp_path, no_page, settings, expected):
    write_sweep(tmp_path, settings)
    assert labels_of(compare_runs([tmp_path])) == expected


def test_a_narrow_terminal_keeps_each_key_and_value_whole(tmp_path, no_page, capsys, monkeypatch):
    monkeypatch.setattr("evenmix.console.console._width", 80)
    write_sweep(tmp_path, [{}, {"numMixUp": 2, "balance": OVERSAMPLE}], range(5))
    compare_runs([tmp_path])
    assert "balance=oversample" in capsys.readouterr().out.split()


def test_what_cannot_change_the_result_makes_no_new_setting(tmp_path, no_page):
    write_run(tmp_path / "0", 0, data={"root": "photos"}, checkpoint={"every_n_steps": 1})
    write_run(tmp_path / "1", 1, data={"root": "/home/photos"}, checkpoint={"every_n_steps": 2})
    assert [len(row.setting.runs) for row in compare_runs([tmp_path]).rows] == [2]


def test_baseline_by_key_and_value(tmp_path, no_page):
    write_sweep(tmp_path, [{"numMixUp": n, "optim": {"lr": lr}} for n in (1, 2) for lr in (0.1, 0.001)])
    for wanted in ("numMixUp=2 optim.lr=1e-3", "optim.lr=0.001,numMixUp=2"):
        assert compare_runs([tmp_path], baseline=wanted).baseline.label == "numMixUp=2 optim.lr=0.001"
    for wrong in ("numMixUp=9", "numMixUp", "nothing=1"):
        with pytest.raises(EvenmixError, match=r"from numMixUp=1 optim\.lr=0\.1"):
            compare_runs([tmp_path], baseline=wrong)


def test_a_failed_first_job_does_not_move_the_baseline(tmp_path, no_page):
    for job, (seed, n) in enumerate(product([0, 1], [1, 2])):
        write_run(tmp_path / str(job), seed, numMixUp=n)
    (tmp_path / "0" / "metrics.json").unlink()
    comparison = compare_runs([tmp_path])
    assert comparison.baseline.label == "numMixUp=1"
    assert comparison.rows[1].pairs == 1
    assert any("Only some runs" in note for note in comparison.notes)


def test_only_runs_on_the_same_pictures_are_paired(tmp_path, no_page):
    write_sweep(tmp_path / "a", [{}], [0, 1], split=7)
    write_sweep(tmp_path / "b", [{"numMixUp": 2}], [0, 1], split=8)
    write_sweep(tmp_path / "c", [{"numMixUp": 3}], [2, 3], split=7)
    comparison = compare_runs([tmp_path])
    _, other_pictures, other_seeds = comparison.rows
    assert (other_pictures.verdict, other_pictures.difference) == ("not paired", None)
    assert any("Not paired" in note and "numMixUp=2" in note for note in comparison.notes)
    assert other_seeds.pairs == 2


def test_one_seed_gives_no_verdict_on_the_setting(tmp_path, no_page):
    write_sweep(tmp_path, [{}, {"numMixUp": 2, "recall": 1}])
    assert compare_runs([tmp_path]).rows[1].verdict == "needs more seeds"
    assert compare_runs([tmp_path], part="val").rows[1].verdict == "cannot tell"


def test_related_pictures_widen_the_interval(tmp_path, no_page):
    widths = []
    for groups in (200, 50):
        write_sweep(tmp_path / str(groups), [{}, {"numMixUp": 2}], groups=groups)
        widths.append(np.ptp(compare_runs([tmp_path / str(groups)]).rows[1].interval))
    assert widths[1] == pytest.approx(2 * widths[0])


@pytest.mark.parametrize(("split", "verdict"), [(None, "better"), (3, "cannot tell")])
def test_the_validation_part_needs_no_test_predictions(tmp_path, no_page, split, verdict):
    write_sweep(tmp_path, [{}, {"numMixUp": 2, "recall": 0.95}], range(5), split=split)
    for path in tmp_path.glob("*/predictions.csv"):
        path.unlink()
    row = compare_runs([tmp_path], part="val").rows[1]
    assert (row.verdict, row.accuracy.mean) == (verdict, 0.5)


def test_repeats_count_once_and_broken_runs_are_listed(tmp_path, capsys):
    write_sweep(tmp_path, [{}], range(9))
    shutil.copytree(tmp_path / "0", tmp_path / "10")
    (tmp_path / "1" / "metrics.json").rename(tmp_path / "1" / "was.json")
    (tmp_path / "2" / "metrics.json").unlink()
    (tmp_path / "2" / "error.txt").write_text("out of\nmemory")
    (tmp_path / "3" / "metrics.json").write_text('{"format": 1, "te')
    (tmp_path / "4" / "metrics.json").write_text('{"format": 1}')
    (tmp_path / "5" / "config.yaml").write_text("a: !!python/name:math.pi")
    (tmp_path / "6" / "predictions.csv").write_text("path,label,predicted\na,b,c\n")
    (tmp_path / "7" / "predictions.csv").unlink()
    comparison = compare_runs([tmp_path, tmp_path / "8", tmp_path / "0" / ".." / "0"], tmp_path / "out")

    assert [run.seed for run in comparison.baseline.runs] == [0, 8]
    assert [run.state for run in comparison.left_out] == ["unfinished", "failed", *["damaged"] * 5, "repeat"]
    assert "out of memory" in capsys.readouterr().out
    for name in ("comparison.csv", "comparison.html"):
        assert "out of memory" in (tmp_path / "out" / name).read_text(encoding="utf-8")


def test_where_the_files_go(tmp_path, no_page, monkeypatch):
    write_sweep(tmp_path, [{}, {"numMixUp": 2}])
    monkeypatch.chdir(tmp_path)
    compare_runs([Path("0")])
    compare_runs([Path("0"), Path("1")])
    assert [path.parts[0] for path in Path().rglob("comparison.csv")] == ["outputs", "outputs"]
    with pytest.raises(EvenmixError, match="inside the finished run"):
        compare_runs([tmp_path], Path("0", "figures"))


def test_nothing_to_compare(tmp_path):
    for place in (tmp_path, tmp_path / "absent"):
        with pytest.raises(EvenmixError, match="no run in"):
            compare_runs([place])
    (tmp_path / "error.txt").write_text("no pictures")
    with pytest.raises(EvenmixError, match=r"\(failed\): no pictures"):
        compare_runs([tmp_path])
    with pytest.raises(EvenmixError, match="test or val"):
        compare_runs([tmp_path], part="train")


def test_users_text_stays_text(tmp_path, capsys):
    write_sweep(tmp_path, [{"experiment": name} for name in ("<b>$\\oops$", "[/x]{0}\x1b[2J", "猫")])
    compare_runs([tmp_path])
    page = (tmp_path / "comparison.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page
    assert "\x1b" not in capsys.readouterr().out


def test_two_keys_plot_the_number_along_the_axis(tmp_path, no_page):
    settings = [{"numMixUp": n, "balance": {"name": name}} for name in "abcd" for n in (4, 1, 2)]
    scores = write_sweep(tmp_path, settings).reshape(4, 3)
    axes = plot_comparison(compare_runs([tmp_path])).axes[0]
    lines, names = axes.get_legend_handles_labels()
    assert (axes.get_xlabel(), names) == ("numMixUp", [f"balance={name}" for name in "abcd"])
    assert lines[1].get_xdata() == pytest.approx([1, 2, 4], abs=0.2)
    assert lines[1].get_ydata() == pytest.approx(100 * scores[1, [1, 2, 0]])


def test_comparing_imports_no_training_library(tmp_path):
    write_run(tmp_path / "0")
    script = (
        "import sys, pathlib; from evenmix.results.compare import compare_runs;"
        "compare_runs([pathlib.Path(sys.argv[1])]);"
        "assert not {'torch', 'hydra', 'omegaconf'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, capture_output=True)


def test_notes_say_where_validation_chose_the_weights(tmp_path, no_page):
    for ways, kept_step in enumerate([None, 0, 5], 1):
        write_run(folder := tmp_path / str(ways), numMixUp=ways)
        stored = json.loads((folder / "metrics.json").read_bytes())
        (folder / "metrics.json").write_text(json.dumps(stored | {"kept_step": kept_step}))
    on_test, on_val = (" ".join(compare_runs([tmp_path], part=part).notes) for part in ("test", "val"))
    assert "runs of numMixUp=2, so" in on_test and "flatters" not in on_test
    assert "weights of numMixUp=3, which flatters" in on_val


def test_an_interval_stays_within_what_a_difference_can_be(tmp_path, no_page):
    for job, (ways, seed, recall) in enumerate([(1, 0, 0.9), (1, 1, 0.4), (2, 0, 0.4), (2, 1, 0.9)]):
        write_run(tmp_path / str(job), seed, recall, numMixUp=ways)
    assert compare_runs([tmp_path]).rows[1].interval == (-1, 1)


def test_the_plot_draws_the_interval_of_the_table(tmp_path, no_page):
    write_sweep(tmp_path, [{"numMixUp": 1, "recall": 1.1}, {"numMixUp": 2, "recall": 0.05}], groups=4)
    comparison = compare_runs([tmp_path])
    low, high = comparison.rows[1].interval
    (bar,) = plot_comparison(comparison).axes[1].containers
    assert low == -1
    assert bar.lines[2][0].get_segments()[0][:, 1] == pytest.approx([-100, 100 * high])


def test_stored_groups_widen_the_interval(tmp_path, no_page):
    widths = []
    for size in (1, 25):
        write_sweep(tmp_path / str(size), [{"numMixUp": 1}, {"numMixUp": 2, "recall": 0.9}])
        for run in (tmp_path / str(size)).iterdir():
            hardness = np.argsort(np.argsort(np.random.default_rng(99).random(1000))).tolist()
            entries = [[str(i), f"{i}.jpg", "test", None, rank // size] for i, rank in enumerate(hardness)]
            (run / "split.json").write_text(json.dumps({"format": 2, "pictures": entries}))
        widths.append(np.ptp(compare_runs([tmp_path / str(size)]).rows[1].interval))
    assert widths[1] > 1.5 * widths[0]


def test_seen_pictures_and_runs_without_a_score_are_named(tmp_path, no_page):
    changes = [{}, {"test_seen": 3}, {"val": None, "folds": 5}, {"test": {"balanced_accuracy": None}}]
    for ways, change in enumerate(changes, 1):
        write_run(folder := tmp_path / str(ways), numMixUp=ways)
        stored = json.loads((folder / "metrics.json").read_bytes())
        (folder / "metrics.json").write_text(json.dumps(stored | change))
    on_test, on_val = (compare_runs([tmp_path], part=part) for part in ("test", "val"))
    assert "flatters the scores of numMixUp=2. " in " ".join(on_test.notes)
    assert [run.reason for run in on_test.left_out] == ["Its test part holds one class only."]
    assert [(run.folder.name, "folds=null" in run.reason) for run in on_val.left_out] == [("3", True)]
