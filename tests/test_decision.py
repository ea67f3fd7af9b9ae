"""The decision step: what is unfamiliar, the operating point, and one answer through every interface."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist

import evenmix
from composing import refusal, settings
from evenmix.errors import EvenmixError
from evenmix.model.decision import HeldOut, choose_point
from evenmix.model.familiarity import SHRINKAGE, fit_familiarity
from evenmix.model.options import DecisionOptions
from serving import post, running
from small_model import command, files_of
from small_runs import FITTED, TRAINED, metrics, rows, train

CLASSES = ["good", "dent", "rust"]


def drawn(random, count, shares=(0.7, 0.2, 0.1)):
    """Overlapping classes, with their true probabilities for equal shares."""
    labels = random.choice(3, count, p=shares)
    logits = 1.5 * (1.5 * np.eye(3)[labels] + random.normal(size=(count, 3)))
    probabilities = torch.from_numpy(logits).float().softmax(dim=1).numpy()
    return HeldOut(probabilities, labels, np.arange(count), random.random(count) < 0.01)


def answers(asked, held_out, new):
    point = choose_point(asked, CLASSES, [1 / 3] * 3, held_out)
    return point.answers(torch.from_numpy(new.probabilities), torch.from_numpy(new.is_unfamiliar)).numpy()


@pytest.mark.parametrize("recall", [0.8, 0.95])
def test_over_200_splits_the_mean_recall_is_the_one_asked_for(recall):
    random, alarms, of_class = np.random.default_rng(0), [], []
    for _ in range(200):
        held_out, new = drawn(random, 300), drawn(random, 1000)
        alarms.append((answers(DecisionOptions("good", recall), held_out, new) != 0)[new.labels != 0].mean())
        of_class.append(
            (answers(DecisionOptions(recall={"dent": recall}), held_out, new) == 1)[new.labels == 1].mean()
        )
    assert [np.mean(alarms), np.mean(of_class)] == pytest.approx([recall] * 2, abs=0.01)


@pytest.mark.parametrize("cost", [1, 10])
def test_a_cost_comes_near_the_least_that_any_threshold_gives(cost):
    random = np.random.default_rng(1)
    held_out, new = drawn(random, 2000), drawn(random, 50_000)

    def paid(is_flagged, is_wanted):
        return (cost * (is_wanted & ~is_flagged) + (~is_wanted & is_flagged)).mean()

    least = min(
        paid((new.probabilities[:, 0] < one) | new.is_unfamiliar, new.labels != 0)
        for one in np.linspace(0, 1, 101)
    )
    assert (
        paid(answers(DecisionOptions("good", cost=cost), held_out, new) != 0, new.labels != 0) < 1.03 * least
    )
    bayes = (new.probabilities * [0.7, 0.2, 0.1 * cost]).argmax(axis=1)
    assert (answers(DecisionOptions(cost={"rust": cost}), held_out, new) == bayes).mean() > 0.96


def test_too_few_examples_are_told_with_the_number_needed():
    held_out = drawn(np.random.default_rng(0), 300)
    assert not choose_point(DecisionOptions("good", 0.95), CLASSES, [1 / 3] * 3, held_out).notes
    grouped = held_out._replace(groups=held_out.groups % 12)
    [note] = choose_point(DecisionOptions("good", 0.95), CLASSES, [1 / 3] * 3, grouped).notes
    assert "needs 19 different" in note and "there are 12" in note


def test_recalls_that_compete_are_told_and_leave_the_other_class_its_pictures():
    held_out = drawn(np.random.default_rng(0), 3000)
    asked = DecisionOptions(recall={"dent": 0.97, "rust": 0.97})
    assert "not reached" in choose_point(asked, CLASSES, [1 / 3] * 3, held_out).notes[-1]
    assert (answers(asked, held_out, held_out) == 0).mean() > 0.05
    strange = held_out._replace(is_unfamiliar=np.arange(3000) % 10 == 0)
    assert (
        "not reached"
        in choose_point(DecisionOptions(recall={"dent": 0.95}), CLASSES, [1 / 3] * 3, strange).notes[0]
    )


def test_with_too_few_defects_the_point_lies_in_the_gap_below_them():
    def parts(defect_probabilities, labels):
        rows = np.array([[1 - one, one, 0] for one in defect_probabilities], np.float32)
        return HeldOut(rows, np.array(labels), np.arange(len(rows)), np.zeros(len(rows), bool))

    held_out = parts([0.002] * 50 + [0.998] * 5, [0] * 50 + [1] * 5)
    assert answers(DecisionOptions("good", 0.95), held_out, parts([0.01, 0.9], [0, 1])).tolist() == [0, 1]


@pytest.mark.parametrize("count", [40, 1000])
def test_strangeness_is_mahalanobis_and_flags_about_one_in_a_hundred(count):
    random, flagged = np.random.default_rng(0), []
    for _ in range(10):
        labels = np.arange(count + 3000) % 2
        points = (
            random.normal(size=(len(labels), 8)) @ random.normal(size=(8, 8)) + 5 * labels[:, None]
        ).astype(np.float32)
        known, own = points[:count], labels[:count]
        familiarity, _ = fit_familiarity(torch.from_numpy(known), own, np.arange(count), 0)
        found = familiarity.strangeness(torch.from_numpy(points[count:])).numpy()
        flagged.append((found > 1).mean())
    means = np.array([known[own == label].mean(axis=0) for label in (0, 1)])
    covariance = np.cov((known - means[own]).T, bias=True)
    inverse = np.linalg.inv(covariance + SHRINKAGE * covariance.diagonal().mean() * np.eye(8))
    ratios = cdist(points[count:], means, "mahalanobis", VI=inverse).min(axis=1) ** 2 / found
    assert ratios.std() < 1e-3 * ratios.mean()
    assert (0.005 if count > 100 else 0) < np.mean(flagged) < 0.015


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("decision.recall=0.9", "one number beside decision.normal"),
        ("decision.normal=a decision.recall={b:0.9}", "one number beside decision.normal"),
        ("decision.normal=a decision.recall=95", "under 1, as 0.95"),
        ("decision.cost={b:much}", "above 0"),
        ("decision.normal=a decision.recall=0.9 decision.cost=3", "Give one of them"),
    ],
)
def test_a_wrong_decision_is_told(typed, message):
    assert message in refusal(*typed.split())


def test_names_in_a_decision_arrive_as_typed():
    assert settings("decision.normal=007").decision.normal == "007"
    assert settings("decision.cost={1.10:3,big cat:2}").decision.cost == {"1.10": 3, "big cat": 2}


@pytest.fixture(scope="module")
def run(tinted, tmp_path_factory):
    return train(
        tinted, tmp_path_factory.mktemp("run"), *FITTED, "decision.normal=blue", "decision.recall=0.7"
    )


@pytest.fixture(scope="module")
def new_photos(tinted, tmp_path_factory):
    folder = shutil.copytree(tinted, tmp_path_factory.mktemp("new") / "photos")
    Image.new("RGB", (32, 32), "white").save(folder / "blue" / "white.png")
    return folder


def test_the_command_python_the_server_and_onnx_give_the_same_answers(run, new_photos, tmp_path, capsys):
    files, model = files_of(new_photos), evenmix.load(run)
    expected = [one.predicted for one in model.predict(files)]
    likeliest = [one.predicted for one in model.predict(files, always_answer=True)]
    assert (
        expected[files.index(new_photos / "blue" / "white.png")] == "unfamiliar"
        and "unfamiliar" not in likeliest
    )
    # The point acts.
    assert any(ours == "blue" != theirs for ours, theirs in zip(expected, likeliest, strict=True))
    exported = model.export(tmp_path / "model.onnx", answer=True)
    for source, flags, wanted in (
        (run, [], expected),
        (exported, [], expected),
        (exported, ["--always-answer"], likeliest),
    ):
        capsys.readouterr()
        command("predict", source, *files, *flags)
        assert [row["predicted"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))] == wanted
    with running(run) as address:
        assert [post(address, file.read_bytes()).json()["predicted"] for file in files] == expected
    by_name = dict(zip((file.relative_to(new_photos).as_posix() for file in files), expected, strict=True))
    evaluation = model.evaluate(new_photos, tmp_path / "scored")
    for folder in (run, evaluation.folder):
        assert all(row["predicted"] == by_name[row["path"]] for row in rows(folder / "predictions.csv"))
    scores = evaluation.metrics["test"]
    assert scores["unfamiliar"] == pytest.approx(expected.count("unfamiliar") / len(files))
    assert scores["accuracy"] == pytest.approx(
        np.mean([one == file.parent.name for one, file in zip(likeliest, files, strict=True)])
    )


def test_the_confidence_is_the_answer_s_and_a_threshold_hides_no_alarm(run, tinted):
    model = evenmix.load(run)
    plain, strict = model.predict(tinted), model.predict(tinted, threshold=1)
    assert all(one.confidence == one.top()[one.predicted] for one in plain if one.predicted != "unfamiliar")
    assert [one.predicted.replace("blue", "unsure") for one in plain] == [one.predicted for one in strict]


def test_a_point_that_cannot_be_chosen_is_told_before_training(tinted, tmp_path):
    with pytest.raises(EvenmixError, match="held-out pictures of red and of another"):
        train(
            tinted, tmp_path, *TRAINED, "decision.normal=red", "decision.cost=5", "data.split=[0.76,0.04,0.2]"
        )
    assert not (tmp_path / "checkpoints" / "last.ckpt").exists()


def test_the_report_gives_the_trade_off_that_the_table_shows(run):
    alarms = [row["predicted"] != "blue" for row in rows(run / "predictions.csv") if row["label"] != "blue"]
    [tradeoff] = metrics(run)["decision"]["tradeoffs"]
    assert tradeoff["caught"]["share"] == pytest.approx(np.mean(alarms))
    assert f"It catches {100 * np.mean(alarms):.0f} of 100 not blue pictures (95% interval" in (
        run / "report.html"
    ).read_text("utf-8")


def test_decide_gives_the_point_that_training_would_have(run, tinted, tmp_path, no_report, capsys):
    def point(folder):
        return json.loads((folder / "model" / "model.json").read_bytes())["decision"]["point"]

    copy = shutil.copytree(run, tmp_path / "copy")
    command("decide", copy, "--recall", "0.9")
    assert (
        point(copy)
        == point(train(tinted, tmp_path / "other", *FITTED, "decision.normal=blue", "decision.recall=0.9"))
        != point(run)
    )
    assert "It catches" in capsys.readouterr().out and "It catches" in (copy / "decision.html").read_text(
        "utf-8"
    )
    command("decide", copy / "model", "--cost", "{red:5}")
    assert point(copy)["asked"] == {"normal": None, "recall": None, "cost": {"red": 5}}
    with pytest.raises(EvenmixError, match="the classes are blue, green and red"):
        evenmix.load(copy).decide("bleu", recall=0.9)


@pytest.mark.parametrize("more", [[], ["folds=2"], ["refit=true"]])
def test_a_trained_network_gets_its_point_from_validation(tinted, tmp_path, no_report, more):
    run = evenmix.load(train(tinted, tmp_path, *TRAINED, "decision.normal=blue", "decision.cost=5", *more))
    decision = run.predictor.decision
    assert (
        len(decision.held_out.labels) < 12 and decision.point.threshold is not None and decision.familiarity
    )
    assert run.metrics["decision"]["tradeoffs"][0]["caught"]["pictures"] in (6, 30)
