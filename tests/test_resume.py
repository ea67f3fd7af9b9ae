import errno
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
import yaml
from filelock import FileLock

from evenmix.backbones.frozen import FrozenBackbone
from evenmix.errors import EvenmixError
from evenmix.training.callbacks import WholeFileIO
from evenmix.training.launch import train_command, train_once
from small_runs import FITTED, TRAINED, draw_tinted, metrics, overrides, result, start, train, wait_for

pytestmark = pytest.mark.usefixtures("no_report")
EACH_STEP = "checkpoint.every_n_steps=1"


def resume(folder, *changes):
    return train_once([f"resume={folder}", *changes])


def train_with_copies(photos, place, *settings):
    """An unbroken run, and its folder as a kill after each checkpoint would leave it."""
    copies, save = [], WholeFileIO.save_checkpoint

    def save_and_copy(*arguments, **options):
        save(*arguments, **options)
        skipped = shutil.ignore_patterns(".lock")
        copies.append(shutil.copytree(place / "whole", place / str(len(copies)), ignore=skipped))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WholeFileIO, "save_checkpoint", save_and_copy)
        return train(photos, place / "whole", *TRAINED, EACH_STEP, *settings), copies


@pytest.fixture(scope="module")
def original(tinted, tmp_path_factory):
    return train_with_copies(tinted, tmp_path_factory.mktemp("original"))


@pytest.fixture
def stopped(original, tmp_path):
    """A run that was killed after step 2."""
    return shutil.copytree(original[1][1], tmp_path / "stopped")


@pytest.mark.parametrize(
    "settings",
    [
        "",  # validated at steps 3, 6 and 8; an epoch ends at 4
        "trainer.val_check_interval=null optim.keep_best=true optim=sgd loss=refit_head",
        "trainer.val_check_interval=2 trainer.max_epochs=0 trainer.max_steps=6",
        "trainer.val_check_interval=1 trainer.accumulate_grad_batches=3",
        "trainer.max_epochs=9 optim.lr=0 model.freeze_norm=true optim.patience=1 checkpoint.every_n_steps=3",
        "folds=2 optim.keep_best=true checkpoint.every_n_steps=5 trainer.max_epochs=3",
        "refit=true checkpoint.every_n_steps=6",
    ],
)
def test_a_run_resumes_exactly_from_every_checkpoint(tinted, tmp_path, settings):
    whole, copies = train_with_copies(tinted, tmp_path, *settings.split())
    assert len(copies) > 1
    for copy in copies:
        assert result(resume(copy, "checkpoint.every_n_steps=99")) == result(whole), copy.name
    if not settings:
        assert [metrics(copy)["resumed_from_step"] for copy in copies] == list(range(1, 9))


def test_a_backbone_that_draws_random_numbers_resumes_exactly(tinted, tmp_path, monkeypatch):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *name, **more: create(*name, **more, drop_path_rate=0.5))
    whole, copies = train_with_copies(tinted, tmp_path, "trainer.max_steps=4")
    assert result(resume(copies[1])) == result(whole)


def test_by_default_the_clock_decides_when_to_save(tinted, tmp_path, monkeypatch):
    assert len(train_with_copies(tinted, tmp_path / "fast", "checkpoint.every_n_steps=null")[1]) == 1
    monkeypatch.setattr("evenmix.training.callbacks.SECONDS_APART", -1)
    assert len(train_with_copies(tinted, tmp_path / "slow", "checkpoint.every_n_steps=null")[1]) == 8


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_stop_while_the_report_is_written_costs_no_training(original, tinted, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt, match="resume="):
        patch.setattr("evenmix.results.report.write_report", interrupt)
        train(tinted, tmp_path, *TRAINED)
    assert result(resume(tmp_path)) == result(original[0])
    assert metrics(tmp_path)["resumed_from_step"] == 8


