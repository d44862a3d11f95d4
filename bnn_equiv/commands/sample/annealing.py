"""The evidence of one dataset, from as many annealing runs as its target needs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.diagnostics.mixing import FEW_RUNS
from bnn_equiv.estimators.evidence import effective_runs, log_mean_exp, log_weights
from bnn_equiv.execution.sampler import ChainJob, Sampler
from bnn_equiv.model.network import Model
from bnn_equiv.pilot.trials import Pilot
from bnn_equiv.pilot.tuner import Tuner
from bnn_equiv.problems.cases import DatasetStream, Stage
from bnn_equiv.records.averaging import Estimate, average
from bnn_equiv.runs.budget import DEFAULT_SECONDS
from bnn_equiv.runs.context import Checkpointer, Run
from bnn_equiv.sampling.adaptation import Tuning
from bnn_equiv.sampling.schedule import Schedule, Temperatures

FORWARD = Stage("network", "fixed", 10, 0.0, 0.0)
REVERSE = replace(FORWARD, stream=11)
GLM = Stage("glm", "fixed", 12, 1.0, 1.0)
TRIED = replace(GLM, name="tried glm")
"""The GLM while Δ is being chosen."""

FIRST_CHECK = 64
"""Runs. Fewer tend to show too small a spread."""
FIRST_CASES, MOST_CASES = 4, 64
"""From one check of the target to the next."""
TRIED_RUNS = 32
"""For each Δ that is tried."""


class Annealed(NamedTuple):
    """Log weights."""

    forward: np.ndarray
    reverse: np.ndarray

    def estimates(self, name: str, shift: float) -> dict[str, Estimate]:
        if not np.isfinite(np.concatenate(self)).all():
            return {}
        found = {name: log_mean_exp(self.forward + shift)}
        for end, weights in zip(("lower", "upper"), self, strict=True):
            found |= {f"{name}_{end}": average(weights + shift)} if len(weights) else {}
        return found

    def findings(self, name: str) -> Iterator[Finding]:
        forward, reverse = self
        if not np.isfinite(np.concatenate(self)).all():
            yield alarm(f"The annealing for {name} gave non-finite values. Try precision float64.")
            return
        effective = effective_runs(forward)
        if effective < np.clip(len(forward) / 8, 3, 200):
            yield alarm(
                f"{name} rests on {effective:.1f} of its {len(forward)} annealing runs, and is "
                "probably too low. Raise rungs."
            )
        elif len(forward) < FEW_RUNS:
            yield Finding(
                f"Only {len(forward)} annealing runs: the standard error of {name} is rough."
            )
        if len(reverse):
            # The reverse weights' inverses have the mean 1/Z.
            below, above = log_mean_exp(forward), log_mean_exp(-reverse)
            gap = -above.value - below.value
            if abs(gap) > 5 * np.hypot(below.se, above.se) + 0.05:
                yield alarm(
                    f"Annealing from the teacher and from the prior differ by {gap:.2g} nats in "
                    f"{name}. Only its bounds hold. Raise rungs."
                )


def weight_variance(n: int) -> float:
    """Give the variance that the log weights aim for, which is also the bounds' distance."""
    return float(np.clip(0.005 * n, 0.05, 0.5))


