"""A run that is stopped anywhere goes on to the very numbers of an undisturbed one."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from bnn_equiv import ConfigError, SaveError, compare, load, sample
from bnn_equiv.config.resolve import resolve
from bnn_equiv.execution import executor
from bnn_equiv.execution.executor import Executor
from bnn_equiv.execution.hardware import Hardware
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.results.checkpoint import read_checkpoint
from bnn_equiv.runs.context import Run, running
from bnn_equiv.runs.progress import Clock
from bnn_equiv.sampling import driver
from tests.helpers import ROOT, STORED, TINY

UNFINISHED = STORED.with_name("format_1_checkpoint")
SAMPLE = TINY | {"keep_weights": 20, "test_points": 5, "target_se": 0.05, "target_rel_se": 0.02}


class Meter:
    """Counts the transitions that are computed, and sends a signal at a chosen count."""

    def __init__(self, monkeypatch):
        self.done, self.stop_at, self.signal = 0, None, signal.SIGINT
        self.may_work, make, run_tasks = threading.Event(), driver.Chunk.of, Executor.map
        self.may_work.set()

        def releasing(*arguments):
            try:
                return run_tasks(*arguments)
            finally:
                self.may_work.set()

        def counted(schedule, first, last, dtype):
            self.add((last - first) * (schedule.transitions > 1))  # Not to find shapes.
            return make(schedule, first, last, dtype)

        monkeypatch.setattr(Executor, "map", releasing)
        monkeypatch.setattr(driver.Chunk, "of", counted)
        monkeypatch.setattr(Sampler, "_chunk", lambda *_: 5)
        monkeypatch.setattr(executor, "POLL_SECONDS", 0.002)

    def add(self, transitions):
        self.done += transitions
        if self.stop_at is not None and self.done >= self.stop_at:
            self.stop_at = None
            self.may_work.clear()
            os.kill(os.getpid(), self.signal)
        # Workers wait until the run has stopped, so no count depends on the disk's speed.
        self.may_work.wait(30)

    def count(self, run):
        self.done = 0
        return run(), self.done

    def interrupt(self, run, after):
        self.stop_at = self.done + after
        with pytest.raises(KeyboardInterrupt):
            run()

    def harass(self, run, every):
        """Returns the result, and how often it was interrupted."""
        self.done = 0
        for interruptions in range(40):
            self.stop_at = self.done + every
            try:
                return run(), interruptions
            except KeyboardInterrupt:
                continue
            finally:
                self.stop_at = None
        raise AssertionError("it makes no progress")


@pytest.fixture
def meter(monkeypatch):
    # A shell starts its background jobs with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield Meter(monkeypatch)
    signal.signal(signal.SIGINT, before)


def numbers(result):
    return {k: x for k, x in result.to_dict().items() if k not in ("timing", "config")}


def assert_same(found, expected):
    assert numbers(found) == numbers(expected)
    pd.testing.assert_frame_equal(found.records, expected.records, check_exact=True)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_run_interrupted_again_and_again_repeats_little_and_ends_the_same(meter, tmp_path):
    expected, work = meter.count(lambda: compare(**TINY, datasets=70))
    found, interruptions = meter.harass(
        lambda: compare(**TINY, datasets=70, out=tmp_path), work / 9
    )
    assert_same(found, expected)
    assert interruptions >= 6
    assert meter.done < 1.25 * work
    assert set(contents(tmp_path)) == {"result.nc", "result.json", "figure.png"}


@pytest.mark.thorough
@pytest.mark.exhaustive
def test_a_long_chain_goes_on_from_its_middle(meter, tmp_path):
    options = TINY | {"datasets": 2, "draws": 1000, "t_nodes": 1}
    expected, work = meter.count(lambda: compare(**options))
    # No batch is finished between two interruptions.
    found, interruptions = meter.harass(lambda: compare(**options, out=tmp_path), 800)
    assert_same(found, expected)
    assert interruptions >= 3
    assert meter.done < 1.1 * work


@pytest.mark.thorough
def test_an_accelerator_repeats_little_though_its_steps_are_young_and_its_speed_changes(
    meter, tmp_path, as_accelerator, monkeypatch
):
    """The speed that the pilot measures asks for one round. A resumed run would choose many."""
    options = TINY | {"precision": "float64", "t_nodes": 1, "datasets": 40}
    as_accelerator()
    monkeypatch.setattr(Hardware, "speed", 1e-9)
    monkeypatch.setattr(Sampler, "_measure", lambda own, *_: setattr(own.executor, "speed", 1e9))
    expected, work = meter.count(lambda: compare(**options))
    found, interruptions = meter.harass(lambda: compare(**options, out=tmp_path), work / 8)
    assert_same(found, expected)
    assert interruptions >= 7
    # Each of two batches loses its chunk of 5, and one may begin another after the save.
    assert meter.done <= work + 15 * interruptions


def test_a_run_extended_from_50_to_100_datasets_equals_a_run_of_100(meter, tmp_path):
    compare(**TINY, datasets=50, out=tmp_path)
    meter.interrupt(lambda: compare(**TINY, datasets=100, out=tmp_path), after=20)
    assert len(load(tmp_path).records) == 50
    assert_same(compare(**TINY, datasets=100, out=tmp_path), compare(**TINY, datasets=100))
    assert meter.count(lambda: compare(**TINY, datasets=100, out=tmp_path))[1] == 0


@pytest.mark.thorough
def test_sample_resumes_in_every_phase_and_a_finer_target_extends_it(meter, tmp_path):
    expected, work = meter.count(lambda: sample(**SAMPLE))
    found, interruptions = meter.harass(lambda: sample(**SAMPLE, out=tmp_path), work / 12)
    assert_same(found, expected)
    assert found.draws.identical(expected.draws)
    assert interruptions >= 8
    assert meter.done < 1.4 * work

    again, repeated = meter.count(lambda: sample(**SAMPLE, out=tmp_path))
    assert_same(again, expected)
    assert repeated == 0
    finer = SAMPLE | {"target_se": 0.01, "target_rel_se": 0.008}
    direct, more = meter.count(lambda: sample(**finer))
    extended, added = meter.count(lambda: sample(**finer, out=tmp_path))
    assert_same(extended, direct)
    assert extended.plan["draws"] > expected.plan["draws"]
    assert added < more - 0.7 * work


@pytest.fixture
def handle():
    """It sets a signal's handler until the test ends."""
    with ExitStack() as undo:
        yield lambda number, new: undo.callback(signal.signal, number, signal.signal(number, new))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"])
