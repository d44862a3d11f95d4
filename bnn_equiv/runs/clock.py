"""A run's time, with compilation counted apart."""

import time
from collections.abc import Callable

from bnn_equiv.runs.progress import Progress


class Clock:
    def __init__(self) -> None:
        self._started, self._compile_s = time.monotonic(), 0.0
        self._paused: float | None = None
        self.earlier_s = 0.0
        """What the stored part of the run took."""

    def compile(self, compile: Callable[[], None], progress: Progress) -> None:
        progress.show("compiling")
        self._paused = time.monotonic()
        compile()
        self._compile_s, self._paused = self._compile_s + time.monotonic() - self._paused, None

    def run_s(self) -> float:
        now = self._paused or time.monotonic()
        return self.earlier_s + now - self._started - self._compile_s

    def timing(self) -> dict[str, float]:
        return {"compile_s": self._compile_s, "run_s": self.run_s()}
