import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import evenmix
from evenmix.inference import export
from small_model import (
    CLASSES,
    SIZE,
    as_batch,
    command,
    expected_probabilities,
    files_of,
    make_model,
    make_photos,
    refusal,
)
from small_runs import FITTED, train

onnx = pytest.importorskip("onnx", reason="needs the export extra")
onnxruntime = pytest.importorskip("onnxruntime", reason="needs the export extra")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return make_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def exported(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("run")
    make_model(folder / "model", photos)
    done = subprocess.run([sys.executable, "-m", "evenmix", "export", folder], capture_output=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (0, b"", 1), done.stderr
    return folder


def test_the_example_in_the_docs_gives_the_probabilities_of_predict(exported, photos):
    page = (Path(__file__).parents[1] / "docs" / "predict.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exif = Image.Exif()
    exif[0x0112] = 6  # on its side
    Image.open(files_of(photos)[0]).resize((400, 300)).save(exported / "photo.jpg", exif=exif)
    alone = "import sys; sys.modules.update(torch=None, evenmix=None, onnx=None)\n"
    shown = subprocess.check_output([sys.executable, "-X", "utf8", "-c", alone + example], cwd=exported)
    [prediction] = evenmix.load(exported).predict(exported / "photo.jpg")
    assert ast.literal_eval(shown.decode()) == pytest.approx(prediction.top(), abs=1e-4)


def test_the_file_stands_alone_and_names_no_local_path(exported):
    assert [path.name for path in exported.glob("*onnx*")] == ["model.onnx"]
    assert b"site-packages" not in (exported / "model.onnx").read_bytes()


def test_a_transformer_beside_a_resnet_at_a_size_that_its_patches_do_not_divide(photos, tmp_path):
    assert SIZE % 14
    network = make_model(tmp_path, photos, CLASSES, ["resnet18.tv_in1k", "vit_small_patch14_dinov2.lvd142m"])
    session = onnxruntime.InferenceSession(evenmix.load(tmp_path).export(tmp_path / "both.onnx"))
    files = files_of(photos)
    [found] = session.run(None, {"pictures": as_batch(files).permute(0, 2, 3, 1).byte().numpy()})
    np.testing.assert_allclose(found, expected_probabilities(network, files), atol=1e-3)


def test_a_wrong_conversion_is_not_written(exported, photos, tmp_path, capsys, monkeypatch):
    make_model(tmp_path, photos / "dog")
    monkeypatch.setattr(export, "_convert", lambda *_: (exported / "model.onnx").read_bytes())
    assert "was not written" in refusal(capsys, "export", tmp_path)
    assert not list(tmp_path.glob("*.onnx"))


def test_without_the_extra(exported, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    message = refusal(capsys, "export", exported)
    assert 'pip install "evenmix[export]"' in message
    assert f"on Python {(Path(__file__).parents[1] / '.python-version').read_text().strip()}," in message


def test_int8_is_a_quarter_and_is_measured_on_the_file_itself(tinted, tmp_path, no_report, capsys):
    settings = [*FITTED, "model.backbones=[test_resnet,test_vit]"]
    run = train(tinted, tmp_path / "run", *settings)
    command("export", run, "--int8", "--answer", "--output", small := run / "small.onnx")
    scores = evenmix.load(small).evaluate(run / "split.csv", tmp_path / "scored").metrics
    assert (scores["hardware"]["precision"], scores["trained_on"]) == ("int8", 0)
    assert (
        f"the file's balanced accuracy is {scores['test']['balanced_accuracy']:.1%}"
        in capsys.readouterr().err
    )
    assert small.stat().st_size < 0.5 * (run / "model" / "model.safetensors").stat().st_size
    ours, theirs = (
        [one.probabilities for one in evenmix.load(model).predict(tinted)] for model in (small, run)
    )
    assert 0 < np.abs(np.subtract(ours, theirs)).mean() < 0.03
    assert "name its run folder" in refusal(capsys, "export", small)


def test_a_model_over_the_limit_is_refused(exported, capsys, monkeypatch):
    monkeypatch.setattr(export, "MAX_BYTES", 1000)
    assert "one ONNX file holds 2 GB" in refusal(capsys, "export", exported)
