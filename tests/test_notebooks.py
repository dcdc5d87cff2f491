"""The notebooks run, and are stored with their outputs."""

import json
import re
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.checkout import ROOT, environment

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """The name of a kernel that runs this interpreter, whichever kernels the user has installed."""
    directory = tmp_path / "jupyter" / "kernels" / "functrans-tests"
    directory.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    specification = {"argv": command, "display_name": "tests", "language": "python"}
    (directory / "kernel.json").write_text(json.dumps(specification))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
    monkeypatch.delenv("MPLBACKEND", raising=False)
    return directory.name


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_runs_without_warnings(path, kernel, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, kernel_name=kernel, timeout=600)
    client.execute(cwd=tmp_path)
    printed = [output.get("text", "") for cell in code_cells(notebook) for output in cell.outputs]
    assert [text for text in printed if "RuntimeWarning" in text or "jit runs" in text] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_is_stored_with_plots_and_without_local_paths(path):
    cells = code_cells(nbformat.read(path, as_version=4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)
    for output in (output for cell in cells for output in cell.outputs):
        text = output.get("text") or output.get("data", {}).get("text/plain", "")
        assert output.output_type != "error"
        assert not re.search(r"/(tmp|home|root|Users|var)/|site-packages|\.venv", text)
