import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import evenmix
from evenmix.data.options import DataOptions
from small_model import command, make_photos, table


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python") / "it's [my] ${photos}, é"
    return make_photos(folder, {"cat": 15, "pug": 6, "007": 6, "blurred": 2})


@pytest.fixture(scope="module")
def run(photos):
    return evenmix.train(
        {"root": photos, "merge": {"dog, any": ["pug", "007"]}, "exclude": ["blurred"]},
        "seed=3",
        output=photos.parent / "run = 1",
        experiment="finetune",
        numMixUp=2,
        model={"pretrained": False},
        trainer={"max_epochs": 1, "precision": 32},
        **{"data.size": 32},
    )


def test_each_way_of_giving_a_setting_reaches_the_run(run, photos):
    config = yaml.safe_load((photos.parent / "run = 1" / "config.yaml").read_bytes())
    assert (config["experiment"], config["seed"], config["numMixUp"]) == ("finetune", 3, 2)
    assert (config["data"]["size"], config["trainer"]["max_epochs"]) == (32, 1)
    assert run.classes == run.metrics["classes"] == ["cat", "dog, any"]
    assert evenmix.train(resume=run.folder).metrics == evenmix.load(run.folder).metrics == run.metrics


def test_predict_and_evaluate_repeat_the_runs_own_test(run, photos, tmp_path):
    rows = table((run.folder / "predictions.csv").read_text(encoding="utf-8"))
    found = [each.probabilities for each in run.predict(photos / row["path"] for row in rows)]
    np.testing.assert_allclose(found, [[float(row[name]) for name in run.classes] for row in rows], atol=1e-4)
    again = run.evaluate(run.folder / "split.csv", tmp_path).metrics
    assert again["trained_on"] == 0
    for key in ("accuracy", "balanced_accuracy", "log_loss", "calibration_error"):
        assert again["test"][key] == pytest.approx(run.metrics["test"][key], abs=1e-3)


def test_new_pictures_get_the_runs_classes(run, photos, tmp_path):
    metrics = run.evaluate(photos, tmp_path).metrics
    assert metrics["counts"]["test"] == {"cat": 15, "dog, any": 12}
    assert metrics["trained_on"] == sum(run.metrics["counts"]["train"].values())


def test_compare_takes_its_options(run, tmp_path):
    command("compare", run.folder, "--part", "val", "--output", tmp_path)
    [row] = table((tmp_path / "comparison.csv").read_text(encoding="utf-8"))
    assert float(row["accuracy"]) == pytest.approx(run.metrics["val"]["accuracy"]) and row["part"] == "val"


def test_a_wrong_key_raises(photos):
    with pytest.raises(evenmix.EvenmixError, match="numMixUp"):
        evenmix.train(photos, num_mix_up=2)


@pytest.mark.filterwarnings("ignore:.*(eval mode|LeafSpec|logging interval|Skipping val loop)")
@pytest.mark.parametrize("page", ["python.md", "lightning.md"])
def test_the_examples_in_the_docs_run(page, published_weights, tmp_path, monkeypatch):
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    script = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    for written, small in {
        'train("photos/"': 'train("photos/", "data.size=32"',
        'PictureDataModule("photos/"': 'PictureDataModule(DataOptions("photos/", size=32)',
        "for_classes(counts)": "for_classes(counts, size=32)",
    }.items():
        script = script.replace(written, small)
    monkeypatch.chdir(tmp_path)
    make_photos(tmp_path / "photos")
    make_photos(tmp_path / "new_photos", {"cat": 2})
    exec(script, {"DataOptions": DataOptions})
    assert list(tmp_path.rglob("model.safetensors"))


def test_the_package_is_lazy_and_has_all_its_names():
    script = "import sys, evenmix; evenmix.train, evenmix.load; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [getattr(evenmix, name).__name__ for name in evenmix.__all__] == evenmix.__all__
    assert not hasattr(evenmix, "missing")
