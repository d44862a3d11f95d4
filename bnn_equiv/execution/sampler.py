"""The sampler runs jobs of chains on an executor, whole or draw by draw, in chunks that can be
saved."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from threading import Event, Lock
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.execution.compiler import LARGE_STEP, SMALL_STEP
from bnn_equiv.execution.executor import Executor, Key, Monitor, join, journal_key, row_call, split
from bnn_equiv.execution.hardware import out_of_memory
from bnn_equiv.execution.resources import Resources
from bnn_equiv.numerics.programs import Call
from bnn_equiv.problems.cases import NETWORK, Cases, DatasetStream
from bnn_equiv.problems.problem import Problem
from bnn_equiv.sampling.driver import EVENTS, Batch, Snapshot, Spread, chain_calls
from bnn_equiv.sampling.schedule import Schedule
from bnn_equiv.sampling.summary import (
    ChainSummary,
    Replicas,
    Shapes,
    Statistics,
    by_name,
    shapes_of,
)

CHUNK_OPERATIONS = 1e10
"""A call returns after this many for each core's worth of speed, to show and save progress."""
TYPICAL_SECONDS = 0.5
"""Forecasts start from a typical rate, which counts as if it had been measured for this long."""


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


class ChainJob(NamedTuple):
    cases: Cases
    schedule: Schedule

    @property
    def size(self) -> int:
        return len(self.cases.t)


