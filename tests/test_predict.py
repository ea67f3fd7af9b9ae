import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import evenmix
from evenmix.inference.answers import list_sources, predict
from evenmix.inference.class_folders import ClassFolders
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


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return make_photos(tmp_path_factory.mktemp("photos, [new]"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module", autouse=True)
def expected(run, photos):
    probabilities = expected_probabilities(make_model(run / "model", photos), files_of(photos))
    assert len(set(probabilities.argmax(axis=1))) == len(CLASSES)
    return probabilities


@pytest.fixture(scope="module")
def loaded(run, expected):
    return evenmix.load(run)


def test_a_pipe_gets_the_probabilities_of_the_network(run, photos, expected, capsys):
    command("predict", run, photos)
    rows = table(capsys.readouterr().out)
    assert list(rows[0]) == ["path", "predicted", "confidence", *CLASSES]
    assert [row["path"] for row in rows] == [file.as_posix() for file in files_of(photos)]
    assert [row["predicted"] for row in rows] == [CLASSES[best] for best in expected.argmax(axis=1)]
    np.testing.assert_allclose([[float(row[name]) for name in CLASSES] for row in rows], expected, atol=1e-4)


def test_top_k_threshold_and_copies(run, photos, expected, tmp_path):
    threshold = np.sort(expected.max(axis=1))[9:11].mean()
    options = ["--top-k", 2, "--threshold", threshold, "--copy-to", tmp_path / "sorted"]
    for _ in range(2):  # the second time adds no copies
        command("predict", run, photos, "--output", tmp_path / "out.csv", *options)
    rows = table((tmp_path / "out.csv").read_text(encoding="utf-8"))
    assert list(rows[0])[3:] == ["class_1", "probability_1", "class_2", "probability_2"]
    answers = [CLASSES[row.argmax()] if row.max() > threshold else "unsure" for row in expected]
    assert [row["predicted"] for row in rows] == answers
    assert [row["class_2"] for row in rows] == [CLASSES[index] for index in expected.argsort()[:, -2]]
    copies = sorted((file.parent.name, file.read_bytes()) for file in files_of(tmp_path / "sorted"))
    assert copies == sorted(zip(answers, (file.read_bytes() for file in files_of(photos)), strict=True))


def test_a_terminal_gets_lines(run, photos, expected, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.chdir(photos / "cat")
    command("predict", run / "model", "00000.jpg")
    best = expected[0].argmax()
    assert capsys.readouterr().out.split() == [CLASSES[best], f"{expected[0, best]:.1%}", "00000.jpg"]


def test_archives_and_bad_files(run, photos, expected, tmp_path, capsys):
    archive = shutil.make_archive(tmp_path / "cats", "zip", photos / "cat")
    (broken := tmp_path / "broken.jpg").write_bytes(files_of(photos)[0].read_bytes()[:900])
    command("predict", run, broken, archive)
    shown = capsys.readouterr()
    assert "broken.jpg" in shown.err and "1 of 10" in shown.err
    np.testing.assert_allclose([float(row["cat"]) for row in table(shown.out)], expected[:9, 0], atol=1e-4)
    assert "No picture could be read" in refusal(
        capsys, "predict", run, broken, "--output", tmp_path / "a.csv"
    )
    assert not (tmp_path / "a.csv").exists()


def test_awkward_class_names_stay_text_and_distinct(photos, tmp_path, capsys):
    make_model(tmp_path, photos, ["=1+1", "path", "unsure"])
    command("predict", tmp_path, photos, "--threshold", 1)
    rows = table(capsys.readouterr().out)
    assert list(rows[0])[3:] == ["'=1+1", "p(path)", "unsure"]
    assert {row["predicted"] for row in rows} == {"(unsure)"}


def test_any_class_name_gets_its_own_folder_inside_the_root(photos, tmp_path):
    names = ["a/b", "a_b", "A_B", "a\\b", "..", ".", "../up", "/root", "CON", "nul.txt", "x.", "", "猫" * 200]
    names += ["猫" * 201, "caf\u00e9", "cafe\u0301", 'a:*?"<>|\n', "a_b (2)"]
    folders = ClassFolders(tmp_path / "in", names)
    for name in names:
        folders.add(files_of(photos)[0], name)
    copies = files_of(tmp_path)
    assert {copy.parents[1] for copy in copies} == {tmp_path / "in"}
    made = {copy.parent.name.lower() for copy in copies}
    assert len(made) == len(names) and not made & {"con", "nul.txt", "x."}


def test_a_copy_replaces_nothing(photos, tmp_path):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat" / "00000.jpg").write_bytes(b"mine")
    ClassFolders(tmp_path, ["cat"]).add(photos / "dog" / "00000.jpg", "cat")
    assert (tmp_path / "cat" / "00000.jpg").read_bytes() == b"mine"
    assert (tmp_path / "cat" / "00000 (2).jpg").read_bytes() == (photos / "dog" / "00000.jpg").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--threshold", "80"], "from 0 to 1"),
        (["--threshold", "nan"], "from 0 to 1"),
        (["--top-k", "0"], "1 or more"),
        (["--output", "photo.jpg"], "ends in .csv"),
        (["--device", "abacus"], "no accelerator"),
        (["--precision", "8"], "not supported"),
        (["missing.jpg"], "no file or folder"),
    ],
)
def test_mistakes(run, photos, capsys, options, message):
    assert message in refusal(capsys, "predict", run, photos, *options)


def test_every_form_of_a_picture_gives_one_answer(loaded, photos, expected):
    file = files_of(photos)[0]
    array = np.asarray(Image.open(file))
    forms = [file, str(file), Image.open(file), Image.fromarray(array), array, array / 255]
    for pictures in [*forms, forms, iter(forms), np.stack([array, array]), np.array([str(file)])]:
        results = [prediction.probabilities for prediction in loaded.predict(pictures)]
        np.testing.assert_allclose(results, [expected[0]] * max(1, len(results)), atol=1e-4)
    [prediction] = loaded.predict(array)
    assert list(prediction.top()) == [CLASSES[index] for index in expected[0].argsort()[::-1]]
    assert prediction.top(1) == {prediction.predicted: prediction.confidence}
    assert loaded.predict([]) == []


def test_a_bad_picture_keeps_its_place_in_python(loaded, photos, expected):
    bad, good = loaded.predict([np.zeros((3, 40, 40)), files_of(photos)[5]])
    assert bad.predicted is None and "(3, 40, 40)" in bad.error
    np.testing.assert_allclose(good.probabilities, expected[5], atol=1e-4)
    for wrong in (torch.zeros(3, 40, 40), None):
        with pytest.raises(evenmix.EvenmixError, match="PIL image"):
            loaded.predict(wrong)


def test_it_streams_and_takes_each_frame_before_the_next(run, photos, expected):
    predictor, taken = evenmix.load(run, "cpu").predictor, []
    predictor.batch_size = 4

    def video():
        frame = np.empty((48, 48, 3), np.uint8)
        for file in files_of(photos):
            frame[:] = Image.open(file)
            taken.append(file)
            yield frame

    for position, prediction in enumerate(predict(predictor, list_sources(video()), 0)):
        assert len(taken) <= position + 8
        np.testing.assert_allclose(prediction.probabilities, expected[position], atol=1e-4)
    assert position == len(expected) - 1


def test_a_moved_model_loads_and_leaves_the_seed_alone(run, photos, expected, tmp_path):
    state = torch.get_rng_state()
    moved = evenmix.load(shutil.copytree(run / "model", tmp_path / "shapes v2"))
    assert torch.equal(state, torch.get_rng_state())
    assert moved.classes == CLASSES
    np.testing.assert_allclose([each.probabilities for each in moved.predict(photos)], expected, atol=1e-4)
    with pytest.raises(evenmix.EvenmixError, match="model alone"):
        _ = moved.metrics


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "Upgrade evenmix"),
        ({"layers_per_stage": 0}, "layers_per_stage"),
        ({"classes": ["a", "b"], "prior": [0.5, 0.5]}, "damaged"),
        ({"classes": "abc"}, "each class needs"),
        ({"classes": ["a", "a", "b"]}, "a name of its own"),
        ({"prior": [1]}, "a share"),
        ({"preprocessing": {"size": 10**6}}, "the size"),
        ({"preprocessing": {}}, "lacks 'size'"),
        ({"backbones": []}, "needs backbones"),
        ({"backbones": ["local-dir:."]}, "timm has no model"),
    ],
)
def test_a_damaged_or_newer_description(run, tmp_path, change, message):
    description = shutil.copytree(run / "model", tmp_path / "model") / "model.json"
    description.write_text(json.dumps(json.loads(description.read_bytes()) | change))
    with pytest.raises(evenmix.EvenmixError, match=message):
        evenmix.load(tmp_path)


