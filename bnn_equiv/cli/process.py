"""The command line's process: its exit codes, signals, streams and limits.

It imports no library, so that it can guard the imports too.
"""

import errno
import gc
import os
import sys
from typing import NoReturn

from bnn_equiv.runs.progress import tell
from bnn_equiv.runs.signals import INTERRUPTED, interruptible

FAILED, BAD_INPUT, UNRELIABLE = 1, 2, 3
CODES = {"ok": 0, "failed": FAILED, "unreliable": UNRELIABLE, "incomplete": INTERRUPTED}
TIGHT_LIMIT = 8e9
"""Under a lower `ulimit -v`, in bytes, the libraries and their threads may not fit."""


def fail(message: str, code: int) -> NoReturn:
    tell(f"error: {message}")
    sys.exit(code)


def require_room_for_jax(least: float = 1.8e9) -> None:
    """With fewer than `least` bytes JAX aborts the process, and leaves no error to catch."""
    if 0 < (limit := _address_limit()) < least:
        fail(f"JAX needs 2 GB or more to start, and {_allowed(limit)}", BAD_INPUT)


def main() -> None:
    """Run `bnn-equiv`. A full device or too little memory gives a message and no traceback."""
    if sys.stderr is None:  # It was closed before the start.
        sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    # Importing and tracing make millions of objects, which by default are scanned far too often.
    gc.set_threshold(50_000, 20, 100)
    limit = _address_limit()
    try:
        with interruptible(lambda _: ""):
            from bnn_equiv.cli.main import main as commands

            commands(prog_name="bnn-equiv")
    except (MemoryError, ImportError, RuntimeError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            fail(f"cannot write {error.filename or 'the output'}: {error.strerror}", FAILED)
        # At this limit a library fails to load, or a thread to start, under any of these names.
        if 0 < limit < TIGHT_LIMIT:
            fail(f"{error!r}. The likely cause is that {_allowed(limit)}", BAD_INPUT)
        if isinstance(error, MemoryError):
            fail("the memory ran out; choose smaller sizes", BAD_INPUT)
        raise
    finally:
        # Python would try to write what is left as it exits, and then change the exit code to 120.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _address_limit() -> int:
    """Give the bytes that `ulimit -v` allows, or a negative number if it sets no limit."""
    if sys.platform != "linux":
        return -1
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0]


def _allowed(limit: int) -> str:
    return f"this process may use only {limit / 1e9:.1f} GB of memory (ulimit -v)"
