"""Whole runs on pictures that show the same things, and what stands beside their scores."""

import json
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

import evenmix
from evenmix.data.options import DataOptions
from evenmix.errors import EvenmixError
from evenmix.training.launch import train_command, train_once
from made_up_things import EDITS, cropped, draw_for_stored_runs, save, thing
from small_runs import FITTED, TINY, draw_tinted, metrics, overrides, rows, start, train

STORED = Path(__file__).parent / "stored"
DEFAULTS = ["experiment=quick", *TINY, "data.group_similar=true"]


def copies(numbers, seed=0, each=3):
    random = np.random.default_rng(seed)
    return [("ab"[n % 2], n, cropped(thing(n), random, 0.25)) for n in numbers for _ in range(each)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory, published_weights):
    """Three crops of each of 40 things, under arbitrary labels."""
    save(root := tmp_path_factory.mktemp("crops"), copies(range(40)))
    return root


def test_arbitrary_labels_score_as_chance_and_only_without_groups_as_skill(photos, tmp_path, capsys):
    real = ["experiment=quick", "data.size=96", "trainer.accelerator=cpu"]
    found = metrics(train(photos, tmp_path / "default", *real))
    low, high = found["test"]["balanced_accuracy_interval"]
    assert found["folds"] == 5 and low < 0.5 < high < 0.85 and found["test"]["groups"] == 40
    assert found["group_counts"]["test"] == {"a": 20, "b": 20} and found["caveats"] == []
    assert len({(row["group"], row["fold"]) for row in rows(tmp_path / "default/split.csv")}) == 40
    assert "60 (20)" in capsys.readouterr().out
    page = (tmp_path / "default/report.html").read_text("utf-8")
    assert "60 (20)" in page and page.split("<h3>Groups of related pictures")[1].count("<img") >= 18

    found = metrics(train(photos, tmp_path / "off", *real, "data.group_similar=false", "folds=5"))
    assert found["test"]["balanced_accuracy"] > 0.85 and "data.group_similar is false" in found["caveats"][0]


def test_folds_keep_the_copies_in_a_ready_made_training_part_together(photos, tmp_path, no_report):
    shutil.copytree(photos, tmp_path / "set/train")
    save(tmp_path / "set/test", copies(range(40, 50), each=1))
    assert metrics(train(tmp_path / "set", tmp_path / "run", *DEFAULTS, "folds=5"))["test"]["groups"] == 50


def test_the_folds_of_an_ungrouped_run_are_kept_and_their_look_alikes_are_counted(
    photos, tmp_path, no_report
):
    earlier = train(photos, tmp_path / "earlier", *FITTED, "folds=5")
    run = train(photos, tmp_path / "run", *DEFAULTS, f"data.split_from={earlier}")
    assert metrics(run)["test_seen"] > 100
    assert [row["fold"] for row in rows(run / "split.csv")] == [
        row["fold"] for row in rows(earlier / "split.csv")
    ]


def test_a_given_test_set_keeps_its_look_alikes_and_both_scores_are_given(photos, tmp_path, capsys):
    save(held := tmp_path / "held", copies(range(30, 60), seed=1, each=1))
    run = train(photos, tmp_path / "run", *DEFAULTS, f"data.test={held}", "data.split=[1,0]")
    printed, found = capsys.readouterr().out, metrics(run)
    assert sum(found["counts"]["train"].values()) >= 118  # a crop can be so slight that it is a copy
    assert (found["test_unseen"]["pictures"], found["test"]["pictures"], found["test_seen"]) == (20, 30, 10)
    unseen = [row for row in rows(run / "predictions.csv") if int(Path(row["path"]).stem) >= 10]
    assert found["test_unseen"]["accuracy"] == np.mean([row["label"] == row["predicted"] for row in unseen])
    for text in (printed, (run / "report.html").read_text("utf-8")):
        assert text.index("20 test pictures with no look-alike") < text.index("On all 30, of which 10")

    photos_elsewhere = shutil.move(held, tmp_path / "elsewhere")
    again = evenmix.load(run, "cpu").evaluate(photos_elsewhere, tmp_path / "check").metrics
    assert again["test_unseen"]["accuracy"] == found["test_unseen"]["accuracy"] and again["test_seen"] == 10


