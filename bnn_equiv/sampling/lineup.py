"""Cases with different schedules can share a batch, which saves an accelerator from padding.

The chains of such a batch make their transitions together. Each waits for the longest trajectory,
and the short schedules start late, so that all end together and their draws coincide.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from bnn_equiv.sampling.schedule import MOVE, NO_DRAW, Schedule

TABLE = np.dtype([*MOVE.descr, ("number", np.int32), ("draws", np.int32)])
"""A MOVE, its number within its own schedule, and that schedule's count of draws."""


@dataclass(frozen=True)
class Lineup:
    """The first `counts[0]` rows of a batch follow the first schedule, and so on."""

    schedules: tuple[Schedule, ...]
    counts: tuple[int, ...]

    @classmethod
    def of(cls, schedule: "Schedule | Lineup", rows: int) -> "Lineup":
        return schedule if isinstance(schedule, Lineup) else cls((schedule,), (rows,))

    @property
    def plainest(self) -> "Schedule | Lineup":
        """Its schedule, if it has only one."""
        return self if self.schedules[1:] else self.schedules[0]

    def parts(self) -> Iterator[tuple[Schedule, slice]]:
        """Give each schedule with its rows."""
        ends = pairwise(accumulate(self.counts, initial=0))
        return zip(self.schedules, (slice(*each) for each in ends), strict=True)

    @property
    def from_prior(self) -> np.ndarray:
        return np.repeat([each.from_prior for each in self.schedules], self.counts)

    @cached_property
    def transitions(self) -> int:
        return max(each.transitions for each in self.schedules)

    @cached_property
    def all_steps(self) -> int:
        """Count the steps that the batch takes, one after another."""
        return int(self.table(0, self.transitions)["steps"].max(axis=1).sum())

    @cached_property
    def draws(self) -> int:
        """Count the transitions after which any row has a draw."""
        return int((self.table(0, self.transitions)["draw"] >= 0).any(axis=1).sum())

    def table(self, first: int, last: int) -> np.ndarray:
        """Give a row for each of these transitions, with a column for each schedule. One that has
        not started yet has no steps."""
        table = np.zeros((last - first, len(self.schedules)), TABLE)
        table["power"], table["draw"] = 1, NO_DRAW
        for column, schedule in zip(table.T, self.schedules, strict=True):
            numbers = np.arange(first, last) - (self.transitions - schedule.transitions)
            started = numbers >= 0
            column[list(MOVE.names or ())][started] = schedule.moves(numbers[started])
            column["number"], column["draws"] = numbers.clip(0), schedule.draws
        return table


def pack(cases: Mapping[Schedule, int], size: int, *, mix: bool) -> list[Lineup]:
    """Share so many cases of each schedule among batches of this size.

    With `mix`, those that fill no batch of their own are packed together in the order given, so
    like schedules should be neighbours. A batch that is not full is padded with its last schedule.
    """
    batches, open_batch = [], dict[Schedule, int]()

    def close() -> None:
        *counts, _ = open_batch.values()
        batches.append(Lineup(tuple(open_batch), (*counts, size - sum(counts))))
        open_batch.clear()

    for schedule, count in cases.items():
        whole, left = divmod(count, size)
        batches += [Lineup((schedule,), (size,))] * whole
        while left:
            open_batch[schedule] = min(left, room := size - sum(open_batch.values()))
            left -= open_batch[schedule]
            if open_batch[schedule] == room or not mix:
                close()
    if open_batch:
        close()
    return batches