def test_a_script_that_gets_a_signal_saves_and_exits_with_75(meter, tmp_path, handle, name):
    meter.signal, meter.stop_at = signal.Signals[name], 100
    handle(meter.signal, signal.SIG_DFL)
    with pytest.raises(SystemExit) as caught:
        compare(**TINY, datasets=8, out=tmp_path)
    assert caught.value.code == 75
    assert read_checkpoint(tmp_path).state["journal"]
    assert signal.getsignal(meter.signal) == signal.SIG_DFL


def test_a_users_handler_is_called_once_the_work_is_saved_and_decides_what_follows(
    tmp_path, handle
):
    """submitit sets two: one that passes over TERM, and one that requeues and exits at USR2."""
    seen, config = [], resolve(None, {"out": str(tmp_path), "quiet": True})
    handle(signal.SIGTERM, lambda *_: seen.append(read_checkpoint(tmp_path).state["journal"]))
    handle(signal.SIGUSR2, lambda *_: sys.exit(-1))
    handle(signal.SIGHUP, signal.SIG_IGN)

    def work():
        with running("compare", config, {}, Clock()) as run:
            for done, number in enumerate([signal.SIGHUP, signal.SIGTERM, signal.SIGUSR2]):
                run.journal["done"] = done
                signal.raise_signal(number)
                run.poll()

    with pytest.raises(SystemExit, match="-1"):
        work()
    assert (seen, read_checkpoint(tmp_path).state["journal"]) == ([{"done": 1}], {"done": 2})


