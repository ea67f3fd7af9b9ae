import json
import shutil
import subprocess
import sys
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

import evenmix
from evenmix.data.options import DataOptions
from evenmix.data.sources.find import find_pictures
from evenmix.data.sources.scan import scan
from evenmix.errors import EvenmixError
from evenmix.model.saved import load_model
from evenmix.results.compare import compare_runs
from small_runs import (
    COUNTS,
    FITTED,
    TRAINED,
    board,
    curves,
    draw_tinted,
    metrics,
    overrides,
    result,
    rows,
    steps,
    train,
)

pytestmark = pytest.mark.usefixtures("no_report")
PLAIN = [*TRAINED, "numMixUp=1", "augment=none"]


@pytest.fixture(scope="module")
def run(tinted, tmp_path_factory):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        folder = train(tinted, tmp_path_factory.mktemp("run"), *TRAINED, "trainer.max_epochs=10")
    assert not [str(one.message) for one in caught if not issubclass(one.category, DeprecationWarning)]
    return folder


def weights(folder):
    return load_file(folder / "model" / "model.safetensors")


def test_the_folder_holds_the_promised_files(run):
    names = {path.relative_to(run).as_posix() for path in run.rglob("*")}
    assert names >= {"config.yaml", "report.html", "model/model.json", "figures/curves.png", "train.log"}
    assert not [name for name in names if "partial" in name or name == "error.txt"]
    assert torch.load(run / "checkpoints" / "last.ckpt", weights_only=True)["global_step"] == 40
    assert list(rows(run / "split.csv")[0]) == ["path", "label", "part", "group"]


def test_the_metrics_agree_with_the_tables_and_show_learning(run):
    found, split, predictions = metrics(run), rows(run / "split.csv"), rows(run / "predictions.csv")
    assert [found[key] for key in ("format", "steps", "resumed_from_step", "world_size")] == [1, 40, 0, 1]
    for part in ("train", "val", "test"):
        assert found["counts"][part] == Counter(row["label"] for row in split if row["part"] == part)
    assert found["counts"]["balanced"] == dict.fromkeys(COUNTS, 21)
    assert [row["path"] for row in predictions] == [row["path"] for row in split if row["part"] == "test"]
    right = [row["label"] == row["predicted"] for row in predictions]
    assert found["test"]["accuracy"] == pytest.approx(np.mean(right))
    assert found["test"]["balanced_accuracy"] > 0.9


@pytest.mark.parametrize("settings", [None, FITTED, [*TRAINED, "trainer.precision=bf16"]])
def test_the_predictions_are_those_of_the_saved_model(run, tinted, tmp_path, settings):
    folder = train(tinted, tmp_path, *settings) if settings else run
    stored = rows(folder / "predictions.csv")
    fresh = evenmix.load(folder, "cpu").predict([tinted / row["path"] for row in stored])
    assert [one.predicted for one in fresh] == [row["predicted"] for row in stored]
    expected = [float(row["confidence"]) for row in stored]
    assert [one.confidence for one in fresh] == pytest.approx(expected, abs=1e-4)


def test_tensorboard_shows_the_curves_in_shared_charts(run):
    assert steps(run, "train") == steps(run, "train", "accuracy") == list(range(1, 41))
    assert steps(run, "val") == steps(run, "val_mixed") == [*range(3, 40, 3), 40]
    found = curves(run)
    assert max(rate for _, rate in found["train", "learning_rate"]) == pytest.approx(0.003)
    assert found["val", "accuracy"][-1][1] == pytest.approx(metrics(run)["val"]["accuracy"])
    assert "mixed_pictures" in board(run / "tensorboard").PluginRunToTagToContent("images")["."]