@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
def test_a_flipped_cut_or_missing_file(run, tmp_path, name):
    file = shutil.copytree(run / "model", tmp_path / "model") / name
    content = file.read_bytes()
    for damaged in (content[:-1] + bytes([content[-1] ^ 1]), content[:100], None):
        file.write_bytes(damaged) if damaged else file.unlink()
        with pytest.raises(evenmix.EvenmixError, match="damaged"):
            evenmix.load(tmp_path)


def test_a_folder_without_a_model_says_what_to_name(run, tmp_path, capsys):
    shutil.copytree(run, tmp_path / "0")
    assert f"such as {tmp_path / '0'}" in refusal(capsys, "export", tmp_path)
    (tmp_path / "config.yaml").touch()
    assert "resume=" in refusal(capsys, "export", tmp_path)


def test_predict_and_evaluate_import_neither_hydra_nor_lightning(run, photos, tmp_path):
    script = """if True:
        import sys
        from evenmix.cli import main
        main(["predict", *sys.argv[1:], "--output", "out.csv"])
        main(["evaluate", *sys.argv[1:]])
        assert not {"hydra", "omegaconf", "lightning", "pytorch_lightning"} & set(sys.modules)"""
    done = subprocess.run([sys.executable, "-c", script, run, photos], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"Warning" not in done.stderr
    assert len(list(tmp_path.glob("outputs/evaluate-*/report.html"))) == 1
