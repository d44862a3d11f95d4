"""A run's clock, and its progress on standard error."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

LINE_SECONDS = 10.0


def tell(line: str) -> None:
    """Print on standard error. If no one reads it any more, the work must still go on."""
    with suppress(OSError, ValueError):
        print(line, file=sys.stderr, flush=True)


class Clock:
    """It counts compilation apart."""

    def __init__(self) -> None:
        self._started, self.compile_s = time.monotonic(), 0.0
        self._paused: float | None = None
        self.earlier_s = 0.0
        """What the stored part of the run took."""

    @contextmanager
    def compiling(self) -> Iterator[None]:
        self._paused = time.monotonic()
        yield
        self.compile_s, self._paused = self.compile_s + time.monotonic() - self._paused, None

    def run_s(self) -> float:
        now = self._paused or time.monotonic()
        return self.earlier_s + now - self._started - self.compile_s


class Progress:
    """A bar in a terminal, and plain lines in a log or a notebook."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet, self._started = quiet, time.monotonic()
        self._bar: Any = None
        self._phase, self._shown = "", -math.inf

    def show(self, phase: str, detail: str = "", seconds_left: float | None = None) -> None:
        """A new phase is shown at once, and news within one only now and then."""
        from tqdm import tqdm  # The command line needs `tell` before any library is loaded.

        now = time.monotonic()
        pause = LINE_SECONDS if self._bar is None else 0.2
        if self._quiet or (phase == self._phase and now - self._shown < pause):
            return
        if not self._phase and sys.stderr.isatty():
            self._bar = tqdm(total=100, leave=False, bar_format="{bar:24} {elapsed}  {desc}")
        self._phase, self._shown = phase, now
        text = f"{phase}: {detail}" if detail else phase
        elapsed, fraction = now - self._started, 0.0
        if seconds_left is not None and math.isfinite(seconds_left):
            text += f", about {tqdm.format_interval(math.ceil(seconds_left))} left"
            fraction = elapsed / (elapsed + seconds_left)
        if self._bar is None:
            tell(f"[{tqdm.format_interval(elapsed)}] {text}")
        else:
            self._bar.n = int(100 * fraction)
            self._bar.set_description_str(text)

    def warn(self, text: str) -> None:
        """Show a warning at once, since the user may want to stop the run."""
        if self._bar is not None:
            self._bar.clear()
        if not self._quiet:
            tell(f"warning: {text}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
