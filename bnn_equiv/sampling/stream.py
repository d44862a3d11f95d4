"""A stream reads a batch of chains draw by draw, and can be resumed later."""

from collections.abc import Callable, Sequence
from threading import Event
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bnn_equiv.sampling.driver import EVENTS, Batch, Snapshot
from bnn_equiv.sampling.summary import Shapes, Statistics, by_name, shapes_of


class Drawn(NamedTuple):
    """One draw of a batch. The leading axes of its arrays are (posterior, chain)."""

    statistics: Array
    """They are joined, and still on the device."""
    shapes: Shapes
    events: np.ndarray


class ChainStream:
    """It gives the draws from number `first` on. An earlier `snapshot` saves the way there."""

    def __init__(
        self, begin: Callable[..., Batch], chunk: int, first: int, snapshot: Snapshot | None
    ) -> None:
        self._begin, self._chunk, self._next = begin, chunk, first
        self._batch: Batch | None = None
        self.snapshot = snapshot
        """It never lies past a draw of the last `take`, which the caller may not have used yet."""

    def take(self, count: int, abandoned: Event) -> list[Drawn]:
        batch = self._batch = self._batch or self._begin(self.snapshot)
        taken: list[Drawn] = []
        for draw in range(self._next, self._next + count):
            for _ in batch.advance(batch.schedule.end_of(draw), self._chunk):
                if not taken:
                    self.snapshot = batch.snapshot()
                if abandoned.is_set():
                    return []
            last, events = batch.chains.moments.last, np.asarray(batch.chains.events)
            taken.append(Drawn(last, shapes_of(batch.reference), events))
        self._next += count
        return taken


def joined(batches: Sequence[Drawn], rows: np.ndarray, *, on_device: bool) -> Statistics:
    """Give a draw's statistics and EVENTS for these `rows`, which count the batches' chains."""
    parts, (shapes, *_), events = zip(*batches, strict=True)
    if on_device:
        statistics = _chosen_on_device(shapes, parts, rows)
    else:
        statistics = _chosen(shapes, [*map(np.asarray, parts)], rows)
    return statistics | _chosen(EVENTS, events, rows)


def _chosen(shapes: Shapes, parts: Sequence[Any], rows: Any) -> Statistics:
    chains = [each.reshape(-1, each.shape[-1]) for each in parts]
    return by_name(shapes, parts[0].__array_namespace__().concat(chains)[rows])


_chosen_on_device = jax.jit(_chosen, static_argnums=0)
