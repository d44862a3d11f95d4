"""The cache of compiled programs, which only the command line uses."""

import json
import os
import subprocess
import sys

import jax
import jaxlib
import pytest

from bnn_equiv.cli import cache
from bnn_equiv.execution import executor
from tests.helpers import ROOT, TINY_FLAGS

COUNTING = """
import atexit, sys, jax
from bnn_equiv.cli.main import main
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
counted = "cache_hits", "compile_requests_use_cache"
atexit.register(lambda: print([events.count(x) for x in counted], file=sys.stderr))
main()
"""


def refused_options():
    """Trying an option that this XLA lacks asks the cache for a program, but compiles none."""
    tried = executor.CPU_COMPILER_OPTIONS | executor.SMALL_PROGRAM_OPTIONS
    tried |= executor.ONE_THREAD_OPTIONS
    return len(tried) - len(executor.compiler_options(jax.devices("cpu")[0], 0))


def error(folder, *flags):
    """The estimates, and how many programs were found of how many that were needed."""
    command = [
        sys.executable,
        "-c",
        COUNTING,
        "error",
        *TINY_FLAGS,
        "--datasets",
        "32",
        "--json",
        "--quiet",
        *flags,
    ]
    environment = os.environ | {"BNN_EQUIV_CACHE": str(folder)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found, asked = json.loads(done.stderr)
    return json.loads(done.stdout)["estimates"], found, asked - refused_options()


@pytest.mark.thorough
@pytest.mark.skipif(jaxlib.__version__ in cache.NOISY_JAXLIBS, reason="this jaxlib gets no cache")
def test_a_second_run_compiles_nothing_and_a_damaged_entry_is_replaced_in_silence(tmp_path):
    first, found, needed = error(tmp_path)
    assert found == 0 < needed
    assert error(tmp_path, "--noise", "0.2", "--seed", "1")[1:] == (needed, needed)

    (entry,) = tmp_path.glob("*/jit__advance-*-cache")
    entry.write_bytes(entry.read_bytes()[:1000])
    assert error(tmp_path) == (first, needed - 1, needed)
    assert entry.stat().st_size > 1000


@pytest.mark.skipif(jaxlib.__version__ in cache.NOISY_JAXLIBS, reason="this jaxlib gets no cache")
def test_a_full_cache_makes_room_at_the_start_and_then_is_neither_locked_nor_scanned(tmp_path):
    folder = tmp_path / cache._processor()
    folder.mkdir()
    (folder / "notes").write_text("mine")
    (folder / "old-cache").touch()
    os.truncate(folder / "old-cache", cache.MOST_BYTES)
    code = """
import sys, jax
from bnn_equiv.cli import cache
cache.use_cache()
def watch(event, details):
    lists = event in ("os.scandir", "os.listdir") and "programs-" in str(details[0])
    if lists or event == "fcntl.flock":
        print(event)
sys.addaudithook(watch)
jax.monitoring.register_event_listener(lambda event, **_: "hits" in event and print("hit"))
for _ in range(2):
    jax.numpy.sin(1.0)
    jax.clear_caches()
"""
    environment = os.environ | {"BNN_EQUIV_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"hit\n", b"")
    assert sorted(file.name.partition("-")[0] for file in folder.iterdir()) == ["jit_sin", "notes"]
    assert (folder / "notes").read_text() == "mine"


def test_an_entry_that_is_half_written_or_mixed_is_missing_and_harms_no_other(tmp_path):
    entries, file = cache._Entries(tmp_path), tmp_path / "step-1-cache"
    entries.put("step-2", b"another")
    entries.put("step-1", b"a" * 100)
    whole = file.read_bytes()
    for content in *(whole[:cut] for cut in range(len(whole))), b"b" * 50 + whole[50:]:
        file.write_bytes(content)
        assert entries.get("step-1") is None
    entries.put("step-1", b"again")
    assert (entries.get("step-1"), entries.get("step-2")) == (b"again", b"another")


def test_the_size_is_bounded_and_the_entries_in_use_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 10_000)
    for process in range(5):
        for file in tmp_path.iterdir():
            os.utime(file, (file.stat().st_mtime - 60,) * 2)
        entries = cache._Entries(tmp_path)
        for program in range(30):
            entries.put(f"{process}-{program}", bytes(500))
        assert 9000 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 10_000
        assert entries.get("0-0") == entries.get(f"{process}-0") == bytes(500)


@pytest.mark.parametrize(
    ("setting", "version"), [("off", "0.10.2"), ("a file", "0.10.2"), ("a folder", "0.10.1")]
)
def test_without_a_folder_or_a_quiet_jaxlib_the_run_goes_on_uncached(
    tmp_path, monkeypatch, setting, version
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a file").touch()
    monkeypatch.setenv("BNN_EQUIV_CACHE", setting)
    monkeypatch.setattr(jaxlib, "__version__", version)
    before = dict(jax.config.values)
    cache.use_cache()
    assert jax.config.values == before
    assert len(list(tmp_path.iterdir())) == 1
