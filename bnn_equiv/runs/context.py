"""The context of any run: its folder, clock, progress and checkpoints, and its result."""

import math
import platform
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

from bnn_equiv import __version__
from bnn_equiv.config.errors import SaveError
from bnn_equiv.config.options import Options
from bnn_equiv.config.resolve import describe
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.execution.executor import Executor, Monitor
from bnn_equiv.results import checkpoint, migrations
from bnn_equiv.results.files import Damaged, held
from bnn_equiv.results.folder import another_problem, earlier_result, store
from bnn_equiv.results.result import Fingerprints, Identity, Result, cut_to
from bnn_equiv.runs import signals
from bnn_equiv.runs.progress import Clock, Progress, tell

CHECKPOINT_SECONDS = 30.0
WORTH_SAVING_SECONDS = 300.0
"""An accelerator makes megabytes of chains a second, so a routine checkpoint has its journal only
if the step has taken this long."""
LEEWAY = 1.2
"""A run may take this many times its time limit without saying so."""
SURPRISE = 2
"""A forecast is given anew once it has grown by this factor."""


class Work(NamedTuple):
    """Records that were made already, with their plan and the seconds that they took."""

    plan: dict[str, Any]
    records: pd.DataFrame
    """It is empty if only the plan is handed on."""
    run_s: float


