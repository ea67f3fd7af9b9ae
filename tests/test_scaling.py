"""Several processes on the CPU, and sweeps."""

import os
import socket

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

import evenmix
from evenmix.data.pixels import store
from evenmix.errors import EvenmixError
from evenmix.training.launch import train_command, train_once
from small_runs import (
    FITTED,
    TRAINED,
    curves,
    distinct,
    draw_tinted,
    metrics,
    overrides,
    result,
    rows,
    start,
    train,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("no_report")
# Without batch statistics, shares of 8 and 7 samples must add up to the step of one device.
SHAREABLE = [*TRAINED, "model.freeze_norm=true", "optim=sgd", "model.head=fitted"]
SHAREABLE += ["model.backbones=[test_efficientnet]"]  # its last convolution is not read


def on_two_nodes(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    nodes = [
        start(*own, "trainer.num_nodes=2", env=shared | {"NODE_RANK": str(rank)})
        for rank, own in enumerate(arguments)
    ]
    return [(node.communicate(timeout=120)[0], node.returncode) for node in nodes]


def assert_close_runs(found, expected):
    weights = (load_file(folder / "model" / "model.safetensors") for folder in (found, expected))
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-5)
    for name, points in curves(expected).items():
        np.testing.assert_allclose(curves(found)[name], points, rtol=1e-3, atol=1e-6)
    tables = (rows(folder / "predictions.csv") for folder in (found, expected))
    for row, wanted in zip(*tables, strict=True):
        assert row["path"] == wanted["path"]
        assert float(row["red"]) == pytest.approx(float(wanted["red"]), abs=1e-4)


def test_two_nodes_take_the_steps_of_one_device_and_the_first_writes(tinted, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENMIX_CACHE", str(tmp_path / "cache"))
    settings = [*SHAREABLE, "data.split=[0.7,0.02,0.28]"]  # one validation picture for two devices
    ends = on_two_nodes(*(overrides(tinted, tmp_path / name, *settings) for name in ("first", "second")))
    assert [status for _, status in ends] == [0, 0], ends
    assert "Warning" not in ends[0][0] and ends[1][0] == ""
    computed = [len(listed.read_text().split()) for listed in tmp_path.glob("cache/features/*/digests")]
    assert computed == [21, 21]  # each one's share of the 42 training pictures
    assert metrics(tmp_path / "first")["world_size"] == 2
    assert not (tmp_path / "second").exists()
    assert_close_runs(tmp_path / "first", train(tinted, tmp_path / "alone", *settings))


def test_nodes_with_different_pictures_are_refused(tinted, tmp_path):
    other = draw_tinted(tmp_path / "other", seed=1)
    for output, status in on_two_nodes(
        *(overrides(one, tmp_path / "run", *FITTED) for one in (tinted, other))
    ):
        assert status == 1 and "different pictures" in output and "Traceback" not in output


def test_workers_end_with_their_parent_and_the_run_resumes_exactly(tinted, tmp_path, capfd):
    settings = [*TRAINED, "trainer.devices=2", "trainer.max_epochs=6", "data.split=[0.8,0,0.2]"]
    folder = tmp_path / "killed"
    parent = start(*overrides(tinted, folder, *settings, "checkpoint.every_n_steps=3"))
    wait_for(folder / "checkpoints" / "last.ckpt", parent)
    workers = psutil.Process(parent.pid).children()
    parent.kill()
    parent.communicate(timeout=30)  # the pipe closes when the last worker has ended
    assert len(workers) == 2 and not (folder / "metrics.json").exists()

    (folder / "checkpoints" / "data.json").rename(tmp_path / "kept")
    (folder / "checkpoints" / "data.json").write_text("{")  # which only the first worker reads
    with pytest.raises(EvenmixError, match=r"^\S+data\.json is missing or damaged"):
        train_once([f"resume={folder}"])
    assert "Traceback" not in capfd.readouterr().err
    (tmp_path / "kept").replace(folder / "checkpoints" / "data.json")

    train_once([f"resume={folder}"])
    assert 0 < metrics(folder)["resumed_from_step"] < 24
    capfd.readouterr()
    train_command(["-m", f"data.root={tinted}", *distinct(settings), *sweep_in(tmp_path)])
    assert capfd.readouterr().out.count("Results:") == 1  # the job ran once, and one worker spoke
    assert result(folder) == result(tmp_path / "sweep" / "0")

    stored = rows(folder / "predictions.csv")  # half of them come from the second worker's batch norm
    fresh = evenmix.load(folder, "cpu").predict([tinted / row["path"] for row in stored])
    assert [one.confidence for one in fresh] == pytest.approx(
        [float(row["confidence"]) for row in stored], abs=1e-5
    )


def sweep_in(place):
    return [f"hydra.sweep.dir={place / 'sweep'}"]


def test_a_sweep_decodes_once_outlives_a_failed_job_and_compares(tmp_path, monkeypatch):
    photos, decoded, decode = draw_tinted(tmp_path / "photos", seed=7), [], store.open_picture
    monkeypatch.setattr(store, "open_picture", lambda *given: (decoded.append(None), decode(*given))[1])
    swept = distinct([*TRAINED, "optim=sgd", "optim.lr=1e30,0.01", "numMixUp=1,3"])
    with pytest.raises(EvenmixError, match="2 of 4 jobs failed"):
        train_command(["-m", f"data.root={photos}", *swept, *sweep_in(tmp_path)])
    assert len(decoded) == 60
    table = rows(tmp_path / "sweep" / "comparison.csv")
    assert [row["setting"] for row in table] == ["numMixUp=1", "numMixUp=3", "", ""]
    assert table[-1]["verdict"].startswith("failed: The loss")


@pytest.mark.parametrize(
    "launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local hydra.launcher.timeout_min=5"]
)
def test_a_launcher_gives_the_results_of_single_runs(tinted, tmp_path, monkeypatch, launcher):
    for library in (
        "OMP",
        "MKL",
        "OPENBLAS",
    ):  # joblib would give each job fewer threads, which round otherwise
        monkeypatch.setenv(f"{library}_NUM_THREADS", str(torch.get_num_threads()))
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.split()[0].removesuffix('_local')}_launcher")
    swept = [f"data.root={tinted}", *FITTED, "seed=0,1", *f"hydra/launcher={launcher}".split()]
    sweep = start("-m", *swept, cwd=tmp_path)
    output = sweep.communicate(timeout=120)[0]
    assert sweep.returncode == 0 and "Warning" not in output, output
    [folder] = (tmp_path / "outputs").iterdir()
    assert rows(folder / "comparison.csv")[0]["seeds"] == "2"
    assert "hydra" not in metrics(folder / "1")["command"]
    assert_close_runs(folder / "1", train(tinted, tmp_path / "alone", *FITTED, "seed=1"))
