"""The package as users install and import it."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, TINY_FLAGS, run_python


def test_help_and_a_typo_need_no_jax():
    printed = run_python(
        "import sys, bnn_equiv\n"
        "from click.testing import CliRunner\n"
        "from bnn_equiv.cli.main import main\n"
        "print([CliRunner().invoke(main, ['compare', x]).exit_code for x in ('--help', '--d=0')])\n"
        "print('jax' in sys.modules)"
    )
    assert printed.split("\n")[:2] == ["[0, 2]", "False"]


def test_importing_changes_no_setting_of_jax_and_only_two_modules_need_numpyro():
    printed = run_python(
        "import os, pkgutil, sys, importlib, jax\n"
        # A variable that an import sets would be inherited from pytest, which has imported all.
        "os.environ.clear()\n"
        "before = dict(jax.config.values)\n"
        "import bnn_equiv\n"
        "modules = pkgutil.walk_packages(bnn_equiv.__path__, 'bnn_equiv.')\n"
        "names = [m.name for m in modules if '__' not in m.name]\n"
        "late = [name for name in names if 'numpyro' in name]\n"
        "[importlib.import_module(name) for name in names if name not in late]\n"
        # ArviZ may leave an empty, lazy module under the name of the package itself.
        "print(len(late), 'numpyro.infer' in sys.modules)\n"
        "[importlib.import_module(name) for name in late]\n"
        "print('numpyro.infer' in sys.modules)\n"
        "print(before.items() <= jax.config.values.items())\n"
        "print(*os.environ.keys() - {'KMP_DUPLICATE_LIB_OK'})"  # threadpoolctl sets this one.
    )
    assert printed.split() == ["2", "False", "True", "True"]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.thorough
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_compare_runs_when_installed_outside_the_checkout(tmp_path, source):
    """The libraries are this environment's, so that no network is needed."""
    copy, site = tmp_path / "copy", tmp_path / "site"
    shutil.copytree(ROOT / "bnn_equiv", copy / "bnn_equiv", ignore=shutil.ignore_patterns("*.pyc"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, copy)
        (package,) = tmp_path.glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for step in ("init",), ("add", "."), (*author, "commit", "--no-gpg-sign", "-m", "Test"):
            call("git", *step, cwd=copy)
        package = f"git+{copy.as_uri()}"
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    call(sys.executable, "-m", "pip", "install", *offline, "--target", site, package)
    shutil.rmtree(copy)

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = call(sys.executable, "-c", "import bnn_equiv; print(bnn_equiv.__file__)", **outside)
    assert where.startswith(str(site))
    flags = *TINY_FLAGS, "--datasets", 32, "--json"
    result = json.loads(call(site / "bin" / "bnn-equiv", "compare", *flags, **outside))
    assert result["estimates"]["free_entropy_gap"]["value"] > 0


@pytest.mark.skipif("BNN_EQUIV_VENV" not in os.environ, reason="not started by scripts/test")
def test_the_run_script_works_from_any_folder_and_through_a_link(tmp_path):
    (tmp_path / "click.py").write_text("raise SystemExit('a library was shadowed')")
    (tmp_path / "link").symlink_to(ROOT / "scripts" / "run")
    assert call(tmp_path / "link", "--version", cwd=tmp_path).startswith("bnn-equiv, version")


def test_each_package_imports_only_those_above_it_in_the_manual():
    """Imports inside a function are left out: they are how a result reaches its figure."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    manual = page.partition("## The model in parts")[0]
    order = re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE)
    files = list((ROOT / "bnn_equiv").glob("*/**/*.py"))
    packages = {file: file.relative_to(ROOT).parts[1] for file in files}
    assert set(packages.values()) == set(order)
    upward = [
        (packages[file], file.name, imported)
        for file in files
        for imported in re.findall(r"^from bnn_equiv\.(\w+)", file.read_text("utf-8"), re.MULTILINE)
        if order.index(imported) > order.index(packages[file])
    ]
    assert upward == []
