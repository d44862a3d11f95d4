"""A stream reads a batch of chains draw by draw, and can be resumed later."""

from collections.abc import Iterator
from itertools import chain, pairwise
from threading import Event
from typing import Any

import numpy as np

from bnn_equiv.sampling.driver import ROWS, Driver, Snapshot
from bnn_equiv.sampling.schedule import Schedule
from bnn_equiv.sampling.summary import Statistics

EVENTS = ("acceptance", "moved", "diverged")


class ChainStream:
    """It gives the draws from number `first` on. An earlier `snapshot` saves the way there."""

    def __init__(
        self,
        driver: Driver,
        shared: Any,
        cases: Any,
        schedule: Schedule,
        chunk: int,
        first: int,
        snapshot: Snapshot | None,
    ) -> None:
        self.snapshot = self._latest = snapshot
        """It never lies past a draw of the last `take`, which the caller may not have used yet."""
        self._schedule, self._first = schedule, first
        stops = self._stops(min(chunk, ROWS))
        self._batches = driver.sample_to(shared, cases, schedule, stops, snapshot)

    def take(self, count: int, abandoned: Event) -> list[Statistics]:
        """Give each draw's statistics and EVENTS, with the leading axes (posterior, chain)."""
        self.snapshot, taken = self._latest, list[Statistics]()
        for batch in self._batches:
            counts = before = self._latest["counts"] if self._latest else 0
            if (draw := self._schedule.draw_at(batch.done)) is not None:
                summary = batch.collect()[0]
                counts = np.array([summary.acceptance, summary.moves, summary.divergences])
                if draw >= self._first:
                    events = np.clip(counts - before, 0, 1)
                    taken.append(summary.last | dict(zip(EVENTS, events, strict=True)))
            self._latest = batch.snapshot() | {"counts": counts}
            if not taken:
                self.snapshot = self._latest
            if len(taken) == count or abandoned.is_set():
                break
        return taken

    def _stops(self, chunk: int) -> Iterator[int]:
        """Stop at the end of the warm-up and of each draw, and at least every `chunk` between."""
        ends = (self._schedule.end_of(draw) for draw in range(-1, self._schedule.draws))
        for start, end in pairwise(chain([0], ends)):
            yield from (*range(start + chunk, end, chunk), end)
