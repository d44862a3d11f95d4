"""Records that are kept with a run's checkpoint, and taken up again."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnn_equiv.results.checkpoint import records_from_data, records_to_data
from bnn_equiv.results.result import Result
from bnn_equiv.runs.budget import Budget
from bnn_equiv.runs.checkpointer import Checkpointer
from bnn_equiv.runs.clock import Clock
from bnn_equiv.runs.progress import Progress


class Work(NamedTuple):
    """What is done already."""

    plan: dict[str, Any]
    records: pd.DataFrame
    run_s: float

    @classmethod
    def of(cls, result: Result) -> "Work":
        return cls(result.plan, result.records, result.timing["run_s"])


class Ledger(NamedTuple):
    checkpointer: Checkpointer
    clock: Clock

    @property
    def records(self) -> pd.DataFrame | None:
        kept = self.checkpointer.state.get("records")
        return records_from_data(kept) if kept else None

    def adopt(self, *earlier: Work | Result | None) -> None:
        """Go on from this work, unless the checkpoint is as far."""
        for each in filter(None, earlier):
            work = Work.of(each) if isinstance(each, Result) else each
            if len(work.records) > len(
                self.checkpointer.state.get("records", {}).get("datasets", ())
            ):
                self.checkpointer.settle(plan=work.plan, records=records_to_data(work.records))
                self.clock.earlier_s = work.run_s

    def fill(
        self,
        make: Callable[[np.ndarray], pd.DataFrame],
        block: int,
        budget: Budget,
        progress: Progress,
    ) -> pd.DataFrame:
        """Add records until the budget is spent. `make` is given their numbers, from 0, in blocks
        that always start at the same places, so that an interruption changes no digit."""
        records = self.records
        while not budget.spent(records, self.clock.run_s()):
            done = 0 if records is None else len(records)
            first = done - done % block
            progress.show("measuring", f"{done} datasets done")
            fresh = make(np.arange(first, int(min(first + block, budget.datasets or math.inf))))
            records = fresh if records is None else pd.concat([records, fresh.iloc[done - first :]])
            records = records.iloc[: budget.enough(records, at_least=done + 1)]
            self.checkpointer.settle(records=partial(records_to_data, records))
            self.checkpointer.tick()
        assert records is not None
        return records
