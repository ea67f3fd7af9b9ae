import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from small_model import make_photos

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_with_figures_and_runs_without_warnings(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    stored = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in stored) >= 2
    # A machine's path.
    assert not re.search(r"\s/\w+/\w", " ".join(output.get("text", "") for output in stored))
    monkeypatch.setenv("EVENMIX_PHOTOS", str(make_photos(tmp_path / "photos", {"a": 20, "$b^$": 10})))
    monkeypatch.setenv("EVENMIX_SIZE", "32")
    monkeypatch.setenv("EVENMIX_EPOCHS", "1")
    monkeypatch.setenv("EVENMIX_OVERRIDES", "model.pretrained=false")
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    assert [output for output in outputs if "Warning:" in str(output)] == []
