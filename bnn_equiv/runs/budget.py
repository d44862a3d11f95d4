"""The budget: when a run has done enough, and the loop that gathers records until then."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnn_equiv.config.options import BUDGET
from bnn_equiv.config.sampling import CompareConfig
from bnn_equiv.diagnostics.checks import MOST_SHARE, last_review
from bnn_equiv.diagnostics.findings import Finding
from bnn_equiv.estimators.plan import CHECKED_ONE_IN, Aim
from bnn_equiv.execution.executor import ROUND_SECONDS, Executor
from bnn_equiv.records.averaging import SHORT_RUN, Estimate, failed
from bnn_equiv.records.columns import EXCESS
from bnn_equiv.results.checkpoint import records_to_data
from bnn_equiv.runs.context import Run

DEFAULT_SECONDS = 40.0
"""With start-up and compilation, about a minute."""
SLACK = 0.05
"""A last batch may be expected to pass the time limit by this share."""
DEFAULT_REL_SE = 0.05
FIRST_CHECK, CHECK_EVERY = SHORT_RUN, 16
"""Targets are checked at fixed counts of datasets, so that the count reached does not depend on
the machine. An earlier check could end a run with too small an error bar."""
ROUND_OPERATIONS = 5e10
"""For each worker: a few seconds on a CPU."""


@dataclass(frozen=True)
class Budget:
    targets: tuple[str, ...]
    """The estimates that `target_se` and `target_rel_se` apply to, where the records have them."""
    datasets: int | None = None
    target_se: float | None = None
    target_rel_se: float | None = None
    time_limit: float | None = None
    vital: tuple[str, ...] | None = None
    """The columns without which more datasets are of no use; None for all."""

    @classmethod
    def from_config(cls, config: CompareConfig, targets: tuple[str, ...] = ()) -> "Budget":
        """Without `targets`, it aims at the gaps or at the student's error and its excess."""
        excess = [EXCESS] if config.mismatched else []
        gaps = ("error_gap", "free_entropy_gap") if config.with_path else ("error_gap", *excess)
        own = f"{config.student_model}_error", *excess
        limits = {name: getattr(config, name) for name in BUDGET}
        if not any(limits.values()):
            return cls(targets or gaps, target_rel_se=DEFAULT_REL_SE, time_limit=DEFAULT_SECONDS)
        return cls(targets or (gaps if config.with_path else own), **limits)

    def aim(self, margin: float = 1.5) -> Aim | None:
        """The `margin` allows for a pilot that knows the records' spread only roughly."""
        scale, targets = math.sqrt(FIRST_CHECK) / margin, (self.target_se, self.target_rel_se)
        return Aim(*(scale * (x or 0) for x in targets)) if any(targets) else None

    def enough(self, records: pd.DataFrame, at_least: int = 0) -> int | None:
        """The first count from `at_least` on at which a limit other than time is reached."""
        counts = np.arange(1, len(records) + 1)
        checked = (counts >= FIRST_CHECK) & (counts % CHECK_EVERY == 0)
        reached = checked & (self._shortfall(records) <= 1) & self._settled(records)
        reached |= counts >= (self.datasets or np.inf)
        # More datasets cannot mend a run in which most fail.
        vital = records if self.vital is None else records[list(self.vital)]
        reached |= checked & (np.cumsum(failed(vital)) > counts / 2)
        found = counts[reached & (counts >= at_least)]
        return int(found[0]) if len(found) else None

    def wanted(self, records: pd.DataFrame) -> float:
        """How many datasets the run will probably have when it ends, time aside."""
        if not self.aim():
            return self.datasets or math.inf
        needed = len(records) * self._shortfall(records)[-1] ** 2 if len(records) else 0
        checks = float(np.ceil(max(needed, FIRST_CHECK) / CHECK_EVERY))
        return min(self.datasets or math.inf, CHECK_EVERY * checks)

    def missed(self, records: pd.DataFrame, reported: Mapping[str, Estimate] = {}) -> list[Finding]:
        """A warning if the target is not met. The `reported` error bars may be wider than the
        records alone give, and more datasets would not shrink a bias in those."""
        shortfall = plain = self._shortfall(records)[-1]
        if found := [(x.se, x.value) for name, x in reported.items() if name in self.targets]:
            shortfall = self._multiple(*np.transpose(found))
        if not self.aim() or shortfall <= 1:
            return []
        goals = [f"{self.target_se:g}"] if self.target_se else []
        goals += [f"{100 * self.target_rel_se:g}%"] if self.target_rel_se else []
        names, advice = " and ".join(records.filter(self.targets)), "Raise time_limit or datasets."
        if math.isfinite(shortfall):
            needed = float(f"{len(records) * shortfall**2:.2g}")
            unless = ", unless a known bias is the cause" if plain <= 1 else ""
            advice = f"About {needed:,.0f} datasets would reach it{unless}. {advice}"
        goal = f"a standard error of {' or '.join(goals)} on {names}"
        return [Finding(f"Target missed: {goal}. {advice}")]

    def _settled(self, records: pd.DataFrame) -> np.ndarray:
        """After each record, whether no target's standard error rests on a single dataset."""
        running = records.filter(self.targets).where(np.isfinite).expanding()
        farthest = np.maximum(running.max() - running.mean(), running.mean() - running.min())
        share = farthest**2 / (running.var(ddof=0) * running.count())
        return ~(share > MOST_SHARE).any(axis=1).to_numpy()

    def _shortfall(self, records: pd.DataFrame) -> np.ndarray:
        """Give `_multiple` after each record."""
        running = records.filter(self.targets).where(np.isfinite).expanding(min_periods=2)
        se = running.std() / np.sqrt(running.count())
        return self._multiple(se.to_numpy(), running.mean().to_numpy())

    def _multiple(self, se: np.ndarray, values: np.ndarray) -> Any:
        """The largest standard error along the last axis, as a multiple of the easier target."""
        allowed: list[Any] = [self.target_se] if self.target_se else []
        allowed += [self.target_rel_se * abs(values)] if self.target_rel_se else []
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = [np.where(se == 0, 0, se / bound).max(axis=-1) for bound in allowed]
        return np.fmin.reduce([np.full(se.shape[:-1], np.inf), *ratios])


