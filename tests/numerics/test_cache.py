"""The compiled programs that are kept on disk, for the command line and for Python."""

import json
import os
import subprocess
import sys
from collections import Counter

import jax
import jaxlib
import numpy as np
import pytest

import bnn_equiv
from bnn_equiv.execution.compiler import run_on_host
from bnn_equiv.numerics import programs
from bnn_equiv.numerics.special import ndtr
from tests.helpers import ROOT, TINY, compilations, run_python

pytestmark = pytest.mark.skipif(
    jaxlib.__version__ in programs.NOISY_JAXLIBS, reason="this jaxlib gets no cache"
)
WATCHED = """
import json, sys, jax, bnn_equiv
names, before = [], dict(jax.config.values)
def listen(event, seconds, fun_name="", **_):
    names.append(event.split("/")[-1].split("_")[0] + ":" + fun_name)
jax.monitoring.register_event_duration_secs_listener(listen)
result = bnn_equiv.error(**json.loads(sys.argv[1]), datasets=16)
assert jax.config.values == before
print(json.dumps([result.estimates["network_error"].value, names]))
"""
TRACED, COMPILED = "jaxpr:_advance", "backend:jit(_advance)"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BNN_EQUIV_CACHE", str(tmp_path))
    programs.forget()
    return programs.folder()


def error(**options):
    """In a fresh process. Gives the estimate, and what was traced and compiled."""
    command = [sys.executable, "-c", WATCHED, json.dumps(TINY | options)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    value, names = json.loads(done.stdout)
    return value, Counter(names)


@pytest.mark.thorough
def test_a_second_run_traces_no_chain_and_a_damaged_entry_is_replaced_in_silence(folder):
    first, work = error()
    assert work[TRACED] >= work[COMPILED] == 1
    entries, (other, work) = set(folder.iterdir()), error(noise=0.2, seed=1)
    assert (work[TRACED], work[COMPILED], set(folder.iterdir())) == (0, 0, entries)
    assert other != first

    for entry in folder.glob("advance-*"):
        entry.write_bytes(entry.read_bytes()[:1000])
    again, work = error()
    assert (again, work[COMPILED]) == (first, 1)
    assert error()[1][COMPILED] == 0


def test_jaxs_own_cache_takes_the_place_of_ours(folder, tmp_path, monkeypatch):
    """A program that came from there, and was stored with us, would crash the next run."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "jax"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    run_python(
        "from bnn_equiv.execution.compiler import run_on_host\n"
        "from bnn_equiv.numerics.special import ndtr\n"
        "assert run_on_host(ndtr, 0.0) == 0.5"
    )
    assert any((tmp_path / "jax").iterdir())
    assert not any(folder.iterdir())


def compiles(function, x):
    """Whether a fresh process would have to compile this call, and its result."""
    programs.forget()
    jax.clear_caches()
    with compilations() as names:
        value = run_on_host(function, x)
    return "jit(_applied)" in names, value.tolist()


def test_an_entry_serves_only_the_source_settings_and_shapes_that_made_it(folder, monkeypatch):
    assert [compiles(ndtr, np.zeros(1)) for _ in range(2)] == [(True, [0.5]), (False, [0.5])]
    assert compiles(ndtr, np.zeros(2))[0]
    assert compiles(ndtr, np.zeros(1, np.float32))[0]
    with jax.default_matmul_precision("bfloat16"):
        assert compiles(ndtr, np.zeros(1))[0]
    for name, other in ("SOURCE", "edited"), ("_versions", lambda: ["newer"]):
        monkeypatch.setattr(programs, name, other)
        assert compiles(ndtr, np.zeros(1))[0]


def test_a_users_function_is_found_by_what_it_computes(folder):
    slope = np.full(10_000, 2.0)

    def own(x):
        return jax.numpy.max(slope * x, keepdims=True)

    assert [compiles(own, np.ones(1)) for _ in range(2)] == [(True, [2]), (False, [2])]
    slope = slope + (np.arange(10_000) == 5000)
    assert compiles(own, np.ones(1)) == (True, [3])
    pair = np.ones(3), np.full(3, 10.0)
    assert [compiles(lambda x, k=k: x[k].sum(), pair)[1] for k in (0, 1)] == [3, 30]


@pytest.mark.thorough
def test_observables_that_do_the_same_to_different_weights_get_different_programs(folder):
    options = TINY | {"d": 3, "p": 3, "estimator": "general", "datasets": 256}
    observables = lambda w, t, _: w.a @ t.a, lambda w, t, _: w.a @ t.v
    ones, unrelated = (
        bnn_equiv.error(**options, second_layer="ones", observables={"m": f}).estimates["m"]
        for f in observables
    )
    assert ones.value == pytest.approx(3)
    assert abs(unrelated.value) < 4 * unrelated.se < 1


def test_code_that_changed_after_the_import_is_traced(folder, monkeypatch):
    assert compiles(ndtr, np.zeros(1)) == (True, [0.5])
    monkeypatch.setattr(programs, "_IMPORTED", 0)
    monkeypatch.setattr(ndtr, "__code__", (lambda z: z + 7).__code__)
    assert compiles(ndtr, np.zeros(1)) == (True, [7])


def test_an_entry_that_is_half_written_mixed_or_renamed_is_missing(folder):
    first, second = (folder / f"step-{k}-cache" for k in (1, 2))
    programs.write(second, b"another")
    programs.write(first, b"a" * 100)
    whole, other = first.read_bytes(), second.read_bytes()
    for content in *(whole[:cut] for cut in range(len(whole))), b"b" * 50 + whole[50:], other:
        first.write_bytes(content)
        with pytest.raises(OSError, match="damaged"):
            programs.read(first)
    programs.write(first, b"again")
    assert (programs.read(first), programs.read(second)) == (b"again", b"another")


def test_the_size_is_bounded_and_the_entries_in_use_stay(folder, monkeypatch):
    monkeypatch.setattr(programs, "MOST_BYTES", 10_000)
    (folder / "notes").write_text("mine")
    for number in range(50):
        for file in folder.iterdir():
            os.utime(file, (file.stat().st_mtime - 60,) * 2)
        programs.write(newest := folder / f"{number}-cache", bytes(500))
        assert programs.read(folder / "0-cache") == programs.read(newest) == bytes(500)
    assert 9000 < sum(file.stat().st_size for file in folder.glob("*-cache")) <= 10_000
    assert (folder / "notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("setting", "version"), [("off", "0.10.2"), ("a file", "0.10.2"), ("a folder", "0.10.1")]
)
def test_without_a_folder_or_a_quiet_jaxlib_the_work_goes_on_uncached(
    tmp_path, monkeypatch, setting, version
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a file").touch()
    monkeypatch.setenv("BNN_EQUIV_CACHE", setting)
    monkeypatch.setattr(jaxlib, "__version__", version)
    assert compiles(ndtr, np.zeros(1)) == (True, [0.5])
    assert len(list(tmp_path.iterdir())) == 1
