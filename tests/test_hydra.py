"""What a user of Hydra and Lightning expects of the command: flags, groups, sweepers, loggers and callbacks."""

import os
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import hydra
import lightning
import pytest
import yaml
from hydra.core.config_store import ConfigStore

import evenmix
from composing import refusal, settings
from evenmix.errors import EvenmixError
from evenmix.training.launch import train_command, train_once
from small_runs import FITTED, TINY, TRAINED, curves, distinct, metrics, result, rows, train

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("evenmix.results.compare._write_page", lambda *_: None)


def written(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def sweep(photos, *typed):
    train_command(["-m", f"data.root={photos}", "hydra.sweep.dir=sweep", *distinct(typed)])
    return sorted(path.parent for path in Path("sweep").glob("*/metrics.json"))


def stored(run):
    return yaml.safe_load((run / "config.yaml").read_bytes())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--info defaults experiment=quick", "experiment/quick"),
        ("--info experiment=quick", "Installed Hydra Plugins"),
        ("--cfg hydra -p hydra.job.name", "launch"),
        ("--cfg all --resolve experiment=demo", "numMixUp: 2"),
        ("experiment=demo --cfg job --resolve -p optim optim.lr=0.25", "lr: 0.25"),
        ("--cfg job experiment=demo ~data.fallback", "fallback: null"),
        ("--cfg job ~logger", "logger: {}"),
        ("--cfg job --config-dir own --config-name mine", "seed: 7"),
        ("--cfg job experiment=finetune head=random", "head: random"),
        ("--help", "mix: cutmix, dirichlet"),
    ],
)
def test_hydras_own_flags(arguments, expected, capsys):
    written("own/mine.yaml", "defaults: [config, _self_]\nseed: 7")
    done = subprocess.run(
        [sys.executable, "-m", "evenmix", "train", *arguments.split()], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "") and expected in done.stdout
    assert not Path("outputs").exists()


def test_own_files_of_one_name_stay_apart_in_a_sweep(tinted):
    files = [written(f"{size}/mine.yaml", f"defaults: [quick]\nseed: {size}") for size in (3, 4)]
    jobs = sweep(tinted, *FITTED, f"experiment={','.join(files)}")
    assert [metrics(job)["seed"] for job in jobs] == [3, 4]


@pytest.mark.parametrize("option", ["mix=my", "mix=own/mix/my.yaml"])
@pytest.mark.parametrize("recipe", ["mixup_weather", "finetune"])
def test_an_own_mix_file_mixes(option, recipe, capsys):
    written("own/mix/my.yaml", "name: dirichlet\nalpha: 0.7")
    train_command(["--cfg", "job", "--config-dir", "own", f"experiment={recipe}", option])
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["numMixUp"], shown["mix"]) == (2, {"name": "dirichlet", "off_epochs": 0, "alpha": 0.7})


def test_an_own_file_counts_for_more_than_the_recipe_and_less_than_a_key():
    own = written("mine.yaml", "lr: 1e-2\nbatch_size: 64")
    optim = settings("experiment=demo", f"optim={own}", "optim.batch_size=8").optim
    assert (optim.lr, optim.batch_size, optim.keep_best) == (0.01, 8, False)
    recipe = written("recipe.yaml", "defaults: [demo]\ncallbacks: {stop: {_target_: a.B, min_delta: 1e-3}}")
    assert settings(f"experiment={recipe}").callbacks["stop"]["min_delta"] == 0.001
    assert settings(f"experiment={recipe}", "callbacks=none").callbacks == {}


def test_early_stopping_resumes_from_the_end_of_an_epoch_and_only_in_its_own_folder(tinted):
    given = [
        *TRAINED,
        "trainer.val_check_interval=null",
        "checkpoint.every_n_steps=4",
        "callbacks=early_stopping",
    ]
    with pytest.raises(KeyboardInterrupt):
        train(
            tinted,
            "run",
            *given,
            f"callbacks.stop._target_={__name__}.Watcher",
            "callbacks.stop.stop_after=4",
        )
    with pytest.raises(EvenmixError, match=r"leave hydra\.run\.dir out"):
        evenmix.train(resume="run", output="elsewhere")
    assert result(train_once(["resume=run", "callbacks=early_stopping"])) == result(
        train(tinted, "whole", *given)
    )


def test_python_and_the_command_have_one_optimiser():
    assert settings("experiment=finetune").optim == evenmix.model.options.OptimOptions()


