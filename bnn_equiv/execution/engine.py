"""Compiles a run's programs, and runs batches of cases through them."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.estimators.experiment import Experiment
from bnn_equiv.estimators.gp import Measured
from bnn_equiv.estimators.process import measure_inputs
from bnn_equiv.estimators.readings import prepare
from bnn_equiv.execution.batches import cut_into_batches, join, split_by_job
from bnn_equiv.execution.compiler import LARGE_STEP, compiler_options
from bnn_equiv.execution.costs import Batching, Costs
from bnn_equiv.execution.hardware import Hardware, out_of_memory
from bnn_equiv.execution.workers import run_tasks
from bnn_equiv.problems.cases import Cases, Source
from bnn_equiv.problems.stages import NETWORK
from bnn_equiv.sampling.driver import PROGRAMS, Call, Driver, Snapshot
from bnn_equiv.sampling.kernel import Kernel
from bnn_equiv.sampling.replicas import Replicas
from bnn_equiv.sampling.schedule import Schedule
from bnn_equiv.sampling.sharding import Spread
from bnn_equiv.sampling.stream import ChainStream
from bnn_equiv.sampling.summary import ChainSummary, Statistics

CHUNK_OPERATIONS = 1e10
"""A call on a CPU returns after about this many, so that progress shows and can be saved."""

Key = TypeVar("Key", bound=Hashable)
Outcome = TypeVar("Outcome")


class Job(NamedTuple):
    cases: Cases
    schedule: Schedule


class Engine:
    """`on_progress` is told now and then what fraction of the current call to `sample` is done,
    and `on_wait` is called in the caller's thread while it waits. If there is a `journal`, every
    batch notes there how far it has come, and starts from what it finds there."""

    def __init__(
        self,
        experiment: Experiment,
        kernel: Kernel,
        costs: Costs,
        hardware: Hardware,
        batching: Batching,
    ) -> None:
        self.experiment, self.kernel, self.costs = experiment, kernel, costs
        self.hardware, self.batching = hardware, batching
        self.on_progress: Callable[[float], None] = lambda fraction: None
        self.on_wait: Callable[[], None] = lambda: None
        self.journal: dict[str, Any] | None = None
        self._shared = hardware.cast(experiment)

    def calls(self) -> list[Call]:
        """Every program of the run."""
        shared, model = self._shared, self.experiment.problem.student
        large = self.hardware.device.platform == "cpu" and self.costs.step > LARGE_STEP
        spread = Spread(self.hardware.devices, in_turn=large)
        cases = self._batches(Source(0).cases(model, NETWORK, np.arange(1), 1.0))[0]
        with self.hardware.active():
            calls = Driver.calls(self.kernel, prepare, self.costs.chains, shared, cases, spread)
        if shared.table is not None:
            calls.append((measure_inputs, (spread, shared.problem, shared.table, cases)))
        return calls

    def lower(self) -> list[jax.stages.Lowered]:
        with self.hardware.active():
            return [program.lower(*arguments) for program, arguments in self.calls()]

    def compile(self) -> None:
        """Call this first. JAX keeps the programs, so a second run of this shape reuses them."""
        self._within_memory(lambda: None, compiled=False)

    def sample(self, jobs: Mapping[Key, Job]) -> dict[Key, Replicas]:
        """Jobs with one schedule share batches, whatever their t, noise and step size."""
        return self._within_memory(partial(self._sample, jobs))

    def measure(self, jobs: Mapping[Key, Cases]) -> dict[Key, Measured]:
        """The Gaussian process on a fresh set of inputs for each case."""
        return self._within_memory(partial(self._measure, jobs))

    def _within_memory(self, work: Callable[[], Outcome], *, compiled: bool = True) -> Outcome:
        """If the memory runs out, halve the batches and start again, which changes no record."""
        while True:
            try:
                if not compiled:
                    self._compile()
                return work()
            except Exception as error:
                if not out_of_memory(error):
                    raise
                smaller = self.batching.halved(len(self.hardware.devices))
                if smaller is None:
                    reason = "the memory ran out on a single dataset; choose smaller sizes"
                    raise ConfigError(reason, "d", "p", "n") from error
            # The error holds the failed arrays until its block ends.
            self.batching, compiled = smaller, False

    def _compile(self) -> None:
        options = compiler_options(self.hardware.device, self.costs.step)
        (lowered,) = self._map([lambda _: self.lower()])
        begin, advance, *rest = self._map([lambda _, x=x: x.compile(options) for x in lowered])
        self._driver = Driver(begin, advance)
        self._measure_inputs: Any = rest[0] if rest else None

    def _sample(self, jobs: Mapping[Key, Job]) -> dict[Key, Replicas]:
        groups: dict[Schedule, dict[Key, Cases]] = defaultdict(dict)
        for key, job in jobs.items():
            groups[job.schedule][key] = job.cases
        # The longest go first, so that the workers finish together.
        schedules = sorted(groups, key=self.costs.chains_of, reverse=True)
        batches = {each: self._batches(join(groups[each].values())) for each in schedules}
        total = sum(self.costs.chains_of(each) * len(batches[each]) for each in schedules)
        done = 0.0
        lock = threading.Lock()

        def run(cases: Cases, schedule: Schedule, abandoned: threading.Event) -> Any:
            nonlocal done
            name = self._name(cases, schedule.key)
            entry = self._recall(name)
            if entry and "tally" in entry:
                with lock:
                    done += self.costs.chains_of(schedule)
                return ChainSummary.from_dict(entry["tally"]), entry["reference"]
            each, before = self.costs.chains_of(schedule) / schedule.transitions, 0
            chunk = self._chunk(schedule)
            for batch in self._driver.sample(self._shared, cases, schedule, chunk, entry):
                if abandoned.is_set():
                    return None
                self._note(name, batch.snapshot())
                with lock:
                    done, before = done + each * (batch.done - before), batch.done
                    self.on_progress(done / total)
            summary, reference = batch.collect()
            self._note(name, {"tally": summary.to_dict(), "reference": reference})
            return summary, reference

        tasks = [partial(run, cases, each) for each in schedules for cases in batches[each]]
        finished = iter(self._map(tasks))
        replicas = {}
        for schedule in schedules:
            outcomes = [next(finished) for _ in batches[schedule]]
            for key, (summary, reference) in split_by_job(outcomes, groups[schedule]).items():
                replicas[key] = Replicas(summary, reference, schedule)
        return replicas

    def streams(
        self, job: Job, first: int, snapshots: Mapping[str, Snapshot | None]
    ) -> dict[str, ChainStream]:
        """One for each batch of the job, by the name under which its bookmark is looked for."""
        way = job.schedule, self._chunk(job.schedule), first
        named = {self._name(cases, job.schedule.key): cases for cases in self._batches(job.cases)}
        return {
            name: ChainStream(self._driver, self._shared, cases, *way, snapshots.get(name))
            for name, cases in named.items()
        }

    def take(self, streams: Iterable[ChainStream], count: int) -> list[Statistics]:
        """The next draws, each with the chains of all walkers along one axis."""
        try:
            taken = self._map([partial(each.take, count) for each in streams])
        except Exception as error:
            if not out_of_memory(error):
                raise
            # All chains are held at once, so smaller batches would not help.
            raise ConfigError("the memory ran out; use fewer", "chains") from error
        draws = map(join, zip(*taken, strict=True))
        return [{k: x.reshape(-1, *x.shape[2:]) for k, x in draw.items()} for draw in draws]

    def _measure(self, jobs: Mapping[Key, Cases]) -> dict[Key, Measured]:
        def run(cases: Cases, _: threading.Event) -> Any:
            name = self._name(cases, "'inputs'")
            if (measured := self._recall(name)) is None:
                measured = self._measure_inputs(self._shared.problem, self._shared.table, cases)
                measured = jax.tree.map(np.asarray, measured)
                self._note(name, measured)
            return measured

        tasks = [partial(run, cases) for cases in self._batches(join(jobs.values()))]
        return split_by_job(self._map(tasks), jobs)

    def _name(self, cases: Cases, work: str) -> str:
        """Within one problem, a batch's outcome follows from this alone."""
        heading = f"{self.experiment.readings_version} {work}".encode()
        return hashlib.sha256(heading + b"".join(x.tobytes() for x in cases)).hexdigest()[:32]

    def _recall(self, name: str) -> Any:
        return (self.journal or {}).get(name)

    def _note(self, name: str, entry: Any) -> None:
        if self.journal is not None:
            self.journal[name] = entry

    def _chunk(self, schedule: Schedule) -> int:
        """The transitions in one call."""
        each = self.costs.chains_of(schedule) / schedule.transitions
        return max(1, int(self.hardware.speed * CHUNK_OPERATIONS / (each * self.batching.size)))

    def _batches(self, cases: Cases) -> list[Cases]:
        return cut_into_batches(self.hardware.cast(cases), self.batching.size)

    def _map(self, tasks: list[Any]) -> list[Any]:
        return run_tasks(tasks, self.batching.workers, self.hardware, self.on_wait)


def forget_programs(*others: Any) -> None:
    """Free the compiled programs of all shapes, and leave the rest of JAX's caches alone."""
    programs: list[Any] = [*PROGRAMS, measure_inputs, *others]
    for program in programs:
        program.clear_cache()
