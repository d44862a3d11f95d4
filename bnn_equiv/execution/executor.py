"""The executor: it compiles programs, cuts their rows into batches, and runs those in threads.

Chains and learners both run on it.
"""

import hashlib
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, TypeVar

import jax
import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.execution.compiler import compiler_options
from bnn_equiv.execution.hardware import Hardware, cores, out_of_memory
from bnn_equiv.execution.resources import MEMORY_SHARE, Batching
from bnn_equiv.numerics import programs
from bnn_equiv.numerics.programs import Call
from bnn_equiv.sampling import driver
from bnn_equiv.sampling.driver import Spread

POLL_SECONDS = 0.25
WORTH_COMPILING = 10
"""Work that would take more seconds than this repays the compilation of a larger batch."""
ROUND_SECONDS = 20
"""A round of work on an accelerator aims at this long. A target or a time limit cuts in after."""

Key = TypeVar("Key", bound=Hashable)
Outcome = TypeVar("Outcome")
Task = Callable[[threading.Event], Outcome]
"""It should return soon after the event is set, as its outcome is then wanted no more."""
Rows = Any
"""A pytree whose arrays all have one row a case."""


class Monitor:
    """Whoever waits for an executor. This one does nothing; a run saves and shows progress."""

    journal: dict[str, Any] | None = None
    """If there is one, each batch notes here how far it has come, and starts from what it finds."""

    time_limit = math.inf

    def recall(self, question: str, answer: Outcome) -> Outcome:
        """Give the first answer that the step under way had, even before an interruption. Other
        batches than those of that time would find nothing in the journal."""
        return answer if self.journal is None else self.journal.setdefault(question, answer)

    def poll(self) -> None:
        """This is called now and then in the caller's thread, and may raise to end the work."""

    def report_progress(self, fraction: float) -> None:
        """This much of the chains that were asked for has been run."""

    def seconds_left(self) -> float:
        return math.inf

    def recall_in_time(self, question: str, answer: Outcome) -> Outcome:
        """Recall a decision that follows the clock, and so holds under this time limit only."""
        return self.recall(f"{question} within {self.time_limit}", answer)

    def foresee(self, work: str, seconds: float) -> None:
        """This work lies ahead, and cannot be cut short."""

    def compile(self, *executors: "Executor") -> None:
        """Compile those of them that have no programs."""
        for executor in executors:
            if not executor.programs:
                executor.compile()