def test_the_hparams_plugin_finds_settings_and_final_scores(run):
    provider = MultiplexerDataProvider(board(run), str(run))
    context = backend_context.Context(TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(slice_size=9, allowed_statuses=api_pb2.Status.values())
    [group] = list_session_groups.Handler(RequestContext(), context, "", request).run().session_groups
    assert group.hparams["numMixUp"].number_value == 2
    scores = {one.name.tag: one.value for one in group.metric_values}
    assert scores["final/test_accuracy"] == pytest.approx(metrics(run)["test"]["accuracy"])


def test_the_seed_decides_the_result(tinted, tmp_path):
    first, again, other = (
        result(train(tinted, tmp_path / name, *TRAINED, f"seed={seed}"))
        for name, seed in {"first": 1, "again": 1, "other": 2}.items()
    )
    assert first == again
    assert first["weights"] != other["weights"]


@pytest.mark.parametrize("settings", [[*TRAINED, "balance=none"], FITTED])
def test_a_set_smaller_than_the_batch_trains(tmp_path, settings):
    photos = draw_tinted(tmp_path / "photos", {"blue": 4, "red": 2})
    assert metrics(train(photos, tmp_path / "run", *settings))["steps"] == (0 if settings is FITTED else 2)


def test_a_run_needs_no_validation_part_unless_it_has_patience(tinted, tmp_path):
    settings = [*TRAINED, "data.split=[0.8,0,0.2]", "optim.keep_best=true"]
    assert metrics(train(tinted, tmp_path / "run", *settings))["val"] is None
    with pytest.raises(EvenmixError, match="needs a validation part"):
        train(tinted, tmp_path / "patient", *settings, "optim.patience=2")


@pytest.mark.parametrize(
    ("settings", "validated"),
    [
        ("trainer.max_steps=5", [3, 5]),
        ("trainer.max_epochs=0 trainer.max_steps=10 trainer.val_check_interval=null", [4, 8, 10]),
        ("trainer.max_epochs=3 trainer.val_check_interval=null trainer.check_val_every_n_epoch=2", [8, 12]),
        ("trainer.accumulate_grad_batches=3 trainer.val_check_interval=null", [2, 4]),
    ],
)
def test_each_step_is_one_point_and_the_last_is_validated(tinted, tmp_path, settings, validated):
    folder = train(tinted, tmp_path, *TRAINED, *settings.split())
    assert steps(folder, "val") == validated
    assert steps(folder, "train") == list(range(1, validated[-1] + 1))
    assert metrics(folder)["steps"] == validated[-1]


@pytest.mark.parametrize("setting", ["val_check_interval=0", "accumulate_grad_batches=x", "max_time=soon"])
def test_impossible_trainer_settings_are_refused(tinted, tmp_path, setting):
    with pytest.raises(EvenmixError, match=r"trainer\."):
        train(tinted, tmp_path, *TRAINED, f"trainer.{setting}")


def test_accumulated_batches_equal_one_large_batch(tinted, tmp_path):
    settings = [*PLAIN, "model.freeze_norm=true", "optim=sgd", "trainer.val_check_interval=null"]
    large = train(tinted, tmp_path / "large", *settings, "optim.batch_size=30")
    small = train(tinted, tmp_path / "small", *settings, "trainer.accumulate_grad_batches=2")
    torch.testing.assert_close(weights(small), weights(large))
    np.testing.assert_allclose(curves(small)["train", "loss"], curves(large)["train", "loss"], rtol=1e-4)


def test_clipping_bounds_the_step(tinted, tmp_path):
    settings = [*PLAIN, "model.freeze_norm=true", "optim=sgd_time_decay", "optim.time_decay=0"]
    settings += ["trainer.max_steps=1", "trainer.gradient_clip_val=0.01"]
    before, after = (weights(train(tinted, tmp_path / lr, *settings, f"optim.lr={lr}")) for lr in "01")
    moved = torch.cat([(after[key] - before[key]).flatten() for key in before])
    assert moved.norm().item() == pytest.approx(0.01, rel=1e-3)


def test_keep_best_falls_back_on_the_starting_weights_and_patience_stops(tinted, tmp_path):
    harmful = ["trainer.max_epochs=9", "optim.lr=0.5", "optim.keep_best=true", "optim.patience=2"]
    kept = train(tinted, tmp_path / "kept", *FITTED, *harmful)
    assert steps(kept, "val") == [0, 1, 2]
    assert metrics(kept)["kept_step"] == 0
    assert result(kept)["weights"] == result(train(tinted, tmp_path / "start", *FITTED))["weights"]


def test_epochs_on_a_fitted_head_cannot_wreck_it_by_default(tinted, tmp_path):
    run = train(tinted, tmp_path / "run", *FITTED, "trainer.max_steps=2", "optim.lr=0.5")
    assert metrics(run)["kept_step"] == 0


def test_keep_best_ends_on_the_preferred_step(tinted, tmp_path):
    settings = [*PLAIN, "optim.schedule=constant", "optim.warmup=0", "optim.lr=0.02"]
    settings += ["trainer.val_check_interval=1", "model.freeze_norm=true"]
    kept = train(tinted, tmp_path / "kept", *settings, "optim.keep_best=true")
    best = min(curves(kept)["val", "calibrated_loss"], key=lambda point: point[1])[0]
    assert 0 < best < 8 and metrics(kept)["kept_step"] == best
    stopped = train(tinted, tmp_path / "stopped", *settings, f"trainer.max_steps={best}")
    expected = load_model(stopped / "model")
    expected.apply_temperature(dict(curves(kept)["val", "temperature"])[best])
    torch.testing.assert_close(load_model(kept / "model").state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_refit_head_replaces_the_head_alone(tinted, tmp_path):
    plain, refitted = (
        weights(train(tinted, tmp_path / loss, *TRAINED, f"loss={loss}"))
        for loss in ("cross_entropy", "refit_head")
    )
    changed = {key for key in plain if not torch.equal(plain[key], refitted[key])}
    assert changed == {"head.weight", "head.bias", "centre", "spread"}


@pytest.mark.parametrize("recipe", [FITTED, TRAINED])
def test_folds_test_each_picture_once_and_save_a_model_of_all(tinted, tmp_path, recipe, capsys):
    folder = train(tinted, tmp_path / "run", *recipe, "folds=3")
    split = rows(folder / "split.csv")
    assert Counter(row["fold"] for row in split) == {"1": 20, "2": 20, "3": 20}
    assert [row["path"] for row in rows(folder / "predictions.csv")] == [row["path"] for row in split]
    assert metrics(folder)["steps"] == (12 if recipe is TRAINED else 0)
    total = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("total"))
    # One fold's parts, not all pictures twice. Without epochs, none is set aside for validation.
    assert total.split()[1::3] == ["40" if recipe is FITTED else "35", "20"]
    assert evenmix.load(folder).evaluate(tinted, tmp_path / "scored").metrics["trained_on"] == 60


@pytest.mark.parametrize("recipe", [FITTED, TRAINED])
def test_refit_keeps_the_figures_and_changes_the_model(tinted, tmp_path, recipe):
    plain, refitted = (train(tinted, tmp_path / one, *recipe, f"refit={one}") for one in ("false", "true"))
    assert rows(plain / "predictions.csv") == rows(refitted / "predictions.csv")
    assert result(plain)["weights"] != result(refitted)["weights"]
    assert "all the pictures" in metrics(refitted)["describes"]
    seen = [evenmix.load(one).evaluate(tinted, tmp_path / "scored").metrics for one in (plain, refitted)]
    assert [one["trained_on"] for one in seen] == [42, 60]


def test_a_diverging_loss_ends_the_run_with_its_cause(tinted, tmp_path):
    with pytest.raises(EvenmixError, match=r"stopped being finite.*optim\.lr"):
        train(tinted, tmp_path, *TRAINED, "optim=sgd", "optim.lr=1e30")
    assert "optim.lr" in (tmp_path / "error.txt").read_text()
    assert not (tmp_path / "metrics.json").exists()


def test_a_run_stores_its_config_before_torch(tinted, tmp_path):
    script = """if True:
        import sys
        from evenmix import run_folder
        from evenmix.training import launch
        write = run_folder.write_config
        run_folder.write_config = lambda *given: (print("torch" in sys.modules), write(*given))
        launch.train_once(sys.argv[1:])
    """
    command = [sys.executable, "-c", script, *overrides(tinted, tmp_path, *FITTED)]
    ended = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert ended.stdout.split()[0] == "False"
    assert "Warning" not in ended.stderr


def test_results_inside_the_data_are_not_taken_for_data(run, tinted, tmp_path):
    photos = draw_tinted(tmp_path, {"figures": 2, "outputs": 2})
    (photos / "predictions.csv").write_text("path,predicted\n")
    before = scan(photos)
    assert len(before.pictures) == 4
    inside = shutil.copytree(run, photos / "outputs" / "run")
    compare_runs([inside], photos / "outputs" / "compared")
    scored = shutil.copytree(run, photos / "outputs" / "scored")
    for name in ("config.yaml", "sources.json", "split.csv", "suspects.csv"):  # an evaluation has none
        (scored / name).unlink(missing_ok=True)
    assert scan(photos).pictures == before.pictures
    assert find_pictures(photos, DataOptions()).description == "4 pictures in 2 classes, labelled by folder"


def test_the_password_of_a_url_stays_out_of_the_results(tinted, tmp_path, monkeypatch):
    monkeypatch.setattr("evenmix.data.sources.find.download", lambda url: tinted)
    folder = train("https://me:hidden@example.invalid/photos.zip?key=hidden", tmp_path, *FITTED)
    assert "example.invalid/photos.zip" in json.dumps(metrics(folder))
    telling = [path.name for path in folder.rglob("*.*") if b"hidden" in path.read_bytes()]
    assert telling == ["config.yaml"]  # which resuming needs
