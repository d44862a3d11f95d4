"""A stream reads a batch of chains draw by draw, and can be resumed later."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from threading import Event
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bnn_equiv.sampling.driver import ROWS, Driver, Snapshot
from bnn_equiv.sampling.schedule import LOCAL, Schedule
from bnn_equiv.sampling.summary import Shapes, Statistics, by_name, shapes_of

EVENTS = ("acceptance", "moved", "diverged", "stretch")


class Drawn(NamedTuple):
    """One draw of a batch. The leading axes of its arrays are (posterior, chain)."""

    statistics: Array
    """They are joined, and still on the device."""
    shapes: Shapes
    events: np.ndarray
    """It has one such array for each of the EVENTS."""


def joined(batches: Sequence[Drawn], rows: np.ndarray, *, on_device: bool) -> Statistics:
    """Give a draw's statistics and EVENTS for these `rows`, which count the batches' chains."""
    parts, shapes = [each.statistics for each in batches], batches[0].shapes
    if on_device:
        statistics = _chosen_on_device(shapes, parts, rows)
    else:
        statistics = _chosen(shapes, [*map(np.asarray, parts)], rows)
    events = np.hstack([each.events.reshape(len(EVENTS), -1) for each in batches])[:, rows]
    return statistics | dict(zip(EVENTS, events, strict=True))


def _chosen(shapes: Shapes, parts: list[Any], rows: Any) -> Statistics:
    chains = [each.reshape(-1, each.shape[-1]) for each in parts]
    return by_name(shapes, parts[0].__array_namespace__().concat(chains)[rows])


_chosen_on_device = jax.jit(_chosen, static_argnums=0)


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

    def take(self, count: int, abandoned: Event) -> list[Drawn]:
        self.snapshot, taken = self._latest, list[Drawn]()
        for batch in self._batches:
            counts = before = self._latest["counts"] if self._latest else 0
            if (draw := self._schedule.draw_at(batch.done)) is not None:
                local = np.asarray(batch.chains.counts)[..., LOCAL, :3]
                counts = np.moveaxis(local, -1, 0)
                if draw >= self._first:
                    events = np.stack([*np.clip(counts - before, 0, 1), batch.chains.stretch])
                    last, shapes = batch.chains.moments.last, shapes_of(batch.reference)
                    taken.append(Drawn(last, shapes, events))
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
