import json
import shlex
import shutil

import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import evenmix
from evenmix.data.options import DataOptions
from evenmix.data.pictures import load_pictures
from evenmix.data.split import split_pictures
from evenmix.data.split_record import write_split
from small_model import (
    CLASSES,
    command,
    expected_probabilities,
    files_of,
    make_model,
    make_photos,
    refusal,
    table,
)


@pytest.fixture
def photos(tmp_path):
    return make_photos(tmp_path / "photos")


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(autouse=True)
def network(run, photos):
    return make_model(run / "model", photos)


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr("evenmix.results.report.write_report", lambda *_, **__: None)


def counts(folder):
    return json.loads((folder / "metrics.json").read_bytes())["counts"]["test"]


def test_the_scores_are_scikit_learns_with_classes_matched_by_name(run, photos, network, tmp_path):
    shutil.rmtree(photos / "cat")
    evaluation = evenmix.load(run).evaluate(photos, tmp_path / "out")
    files = files_of(photos)
    truth = [file.parent.name for file in files]
    answers = [CLASSES[best] for best in expected_probabilities(network, files).argmax(axis=1)]
    scores = evaluation.metrics["test"]
    assert scores["accuracy"] == pytest.approx(accuracy_score(truth, answers))
    with pytest.warns(UserWarning, match="not in y_true"):
        assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, answers))
    rows = table((evaluation.folder / "predictions.csv").read_text(encoding="utf-8"))
    assert [(row["label"], row["predicted"]) for row in rows] == list(zip(truth, answers, strict=True))
    assert counts(evaluation.folder) == {"cat": 0, "dog": 7, "żółw": 5}
    assert "żółw" in (evaluation.folder / "report.html").read_text(encoding="utf-8")


def test_classes_are_merged_and_left_out_as_in_the_run(run, photos, tmp_path, capsys, without_figures):
    (photos / "dog").rename(photos / "pug")
    (photos / "cat").rename(photos / "car")
    (run / "config.yaml").write_text(
        "format: 1\nrefit: false\ndata: {merge: {dog: [pug, collie]}, exclude: [blurred]}"
    )
    assert "does not know car;" in refusal(capsys, "evaluate", run, photos, "--output", tmp_path / "out")
    command("evaluate", run, photos, "--exclude", "car", "--output", tmp_path / "out")
    assert counts(tmp_path / "out") == {"cat": 0, "dog": 7, "żółw": 5}
    recorded = json.loads((tmp_path / "out" / "metrics.json").read_bytes())["command"]
    command(*shlex.split(recorded)[1:], "--output", tmp_path / "again")
    assert counts(tmp_path / "again") == counts(tmp_path / "out")


def test_a_config_cannot_run_code(run, photos, tmp_path, capsys):
    (run / "config.yaml").write_text(f"data: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']")
    assert "damaged" in refusal(capsys, "evaluate", run, photos)
    assert not (tmp_path / "made").exists()


def test_a_split_is_scored_on_its_test_part(run, photos, tmp_path, without_figures):
    make_photos(tmp_path / "split" / "test", {"dog": 2})
    photos.rename(tmp_path / "split" / "train")
    loaded = evenmix.load(run)
    for part, count in [(None, 2), ("train", 21), ("all", 23)]:
        assert (
            loaded.evaluate(tmp_path / "split", tmp_path / "out", part).metrics["test"]["pictures"] == count
        )
    with pytest.raises(evenmix.EvenmixError, match="no part called val"):
        loaded.evaluate(tmp_path / "split", tmp_path / "out", "val")


def test_training_pictures_are_pointed_out(run, photos, tmp_path, capsys, without_figures):
    options = DataOptions(root=str(photos), size=32)
    pictures = load_pictures(options)
    split = split_pictures(pictures, options, seed=0)
    write_split(run, pictures, split)
    command("evaluate", run, photos, "--output", run / "check")
    assert f"trained on {len(split.train)} of these 21" in capsys.readouterr().err
    (run / "config.yaml").write_text("format: 1\nrefit: true\ndata: {merge: {}, exclude: []}")
    assert evenmix.load(run).evaluate(photos, run / "check").metrics["trained_on"] == 21


def test_a_run_keeps_its_own_files(run, photos, capsys):
    (run / "config.yaml").write_text("format: 1\nrefit: false\ndata: {merge: {}, exclude: []}")
    before = files_of(run)
    assert "is a file" in refusal(capsys, "evaluate", run, photos, "--output", run / "config.yaml")
    assert "run's own" in refusal(capsys, "evaluate", run, photos, "--output", run)
    assert "belongs to" in refusal(capsys, "predict", run, photos, "--output", run / "predictions.csv")
    for name in ("metrics.json", "report.json", "sources.json", "model/model.json"):
        assert "belongs to" in refusal(capsys, "audit", photos, "--output", run / name)
    assert files_of(run) == before
