"""The evidence of one dataset, from as many annealing runs as its target needs."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from bnn_equiv.commands.sample.chains import GoOn
from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.estimators.evidence import effective_runs, log_mean_exp, log_weights
from bnn_equiv.execution.sampler import ChainJob, Sampler
from bnn_equiv.pilot.tuner import MOST_PASS_STEPS, Tuner
from bnn_equiv.problems.cases import DatasetStream, Stage
from bnn_equiv.records.averaging import Estimate, average
from bnn_equiv.runs.budget import DEFAULT_SECONDS
from bnn_equiv.runs.context import Run
from bnn_equiv.sampling.schedule import Schedule, Temperatures, Tuning

FORWARD = Stage("network", "fixed", 10, 0.0, 0.0)
REVERSE = replace(FORWARD, stream=11)
GLM = Stage("glm", "fixed", 12, 1.0, 1.0)

FIRST_CHECK = 64
"""Runs. Fewer tend to show too small a spread."""
FIRST_CASES, MOST_CASES = 4, 64
"""From one check of the target to the next."""
TRIAL_RUNS, FEWEST_RUNS, TRIAL_VARIANCE = 12, 24, 0.5
"""Without a pilot: the runs of a trial, the fewest after it, and their log weights' variance."""
STEPS_A_RUNG = 8


class Annealed(NamedTuple):
    """Log weights."""

    forward: np.ndarray
    reverse: np.ndarray = np.empty(0)
    ends: np.ndarray = np.empty(0)
    """The log-likelihood at which each forward run ended, if that was read."""
    ladder: Temperatures | None = None
    """It is None if they are only a trial's."""
    fault: str = ""
    """Any reason to distrust them that they do not show themselves."""

    def beside(self, log_likelihoods: np.ndarray) -> "Annealed":
        """Weighted, the runs end at draws from the posterior, as the chains' own draws are."""
        if len(self.ends) and np.isfinite(self.forward).all():
            shortfall = log_likelihoods.mean() - softmax(self.forward) @ self.ends
            if shortfall > 2 * log_likelihoods.std():
                return self._replace(fault="its runs missed the fit that the chains found")
        return self

    @property
    def failure(self) -> str:
        """Say why ln Z cannot be trusted, if it cannot."""
        if not np.isfinite(np.append(self.forward, self.reverse)).all():
            return "its runs gave values that are not finite, so try precision float64"
        if self.fault:
            return self.fault
        runs, effective = len(self.forward), effective_runs(self.forward)
        if effective < np.clip(runs / 8, min(runs / 3, 10), 200):
            return f"it rests on {effective:.1f} of its {runs} runs, and would probably be too low"
        if len(self.reverse):
            # The reverse weights' inverses have the mean 1/Z.
            below, above = log_mean_exp(self.forward), log_mean_exp(-self.reverse)
            if abs(gap := -above.value - below.value) > 5 * np.hypot(below.se, above.se) + 0.05:
                return f"its runs from the teacher and from the prior differ by {gap:.2g} nats"
        return ""

    def estimates(self, name: str, shift: float) -> dict[str, Estimate]:
        """The bounds hold even if ln Z itself is left out."""
        found = {} if self.failure else {name: log_mean_exp(self.forward + shift)}
        for end, weights in (("lower", self.forward), ("upper", self.reverse)):
            if len(weights) and np.isfinite(weights).all():
                found[f"{name}_{end}"] = average(weights + shift)
        return found