def test_optuna_tunes_on_validation(tinted):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    tuning = [
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=3",
        "hydra.sweeper.n_jobs=1",
        "hydra.sweeper.sampler.seed=0",
    ]
    jobs = sweep(
        tinted,
        *TRAINED,
        *tuning,
        "trainer.max_epochs=8",
        "optim.lr=tag(log,interval(1e-6,1e-2))",
        "balance=choice(none,sqrt)",
    )
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_bytes())
    scores = [metrics(job)["val"]["balanced_accuracy"] for job in jobs]
    assert len(set(scores)) > 1 and best["best_value"] == max(scores)
    assert best["best_params"]["optim.lr"] == stored(jobs[scores.index(max(scores))])["optim"]["lr"]
    assert not list(Path("sweep").glob("*/checkpoints/*.ckpt"))


def test_optuna_outlives_a_failed_trial(tinted):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    tuning = [
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=4",
        "hydra.sweeper.n_jobs=1",
        "hydra.sweeper.sampler.seed=0",
    ]
    with pytest.raises(EvenmixError, match="of 4 jobs failed"):
        sweep(tinted, *TRAINED, *tuning, "optim=sgd", "optim.lr=choice(1e30,0.01)")
    assert yaml.safe_load(Path("sweep/optimization_results.yaml").read_bytes())["best_params"] == {
        "optim.lr": 0.01
    }


@pytest.mark.parametrize("split", ["[0.7,0.1,0.2]", "[0.8,0,0.2]"])
def test_the_returned_score_owes_nothing_to_the_test_part(tinted, split):
    first = train(tinted, "first", *FITTED, f"data.split={split}")
    table = rows(first / "split.csv")
    wrong = {"blue": "red", "red": "green", "green": "blue"}
    lines = [
        f"{tinted / row['path']},{wrong[row['label']] if row['part'] == 'test' else row['label']},{row['part']}"
        for row in table
    ]
    second = train(
        written("labels.csv", "\n".join(["path,label,part", *lines])),
        "second",
        *FITTED,
        f"data.split={split}",
    )
    assert metrics(second)["test"]["accuracy"] < 0.2
    assert metrics(second)["selection_score"] == metrics(first)["selection_score"] > 0.8


def test_the_csv_logger_has_what_tensorboard_has(tinted):
    run = train(tinted, "run", *TRAINED, "logger=[csv,tensorboard]")
    table = rows(run / "csv" / "metrics.csv")
    for part in ("train", "val"):
        logged = {int(row["step"]): float(row[f"loss/{part}"]) for row in table if row[f"loss/{part}"]}
        assert logged == pytest.approx(dict(curves(run)[part, "loss"]))
    assert float(table[-1]["final/test_accuracy"]) == metrics(run)["test"]["accuracy"]
    assert {path.name for path in train(tinted, "quiet", *FITTED, "logger=none").iterdir()}.isdisjoint(
        ["csv", "tensorboard"]
    )


def test_mlflow_gets_one_run_for_all_folds(tinted, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", place := f"sqlite:///{Path.cwd().as_posix()}/runs.db")
    run = train(tinted, "run", *TRAINED, "logger=mlflow", "folds=2")
    client = mlflow.MlflowClient(place)
    [logged] = client.search_runs([client.get_experiment_by_name("evenmix").experiment_id])
    assert (logged.info.status, logged.data.params["numMixUp"]) == ("FINISHED", "2")
    assert logged.data.metrics["final/test_accuracy"] == metrics(run)["test"]["accuracy"]
    assert len(client.get_metric_history(logged.info.run_id, "loss/train")) == metrics(run)["steps"]
    assert "fold-2/loss/val" in logged.data.metrics


def test_wandb_gets_a_run_for_each_job(tinted, tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    jobs = sweep(tinted, *TRAINED, "logger=wandb", "logger.wandb.offline=true", "seed=0,1")
    wandb.teardown()
    assert len(jobs) == 2
    for job in jobs:
        [log] = job.glob("wandb/offline-run-*/*.wandb")
        assert b"loss/train" in log.read_bytes() and b"final/test_accuracy" in log.read_bytes()


class Watcher(lightning.Callback):
    seen: ClassVar = []

    def __init__(self, stop_after=None):
        self.stop_after = stop_after

    def on_validation_end(self, trainer, module):
        self.seen.append(trainer.callback_metrics["loss/val"].item())

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.stop_after:
            raise KeyboardInterrupt


def test_own_callbacks_see_the_metrics_and_lightnings_stop_the_run(tinted):
    Watcher.seen.clear()
    own = written(
        "mine.yaml",
        f"watch:\n  _target_: {__name__}.Watcher\nrate:\n  _target_: lightning.pytorch.callbacks.LearningRateMonitor",
    )
    run = train(tinted, "run", *TRAINED, f"callbacks={own}")
    assert Watcher.seen == pytest.approx([loss for _, loss in curves(run)["val", "loss"]])
    assert any(tag.startswith("lr-AdamW") for _, tag in curves(run))
    stopping = [
        "callbacks=early_stopping",
        "callbacks.early_stopping.patience=1",
        "callbacks.early_stopping.min_delta=9",
    ]
    assert metrics(train(tinted, "stopped", *TRAINED, *stopping, "refit=true"))["steps"] == 6


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("callbacks.mine._target_=nowhere.Thing", "Cannot make nowhere.Thing"),
        ("callbacks.mine._target_=builtins.object", "is not a Callback"),
        ("callbacks.mine.patience=3", "needs a `_target_`"),
        ("logger.tensorboard._target_=lightning.pytorch.loggers.CSVLogger", "default_hp_metric"),
    ],
)
def test_a_wrong_object_is_told(tinted, typed, message):
    with pytest.raises(EvenmixError, match=message):
        train(tinted, "run", *TRAINED, typed)


