"""One process at a time works in a folder."""

import errno
import os
import subprocess
import sys

import pytest

from bnn_equiv.results.files import LOCK, Busy, held, in_use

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


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_the_work_goes_on_where_there_are_no_locks(tmp_path, monkeypatch, code):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    (tmp_path / LOCK).write_text("")
    with held(tmp_path):
        (tmp_path / "result").touch()
        assert not in_use(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["result"]
