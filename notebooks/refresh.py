"""Run the notebooks on the synthetic sample, and store them with their figures: python notebooks/refresh.py"""

import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

for path in sorted(Path(__file__).parent.glob("*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as scratch:
        NotebookClient(notebook, timeout=1800, record_timing=False).execute(cwd=scratch)
    for cell in notebook.cells:
        if "evenmix.train(" in cell.source:  # its log names this machine's folders
            cell.outputs = []
        elif cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    notebook.metadata.pop("widgets", None)
    nbformat.write(notebook, path)
