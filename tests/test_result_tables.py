import csv

import numpy as np
import pytest

from evenmix.data.options import DataOptions
from evenmix.data.pictures import load_pictures
from evenmix.data.split import split_pictures
from evenmix.data.synthetic import draw_pictures
from evenmix.errors import EvenmixError
from evenmix.results.findings import Predictions
from evenmix.results.metrics import score
from evenmix.results.predictions import prediction_header, read_predictions, write_predictions, write_suspects
from evenmix.results.summary import show_audit, show_counts, show_scores
from evenmix.run_folder import write_roots
from made_up_findings import NOTHING_SEEN, made_up_pictures, made_up_run


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_predictions_survive_awkward_names(tmp_path):
    pictures = made_up_pictures(["label", "=1+1"], np.array([0, 1, 1, 0]), name='猫,"x".jpg')
    path = tmp_path / "predictions.csv"
    write_predictions(path, pictures, Predictions(np.array([1, 3]), np.float32([[0.7, 0.3], [0.1, 0.9]])))
    assert rows_of(path)[0] == {
        "path": '1/猫,"x".jpg',
        "label": "'=1+1",
        "predicted": "label",
        "confidence": "0.7",
        "p(label)": "0.7",
        "'=1+1": "0.3",
    }
    assert read_predictions(path) == (pictures.names[1::2], ["=1+1", "label"], ["label", "=1+1"])


def test_headings_are_unique():
    header = prediction_header(["path", "p(path)"], labelled=False)
    assert header == ["path", "predicted", "confidence", "p(p(path))", "p(path)"]


@pytest.mark.parametrize("content", ["", "a,b\n1,2\n", "path,label,predicted\nx.jpg\n"])
def test_damaged_predictions_are_refused(tmp_path, content):
    (tmp_path / "predictions.csv").write_text(content)
    with pytest.raises(EvenmixError, match="damaged"):
        read_predictions(tmp_path / "predictions.csv")


def test_flipped_labels_lead_the_suspects(tmp_path):
    truth = np.arange(300) % 3
    labels, flipped = truth.copy(), [10, 101, 202]
    labels[flipped] = (truth[flipped] + 1) % 3
    findings, split = made_up_run(made_up_pictures(list("abc"), truth), skill=5)
    write_suspects(
        tmp_path / "suspects.csv", made_up_pictures(list("abc"), labels), findings.out_of_fold, split
    )
    rows = rows_of(tmp_path / "suspects.csv")
    assert list(rows[0]) == ["path", "label", "part", "suggested", "suspicion"]
    assert {(row["path"], row["suggested"]) for row in rows[:3]} == {
        (f"{index}/photo.jpg", "abc"[truth[index]]) for index in flipped
    }
    assert len({row["path"] for row in rows}) == len(rows) == 300
    assert all(bool(row["suspicion"]) == (row["part"] == "train") for row in rows)


@pytest.mark.parametrize("with_parts", [True, False])
def test_the_suspects_can_be_trained_from_with_their_groups(tmp_path, with_parts):
    folder = draw_pictures(tmp_path / "photos", {"a": 20, "b": 20}, side=48, seed=0)
    options = DataOptions(root=str(folder), size=16, group=r"(\d)\.\w+$")
    pictures = load_pictures(options)
    split = split_pictures(pictures, options, seed=0)
    judged = split.train if with_parts else np.arange(40)
    out_of_fold = Predictions(judged, np.random.default_rng(0).dirichlet([1, 1], len(judged)))
    write_roots(tmp_path / "run", pictures.roots)
    write_suspects(tmp_path / "run" / "suspects.csv", pictures, out_of_fold, split if with_parts else None)

    again = load_pictures(DataOptions(root=str(tmp_path / "run" / "suspects.csv"), size=16))
    assert (again.files, again.labels.tolist()) == (pictures.files, pictures.labels.tolist())
    assert (
        np.equal.outer(again.groups, again.groups) == np.equal.outer(pictures.groups, pictures.groups)
    ).all()
    tested = [index for index, part in enumerate(again.given_parts) if part == "test"]
    assert tested == (split.test.tolist() if with_parts else [])


def test_the_terminal_shows_scores_and_doubts(capsys):
    labels = np.array([0] * 18 + [1] * 2)
    scores = score(labels, np.eye(3)[[0] * 20], ["[bold]ok", "rare\x1b[2J", "unseen"])
    show_scores({"test": scores, **NOTHING_SEEN})
    text = " ".join(capsys.readouterr().out.split())
    assert "[bold]ok 18 100.0% 81% to 100%" in text
    assert "Accuracy 90.0% (95% interval 68.3% to 98.8%) Balanced accuracy 50.0%" in text
    assert "better than guessing" in text
    assert "Too few test pictures to judge (under 10): rare\\x1b[2J (2)." in text
    assert "left out of the balanced accuracy: unseen." in text


def test_terminal_tables_are_bounded_and_keep_the_smallest_classes(capsys):
    counts = {f"class{index}": 1000 - index for index in range(1000)}
    show_counts({"train": counts, "test": dict.fromkeys(counts, 2)}, {"test": dict.fromkeys(counts, 1)})
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert len(lines) < 90
    assert ["class999", "1", "2", "(1)"] in lines
    assert ["total", "500,500", "2,000"] in lines


def test_the_terminal_audit_names_the_copies(capsys):
    show_audit(made_up_pictures(["a", "b"], np.array([0] * 30 + [1] * 3)))
    text = capsys.readouterr().out
    assert "10.0 times" in text
    assert "30 (29)" in text and "Too small to test, counted in groups: b (3)." in text
    assert "0/photo.jpg (a), 1/photo.jpg (a) and 32/photo.jpg (b)" in text
