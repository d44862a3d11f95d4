"""The notebooks run from top to bottom in a real kernel, at small sizes."""

import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import ROOT

SMALL = {
    "first_comparison": (
        'D = 3\nLIMITS = {"datasets": 32}\nSWEEP = {"grid": {"d": [3]}, "datasets": 32}',
        3,
        "nats a sample",
    ),
    "scaling_study": ("SIZES = [2, 4]\nDATASETS = 64", 1, "free_entropy_gap against d: exponent"),
    "own_activation_and_data": (
        "D, WIDTHS, TRAINING_ROWS, SECONDS = 2, [1, 2], 8, 1",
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


COLAB = {"jax": "0.7.2", "jaxlib": "0.7.2", "numpy": "2.1.3", "pandas": "2.2.3", "scipy": "1.16.3"}
"""As Google lists them for August 2026, with Python 3.13."""


@pytest.fixture
def pip_arguments(monkeypatch):
    """Run a notebook's install cell beside these packages, and give what it asks of pip."""
    commands = []

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0)

    def install(name, packages):
        listed = [SimpleNamespace(name=k, version=x) for k, x in packages.items()]
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", run)
            patch.setattr(importlib.util, "find_spec", lambda _: None)
            patch.setattr(importlib.metadata, "distributions", lambda: listed)
            exec(cell(read(name), "install").source, {"SOURCE": "my wheel.whl"})
        return commands[-1][commands[-1].index("my wheel.whl") + 1 :]

    return install


@pytest.mark.parametrize("name", SMALL)
def test_installing_keeps_a_recent_jax_and_upgrades_an_old_one_with_its_plugin(
    name, pip_arguments, monkeypatch
):
    recent = COLAB | {"jax": "0.10.2", "jaxlib": "0.10.2", "libtpu": "0.0.30"}
    assert pip_arguments(name, recent) == ["numpy==2.1.3", "jax==0.10.2", "jaxlib==0.10.2"]
    with pytest.raises(RuntimeError, match="Restart the runtime"):
        pip_arguments(name, COLAB)
    monkeypatch.delitem(sys.modules, "jax")
    assert pip_arguments(name, COLAB) == ["numpy==2.1.3"]
    for plugin, extra in ("jax_cuda12_plugin", "cuda12"), ("libtpu", "tpu"):
        assert pip_arguments(name, COLAB | {plugin: "0.7.2"})[0] == f"jax[{extra}]>=0.10"


@pytest.mark.parametrize("name", SMALL)
def test_a_notebook_has_no_outputs_and_asks_for_its_source(name, monkeypatch):
    notebook = read(name)
    assert not any(each.get("outputs") for each in notebook.cells)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        exec(f"{cell(notebook, 'source').source}\n{cell(notebook, 'install').source}", {})


@pytest.mark.exhaustive
def test_the_install_cell_works_beside_colabs_versions(tmp_path, monkeypatch):
    """It downloads them, and takes Python 3.13 if that runs here."""
    monkeypatch.delenv("PYTHONPATH")
    # A version manager may put a stub of that name on the PATH.
    runs = shutil.which("python3.13") and not subprocess.run(["python3.13", "-V"]).returncode
    maker, python = "python3.13" if runs else sys.executable, tmp_path / "bin" / "python"
    subprocess.run([maker, "-m", "venv", tmp_path], check=True)
    pins = [f"{name}=={version}" for name, version in COLAB.items()]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *pins], check=True)
    install = cell(read("scaling_study"), "install").source
    run = "import bnn_equiv; print(bnn_equiv.error(d=2, datasets=32).status, numpy.__version__)"
    code = f"import numpy, pandas\nSOURCE = {str(ROOT)!r}\n{install}\n{run}"
    printed = subprocess.check_output([python, "-c", code], cwd=tmp_path, text=True)
    assert printed.split() == ["ok", COLAB["numpy"]]
