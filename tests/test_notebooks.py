"""The notebooks run from top to bottom in a real kernel, at small sizes."""

import importlib.util
import subprocess
from importlib.metadata import version

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import ROOT

SMALL = {
    "first_comparison": ('D = 3\nLIMITS = {"datasets": 32}', 3, "nats a sample"),
    "scaling_study": ("SIZES = [2, 4]\nDATASETS = 64", 1, "free_entropy_gap against d: exponent"),
    "own_activation_and_data": (
        "D, WIDTH, TRAINING_ROWS, SECONDS = 2, 2, 20, 1",
        1,
        "Bayes factor",
    ),
}


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


def cell(notebook, tag):
    (found,) = [each for each in notebook.cells if tag in each.metadata.get("tags", ())]
    return found


def execute(name, folder):
    notebook = read(name)
    # The real sizes are still computed, so that a slip in that cell shows.
    cell(notebook, "parameters").source += f"\n{SMALL[name][0]}"
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for each in notebook.cells for output in each.get("outputs", ())]
    text = "".join(x.get("text") or x.get("data", {}).get("text/plain", "") for x in outputs)
    return text, sum("image/png" in output.get("data", ()) for output in outputs)


@pytest.fixture(autouse=True)
def private_kernel(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR":
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    monkeypatch.delenv("MPLBACKEND", raising=False)


@pytest.mark.thorough
@pytest.mark.parametrize("name", SMALL)
def test_a_notebook_runs_and_draws(name, tmp_path):
    text, figures = execute(name, tmp_path)
    assert figures == SMALL[name][1]
    assert SMALL[name][2] in text
    if name == "scaling_study":
        assert "compiling" in text
        assert "compiling" not in execute(name, tmp_path)[0]


@pytest.mark.parametrize("name", SMALL)
def test_installing_needs_a_source_and_keeps_the_jax_that_is_there(name, monkeypatch):
    notebook, commands, find_spec = read(name), [], importlib.util.find_spec

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda x: None if x == "bnn_equiv" else find_spec(x)
    )
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        exec(f"{cell(notebook, 'source').source}\n{cell(notebook, 'install').source}", {})
    exec(cell(notebook, "install").source, {"SOURCE": "my wheel.whl"})
    assert {"my wheel.whl", f"jax=={version('jax')}", f"jaxlib=={version('jaxlib')}"} < {
        *commands[0]
    }
    assert not any(each.get("outputs") for each in notebook.cells)
