import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]


@pytest.mark.skipif(sys.platform == "win32", reason="it names the paths of a POSIX environment")
def test_the_wheel_trains_from_any_folder_with_a_users_own_recipe(tmp_path, tinted):
    source, environment, elsewhere = (tmp_path / name for name in ("source", "environment", "elsewhere"))
    for folder in ("src", "conf"):
        shutil.copytree(PROJECT / folder, source / folder, ignore=shutil.ignore_patterns("*.egg-info"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / file, source)
    venv.create(environment)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", source], check=True)
    shutil.rmtree(source)
    # Lends the dependencies. The editable evenmix stays out, since .pth files in there are not read.
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    elsewhere.mkdir()
    (elsewhere / "mine.yaml").write_text("defaults: [quick]\ndata: {size: 32}\n")
    command = [environment / "bin" / "evenmix", "train", "experiment=mine.yaml", f"data.root={tinted}"]
    subprocess.run(command, cwd=elsewhere, check=True)

    [run] = (elsewhere / "outputs").iterdir()
    assert json.loads((run / "model" / "model.json").read_text())["preprocessing"]["size"] == 32
    assert "Balanced accuracy" in (run / "report.html").read_text("utf-8")