def test_evaluate_knows_training_pictures_that_were_saved_again_or_turned(
    tmp_path, published_weights, no_report
):
    save(root := tmp_path / "photos", copies(range(30), each=1))
    run = train(root, tmp_path / "run", *DEFAULTS)
    random, originals = (
        np.random.default_rng(0),
        [(file.parent.name, Image.open(file).copy()) for file in root.glob("*/*")],
    )
    shutil.rmtree(root)
    save(tmp_path / "again", [(label, 0, picture) for label, picture in originals])
    save(tmp_path / "turned", [(label, 0, EDITS["turned"](picture, random)) for label, picture in originals])
    model = evenmix.load(run, "cpu")
    found = model.evaluate(tmp_path / "again", tmp_path / "1").metrics
    assert (found["trained_on"], found["test_seen"], found["test_unseen"]) == (30, 30, None)
    assert model.evaluate(tmp_path / "turned", tmp_path / "2").metrics["test_seen"] == 30

    (run / "learnt_from.npz").write_bytes(b"PK")
    with pytest.raises(EvenmixError, match=r"learnt_from\.npz is missing or damaged"):
        model.evaluate(tmp_path / "again", tmp_path / "3")
    (run / "learnt_from.npz").unlink()
    assert (
        "only for identical files" in model.evaluate(tmp_path / "again", tmp_path / "3").metrics["caveats"][0]
    )


