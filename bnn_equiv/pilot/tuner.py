"""Trials that settle how the chains of one stage run.

A tuner is a generator: it yields a trial and is sent the outcome, so that the trials of many
stages can share the device.
"""

import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.diagnostics import contrasts
from bnn_equiv.estimators.plan import Tuned
from bnn_equiv.execution.executor import Key, Outcome
from bnn_equiv.execution.sampler import Job, Sampler
from bnn_equiv.pilot.temperatures import find_temperatures
from bnn_equiv.problems.cases import Cases
from bnn_equiv.sampling import adaptation
from bnn_equiv.sampling.schedule import Schedule
from bnn_equiv.sampling.summary import Replicas
from bnn_equiv.sampling.temperatures import Temperatures

USUAL_STEPS = 10
"""In a trajectory, unless the user gives them."""
MOST_TRIAL_DRAWS = 2048
MOST_TRIAL_STEPS = 2**15
"""A trial chain is not lengthened past this many gradient steps."""
ROUGH_VARIANCE = 2.0
"""Of the log weight along temperatures that give no evidence. About a third of the tempered
transitions are then accepted, which makes the cheapest independent draws."""
TEMPERED_TRIALS = 12
CHEAP_TEMPERING = 1e8
"""Below this many operations, `auto` needs no proof of modes: small problems have them in a few
datasets, which a pilot would miss."""
AFFORDABLE = 3e10
"""Past this many operations a case, chains get no more than their effort's fewest draws."""
SLOW_STATISTICS = {"monitor", "tangents", "loss", "norm", "observables"}

Trials = Generator[Job, Replicas, Outcome]


class Effort(NamedTuple):
    """How much a pilot spends on its trials. The dearer a step, the larger the problem, the more
    alike its datasets, and the more entries each statistic pools, so shorter trials do as well."""

    least: float
    """It applies from this many operations a trajectory."""
    scale: float
    """A trial has this over the root of its operations as datasets."""
    first_cuts: int
    """Where the search for a step sets out."""
    step_transitions: int
    step_datasets: int
    """The most in a trial of a step."""
    draws: int
    """Of the first trial for the autocorrelation time τ."""
    spans: int
    """A trial measures τ if it is this many times as long."""
    draws_per_tau: float
    """The fewest that a run's chains are cut down to, where more cannot be afforded."""
    annealed_burn_in: tuple[int, int]
    """A chain from the prior first takes so many transitions, and so many warm-ups."""


FULL = Effort(0, 3e5, 1, 12, 32, 32, 6, 10, (16, 2))
DEAR = Effort(2e7, 2e5, 1, 4, 12, 16, 6, 10, (16, 2))
VAST = Effort(1e11, 2e5, 4, 1, 2, 8, 4, 5, (0, 1))


def effort_for(trajectory: float) -> Effort:
    return next(each for each in (VAST, DEAR, FULL) if trajectory >= each.least)


class Fixed(NamedTuple):
    """The user's own choices. None leaves one to the pilot."""

    tempering: str
    rungs: int | None
    step_size: float | None
    leapfrog_steps: int | None
    warmup: int | None
    draws: int | None

    @classmethod
    def of(cls, config: SamplingOptions) -> "Fixed":
        return cls(*(getattr(config, name) for name in cls._fields))


class Mixing(NamedTuple):
    trial: Replicas
    tau: float
    resolved: bool


def run_side_by_side(sampler: Sampler, tuners: Mapping[Key, Trials[Outcome]]) -> dict[Key, Outcome]:
    trials, tuned = {key: next(tuner) for key, tuner in tuners.items()}, {}
    while trials:
        outcomes, trials = sampler.sample(trials), {}
        for key, outcome in outcomes.items():
            try:
                trials[key] = tuners[key].send(outcome)
            except StopIteration as finished:
                tuned[key] = finished.value
    return tuned


