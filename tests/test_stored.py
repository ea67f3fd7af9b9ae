"""Runs that 0.1.0 (commit b075d20) and 0.2.0 (commit 8c62753) wrote. Each archive has a finished and a stopped one."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import evenmix
from evenmix.results.compare import compare_runs
from made_up_things import draw_for_stored_runs
from small_runs import metrics, rows, steps

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return draw_for_stored_runs(tmp_path_factory.mktemp("photos"))


@pytest.fixture(params=["0.1.0", "0.2.0"])
def stored(request, tmp_path):
    with tarfile.open(Path(__file__).parent / "stored" / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_a_finished_run_predicts_what_it_did(stored, photos):
    run, table = evenmix.load(stored / "finished", "cpu"), rows(stored / "finished" / "predictions.csv")
    found = [one.probabilities for one in run.predict(photos / row["path"] for row in table)]
    np.testing.assert_allclose(
        found, [[float(row[name]) for name in run.classes] for row in table], atol=1e-4
    )
    assert run.metrics == metrics(stored / "finished")
    assert run.evaluate(photos, stored / "scored").metrics["trained_on"] == sum(
        run.metrics["counts"]["train"].values()
    )


def test_a_checkpoint_loads_as_a_module(stored):
    module = evenmix.Classifier.load_from_checkpoint(stored / "stopped" / "checkpoints" / "last.ckpt")
    assert module.network.blueprint == evenmix.load(stored / "finished").predictor.network.blueprint
    assert [step for step, _ in module.history.curves["loss/train"]] == [1, 2, 3, 4]


def test_a_stopped_run_ends_as_the_finished_one_did(stored, photos):
    moved = {"data.root": photos, "model.weights": [stored / "weights.safetensors"]}
    found, expected = evenmix.train(resume=stored / "stopped", **moved).metrics, metrics(stored / "finished")
    assert (found["resumed_from_step"], found["kept_step"]) == (4, expected["kept_step"])
    assert steps(stored / "stopped", "train") == list(range(1, 13))
    weights = (load_file(stored / name / "model" / "model.safetensors") for name in ("stopped", "finished"))
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)
    comparison = compare_runs([stored / "finished", stored / "stopped"], stored / "compared")
    assert [one.state for one in comparison.left_out] == ["repeat"]
