"""Signals that ask a run to stop, and holding them back until its work is saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

INTERRUPTED = 75
"""The exit code of a run that the same command can go on with."""
SIGNALS = [x for x in signal.Signals if x.name[3:] in ("INT", "TERM", "HUP", "USR1", "USR2")]

_pending: list[signal.Signals] = []
_held_back: dict[signal.Signals, Any] = {}
"""The handler that each signal has outside `deferred`."""


class Interrupted(BaseException):
    """Unwinds a run whose work is saved. It never leaves `deferred`."""


@dataclass(frozen=True)
class _Handler:
    """Tells our handlers from the user's."""

    act: Callable[[signal.Signals], object]

    def __call__(self, number: int, _: Any) -> None:
        self.act(signal.Signals(number))


_NOTE = _Handler(_pending.append)


@contextmanager
def _handling(numbers: list[signal.Signals], handler: _Handler) -> Iterator[dict[Any, Any]]:
    on_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if on_main}
    try:
        yield earlier
    finally:
        for number, each in earlier.items():
            signal.signal(number, signal.SIG_DFL if each is None else each)


@contextmanager
def ending_with(leave: Callable[[signal.Signals], NoReturn]) -> Iterator[None]:
    """A signal calls `leave`: at once or, within `deferred`, when that has been unwound.

    Under `nohup`, SIGHUP stays ignored. A batch script ignores others only until this is reached.
    """
    heeded = [x for x in SIGNALS if (x.name, signal.getsignal(x)) != ("SIGHUP", signal.SIG_IGN)]
    with _handling(heeded, _Handler(leave)):
        yield


@contextmanager
def deferred() -> Iterator[None]:
    """Within, a signal is only noted, for `check` to find. It takes effect on the way out."""
    numbers = [x for x in SIGNALS if signal.getsignal(x) not in (signal.SIG_IGN, None, _NOTE)]
    earlier = {}
    try:
        with _handling(numbers, _NOTE) as earlier:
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
        if handler in (signal.SIG_DFL, signal.default_int_handler) or isinstance(handler, _Handler):
            raise Interrupted
        handler(_pending.pop(0), None)