class Executor:
    """`calls(executor)` gives each program by name, with arguments shaped like a batch. `step` is
    the operations in one step of them, from which the compiler's options follow."""

    def __init__(
        self,
        hardware: Hardware,
        batching: Batching,
        calls: Callable[["Executor"], Mapping[str, Call]],
        step: float,
        monitor: Monitor,
    ) -> None:
        self.hardware, self.batching, self.monitor = hardware, batching, monitor
        self._calls, self._step = calls, step
        self.programs: dict[str, Any] = {}
        self.speed = hardware.speed / (batching.workers if hardware.accelerated else 1)
        """In typical cores, for one worker. A sampler replaces it with what it measures."""

    def calls(self) -> Mapping[str, Call]:
        with self.hardware.active():
            return self._calls(self)

    def compile(self) -> None:
        """Call this first. The programs are kept, so a second run of this shape reuses them."""
        self.retrying_in_less_memory(lambda: None, compiles=True)

    def resize(self, rows: int) -> None:
        """Make an accelerator's batches hold this many cases, as far as they may, unless the user
        has fixed their size. A new size needs compiling."""
        devices, most = len(self.hardware.devices), self.batching.most
        if most and (size := min(-(-rows // devices) * devices, most)) != self.batching.size:
            self.batching, self.programs = self.batching._replace(size=size), {}

    def grow(self, rows: float, seconds: float, occasion: str) -> None:
        """Double the batches until they hold the `rows`, if the work ahead, which would now take
        `seconds`, repays that. Few sizes come of this, so later runs find them in the cache."""
        if not self.batching.most:
            return
        size = max(self.batching.size, self.batching.least)
        while size < min(rows, self.batching.most) and seconds > WORTH_COMPILING:
            size *= 2
        self.resize(self.monitor.recall(f"batch of {self._step} operations {occasion}", size))

    def rows_a_round(self, core_seconds: float, allowed: float) -> int:
        """Count the most rows that an accelerator should take at once, if each would take
        `core_seconds`, in the seconds that are `allowed`. Batches that were too small to keep it
        busy understate its speed, so the assumed one is a floor, and the caller must mind the time.
        """
        if not self.batching.most:
            return 1
        speed = max(self.speed * self.batching.workers, self.hardware.speed)
        timely = min(ROUND_SECONDS, allowed) * speed / core_seconds
        rows = max(int(min(timely, self.batching.most)), 1)
        return self.monitor.recall(f"round for rows of {core_seconds} s", rows)

    def evaluate(
        self, name: str, shared: Any, jobs: Mapping[Key, Rows], journal_prefix: str | None = None
    ) -> dict[Key, Any]:
        """Run a program that `row_call` made. With a prefix, its batches enter the journal."""
        journal = self.monitor.journal

        def run(batch: Rows, _: threading.Event) -> Any:
            program = self.programs[name]
            if journal_prefix is None or journal is None:
                return jax.tree.map(np.asarray, program(shared, batch))
            if (key := journal_key(journal_prefix, batch)) not in journal:
                journal[key] = [*map(np.asarray, jax.tree.leaves(program(shared, batch)))]
            return jax.tree.unflatten(program.out_tree, journal[key])

        def run_all() -> dict[Key, Any]:
            batches = self.batches(join(jobs.values()))
            return split(self.map([partial(run, batch) for batch in batches]), jobs)

        return self.retrying_in_less_memory(run_all)

    def batches(self, rows: Rows) -> list[Rows]:
        """Cut rows into batches of one size. The last is filled with copies of the last row."""
        rows, count, size = self.hardware.cast(rows), length(rows), self.batching.size
        chosen = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        return [jax.tree.map(lambda x, batch=batch: x[batch], rows) for batch in chosen]

    def map(self, tasks: Sequence[Task[Outcome]], threads: int = 0) -> list[Outcome]:
        """Run tasks in threads, while the calling thread stays free to save and to stop."""
        abandoned, pool = threading.Event(), ThreadPoolExecutor(threads or self.batching.workers)

        def run(task: Task[Outcome]) -> Outcome:
            with self.hardware.active():
                return task(abandoned)

        try:
            self.monitor.poll()
            futures = [pool.submit(run, task) for task in tasks]
            waiting = set(futures)
            while waiting:
                finished, waiting = wait(waiting, POLL_SECONDS, FIRST_EXCEPTION)
                for each in finished:
                    each.result()
                if waiting:
                    self.monitor.poll()
        except BaseException as error:
            abandoned.set()
            # After an error the memory must come free. An interrupt cannot wait for that.
            pool.shutdown(wait=isinstance(error, Exception), cancel_futures=True)
            raise
        pool.shutdown()
        return [each.result() for each in futures]

    def retrying_in_less_memory(
        self, work: Callable[[], Outcome], *, compiles: bool = False
    ) -> Outcome:
        """If the memory runs out, halve the batches and start again. Only rounding changes."""
        while True:
            try:
                if compiles:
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
            self.batching, compiles = smaller, True

    def _compile(self) -> None:
        programs.make_room()

        def build(call: Call, _: threading.Event) -> Any:
            options = compiler_options(self.hardware.device, self._step, call[0] is not _over_rows)
            return programs.compiled(call, self.hardware.devices, options)

        (calls,) = self.map([lambda _: self.calls()])
        built = self.map([partial(build, call) for call in calls.values()], cores())
        # A CPU that runs out is killed without a word, so the compiler's own count is checked.
        needed = self.batching.workers * max(map(planned_bytes, built))
        if needed > (MEMORY_SHARE * self.hardware.memory or math.inf):
            raise MemoryError
        self.programs = dict(zip(calls, built, strict=True))


def planned_bytes(program: Any) -> int:
    """Give what one call needs on each device, or 0 if the back end does not say."""
    if (plan := program.memory_analysis()) is None:
        return 0
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return held + plan.temp_size_in_bytes


@partial(jax.jit, static_argnums=(0, 1))
def _over_rows(spread: Spread, function: Callable[[Any, Any], Any], shared: Any, rows: Rows) -> Any:
    return spread.over_devices(function, (None, 0))(shared, rows)


def row_call(spread: Spread, function: Callable[[Any, Any], Any], shared: Any, rows: Rows) -> Call:
    """Make a program that applies `function(shared, row)` to each row of a batch."""
    return _over_rows, (spread, function, shared, rows)


def forget_programs() -> None:
    """Free the compiled programs of all shapes, and leave the rest of JAX's caches alone."""
    programs.forget()
    functions: list[Any] = [*driver.PROGRAMS, _over_rows]
    for function in functions:
        function.clear_cache()


def journal_key(journal_prefix: str, batch: Rows) -> str:
    """Within one problem and one stamp, a batch's outcome follows from this alone."""
    content = b"".join(x.tobytes() for x in jax.tree.leaves(batch))
    return hashlib.sha256(journal_prefix.encode() + content).hexdigest()[:32]


def join(trees: Iterable[Rows]) -> Rows:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def split(batches: list[Rows], jobs: Mapping[Key, Rows]) -> dict[Key, Rows]:
    """Give each job its own rows of the batches, with floats in float64."""
    edges = np.cumsum([0, *map(length, jobs.values())])

    def unpadded(*parts: np.ndarray) -> np.ndarray:
        last = parts[-1][: edges[-1] - sum(map(len, parts[:-1]))]
        return np.concatenate([*parts[:-1], last], dtype=float if last.dtype.kind == "f" else None)

    joined = jax.tree.map(unpadded, *batches)
    return {
        key: jax.tree.map(itemgetter(slice(*ends)), joined)
        for key, ends in zip(jobs, pairwise(edges), strict=True)
    }


def length(rows: Rows) -> int:
    return len(jax.tree.leaves(rows)[0])