def test_features_that_were_extracted_before_a_stop_are_kept(tmp_path, monkeypatch):
    photos = draw_tinted(tmp_path / "photos", {"blue": 130, "red": 90})
    calls, extract = [], FrozenBackbone.__call__

    def stop_once(*arguments):
        calls.append(None)
        return interrupt() if len(calls) == 3 else extract(*arguments)

    monkeypatch.setattr(FrozenBackbone, "__call__", stop_once)
    with pytest.raises(KeyboardInterrupt):
        train(photos, tmp_path / "run", *FITTED)
    resumed, for_resumed = result(resume(tmp_path / "run")), len(calls) - 3
    monkeypatch.setenv("EVENMIX_CACHE", str(tmp_path / "other cache"))
    assert resumed == result(train(photos, tmp_path / "whole", *FITTED))
    assert for_resumed < len(calls) - 3 - for_resumed


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
def test_a_run_survives_ctrl_c_sigterm_and_sigkill(tinted, tmp_path):
    settings, folder = [*TRAINED, "trainer.max_epochs=12"], tmp_path / "run"
    arguments, checkpoint = overrides(tinted, folder, *settings, EACH_STEP), folder / "checkpoints/last.ckpt"
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        before = checkpoint.stat().st_mtime_ns if checkpoint.exists() else None
        # A test runner in the background would pass its deafness to Ctrl-C on.
        process = start(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_for(checkpoint, process)
        while checkpoint.stat().st_mtime_ns == before:
            assert process.poll() is None
        process.send_signal(number)
        output, arguments = process.communicate()[0], [f"resume={folder}"]
        assert "Traceback" not in output and "Warning" not in output
        assert number == signal.SIGKILL or (process.returncode == 130 and arguments[0] in output)
    assert result(resume(folder)) == result(train(tinted, tmp_path / "whole", *settings))
    assert metrics(folder)["resumed_from_step"] >= 3
    assert not list(folder.rglob("*partial*"))


def test_a_full_disk_keeps_the_last_good_checkpoint(original, stopped):
    def write_some(path, content):
        with path.open("wb") as file:
            if file.write(content[:100_000]) < len(content):
                raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(EvenmixError, match=r"last\.ckpt: No space"):
        patch.setattr(Path, "write_bytes", write_some)
        resume(stopped)
    assert sorted(path.name for path in (stopped / "checkpoints").iterdir()) == ["data.json", "last.ckpt"]
    assert result(resume(stopped)) == result(original[0])
    assert metrics(stopped)["resumed_from_step"] == 2
    assert not (stopped / "error.txt").exists()


@pytest.mark.parametrize("change", ["edited", "removed", "relabelled"])
def test_changed_data_is_noticed_and_moved_data_is_not(original, stopped, tinted, tmp_path, change):
    changed = shutil.copytree(tinted, tmp_path / "changed")
    if change == "edited":
        draw_tinted(changed, {"blue": 1}, seed=1)
    else:
        (changed / "blue/29.png").rename(
            (changed / "green" if change == "relabelled" else tmp_path) / "0.png"
        )
    with pytest.raises(EvenmixError, match="have changed"):
        resume(stopped, f"data.root={changed}")
    moved = shutil.copytree(tinted, tmp_path / "moved")
    assert result(resume(stopped, f"data.root={moved}")) == result(original[0])


def test_a_finished_run_is_never_overwritten(original, tinted):
    def files():
        return {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != ".lock"}

    folder = original[0]
    before, sweep = files(), [*FITTED, f"data.root={tinted}", f"hydra.sweep.dir={folder.parent}", "-m"]
    resume(folder)
    with pytest.raises(EvenmixError, match="never overwritten"):
        train(tinted, folder, *FITTED)
    with pytest.raises(EvenmixError, match="already holds runs"):
        train_command([*sweep, f"hydra.sweep.subdir={folder.name}"])
    assert files() == before


def test_a_run_that_finishes_while_another_process_waits_is_left_alone(stopped, monkeypatch):
    acquire = FileLock.acquire
    monkeypatch.setattr(FileLock, "acquire", lambda lock: ((stopped / "metrics.json").touch(), acquire(lock)))
    resume(stopped)
    assert not (stopped / "model").exists()


def test_an_unfinished_run_is_neither_replaced_nor_shared(stopped, tinted, monkeypatch):
    with pytest.raises(EvenmixError, match="resume="):
        train(tinted, stopped, *FITTED)
    with pytest.raises(EvenmixError, match=r"leave optim\.lr out"):
        resume(stopped, "optim.lr=1")
    monkeypatch.setattr("evenmix.run_folder.LOCK_SECONDS", 0)
    with FileLock(stopped / ".lock"), pytest.raises(EvenmixError, match="Another process"):
        resume(stopped)


def test_a_run_that_failed_before_training_can_be_corrected_in_place(tinted, tmp_path):
    with pytest.raises(EvenmixError, match="timm has no model"):
        train(tinted, tmp_path, *FITTED, "model.backbones=[resnet81]")
    assert metrics(train(tinted, tmp_path, *FITTED, "seed=1"))["seed"] == 1


class Code:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        *((fault, "damaged") for fault in ("cut", "flipped", "code", "foreign")),
        ("newer", "Upgrade"),
        ("other", "another network"),
    ],
)
def test_a_bad_checkpoint_gets_a_clear_message(stopped, tmp_path, fault, message):
    path = stopped / "checkpoints" / "last.ckpt"
    content, stored = path.read_bytes(), torch.load(path, weights_only=True)
    middle = len(content) // 2
    stored["hyper_parameters"]["blueprint"]["size"] += fault == "other"
    if fault in ("cut", "flipped"):
        path.write_bytes(content[:middle] + b"\xff" * 999 + content[middle + 999 :] * (fault == "flipped"))
    else:
        own = {"code": Code(tmp_path / "ran"), "foreign": None, "newer": {"format": 99}}
        torch.save(stored | {"evenmix": own.get(fault, stored["evenmix"])}, path)
    with pytest.raises(EvenmixError, match=message):
        resume(stopped)
    assert not (tmp_path / "ran").exists()


