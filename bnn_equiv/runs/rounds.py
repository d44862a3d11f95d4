"""Gathers records in rounds until the budget is spent."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from bnn_equiv.estimators.plan import Plan
from bnn_equiv.execution.engine import Engine
from bnn_equiv.problems.cases import Source
from bnn_equiv.results.checkpoint import records_to_data
from bnn_equiv.runs.budget import Budget
from bnn_equiv.runs.checkpointer import Checkpointer
from bnn_equiv.runs.progress import Progress
from bnn_equiv.runs.recorder import operations, record

ROUND_OPERATIONS = 5e10
"""For each worker: a few seconds on a CPU."""


class Rounds:
    """Rounding depends on a dataset's place in its batch. So that an interruption changes no digit,
    operation counts set the rounds, and the clock can only cut the last one short."""

    def __init__(
        self, engine: Engine, budget: Budget, clock: Callable[[], float], checkpointer: Checkpointer
    ) -> None:
        self._engine, self._budget, self._clock, self._keeper = engine, budget, clock, checkpointer

    def gather(
        self,
        plan: Plan,
        source: Source,
        first_dataset: int,
        records: pd.DataFrame | None,
        progress: Progress,
    ) -> pd.DataFrame:
        """Add to `records`, of which none is ever dropped."""
        pace = None
        while not self._budget.spent(records, self._clock()):
            done = 0 if records is None else len(records)
            first, end = self._next_round(plan, done, pace)
            if end <= done:
                break
            started, resumed, size = time.monotonic(), bool(self._keeper.journal), end - first
            wanted = self._budget.wanted(records)
            self._engine.on_progress = partial(self._report, progress, started, first, size, wanted)
            fresh = record(self._engine, plan, source, first_dataset + np.arange(first, end))
            pace = None if resumed else (time.monotonic() - started) / size
            records = fresh if records is None else pd.concat([records.iloc[:first], fresh])
            records = records.iloc[: self._budget.enough(records, at_least=done + 1)]
            self._keeper.settle(records=partial(records_to_data, records))
        assert records is not None
        return records

    def _seconds_left(self) -> float:
        return (self._budget.time_limit or math.inf) - self._clock()

    def _next_round(self, plan: Plan, done: int, pace: float | None) -> tuple[int, int]:
        """Its first dataset and its end. `pace` is the last round's seconds a dataset."""
        batch, left = self._engine.batching.size, self._seconds_left()
        if left <= 0:
            return done, done or 2
        first, end = next(pair for pair in pairwise(self._edges(plan)) if pair[1] > done)
        # A round that a smaller budget cut short is made anew, whole, if datasets share batches.
        first, end = first if batch > 1 else done, min(end, self._budget.datasets or end)
        if pace is not None and pace * (end - first) > left:
            return done, min(end, done + batch * round(left / (pace * batch)))
        return first, end

    def _edges(self, plan: Plan) -> Iterator[int]:
        """A batch takes as long part empty as full, so rounds are whole batches. They double."""
        engine, (batch, workers) = self._engine, self._engine.batching
        fitting = ROUND_OPERATIONS * engine.hardware.speed / (batch * operations(engine, plan))
        most, edge = batch * workers * math.ceil(fitting), max(batch, 2)
        yield 0
        while True:
            yield edge
            edge += min(max(edge, batch * workers), most)

    def _report(
        self, progress: Progress, started: float, done: int, size: int, wanted: float, part: float
    ) -> None:
        if part < 0.02:
            return
        pace = (time.monotonic() - started) / (part * size)
        to_target = pace * (max(wanted - done, size) - part * size)
        this_round = pace * size * (1 - part)
        left = max(min(to_target, self._seconds_left()), this_round)
        progress.show("sampling", f"{done} datasets done", left)