@dataclass(frozen=True)
class Annealer:
    sampler: Sampler
    config: SamplingOptions
    model: Model
    stage: Stage
    checkpointer: Checkpointer

    def temperatures(self, pilot: Pilot, variance: float) -> Temperatures:
        cases = partial(DatasetStream(self.config.seed, pilot=True).cases, self.model, self.stage)
        trials = Tuner(pilot, cases).temperatures(variance)
        name = f"{self.stage.name} ladder at noise {self.model.noise!r}"
        found = self.checkpointer.once(name, lambda: asdict(pilot.run({0: trials})[0]))
        return Temperatures.from_dict(found)

    def run(
        self,
        temperatures: Temperatures,
        target: float,
        at_least: int,
        go_on: Callable[[str, float], bool],
        from_teacher: Tuning | None = None,
    ) -> Annealed:
        """`go_on` is told the progress and the next round's seconds, and says if there is time.
        With `from_teacher`, some chains also forget the teacher and are annealed in reverse."""
        reverse = REVERSE.at(self.stage.low)
        plans = {self.stage: (Schedule(1, 0, 0, forward=temperatures), 1)}
        if from_teacher:
            plans[reverse] = from_teacher.schedule()._replace(draws=0, reverse=temperatures), 2
        source, step = (
            DatasetStream(self.config.seed),
            from_teacher.step_size if from_teacher else 1.0,
        )
        name = f"{self.stage.name} annealed at noise {self.model.noise!r}"
        annealed = Annealed(*self.checkpointer.state.get(name, np.empty((2, 0))))
        chains, at_least = self.sampler.costs.chains, max(at_least, 1)
        executor = self.sampler.executor
        executor.resize(max(executor.batching.size, executor.batching.least))  # Chains need fewer.
        executor.monitor.compile(executor)

        def jobs_for(first: int, end: int) -> dict[Stage, ChainJob]:
            indices = np.arange(first, end)
            return {
                stage: ChainJob(source.cases(self.model, stage, indices[::stride], step), schedule)
                for stage, (schedule, stride) in plans.items()
            }

        def timely(first: int, end: int) -> bool:
            work = ((x.schedule, len(x.cases.t)) for x in jobs_for(first, end).values())
            return go_on(f"{first * chains} runs", self.sampler.seconds(work))

        while True:
            runs, done = len(annealed.forward), len(annealed.forward) // chains
            checks = self._checks(annealed.forward, plans[self.stage][0], target, at_least)
            while checks and not timely(done, checks[-1]) and runs >= at_least:
                checks = checks[: len(checks) // 2]
            if not checks or (runs >= at_least and _settled(annealed.forward, target)):
                return annealed
            jobs = jobs_for(done, checks[-1])
            executor.grow(checks[-1] - done, self.sampler.seconds_for(jobs.values()), name)
            executor.monitor.compile(executor)
            fresh = {k: log_weights(each) for k, each in self.sampler.sample(jobs).items()}
            forward = np.append(annealed.forward, fresh[self.stage])
            due = (chains * cases for cases in checks if chains * cases >= at_least)
            kept = next((x for x in due if _settled(forward[:x], target)), len(forward))
            backward = np.append(annealed.reverse, fresh.get(reverse, []))
            annealed = Annealed(forward[:kept], backward[: kept // 2])
            self.checkpointer.settle(**{name: list(annealed)})

    def _checks(
        self, forward: np.ndarray, schedule: Schedule, target: float, at_least: int
    ) -> list[int]:
        """Give the counts of cases at which the next round checks its target. A CPU's round ends
        at the first. An accelerator's goes on to where the target will probably be met, and is cut
        back if it was met earlier, so that both end at the same count."""
        executor, costs, runs = self.sampler.executor, self.sampler.costs, len(forward)
        wanted: float = at_least
        if runs >= at_least and np.isfinite(forward).all():
            wanted = max(runs * (log_mean_exp(forward).se / target) ** 2, FIRST_CHECK)
        allowed = (self.config.time_limit or DEFAULT_SECONDS) / 8
        most = executor.rows_a_round(costs.chains_of(schedule) / costs.rate, allowed)
        checks = [_next_check(done := runs // costs.chains)]
        while checks[-1] * costs.chains < wanted and _next_check(checks[-1]) - done <= most:
            checks.append(_next_check(checks[-1]))
        return checks


def _next_check(cases: int) -> int:
    return cases + int(np.clip(cases // 16 * 4, FIRST_CASES, MOST_CASES))


def _settled(forward: np.ndarray, target: float) -> bool:
    """Whether the target is met, or more runs cannot help."""
    if not np.isfinite(forward).all() or effective_runs(forward) < len(forward) / 200:
        return True
    return len(forward) >= FIRST_CHECK and log_mean_exp(forward).se <= target


def best_noise(run: Run, sampler: Sampler, config: SamplingOptions, lowest: float) -> float:
    """Climb the GLM's evidence by factors of 2 in Δ, then take the top of a parabola."""
    model, pilot = sampler.problem.student, Pilot(sampler, config, run.time_limit, ceiling=math.inf)

    @cache
    def evidence(k: int) -> float:
        annealer = Annealer(
            sampler, config, model.with_noise(lowest * 2**k), TRIED, run.checkpointer
        )
        run.progress.show("choosing noise", f"trying {annealer.model.noise:.3g}")
        temperatures = annealer.temperatures(pilot, 1.0)
        runs = annealer.run(temperatures, math.inf, TRIED_RUNS, lambda *_: False)
        return log_mean_exp(np.nan_to_num(runs.forward, nan=-1e300)).value

    k = max(1, round(math.log2(model.noise / lowest)))
    step = 1 if evidence(k + 1) > evidence(k) else -1
    while 0 < k < 64 and evidence(k + step) > evidence(k):
        k += step
    if k == 0:
        return lowest
    left, top, right = map(evidence, (k - 1, k, k + 1))
    return lowest * 2 ** (k + (right - left) / (2 * max(2 * top - left - right, 1e-9)))
