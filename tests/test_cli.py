import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

import evenmix
from evenmix import cli
from evenmix.console import show_log
from small_model import command, make_photos, refusal


def test_help_says_what_to_do_and_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "evenmix", "--help"], capture_output=True
    )
    assert b"evenmix train data.root=" in done.stdout
    imported = {line.split()[-1] for line in done.stderr.decode().splitlines()}
    assert "evenmix.cli" in imported and not imported & {"torch", "numpy", "rich", "hydra", "PIL"}


@pytest.mark.parametrize(
    "name", ["audit", "predict", "evaluate", "compare", "export", "decide", "serve", "cache"]
)
def test_each_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        command(name, "--help")
    assert f"usage: evenmix {name}" in capsys.readouterr().out


def test_the_version_is_the_installed_one(capsys):
    with pytest.raises(SystemExit, match="0"):
        command("--version")
    assert capsys.readouterr().out == f"evenmix {version('evenmix')}\n"


def test_train_gets_its_arguments_untouched(monkeypatch):
    received = []
    monkeypatch.setattr("evenmix.training.launch.train_command", received.append)
    command("train", "-m", "--help", "--", "seed=0,1")
    assert received == [["-m", "--help", "--", "seed=0,1"]]


def test_each_way_of_ending(monkeypatch, capsys):
    def interrupt():
        raise KeyboardInterrupt("Continue with resume=RUN")

    def fail():
        raise evenmix.EvenmixError("Fix [this].")

    before = signal.getsignal(signal.SIGTERM)
    for action, code, message in [
        (lambda: signal.raise_signal(signal.SIGTERM), 130, "Stopped.\n"),
        (interrupt, 130, "Continue with resume=RUN\n"),
        (fail, 1, "Fix [this].\n"),
    ]:
        monkeypatch.setattr(cli, "_cache", lambda _, action=action: action())
        with pytest.raises(SystemExit) as stop:
            command("cache")
        assert (stop.value.code, capsys.readouterr().err) == (code, message)
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe as another error")
def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "evenmix", "cache"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_the_log_is_shown_once_and_as_text(capsys):
    show_log()
    show_log()
    logging.getLogger("evenmix.data").info("[bold]100%s\x1b[2J")
    logging.getLogger("evenmix.data").debug("detail")
    assert capsys.readouterr().err == "[bold]100%s\\x1b[2J\n"


def test_audit_lists_the_trouble_and_shows_the_pairs(tmp_path, capsys):
    photos = make_photos(tmp_path / "photos")
    shutil.copy(photos / "cat" / "00001.jpg", photos / "dog" / "copy.jpg")
    (photos / "dog" / "empty.jpg").touch()
    command("audit", photos, "--output", tmp_path / "found.json")
    shown = capsys.readouterr()
    assert (shown.out + shown.err).count("dog/empty.jpg") == 1
    found = json.loads((tmp_path / "found.json").read_bytes())
    assert found["class_counts"] == {"cat": 9, "dog": 8, "żółw": 5}
    assert [each["path"] for each in found["label_conflicts"][0]] == ["cat/00001.jpg", "dog/copy.jpg"]
    assert "data:image/jpeg" in (tmp_path / "found.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("spoiled", "left"), [("dog", 14), ("*", 0)])
def test_audit_reports_on_pictures_that_would_stop_a_run(tmp_path, capsys, spoiled, left):
    photos = make_photos(tmp_path / "photos")
    for file in photos.glob(f"{spoiled}/*"):
        file.write_bytes(b"")
    command("audit", photos, "--output", tmp_path / "found.json")
    found = json.loads((tmp_path / "found.json").read_bytes())
    assert (found["pictures"], len(found["unreadable"]), found["class_counts"]["dog"]) == (left, 21 - left, 0)
    assert "would stop" in capsys.readouterr().out
    assert "would stop" in (tmp_path / "found.html").read_text(encoding="utf-8")


def test_audit_takes_the_data_settings(tmp_path, monkeypatch):
    make_photos(tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    command("audit", "photos/cat", "--pattern", r"(\d)\.jpg", "--exclude", *"2345678")
    [found] = tmp_path.glob("outputs/audit-*/audit.json")
    assert json.loads(found.read_bytes())["class_counts"] == {"0": 1, "1": 1}
    (tmp_path / "t.csv").write_text("a,b,c\n00000.jpg,x,p\n00001.jpg,y,p\n00002.jpg,y,q\n")
    columns = ["--column", "file=a", "--column", "label=c"]
    command("audit", "t.csv", "--pictures", "photos/dog", *columns, "--output", "a.json")
    assert json.loads((tmp_path / "a.json").read_bytes())["class_counts"] == {"p": 2, "q": 1}
    command(
        "audit", "t.csv", "data.columns={file:a,label:b}", "--output", "a.json", "data.pictures=photos/dog"
    )
    assert json.loads((tmp_path / "a.json").read_bytes())["class_counts"] == {"x": 1, "y": 2}


def test_compare_without_a_run(tmp_path, capsys):
    assert "no run" in refusal(capsys, "compare", tmp_path)


def test_cache_shows_and_clears(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("EVENMIX_CACHE", str(tmp_path))
    (tmp_path / "pixels" / "old").mkdir(parents=True)
    (tmp_path / "pixels" / "old" / "rows").write_bytes(bytes(3 * 10**6))
    (tmp_path / "pixels" / "old.used").touch()
    command("cache")
    command("cache", "--clear")
    before, after = capsys.readouterr().out.splitlines()
    assert f"{tmp_path} holds 3 MB" in before and "holds 0 MB" in after
