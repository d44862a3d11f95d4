"""A plugin of JAX that fails must never leave a run on the CPU in silence."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, thorough

CAUSE = "the driver is too old"
PLUGINS = {
    "at its start": (
        "from jax.extend.backend import register_backend_factory\n"
        f"def fail(): raise RuntimeError({CAUSE!r})\n"
        "def initialize(): register_backend_factory('mock', fail, priority=500, fail_quietly=False)"
    ),
    "as it loads": f"def initialize(): raise RuntimeError({CAUSE!r})",
}
HERE = "sweep configs/sizes.toml --dry-run"
"""It looks for the devices of each point, and samples nothing."""


@pytest.fixture
def command(tmp_path):
    """Run the command line beside a plugin that fails, on a machine with or without a card."""

    def run(line, plugin="at its start", card=True, platforms=""):
        (tmp_path / "jax_plugins").mkdir()
        (tmp_path / "jax_plugins" / "mock.py").write_text(PLUGINS[plugin])
        (tmp_path / ("nvidia0" if card else "null")).touch()
        code = (
            "import pathlib, bnn_equiv.cli.process as cli\n"
            "from bnn_equiv.numerics import host\n"
            f"host.DEVICE_FILES = pathlib.Path({str(tmp_path)!r}); cli.main()"
        )
        variables = os.environ | {"PYTHONPATH": str(tmp_path), "JAX_PLATFORMS": platforms}
        options = {"cwd": ROOT, "env": variables, "capture_output": True, "text": True}
        done = subprocess.run([sys.executable, "-c", code, *line.split()], **options)
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.mark.parametrize(
    ("line", "plugin"),
    [
        ("compare --d 2", "at its start"),
        thorough(HERE, "at its start"),
        thorough("error --d 2 --device gpu", "as it loads"),
        *(thorough(x, "at its start") for x in ("sample", "train", "doctor")),
    ],
)
def test_a_back_end_that_fails_gives_exit_2_with_its_cause(command, line, plugin):
    done = command(line, plugin)
    assert (done.returncode, done.stdout) == (2, "")
    assert CAUSE in done.stderr


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("line", "plugin", "card", "platforms"),
    [
        (f"{HERE} --device cpu", "at its start", True, ""),
        (HERE, "as it loads", False, ""),
        (HERE, "as it loads", True, "cpu"),
        ("theory", "at its start", True, ""),
        (f"{HERE} --slurm", "as it loads", False, ""),
    ],
)
def test_work_that_needs_no_card_goes_on(command, line, plugin, card, platforms):
    done = command(f"{line} --json", plugin, card, platforms)
    assert done.returncode == 0
    assert CAUSE not in done.stderr
    assert json.loads(done.stdout)["status"]