@pytest.mark.thorough
@pytest.mark.exhaustive
def test_a_checkpoint_at_d_128_stays_under_10_megabytes(tmp_path, monkeypatch):
    settle, sizes = Run.settle, []

    def at_its_fullest(run, **outcomes):
        run._write(overwrites=False)
        sizes.append((tmp_path / "checkpoint.npz").stat().st_size)
        settle(run, **outcomes)

    monkeypatch.setattr(Run, "settle", at_its_fullest)
    compare(d=128, datasets=2, out=tmp_path, quiet=True)
    assert 1e6 < max(sizes) < 1e7


def test_another_problems_checkpoint_needs_overwrite_which_itself_resumes(meter, tmp_path):
    compare(**TINY, datasets=4, out=tmp_path)
    meter.interrupt(lambda: compare(**TINY, datasets=40, out=tmp_path), after=20)
    other, before = TINY | {"noise": 0.5, "datasets": 8, "out": tmp_path}, contents(tmp_path)
    with pytest.raises(ConfigError, match=r"checkpoint of another problem \(it differs in noise"):
        compare(**other)
    assert contents(tmp_path) == before

    expected, work = meter.count(lambda: compare(**other | {"out": None}))
    meter.interrupt(lambda: compare(**other, overwrite=True), after=0.8 * work)
    assert load(tmp_path).config["noise"] == 0.3
    found, rest = meter.count(lambda: compare(**other, overwrite=True))
    assert_same(found, expected)
    assert rest < 0.5 * work


def test_a_full_disk_is_told_and_harms_nothing(meter, tmp_path, monkeypatch, capsys):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    compare(**TINY, datasets=4, out=tmp_path)
    meter.interrupt(lambda: compare(**TINY, datasets=40, out=tmp_path), after=20)
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SaveError, match="No space") as caught:
        compare(**TINY, datasets=40, out=tmp_path, checkpoint_every=0.01)
    assert len(caught.value.result.records) == 40
    assert capsys.readouterr().err.count("cannot write a checkpoint") == 1
    assert contents(tmp_path) == before


@pytest.mark.parametrize("damage", ["empty", "cut", "one bit", "pickle", "newer"])
def test_a_damaged_checkpoint_is_named_and_the_result_beside_it_is_spared(tmp_path, damage):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    file, content = (
        tmp_path / "checkpoint.npz",
        bytearray((UNFINISHED / "checkpoint.npz").read_bytes()),
    )
    if damage == "one bit":
        content[len(content) // 2] ^= 1
    file.write_bytes({"empty": b"", "cut": content[:-100]}.get(damage, content))
    if damage in ("pickle", "newer"):
        np.savez(file, bnn_equiv_format=1 + (damage == "newer"), json=np.array([print]))
    before = contents(tmp_path)
    with pytest.raises(
        ConfigError, match="upgrade" if damage == "newer" else "checkpoint.npz is dam"
    ):
        compare(**TINY, datasets=64, out=tmp_path)
    assert contents(tmp_path) == before


def test_overwrite_replaces_a_damaged_checkpoint_and_spares_another_programs_file(tmp_path):
    file = tmp_path / "checkpoint.npz"
    np.savez(file, weights=np.ones(3))
    with pytest.raises(ConfigError, match="another program's file"):
        compare(**TINY, datasets=2, out=tmp_path, overwrite=True)
    with np.load(file) as spared:
        assert list(spared) == ["weights"]
    file.write_bytes((UNFINISHED / "checkpoint.npz").read_bytes()[:-100])
    assert len(compare(**TINY, datasets=2, out=tmp_path, overwrite=True).records) == 2
    assert not file.exists()


def test_a_second_process_is_turned_away_until_the_first_dies(tmp_path):
    code = (
        "import sys, pathlib; from bnn_equiv.results.files import held\n"
        "with held(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], cwd=ROOT, **pipes) as first:
        first.stdout.readline()
        for write in lambda: compare(**TINY, out=tmp_path), lambda: load(STORED).save(tmp_path):
            with pytest.raises(ConfigError, match="another process is at work"):
                write()
        first.kill()
    (tmp_path / ".bnn_equiv.0123.tmp").write_text("half written")
    compare(**TINY, datasets=2, out=tmp_path)
    assert set(contents(tmp_path)) == {"result.nc", "result.json", "figure.png"}