class Need(NamedTuple):
    """How many datasets are done, how many the run will probably want, and the time left."""

    done: int
    wanted: float
    seconds: float
    pace: float | None = None
    """The seconds that each dataset of the last round took."""


class Rounds(NamedTuple):
    """How many datasets each round has. After the first they double, from `least` to `most`.

    Rounding depends on a dataset's place in its batch. So that an interruption changes no digit,
    these counts set a CPU's rounds, and the clock can only cut the last one short.
    """

    batch: int
    first: int
    least: int
    most: int
    whole: bool = False
    """Whether the clock must let a round end."""
    start: int = 0
    """The datasets before the first round."""
    operations: float = 1.0
    """A record's, by which the pace is scaled if the plan changes."""

    @classmethod
    def growing(cls, executor: Executor, operations: float) -> "Rounds":
        """Give a CPU's rounds, for records of these `operations`. They are whole batches, since a
        batch takes as long part empty as full."""
        batch, workers = executor.batching.size, executor.batching.workers
        fitting = ROUND_OPERATIONS / (batch * operations)
        least = batch * workers
        return cls(batch, max(batch, 2), least, least * math.ceil(fitting), operations=operations)

    @classmethod
    def filling(cls, executors: Sequence[Executor], core_seconds: float, need: Need) -> "Rounds":
        """Give an accelerator's next round, for records that would take a core so long, and let
        its batches grow. The datasets that are still wanted are cut into as few equal rounds of
        whole batches as will do, at the pace that was measured."""
        pace = need.pace or core_seconds / min(x.speed * x.batching.workers for x in executors)
        allowed = need.seconds if need.done else need.seconds / 2
        timely, left = max(allowed / pace, 2), max(need.wanted - need.done, 2)
        ahead = min(left, need.seconds / pace)
        for executor in executors:
            executor.grow(ahead / 4, ahead * pace, f"after {need.done} datasets")
        batch = max(each.batching.size for each in executors)
        most = int(min(max(ROUND_SECONDS / pace, CHECKED_ONE_IN * batch), timely))
        most = executors[0].monitor.recall(f"round after {need.done} datasets", most)
        fitting = max(most // batch, 1)
        wanted = fitting if math.isinf(left) else math.ceil(left / batch)
        count = batch * math.ceil(wanted / math.ceil(wanted / fitting))
        if not need.done:  # Each record costs the host some time, even in a batch that has room.
            count = int(min(count, left, most))
        return cls(min(batch, count), count, count, count, start=need.done)

    @classmethod
    def equal(cls, batch: int, batches: int) -> "Rounds":
        return cls(batch, batch * batches, batch * batches, batch * batches, whole=True)

    def around(self, done: int) -> tuple[int, int]:
        """Give the start and the end of the round that follows `done` datasets. Rounds that can
        grow end at each review of the plan, so that a mended one takes over at the same dataset on
        any CPU."""
        start, end = self.start, self.start + self.first
        while end <= done:
            review = math.inf if self.whole or self.start else max(2 * last_review(end), SHORT_RUN)
            start, end = end, int(min(end + min(max(end, self.least), self.most), review))
        # A round that a smaller budget cut short is made anew, whole, if datasets share batches.
        return start if self.batch > 1 else done, end


def gather(
    run: Run,
    budget: Budget,
    schedule: Callable[[Need], Rounds],
    make: Callable[[np.ndarray], pd.DataFrame],
    phase: str = "measuring",
    review: Callable[[pd.DataFrame], int] = lambda _: 0,
) -> pd.DataFrame:
    """Add rounds to the run's records until the budget is spent. An incomplete round may be made
    again, and the last is trimmed to the count at which a limit was reached. `make` is given the
    numbers of a round's datasets, counted from 0. `schedule` is asked anew for each round, since
    batches may change their size, and it compiles for them. The first round is always made: fewer
    datasets would take about as long, and give no error bar to trust. `review` is shown the records
    each time that their number has doubled, if the run goes on. It counts those that must not be
    made again, because it has changed the plan after them."""
    records, pace, operations = run.records, None, 1.0
    reviewed, kept = 0, run.inherited["datasets"]

    def seconds_left() -> float:
        return (budget.time_limit or math.inf) - run.clock.run_s()

    def report(started: float, done: int, size: int, wanted: float, part: float) -> None:
        if part >= 0.02:
            each = (time.monotonic() - started) / (part * size)
            to_target = each * (max(wanted - done, size) - part * size)
            forecast = max(min(to_target, seconds_left()), each * size * (1 - part))
            run.progress.show(phase, f"{done + size * int(part)} datasets done", forecast)
            if done < 2:
                run.foresee("the first datasets", each * size * (1 - part))

    while (done := len(records)) < 2 or (seconds_left() > 0 and not budget.enough(records, done)):
        run.poll()
        wanted, resumed = budget.wanted(records), bool(run.journal)
        if last_review(done) > reviewed:
            reviewed, kept = done, max(kept, review(records))
        rounds = schedule(Need(done, wanted, seconds_left(), pace))
        left = math.inf if rounds.whole else seconds_left()
        pace, operations = pace and pace * rounds.operations / operations, rounds.operations
        first, end = rounds.around(done)
        first, end = max(first, kept), min(end, budget.datasets or end)
        if pace is not None and done >= 2 and pace * (end - first) > left:
            batches = (left + SLACK * run.clock.run_s()) // (pace * rounds.batch)
            first, end = done, min(end, done + rounds.batch * int(batches))
        if end <= done:
            break
        started, size = time.monotonic(), end - first
        follow = partial(report, started, first, size, wanted)
        with run.following(follow):
            fresh = make(np.arange(first, end))
        follow(1.0)
        if not resumed:
            pace = (time.monotonic() - started) / size
        records = pd.concat([records.iloc[:first], fresh]) if done else fresh
        records = records.iloc[: budget.enough(records, at_least=done + 1)]
        run.settle(records=partial(records_to_data, records))
    return records