def test_callbacks_need_epochs():
    assert "Use experiment=finetune callbacks=early_stopping" in refusal("callbacks=early_stopping")


def test_a_resumed_run_makes_only_the_objects_that_are_named_again(tinted):
    flip = written("flip.yaml", "_target_: torchvision.transforms.v2.RandomInvert")
    given = [*TRAINED, "checkpoint.every_n_steps=1", f"transform={flip}", "logger=[csv,tensorboard]"]
    whole = train(tinted, "whole", *given)
    assert result(whole) != result(train(tinted, "plain", *TRAINED))
    with pytest.raises(KeyboardInterrupt):
        train(
            tinted,
            "run",
            *given,
            f"callbacks.stop._target_={__name__}.Watcher",
            "callbacks.stop.stop_after=4",
        )
    config, trap = stored(Path("run")), {"_target_": "os.mkdir", "_args_": ["ran"]}
    config["logger"] |= {"csv": trap, "other": trap}
    config |= {"callbacks": {"stop": trap}, "transform": trap}
    written("run/config.yaml", yaml.safe_dump(config))
    for named, missing in ([], "callbacks"), (["callbacks=none"], "transform"):
        with pytest.raises(EvenmixError, match=f"Add {missing}="):
            train_once(["resume=run", *named])
    assert result(train_once(["resume=run", "callbacks=none", f"transform={flip}"])) == result(whole)
    assert rows("run/csv/metrics.csv")[0] == rows(whole / "csv/metrics.csv")[0]
    assert evenmix.train(resume="run").evaluate(tinted).metrics and not Path("ran").exists()


def test_a_limit_on_batches_keeps_the_plan(tinted):
    still = [
        *TRAINED,
        "optim.lr=0",
        "model.freeze_norm=true",
        "trainer.val_check_interval=null",
        "trainer.max_epochs=3",
    ]
    losses = [
        loss
        for _, loss in curves(train(tinted, "same", *still, "trainer.overfit_batches=1"))["train", "loss"]
    ]
    assert len(losses) == 3 and len(set(losses)) == 1
    whole, half = (
        dict(
            curves(train(tinted, name, *still, "mix.off_epochs=1", f"trainer.limit_train_batches={name}"))[
                "train", "loss"
            ]
        )
        for name in ("1.0", "0.5")
    )
    assert list(half.values()) == [whole[step] for step in (1, 2, 5, 6, 9, 10)]


def test_a_callers_own_hydra_is_left_alone(tinted):
    store = ConfigStore.instance()
    store.store("config", {"mine": 1})
    with hydra.initialize(None, version_base="1.3"):
        evenmix.train(tinted, *FITTED)
        assert hydra.compose("config") == {"mine": 1}
    assert "loss" not in store.repo
    del store.repo["config.yaml"]


def test_using_the_package_changes_nothing_in_the_process(tinted):
    script = f"""if True:
        import ctypes, gc, logging, signal, warnings, torch, PIL.Image
        import evenmix.training.run
        torch.backends.fp32_precision = "tf32"
        def state():
            lightning = logging.getLogger("lightning.pytorch").level
            pillow = PIL.Image.MAX_IMAGE_PIXELS, [one for one in warnings.filters if "PIL" in str(one)]
            return gc.get_threshold(), signal.getsignal(signal.SIGINT), lightning, pillow, torch.backends.fp32_precision
        before = state()
        assert before[3] == (89478485, [])
        run = evenmix.train({str(tinted)!r}, *{[*TINY, "trainer.max_steps=1", "experiment=finetune"]!r})
        ctypes.CDLL = type("Watched", (ctypes.CDLL,), {{"mallopt": None}})
        assert evenmix.load(run.folder).predict({str(tinted)!r}) and state() == before
        assert run.predictor.hardware.device.type == "cpu"
    """
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ)