@dataclass(frozen=True)
class Annealer:
    sampler: Sampler
    config: SamplingOptions
    stage: Stage
    context: Run
    go_on: GoOn
    earlier: int = 0
    """A stored result has so many runs, and no fewer are made."""

    @property
    def _name(self) -> str:
        """That of its runs in a checkpoint."""
        return f"{self.stage.name} annealed at noise {self.sampler.problem.student.noise!r}"

    def piloted(self, tuner: Tuner, variance: float) -> Temperatures:
        """Let a pilot find the temperatures whose log weights have this `variance`."""

        def find() -> dict[str, Any]:
            tuner.pilot.prepare()
            return asdict(tuner.pilot.run({0: tuner.temperatures(variance)})[0])

        return Temperatures.from_dict(self.context.once(f"{self.stage.name} ladder", find))

    def run_after_trials(self, rows: int, step_size: float, target: float) -> Annealed:
        """Find the temperatures without a pilot. If the trials and FEWEST_RUNS would take too long,
        the last trial's log weights give a bound."""
        sampler, name, state = self.sampler, f"{self.stage.name} trial", self.context.state
        first = asdict(_first_temperatures(rows, step_size, self.config.rungs))
        sampler.executor.resize(TRIAL_RUNS)
        while True:
            trial = state.get(name, {"ladder": first, "weights": [], "turn": 0, "known": False})
            ladder, turn = Temperatures.from_dict(trial["ladder"]), trial["turn"]
            runs = FEWEST_RUNS if trial["known"] else TRIAL_RUNS + FEWEST_RUNS * bool(turn)
            seconds = sampler.seconds([(Schedule(1, 0, 0, forward=ladder), runs)])
            timely = self.earlier or self.go_on(f"trial {turn + 1}", seconds)
            if self.config.rungs or (trial["known"] and (timely or self._name in state)):
                break
            if not timely or sum(ladder.rungs) > MOST_PASS_STEPS:
                return Annealed(np.array(trial["weights"]), fault="it needs more time than it had")
            self.context.settle(**{name: self._trial(ladder, turn)})
        if self.config.rungs:
            work = Schedule(1, 0, 0, forward=ladder), max(self.earlier, FEWEST_RUNS)
            sampler.executor.monitor.foresee("the fewest annealing runs", sampler.seconds([work]))
        return self.run(ladder, target, FEWEST_RUNS, ends=True)

    def _trial(self, tried: Temperatures, turn: int) -> dict[str, Any]:
        """It shows how many rungs each segment needs, which is `known` once it is under thrice as
        many as were tried."""
        sampler, indices = self.sampler, turn * TRIAL_RUNS + np.arange(TRIAL_RUNS)
        sampler.executor.monitor.compile(sampler.executor)
        source, segments = DatasetStream(self.config.seed, pilot=True), len(tried.rungs)
        cases = source.cases(sampler.problem.student, self.stage, indices, 1.0)
        found = sampler.sample({0: ChainJob(cases, Schedule(1, 0, 0, forward=tried))})[0].summary
        work, accepted = found.work[:, 0, :segments], found.annealing_acceptance[:, 0, :segments]
        # A run that drew an extreme variance has no weight, however many rungs there are.
        parts = np.clip(work, *np.quantile(work, [0.07, 1], axis=0)).var(axis=0, ddof=1)
        finer = tried.finer(accepted.mean(axis=0) / tried.rungs, sampler.kernel.acceptance - 0.2)
        wanted = finer.respaced(parts, TRIAL_VARIANCE)
        growth = sum(wanted.rungs) / sum(tried.rungs)
        ladder = asdict(wanted.with_total(sum(tried.rungs) * np.clip(growth, 1, 4)))
        return {"ladder": ladder, "weights": work.sum(1), "turn": turn + 1, "known": growth < 3}

    def run(
        self,
        ladder: Temperatures,
        target: float,
        fewest: int = 1,
        from_teacher: Tuning | None = None,
        *,
        ends: bool = False,
    ) -> Annealed:
        """With `from_teacher`, half as many chains forget the teacher and are annealed in reverse.
        With `ends`, each run ends with a draw, whose log-likelihood is read."""
        sampler, executor, back = self.sampler, self.sampler.executor, REVERSE.at(self.stage.low)
        plans = {self.stage: (Schedule(1, 0, int(ends), forward=ladder), 1)}
        if from_teacher:
            plans[back] = from_teacher.schedule()._replace(draws=0, reverse=ladder), 2
        source, model = DatasetStream(self.config.seed), sampler.problem.student
        chains = sampler.costs.chains
        step, at_least = from_teacher.step_size if from_teacher else 1.0, max(self.earlier, fewest)
        executor.resize(max(executor.batching.size, executor.batching.least))  # Chains need fewer.
        executor.monitor.compile(executor)
        found = Annealed(*self.context.state.get(self._name, [np.empty(0)]))
        while checks := self._checks(found.forward, plans, target, at_least):
            indices = np.arange(len(found.forward) // chains, checks[-1] // chains)
            jobs = {
                stage: ChainJob(source.cases(model, stage, indices[::stride], step), schedule)
                for stage, (schedule, stride) in plans.items()
            }
            executor.grow(len(indices), sampler.seconds_for(jobs.values()), self._name)
            executor.monitor.compile(executor)
            fresh = sampler.sample(jobs)
            forward = np.append(found.forward, log_weights(fresh[self.stage]))
            reverse = np.append(found.reverse, log_weights(fresh[back]) if from_teacher else [])
            last = np.append(found.ends, fresh[self.stage].summary.last.get("log_likelihood", []))
            met = (x for x in checks if x >= at_least and _settled(forward[:x], target))
            kept = next(met, len(forward))
            found = Annealed(forward[:kept], reverse[: kept // 2], last[:kept])
            self.context.settle(**{self._name: list(found[:3])})
        return found._replace(ladder=ladder)

    def _checks(
        self, forward: np.ndarray, plans: dict[Stage, tuple[Schedule, int]], se: float, least: int
    ) -> list[int]:
        """Give the counts of runs at which the next round checks its target `se`, as far as there
        is time. A CPU's round ends at the first. An accelerator's goes on to where the target will
        probably be met, and is cut back if it was met earlier, so that both end at one count."""
        sampler, costs, runs, wanted = self.sampler, self.sampler.costs, len(forward), float(least)
        if runs >= least:
            if _settled(forward, se):
                return []
            wanted = max(runs * (log_mean_exp(forward).se / se) ** 2, FIRST_CHECK)
        allowed = (self.config.time_limit or DEFAULT_SECONDS) / 8
        each = costs.chains_of(plans[self.stage][0]) / costs.rate
        most, checks = sampler.executor.rows_a_round(each, allowed), list[int]()
        done = cases = runs // costs.chains
        while not checks or checks[-1] < wanted:
            cases += int(np.clip(cases // 16 * 4, FIRST_CASES, MOST_CASES))
            seconds = sampler.seconds((x, (cases - done) // k) for x, k in plans.values())
            late = not self.go_on(f"{runs} runs", seconds) and runs >= least
            if late or (checks and cases - done > most):
                break
            checks.append(cases * costs.chains)
        return checks


def _settled(forward: np.ndarray, target: float) -> bool:
    """Whether the target is met, or more runs cannot help."""
    if not np.isfinite(forward).all() or effective_runs(forward) < len(forward) / 200:
        return True
    return len(forward) >= FIRST_CHECK and log_mean_exp(forward).se <= target


def _first_temperatures(n: int, size: float, total: int | None) -> Temperatures:
    """The powers begin where even the prior's smallest noises cost little. Each doubling of them
    pins down more weights, and so needs more rungs."""
    labels = n * 0.5 ** np.arange(math.ceil(math.log2(1e6 * n)))[::-1]
    each = (STEPS_A_RUNG,) * len(labels)
    temperatures = Temperatures(each, each, STEPS_A_RUNG * size, STEPS_A_RUNG)
    return temperatures.with_total(total or 2 * len(labels), labels ** (1 / 3))