def edit_config(folder, text):
    stored = yaml.safe_load((folder / "config.yaml").read_bytes())
    for key, value in yaml.safe_load(text).items():
        stored[key] = stored.get(key, {}) | value if isinstance(value, dict) else value
    (folder / "config.yaml").write_text(yaml.safe_dump(stored))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format: 99", "Upgrade"),
        ("optim: 3", "optim"),
        ("model: {_target_: this.s}", "_target_"),
        ("hydra: {run: {dir: elsewhere}}", "hydra"),
        ("model: {backbones: ['local-dir:elsewhere']}", "timm has no model"),
        ("trainer: {default_root_dir: elsewhere}", "default_root_dir"),
        ("trainer: {callbacks: [this.s]}", "callbacks"),
        ("trainer: {strategy: deepspeed}", r"trainer\.strategy"),
        ("trainer: {devices: []}", r"trainer\.devices"),
        ("data: {root: '${oc.env:HOME}'}", r"no file or folder '\$"),
    ],
)
def test_a_stored_config_is_only_values(stopped, text, message):
    edit_config(stopped, text)
    with pytest.raises(EvenmixError, match=message):
        resume(stopped)


@pytest.mark.parametrize("text", ["", "format: 1\ndata: [", "format: !!python/name:this.s"])
def test_a_damaged_config_gets_a_clear_message(stopped, text):
    (stopped / "config.yaml").write_text(text)
    with pytest.raises(EvenmixError, match="damaged"):
        resume(stopped)


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
@pytest.mark.parametrize(("name", "target"), [("train.log", "notes.txt"), ("model", ".")])
def test_a_link_cannot_lead_the_writing_out_of_the_folder(stopped, tmp_path, name, target):
    (outside := tmp_path / "outside").mkdir()
    (stopped / name).unlink(missing_ok=True)
    (stopped / name).symlink_to(outside / target)
    with pytest.raises(EvenmixError, match="link"):
        resume(stopped)
    assert not list(outside.iterdir())
