"""The command line in a process whose surroundings fail."""

import os
import re
import signal
import subprocess
import sys

import pytest

from bnn_equiv.results.checkpoint import read_checkpoint
from tests.helpers import ROOT, TINY_FLAGS, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full and ulimit -v")


def shell(line):
    environment = os.environ | {"PYTHON": sys.executable}
    line = line.replace("bnn-equiv", '"$PYTHON" -m bnn_equiv')
    options = {"cwd": ROOT, "env": environment, "capture_output": True, "text": True}
    return subprocess.run(["bash", "-c", line], **options)


@pytest.mark.thorough
@pytest.mark.parametrize("stream", ["2>&-", "2> >(head -n 1 >/dev/null)"])
def test_a_run_finishes_though_no_one_reads_its_progress(stream):
    done = shell(f"bnn-equiv error {' '.join(TINY_FLAGS)} --datasets 2 {stream}")
    assert done.returncode == 0
    assert done.stdout.startswith("d = 2")
    assert done.stdout.endswith("status: ok\n")


def test_a_result_that_meets_a_full_device_goes_to_standard_error():
    done = shell("bnn-equiv theory --alpha 2 >/dev/full")
    assert done.returncode == 1
    assert "status: ok" in done.stderr
    assert done.stderr.endswith("error: cannot write the output: No space left on device\n")
    assert "Traceback" not in done.stderr


def test_ctrl_c_during_the_imports_is_exit_75():
    hook = (
        "import runpy, signal, sys; sys.addaudithook(lambda event, details: event == 'import' "
        "and details[0] == 'click' and signal.raise_signal(signal.SIGINT)); "
        "runpy.run_module('bnn_equiv')"
    )
    done = subprocess.run([sys.executable, "-c", hook], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (75, "interrupted by SIGINT.")


@pytest.mark.thorough
def test_a_run_whose_terminal_closes_saves_its_work(tmp_path):
    ours, theirs = os.openpty()
    command = ["env", "--default-signal", "setsid", "--ctty", sys.executable, "-m", "bnn_equiv"]
    command += ["error", *TINY_FLAGS, "--time-limit", "60", "--checkpoint-every", "999"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    termios = pytest.importorskip("termios")
    termios.tcsetwinsize(theirs, (24, 200))
    with subprocess.Popen([*command, "--out", tmp_path], cwd=ROOT, **streams) as run:
        os.close(theirs)
        shown = b""
        while not re.search(rb"[1-9]\d* datasets done", shown):
            shown += os.read(ours, 1000)
        os.close(ours)
    assert run.returncode == 75
    assert "plan" in read_checkpoint(tmp_path).state


@pytest.mark.parametrize(
    ("start", "number", "code"),
    [("", signal.SIGHUP, 75), ("", signal.SIGUSR2, 75), ("nohup", signal.SIGHUP, 0)],
)
def test_a_hang_up_ends_a_sweep_as_term_does_but_not_under_nohup(start, number, code, tmp_path):
    (tmp_path / "sweep.toml").write_text("job = 'theory'\n[grid]\nalpha = [1, 2]")
    hook = "import runpy, signal; from bnn_equiv.sweeps.runner import Runner; "
    hook += (
        f"Runner.announce = lambda _, point, *more: point == 2 and signal.raise_signal({number})"
    )
    done = shell(
        f'env --default-signal {start} "$PYTHON" -c "{hook}; runpy.run_module(\'bnn_equiv\')" '
        f"sweep {tmp_path}/sweep.toml --out {tmp_path}/out"
    )
    assert done.returncode == code, done.stderr
    assert (tmp_path / "out" / "summary.csv").read_text().count(",ok,") == (1 if code else 2)


@pytest.mark.parametrize(("command", "gigabytes"), [("theory", 0.2), ("error --d 2", 1.5)])
def test_a_limit_that_keeps_the_libraries_out_is_named(command, gigabytes):
    done = shell(f"ulimit -v {gigabytes * 10**6:.0f}; bnn-equiv {command}")
    assert done.returncode == 2
    assert f"only {gigabytes} GB of memory (ulimit -v)" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("error", "code"), [("MemoryError", 2), ("RuntimeError", 1)])
def test_a_generous_limit_is_not_blamed(error, code):
    hook = f"import runpy\ndef fail(*_): raise {error}\nimport bnn_equiv.cli.main as cli\n"
    hook += "cli.main = lambda **_: fail(); runpy.run_module('bnn_equiv')"
    done = shell(f'ulimit -v 500000000; "$PYTHON" -c "{hook}"')
    assert done.returncode == code
    assert "ulimit" not in done.stderr
    assert ("Traceback" in done.stderr) == (code == 1)


def test_the_free_memory_heeds_ulimit():
    printed = run_python(
        "import psutil, resource\n"
        "from bnn_equiv.execution.hardware import host_memory\n"
        "limit = psutil.Process().memory_info().vms + 10**8\n"
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit))\n"
        "print(host_memory())"
    )
    assert 5e7 < int(printed) <= 1e8


def test_a_worker_that_is_forked_after_a_run_is_told_to_spawn():
    printed = run_python(
        "import multiprocessing, bnn_equiv\n"
        "def work(d): return bnn_equiv.gep(d=d, datasets=2, quiet=True).status\n"
        "work(2)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    try: pool.map_async(work, [3]).get(60)\n"
        "    except RuntimeError as error: print(error)"
    )
    assert 'get_context("spawn")' in printed