@pytest.mark.parametrize(
    ("heading", "settings"), [("Patient ID", []), ("patient_id", ["data.group=patient_id"])]
)
def test_evaluate_knows_a_patient_of_the_training_part(tmp_path, no_report, heading, settings):
    for name, seed, patients in [("old", 0, np.arange(24) // 2), ("new", 1, np.arange(24) + 8)]:
        files = sorted(draw_tinted(tmp_path / name, {"a": 12, "b": 12}, seed).glob("*/*"))
        lines = [
            f"{f.parent.name}/{f.name},{f.parent.name},P{n}" for f, n in zip(files, patients, strict=True)
        ]
        (tmp_path / name / "labels.csv").write_text(
            "\n".join([f"path,label,{heading if seed else 'patient_id'}", *lines])
        )
    run = train(tmp_path / "old", tmp_path / "run", *FITTED, "refit=true", *settings)
    assert evenmix.load(run, "cpu").evaluate(tmp_path / "new", tmp_path / "check").metrics["test_seen"] == 4


@pytest.mark.parametrize("has_file", [False, True])
def test_offline_a_run_groups_with_the_users_weights_or_says_that_it_cannot(
    photos, tmp_path, published_weights, has_file
):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    own = shutil.copy(published_weights, tmp_path / "mine.safetensors")
    model = [f"model.weights={own}"] if has_file else ["model.pretrained=false"]
    process = start(
        *overrides(photos, tmp_path / "run", "experiment=quick", "data.size=32", *model), env=offline
    )
    printed, found = process.communicate()[0], metrics(tmp_path / "run")
    assert (found["test"]["groups"] == 40 and found["folds"] == 5) == has_file
    assert ("Only copies were grouped" in printed.partition("Balanced accuracy")[2]) != has_file
    assert ("Only copies were grouped" in (tmp_path / "run/report.html").read_text("utf-8")) != has_file


def test_one_tested_class_gives_no_balanced_accuracy(tmp_path, capsys):
    draw_tinted(root := tmp_path / "photos", {"usual": 40, "rare": 2})
    scores = metrics(train(root, tmp_path / "one", *FITTED))["test"]
    assert scores["balanced_accuracy"] is scores["balanced_accuracy_interval"] is scores["macro_f1"] is None
    for text in (capsys.readouterr().out, (tmp_path / "one/report.html").read_text("utf-8")):
        assert "Only one class was tested" in text and "Balanced accuracy" not in text
    assert (
        metrics(train(root, tmp_path / "auto", *FITTED, "folds=auto"))["test"]["per_class"]["rare"]["count"]
        == 2
    )


def test_a_shortcut_and_the_training_imbalance_are_reported(tmp_path, capsys):
    draw_tinted(root := tmp_path / "photos", {"a": 40, "b": 10})
    for file in list(root.glob("b/*")):
        Image.open(file).copy().save(file, "JPEG")
    held = draw_tinted(tmp_path / "held", {"a": 1, "b": 1}, seed=1)
    run = train(root, tmp_path / "run", *FITTED, f"data.test={held}")
    page = (run / "report.html").read_text("utf-8")
    assert "file format alone tells a and b" in capsys.readouterr().out.partition("Balanced accuracy")[2]
    assert page.index("file format alone tells") < page.index("Class by class")
    assert "In training, the largest class is 4.0 times" in page and "by folder. Test set: 2 pictures" in page


def test_a_sweep_beside_a_recipe_with_epochs_keeps_one_split(tinted, tmp_path, no_report):
    train_command(
        ["-m", "experiment=quick,finetune", *TINY, f"data.root={tinted}", f"hydra.sweep.dir={tmp_path}"]
    )
    assert [row["pairs"] for row in rows(tmp_path / "comparison.csv")] == ["0", "1"]
    assert metrics(tmp_path / "0")["folds"] is None


def test_a_stopped_run_keeps_its_groups_when_the_weights_are_gone(photos, tmp_path, monkeypatch, no_report):
    whole = metrics(train(photos, tmp_path / "run", *DEFAULTS))
    (tmp_path / "run/metrics.json").unlink()
    monkeypatch.setattr("evenmix.data.groups.appearance._find_weights", lambda _: None)
    assert metrics(train_once([f"resume={tmp_path / 'run'}"]))["test"] == whole["test"]


def test_a_run_that_was_split_without_the_weights_still_says_so_when_resumed(photos, tmp_path, no_report):
    with patch("evenmix.data.groups.appearance._find_weights", return_value=None):
        whole = metrics(train(photos, tmp_path / "run", *DEFAULTS))
    (tmp_path / "run/metrics.json").unlink()
    resumed = metrics(train_once([f"resume={tmp_path / 'run'}"]))
    assert resumed["test"] == whole["test"] and "Only copies were grouped" in resumed["caveats"][0]


def test_the_data_module_says_the_caveats(tinted, caplog):
    evenmix.PictureDataModule(DataOptions(root=str(tinted), size=32, group_similar=False)).prepare_data()
    assert "Only copies were grouped" in caplog.text


@pytest.mark.parametrize("name", ["0.1.0-split", "0.2.0-split", "0.2.0-folds"])
def test_a_run_that_an_earlier_release_left_stopped_resumes_on_its_own_split(tmp_path, name, no_report):
    """Each folder is as that release's own code wrote it. Its digest covers the groups and every fold's parts."""
    photos, run = draw_for_stored_runs(tmp_path / "photos"), shutil.copytree(STORED / name, tmp_path / "run")
    train_once([f"resume={run}", f"data.root={photos}"])
    for old, new in zip(rows(STORED / name / "split.csv"), rows(run / "split.csv"), strict=True):
        assert old.items() < new.items()
    digests = [json.loads((folder / "checkpoints/data.json").read_bytes()) for folder in (STORED / name, run)]
    assert digests[0] == digests[1] and metrics(run)["folds"] == (3 if "folds" in name else None)


def test_split_from_reads_the_folds_of_an_earlier_release(tmp_path, no_report):
    photos, earlier = draw_for_stored_runs(tmp_path / "photos"), STORED / "0.2.0-folds"
    run = train(photos, tmp_path / "run", *FITTED, "folds=auto", f"data.split_from={earlier}")
    assert [row["fold"] for row in rows(run / "split.csv")] == [
        row["fold"] for row in rows(earlier / "split.csv")
    ]