@dataclass(frozen=True)
class Tuner:
    sampler: Sampler
    fixed: Fixed
    cases: Callable[[np.ndarray, float], Cases]
    """From indices and a step size."""
    from_teacher: bool = True

    def tune(
        self, draws_per_tau: tuple[float, float], log_weight_variance: float | None
    ) -> Trials[Tuned]:
        """`draws_per_tau` is for chains without and with tempered transitions."""
        fixed, model = self.fixed, self.sampler.problem.student
        hard = model.many_modes or not model.has_gradient or not self.from_teacher
        temperatures = forward = tempered = None
        if log_weight_variance or hard or fixed.tempering == "on":
            variance = log_weight_variance or ROUGH_VARIANCE
            temperatures = yield from self.temperatures(variance)
            tempered = (
                temperatures if fixed.rungs else temperatures.scaled(variance / ROUGH_VARIANCE)
            )
            forward = None if self.from_teacher else tempered
            if model.has_gradient:
                # ℓ lives in the stiff directions, which a short trajectory already mixes.
                tempered = replace(tempered, most_steps=max(8, tempered.steps[-1] // 4))

        step_size, length = fixed.step_size, self.sampler.kernel.length
        if step_size is None:
            step_size = yield from self._step_size(forward)
        steps = fixed.leapfrog_steps or int(np.clip(round(length / step_size), 1, MAX_STEPS))

        local = Schedule(steps, 0, 0, forward=forward)
        cheap = tempered and self.sampler.costs.step * tempered.cost < CHEAP_TEMPERING
        tempers = fixed.tempering == "on" or (
            fixed.tempering == "auto" and model.many_modes and cheap
        )
        if not tempers:
            mixing = yield from self._mixing(step_size, local)
            if fixed.tempering == "auto" and (model.many_modes or not self.from_teacher):
                tempers = yield from self._stuck(mixing, step_size, temperatures)
        if tempers:
            mixing = yield from self._crossing(step_size, local._replace(tempered=tempered))

        # Chains that failed their trial will fail the checks, so no more is spent on them.
        tau = mixing.tau if mixing.resolved else 2.0
        per_tau = draws_per_tau[bool(tempers)]
        if self.from_teacher and not model.classifies:
            affordable = AFFORDABLE / (tau * steps * self.sampler.costs.step)
            per_tau = min(per_tau, max(affordable, self._effort.draws_per_tau))
        needed, (transitions, warmups) = adaptation.warmup_for(tau), self._effort.annealed_burn_in
        warmup = needed if fixed.warmup is None else fixed.warmup
        tuning = adaptation.Tuning(
            step_size=step_size,
            leapfrog_steps=steps,
            warmup=warmup,
            draws=fixed.draws or math.ceil(per_tau * tau),
            annealed_burn_in=transitions
            + warmups * (max(warmup, 2) if self._effort is VAST else needed),
            autocorrelation_time=mixing.tau,
            resolved=mixing.resolved,
            temperatures=temperatures,
            tempered=tempered if tempers else None,
        )
        return Tuned(tuning, mixing.trial)

    def temperatures(self, variance: float) -> Trials[Temperatures]:
        def trial(schedule: Schedule) -> Job:
            return self._trial(1.0, schedule, at_least=6)

        return find_temperatures(trial, self.sampler.kernel, variance, self.fixed.rungs)

    def _trial(
        self, step_size: float, schedule: Schedule, at_least: int = 2, at_most: int = 32
    ) -> Job:
        # Costly trials get few datasets; the large problems among them vary little anyway.
        operations = self.sampler.costs.step * schedule.all_steps
        # A batch takes as long part empty as full.
        fewest = max(at_least, self.sampler.costs.natural_batch * bool(schedule.tempered))
        count = max(min(int(self._effort.scale / math.sqrt(operations)), at_most), fewest)
        return Job(self.cases(np.arange(count), step_size), schedule)

    @property
    def _effort(self) -> Effort:
        """Only chains from the teacher need no time to arrive, and can have short trials."""
        steps = self.fixed.leapfrog_steps or USUAL_STEPS
        return effort_for(self.sampler.costs.step * steps) if self.from_teacher else FULL

    def _step_size(self, forward: Temperatures | None) -> Trials[float]:
        kernel, problem = self.sampler.kernel, self.sampler.problem
        effort = self._effort
        search = adaptation.search_refinement(effort.first_cuts)
        cuts = next(search)
        try:
            while True:
                steps = self.fixed.leapfrog_steps or cuts
                schedule = Schedule(steps, effort.step_transitions - 1, 1, forward=forward)
                trial = self._trial(kernel.length / cuts, schedule, at_most=effort.step_datasets)
                summary = (yield trial).summary
                enough = adaptation.accepts_enough(summary, schedule.rounds, kernel.acceptance)
                cuts = search.send(enough)
        except StopIteration as found:
            # The smaller a problem, the stiffer its rare datasets are than any that a trial met.
            margin = 1 + 2 / min(problem.student.d, *problem.student.widths, problem.n)
            return kernel.length / min(round(margin * found.value), MAX_STEPS)

    def _mixing(self, step_size: float, schedule: Schedule) -> Trials[Mixing]:
        """Lengthen the chains until they span several autocorrelation times. Rare crossings between
        modes show only in longer ones."""
        patience = 4 if self.sampler.problem.student.many_modes else 1
        draws, spans = patience * self._effort.draws, patience * self._effort.spans
        most = min(
            MOST_TRIAL_DRAWS, self.sampler.kernel.patience * MOST_TRIAL_STEPS / schedule.steps
        )
        if self._effort is VAST and self.fixed.draws:  # A longer trial would outlast the run.
            draws = most = max(draws, min(self.fixed.draws, int(most)))
        while True:
            trial = yield self._trial(step_size, schedule._replace(warmup=draws // 4, draws=draws))
            moving = bool(trial.summary.moves.any())
            tau = _slowest(trial) if moving else draws
            if tau <= draws / spans or not moving or draws >= most:
                return Mixing(trial, tau, resolved=tau <= draws / spans)
            draws *= 2

    def _crossing(self, step_size: float, schedule: Schedule) -> Trials[Mixing]:
        """An accepted tempered transition has passed through the prior, so its chance gives τ."""
        trial = yield self._trial(step_size, schedule._replace(draws=TEMPERED_TRIALS))
        chance = max(trial.summary.tempered_acceptance.mean() / TEMPERED_TRIALS, 1e-3)
        return Mixing(trial, _coarse((2 - chance) / chance), resolved=bool(chance > 0.04))

    def _stuck(
        self, local: Mixing, step_size: float, temperatures: Temperatures | None
    ) -> Trials[bool]:
        """Whether chains that make only local moves stay in modes of their own."""
        if not local.resolved:
            return self.fixed.step_size is None and self.fixed.leapfrog_steps is None
        if not self.from_teacher:
            return False
        cases = self.cases(np.arange(len(local.trial.weight)), step_size)
        from_prior = yield Job(cases, local.trial.schedule._replace(forward=temperatures))
        return bool(contrasts.split_in_error(local.trial, from_prior, local.tau).any())


def _slowest(trial: Replicas) -> float:
    names = trial.summary.mean.keys() & SLOW_STATISTICS
    return _coarse(adaptation.slowest(trial.summary, names, trial.schedule.draws))


def _coarse(tau: float) -> float:
    """Rounded up, so that neighbouring stages share batches and rounding errors do not reach the
    plan."""
    return round(2 ** (math.ceil(6 * math.log2(max(tau, 1))) / 6), 2)
