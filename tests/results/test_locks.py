"""One process at a time works in a folder."""

import errno
import os
import runpy
import subprocess
import sys
from unittest.mock import Mock

import pytest

from bnn_equiv import ConfigError
from bnn_equiv.results.files import LOCK, Busy, held, in_use
from tests.helpers import ROOT

fcntl = pytest.importorskip("fcntl")
# Earlier releases lock a folder in this way, and may still be at work in it.
PLAIN_FLOCK = """
import fcntl, sys
fcntl.flock(stream := open(sys.argv[1], "ab"), fcntl.LOCK_EX | fcntl.LOCK_NB)
print(flush=True)
sys.stdin.read()
"""


def test_a_plain_flock_keeps_us_out_until_its_process_dies(tmp_path):
    command = [sys.executable, "-c", PLAIN_FLOCK, tmp_path / LOCK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert in_use(tmp_path)
        with pytest.raises(Busy, match="another process is at work"), held(tmp_path):
            pass
        assert in_use(tmp_path)
        other.kill()
    assert not in_use(tmp_path)
    with held(tmp_path):
        refused = subprocess.run(command, input=b"", capture_output=True)
    assert b"BlockingIOError" in refused.stderr


def test_a_folder_is_held_until_the_outer_block_ends_and_nothing_is_left(tmp_path):
    folder = tmp_path / "new" / "run"
    with held(folder):
        with held(folder):
            pass
        assert in_use(folder)
    assert not in_use(folder)
    assert not in_use(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EPERM, errno.EIO, 524])
def no_locks(request, monkeypatch):
    """524 is the kernel's own ENOTSUPP, which Cray's DVS gives."""

    def unsupported(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", unsupported)


@pytest.mark.parametrize("left_behind", [False, True])
def test_the_work_goes_on_where_there_are_no_locks(tmp_path, no_locks, left_behind):
    if left_behind:
        (tmp_path / LOCK).touch()
    with held(tmp_path):
        (tmp_path / "result").touch()
        assert not in_use(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["result"]


def test_the_environment_is_made_where_there_are_no_locks(tmp_path, no_locks, monkeypatch):
    monkeypatch.setattr("venv.create", Mock())
    monkeypatch.setattr(subprocess, "call", lambda _: 0)
    make = runpy.run_path(str(ROOT / "scripts" / "make_environment.py"))["main"]
    assert make(tmp_path, ROOT / "requirements.txt") == 0
    assert (tmp_path / "installed.txt").read_bytes() == (ROOT / "requirements.txt").read_bytes()


def test_a_folder_that_takes_no_file_is_refused_before_the_work(tmp_path, monkeypatch):
    def full(path, *_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", full)
        with pytest.raises(ConfigError, match="No space left"), held(tmp_path):
            pass