class Run(Monitor):
    """One call of a command, which `running` makes. It saves and shows its executors' work.

    A run is a fixed sequence of steps, and resuming walks through it again. A step that was
    finished finds its outcome in `state`, and the one under way finds its batches in `journal`.

    `state` holds JSON data and arrays, or a function that gives them when they are written. That
    happens only while an executor is waited for, so no step is ever caught half way.
    """

    def __init__(
        self, config: Options, identity: Identity, clock: Clock, time_limit: float | None = None
    ) -> None:
        self.identity, self.clock, self._config = identity, clock, config
        self.time_limit = time_limit or math.inf

        self._folder = None if config.out is None else Path(config.out).expanduser()
        self._every = getattr(config, "checkpoint_every", None) or CHECKPOINT_SECONDS
        self._written, self._warned, self._accelerated = time.monotonic(), False, False
        self.state: migrations.State = {"stamp": migrations.STAMP}
        stored = self._stored()
        self.resumed = stored is not None
        if stored:
            self.state, clock.earlier_s = migrations.migrated(stored.state), stored.run_s
        self.journal = None if self._folder is None else self.state.pop("journal", {})
        self._step_began = -math.inf if self.journal else time.monotonic()

        self.progress = Progress(quiet=config.quiet)
        self._followers: list[Callable[[float], object]] = []
        self._forecast, self._told_of_float64 = 0, False

    def _stored(self) -> checkpoint.Checkpoint | None:
        """With `overwrite`, a run goes on only from a checkpoint that it wrote itself."""
        if self._folder is None:
            return None
        try:
            stored = checkpoint.read_checkpoint(self._folder)
        except Damaged:
            if self._config.overwrite:
                return None
            raise
        if stored is None:
            return None
        options = migrations.with_chosen_noise(stored.identity.config, stored.state)
        differences = self.identity.differences(stored.identity._replace(config=options))
        if self._config.overwrite:
            return stored if stored.overwrites and not differences else None
        if differences:
            raise another_problem(self._folder, "checkpoint", differences, self.identity)
        return stored

    def settle(self, **outcomes: Any) -> None:
        """A step is finished, and its batches are needed no more."""
        self.state |= outcomes
        if self.journal:
            self.journal.clear()
        self._step_began = time.monotonic()

    def once(self, name: str, step: Callable[[], Any]) -> Any:
        if name not in self.state:
            self.settle(**{name: step()})
        return self.state[name]

    def poll(self) -> None:
        """Write a checkpoint if one is due, and stop if a signal asks for it."""
        if self._folder is None:
            return
        if signals.pending():
            # The run may go on, and no later checkpoint of this step may then hold less.
            self._warned, self._step_began = False, -math.inf
            self._write(self._config.overwrite)
            signals.check()
        elif time.monotonic() - self._written >= self._every:
            self._write(self._config.overwrite)

    def _write(self, overwrites: bool) -> None:
        """A failure does not stop the run: the disk may have room again by its end."""
        assert self._folder is not None
        state = {name: each() if callable(each) else each for name, each in self.state.items()}
        cheap = self._accelerated and time.monotonic() - self._step_began < WORTH_SAVING_SECONDS
        state["journal"] = {} if cheap else dict(self.journal or {})
        contents = checkpoint.Checkpoint(self.identity, overwrites, self.clock.run_s(), state)
        try:
            checkpoint.write_checkpoint(self._folder, contents)
            self._warned = False
        except OSError as error:
            if not self._warned:
                cause = f"cannot write a checkpoint in {self._folder}: {error.strerror or error}"
                tell(f"warning: {cause}. What was stored there before is unharmed.")
            self._warned = True
        self._written = time.monotonic()

    def report_progress(self, fraction: float) -> None:
        for follow in self._followers:
            follow(fraction)

    @contextmanager
    def following(self, follow: Callable[[float], object]) -> Iterator[None]:
        """Within, `follow` is told what fraction of each job of chains is done."""
        self._followers.append(follow)
        try:
            yield
        finally:
            self._followers.pop()

    def compile(self, *executors: Executor) -> None:
        for executor in (each for each in executors if not each.programs):
            self._accelerated = executor.hardware.accelerated
            if executor.hardware.slow_in_its_precision and not self._told_of_float64:
                self._told_of_float64 = True
                self.progress.warn(
                    f"This run uses float64, in which the {executor.hardware.device.device_kind} "
                    "is probably over 30 times slower than in float32. Try precision float32, or "
                    "device cpu."
                )
            self.progress.show("compiling")
            with self.clock.compiling():
                executor.compile()

    def tuned(self, name: str, pilot: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Run a pilot, unless the checkpoint has its outcome under this name."""
        trials, started = 0, time.monotonic()

        def follow(part: float) -> None:
            nonlocal trials, started
            if part == 0:
                trials, started = trials + 1, time.monotonic()
            # What a resumed trial finds in the journal takes no time, so this errs on the low side.
            left = (time.monotonic() - started) * (1 - part) / part if part >= 0.02 else None
            self.progress.show("tuning the chains", f"trial {trials}, {part:.0%} done", left)

        with self.following(follow):
            return self.once(name, pilot)

    def seconds_left(self) -> float:
        """A run that tunes again after an upgrade is not hurried, as a plan that was cut would
        spoil the records that it has."""
        return math.inf if self.inherited["datasets"] else self.time_limit - self.clock.run_s()

    def foresee(self, work: str, seconds: float) -> None:
        """Warn if `work`, which cannot be cut short, will outlast the time limit."""
        limit = self.time_limit
        if (end := self.clock.run_s() + seconds) > max(LEEWAY * limit, SURPRISE * self._forecast):
            self._forecast = math.ceil(end)
            self.progress.warn(
                f"The time_limit of {limit:g} s is too short for {work}: the run will probably "
                f"take {self._forecast:,} s or more, and goes on to a result."
            )

    def earlier(self) -> Result | None:
        """Find the folder's result of this problem. Refuse a folder that holds anything else."""
        return earlier_result(self._config.out, self.identity, overwrite=self._config.overwrite)

    @property
    def records(self) -> pd.DataFrame:
        """The records so far, with those of an earlier run that this one goes on from."""
        kept = self.state.get("records")
        return checkpoint.records_from_data(kept) if kept else pd.DataFrame()

    def resume(self, head_start: Work | None = None) -> None:
        """Go on from the folder's result or from `head_start`, unless the checkpoint is as far.
        Work that was cut to a shorter time limit is done again, as its chains would spoil the rest.
        """
        result, state = self.earlier(), self.state
        stored = Work(result.plan, result.records, result.timing["run_s"]) if result else None
        own = state.get("plan") or state.get("bayes plan") or self.inherited
        if cut_to(own) < self.time_limit:
            state.clear()
            self.settle(stamp=migrations.STAMP)
            self.clock.earlier_s = 0.0
        least = max(self.time_limit, cut_to(own) if "plan" in state else 0)
        for work in (x for x in (stored, head_start) if x and cut_to(x.plan) >= least):
            offered = migrations.state_of(work.plan)
            if work.records.empty and not state.keys() & {"plan", "earlier"}:
                offered.pop("earlier", None)  # Those plans made another folder's records.
                self.settle(**migrations.migrated(offered))
            elif len(work.records) > len(self.records):
                state.clear()
                offered["records"] = checkpoint.records_to_data(work.records)
                self.settle(**migrations.migrated(offered))
                self.clock.earlier_s = work.run_s

    @property
    def inherited(self) -> dict[str, Any]:
        """The last plan of another stamp, if the run has one. Its `datasets` must not be remade,
        and the new records must have the same columns as those."""
        return self.state.get("earlier", [{"datasets": 0}])[-1]

    def finish(
        self, findings: Iterable[Finding], device: Any = None, *, keep: bool = False, **parts: Any
    ) -> Result:
        """Make the result from its own `parts`, and store it. Without a JAX `device` the work was
        done on the host. With `keep` the checkpoint stays, for a larger budget to go on from."""
        libraries = {name: version(name) for name in ("jax", "jaxlib", "numpyro", "numpy", "scipy")}
        versions = {"bnn_equiv": __version__, "python": platform.python_version(), **libraries}
        where, kind = (device.platform, device.device_kind) if device else ("cpu", "cpu")
        plan = migrations.stamped(parts.pop("plan", {}), self.state)
        findings = [*findings, *map(alarm, migrations.earlier_alarms(plan, parts["records"]))]
        ordered = sorted(findings, key=lambda each: not each.serious)
        result = Result(
            command=self.identity.command,
            status="unreliable" if any(each.serious for each in ordered) else "ok",
            warnings=[each.text for each in ordered],
            config=self.identity.config,
            plan=plan,
            timing={"compile_s": self.clock.compile_s, "run_s": self.clock.run_s()},
            environment={"versions": versions, "device": {"platform": where, "kind": kind}},
            fingerprints=self.identity.fingerprints,
            **parts,
        )
        if self._folder is None:
            return result
        try:
            store(result, self._config)
        except SaveError:
            self._write(self._config.overwrite)
            raise
        if keep:
            self._write(overwrites=False)
        else:
            (self._folder / checkpoint.CHECKPOINT).unlink(missing_ok=True)
        return result


@contextmanager
def running(
    command: str,
    config: Options,
    fingerprints: Fingerprints,
    clock: Clock,
    blas_threads: int = 1,
    time_limit: float | None = None,
) -> Iterator[Run]:
    """Hold the run's folder, if it has one, and let signals wait for a checkpoint.

    BLAS is limited, since threads that spin beside an executor's workers would slow them down.
    """
    with ExitStack() as stack:
        if config.out is not None:
            stack.enter_context(signals.deferred())
            stack.enter_context(held(Path(config.out).expanduser()))
        run = Run(config, Identity(command, describe(config), fingerprints), clock, time_limit)
        stack.callback(run.progress.close)
        stack.enter_context(threadpool_limits(blas_threads))
        yield run
