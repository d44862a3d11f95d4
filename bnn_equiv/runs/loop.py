"""The budget loop: it gathers records in rounds until the budget is spent."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnn_equiv.execution.executor import Executor
from bnn_equiv.results.checkpoint import records_to_data
from bnn_equiv.runs.budget import Budget
from bnn_equiv.runs.context import Run

ROUND_OPERATIONS = 5e10
"""For each worker: a few seconds on a CPU."""


class Rounds(NamedTuple):
    """How many datasets each round has. After the first they double, from `least` to `most`.

    Rounding depends on a dataset's place in its batch. So that an interruption changes no digit,
    these counts set the rounds, and the clock can only cut the last one short.
    """

    batch: int
    first: int
    least: int
    most: int

    @classmethod
    def growing(cls, executor: Executor, operations: float) -> "Rounds":
        """For records of so many operations. Rounds are whole batches, since a batch takes as long
        part empty as full."""
        batch, workers = executor.batching
        fitting = ROUND_OPERATIONS * executor.hardware.speed / (batch * operations)
        return cls(batch, max(batch, 2), batch * workers, batch * workers * math.ceil(fitting))

    @classmethod
    def equal(cls, batch: int, batches: int) -> "Rounds":
        return cls(batch, *[batch * batches] * 3)

    def around(self, done: int) -> tuple[int, int]:
        """Give the start and the end of the round that follows so many datasets."""
        start, end = 0, self.first
        while end <= done:
            start, end = end, end + min(max(end, self.least), self.most)
        # A round that a smaller budget cut short is made anew, whole, if datasets share batches.
        return start if self.batch > 1 else done, end


def gather(
    run: Run,
    budget: Budget,
    rounds: Rounds,
    make: Callable[[np.ndarray], pd.DataFrame],
    phase: str = "measuring",
) -> pd.DataFrame:
    """Add to the run's records, of which none is ever dropped. `make` is given the numbers of the
    next datasets, counted from 0."""
    records, pace = run.records, None

    def seconds_left() -> float:
        return (budget.time_limit or math.inf) - run.clock.run_s()

    def report(started: float, done: int, size: int, wanted: float, part: float) -> None:
        if part >= 0.02:
            each = (time.monotonic() - started) / (part * size)
            to_target = each * (max(wanted - done, size) - part * size)
            left = max(min(to_target, seconds_left()), each * size * (1 - part))
            run.progress.show(phase, f"{done + size * int(part)} datasets done", left)

    while not budget.spent(records, run.clock.run_s()):
        done, left = 0 if records is None else len(records), seconds_left()
        first, end = rounds.around(done)
        end = min(end, budget.datasets or end)
        if left <= 0:
            first, end = done, max(done, 2)
        elif pace is not None and done >= 2 and pace * (end - first) > left:
            first, end = done, min(end, done + rounds.batch * round(left / (pace * rounds.batch)))
        if end <= done:
            break
        started, resumed, size = time.monotonic(), bool(run.journal), end - first
        follow = partial(report, started, first, size, budget.wanted(records))
        with run.following(follow):
            fresh = make(np.arange(first, end))
        follow(1.0)
        pace = None if resumed else (time.monotonic() - started) / size
        records = fresh if records is None else pd.concat([records.iloc[:first], fresh])
        records = records.iloc[: budget.enough(records, at_least=done + 1)]
        run.checkpointer.settle(records=partial(records_to_data, records))
        run.wait()
    assert records is not None
    return records
