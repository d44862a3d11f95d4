"""Signals that ask a run to stop, and holding them back until its work is saved."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

INTERRUPTED = 75
"""The exit code of a run that the same command can go on with."""
SIGNALS = [x for x in signal.Signals if x.name[3:] in ("INT", "TERM", "HUP", "USR1", "USR2")]

_pending: list[signal.Signals] = []
_held_back: dict[signal.Signals, Any] = {}
"""The handler that each signal has outside `deferred`."""


class Interrupted(BaseException):
    """Unwinds a run whose work is saved. It never leaves `deferred`."""


def _note(number: int, _: Any) -> None:
    _pending.append(signal.Signals(number))


@contextmanager
def _handling(numbers: list[signal.Signals], handler: Callable) -> Iterator[dict[Any, Any]]:
    on_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if on_main}
    try:
        yield earlier
    finally:
        for number, each in earlier.items():
            signal.signal(number, signal.SIG_DFL if each is None else each)


def interruptible(advice: Callable[[signal.Signals], str]) -> AbstractContextManager[Any]:
    """A signal ends the process with this advice: at once or, within `deferred`, when that has been
    unwound. Under `nohup`, SIGHUP stays ignored. A batch script ignores others only until here."""

    def leave(number: int, _: Any) -> None:
        # Neither call waits: for a stream's lock, or for a thread that is in a compiled call.
        try:
            sent = signal.Signals(number)
            os.write(2, f"interrupted by {sent.name}. {advice(sent)}\n".encode())
        finally:
            os._exit(INTERRUPTED)

    heeded = [x for x in SIGNALS if (x.name, signal.getsignal(x)) != ("SIGHUP", signal.SIG_IGN)]
    return _handling(heeded, leave)


@contextmanager
def deferred() -> Iterator[None]:
    """Within, a signal is only noted, for `check` to find. It takes effect on the way out."""
    numbers = [x for x in SIGNALS if signal.getsignal(x) not in (signal.SIG_IGN, None, _note)]
    earlier = {}
    try:
        with _handling(numbers, _note) as earlier:
            _held_back.update(earlier)
            yield
    finally:
        if earlier and _pending:
            noted = _pending.copy()
            _pending.clear()
            try:
                for number in noted:
                    if _held_back[number] == signal.SIG_DFL:
                        raise SystemExit(INTERRUPTED)
                    _held_back[number](number, None)
            except BaseException as ending:
                raise ending from None


def pending() -> bool:
    return bool(_pending) and threading.current_thread() is threading.main_thread()


def check() -> None:
    """Call this where all work is saved. A handler of the user's, such as submitit's, is called
    here, and decides whether the run goes on."""
    while pending():
        handler = _held_back[_pending[0]]
        ours = getattr(handler, "__module__", None) == __name__
        if ours or handler in (signal.SIG_DFL, signal.default_int_handler):
            raise Interrupted
        handler(_pending.pop(0), None)