class Sampler:
    """It samples the posteriors of an `Experiment` from `estimators/experiment.py`."""

    def __init__(
        self, experiment: Any, resources: Resources, monitor: Monitor | None = None
    ) -> None:
        self.kernel, self.costs, hardware, batching, size = resources
        self.problem: Problem = experiment.problem
        self._shared = shared = hardware.cast(experiment.padded(size) if size else experiment)
        self._name = f"{type(experiment).__name__} {size}"
        self._seconds, self._lock = TYPICAL_SECONDS, Lock()
        example = experiment.cases(DatasetStream(0), NETWORK, np.arange(1), 1.0)
        gradient, large = replace(self.costs, n=size or self.costs.n).gradient, LARGE_STEP
        if self.costs.block:
            # With sampled variances, chains differ in their numbers of steps, so that side by side
            # all would wait for one. A block of rows is never large.
            gradient, large = min(gradient, LARGE_STEP), SMALL_STEP / 10
        spread = Spread(hardware.devices, gradient > large and not hardware.accelerated)

        def calls(executor: Executor) -> dict[str, Call]:
            (cases,), prepare = executor.batches(example), type(shared).prepare
            own = {k: row_call(spread, f, shared, cases) for k, f in shared.programs().items()}
            if not shared.has_chains:
                return own
            return chain_calls(spread, self.kernel, prepare, self.costs.chains, shared, cases) | own

        self.executor = Executor(hardware, batching, calls, gradient, monitor or Monitor())

    def sample(self, jobs: Mapping[Key, ChainJob]) -> dict[Key, Replicas]:
        """Run the jobs. Those with one schedule share batches, whatever their t, noise or step."""
        return self.executor.retrying_in_less_memory(partial(self._sample, jobs)) if jobs else {}

    def evaluate(self, program: str, jobs: Mapping[Key, Cases]) -> dict[Key, Any]:
        """Run one of the experiment's own programs, which need no chain."""
        return self.executor.evaluate(program, self._shared, jobs, f"{self._name} {program}")

    def seconds(self, work: Iterable[tuple[Schedule, int]]) -> float:
        """Forecast the time of the `work`, a count of cases for each schedule, at the pace of the
        jobs so far."""
        cases, batching = Counter[Schedule](), self.executor.batching
        for schedule, count in work:
            cases[schedule] += count
        each = [self._operations(x) for x in cases for _ in range(0, cases[x], batching.size)]
        return max([sum(each) / batching.workers, *each]) / (self.executor.speed * self.costs.rate)

    def seconds_for(self, jobs: Iterable[ChainJob]) -> float:
        return self.seconds((job.schedule, job.size) for job in jobs)

    def _operations(self, schedule: Schedule) -> float:
        """Count those that a batch is charged."""
        batching = self.executor.batching
        return self.costs.chains_of(schedule) * max(batching.size, batching.least)

    def _chunk(self, schedule: Schedule) -> int:
        """Choose the number of transitions in one call."""
        each = self._operations(schedule) / schedule.transitions
        return max(1, int(self.executor.speed * CHUNK_OPERATIONS / each))

    def _key(self, cases: Cases, schedule: Schedule) -> str:
        return journal_key(f"{self._name} {schedule}", cases)

    def _sample(self, jobs: Mapping[Key, ChainJob]) -> dict[Key, Replicas]:
        executor, groups = self.executor, defaultdict[Schedule, dict[Key, Cases]](dict)
        # The longest go first, so that a CPU's workers finish together.
        for key in sorted(jobs, key=lambda key: -self._operations(jobs[key].schedule)):
            groups[jobs[key].schedule][key] = jobs[key].cases
        batches = {x: executor.batches(join(group.values())) for x, group in groups.items()}
        done, total = 0.0, sum(len(batches[x]) * self._operations(x) for x in batches)

        def report(operations: float) -> None:
            nonlocal done
            with self._lock:
                done += operations
                executor.monitor.report_progress(done / total)

        report(0.0)
        tasks = [partial(self._run, cases, x, report) for x in batches for cases in batches[x]]
        found = iter(executor.map(tasks))
        return {
            key: Replicas(summary, reference, x)
            for x, group in groups.items()
            for key, (summary, reference) in split([next(found) for _ in batches[x]], group).items()
        }

    def _run(
        self, cases: Cases, schedule: Schedule, report: Callable[[float], None], abandoned: Event
    ) -> tuple[ChainSummary, Statistics] | None:
        """Give a batch's summary and reference. It goes on from whatever the journal has of it."""
        name, journal = self._key(cases, schedule), self.executor.monitor.journal
        journal, operations = {} if journal is None else journal, self._operations(schedule)
        if "summary" in journal.get(name, ()):
            report(operations)
            return ChainSummary(*journal[name]["summary"]), journal[name]["reference"]
        each, started = operations / schedule.transitions, time.monotonic()
        batch = Batch(self.executor.programs, self._shared, cases, schedule, journal.get(name))
        fresh, before = schedule.transitions - batch.done, 0
        for done in batch.advance(schedule.transitions, self._chunk(schedule)):
            if abandoned.is_set():
                return None
            journal[name] = batch.snapshot()
            report(each * (done - before))
            before = done
        summary, reference = batch.collect()
        self._measure(each * fresh, time.monotonic() - started)
        mean, scatter, last, reference = map(self._unpadded, (*summary[:3], reference))
        summary = summary._replace(mean=mean, scatter=scatter, last=last)
        journal[name] = {"summary": summary, "reference": reference}
        return summary, reference

    def _unpadded(self, statistics: Statistics) -> Statistics:
        end, names = self.problem.n - self._shared.problem.n or None, self._shared.per_sample or ()
        return {name: x[..., :end] if name in names else x for name, x in statistics.items()}

    def _measure(self, operations: float, seconds: float) -> None:
        """Add a batch to the executor's speed, which is the mean over all the time so far."""
        with self._lock:
            core_seconds = self.executor.speed * self._seconds + operations / self.costs.rate
            self._seconds += seconds
            self.executor.speed = core_seconds / self._seconds

    def streams(
        self, job: ChainJob, first: int, snapshots: Mapping[str, Snapshot | None]
    ) -> dict[str, ChainStream]:
        """Make a stream of each batch of the job, named by the key of its snapshot."""
        schedule, streams = job.schedule, {}
        for cases in self.executor.batches(job.cases):
            name = self._key(cases, schedule)
            begin = partial(Batch, self.executor.programs, self._shared, cases, schedule)
            streams[name] = ChainStream(begin, self._chunk(schedule), first, snapshots.get(name))
        return streams

    def take(
        self, streams: Iterable[ChainStream], count: int, rows: np.ndarray
    ) -> list[Statistics]:
        """Give the next draws of these `rows`, which count the chains of all streams. On an
        accelerator, their statistics are left there."""
        hardware = self.executor.hardware
        try:
            taken = self.executor.map([partial(each.take, count) for each in streams])
        except Exception as error:
            if not out_of_memory(error):
                raise
            # All chains are held at once, so smaller batches would not help.
            raise ConfigError("the memory ran out; use fewer", "chains") from error
        with hardware.active():
            draws = zip(*taken, strict=True)
            return [joined(draw, rows, on_device=hardware.accelerated) for draw in draws]
