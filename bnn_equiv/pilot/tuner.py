"""Trials that settle how the chains of one stage run.

A tuner is a generator: it yields a trial and is sent the outcome, so that the trials of many
stages can share the device.
"""

import math
from collections.abc import Callable, Generator, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.diagnostics import modes
from bnn_equiv.execution.engine import Engine, Job
from bnn_equiv.pilot.efforts import FULL, USUAL_STEPS, VAST, Effort, effort_for
from bnn_equiv.pilot.temperatures import find_temperatures
from bnn_equiv.problems.cases import Cases
from bnn_equiv.sampling import adaptation
from bnn_equiv.sampling.replicas import Replicas
from bnn_equiv.sampling.schedule import Schedule
from bnn_equiv.sampling.temperatures import Temperatures

MOST_TRIAL_DRAWS = 2048
MOST_TRIAL_STEPS = 2**15
"""A trial chain is not lengthened past this many gradient steps."""
ROUGH_VARIANCE = 2.0
"""Of the log weight along a ladder that gives no evidence. About a third of the excursions are
then accepted, which makes the cheapest independent draws."""
TEMPERED_TRIALS = 12
CHEAP_TEMPERING = 1e8
"""Below this many operations, `auto` needs no proof of modes: small problems have them in a few
datasets, which a pilot would miss."""
AFFORDABLE = 3e10
"""Past this many operations a case, chains get no more than their effort's fewest draws."""
LEAST_DRAWS_PER_TAU = 10
SLOW_STATISTICS = {"monitor", "tangents", "loss", "norm", "observables"}

Key = TypeVar("Key", bound=Hashable)
Outcome = TypeVar("Outcome")
Trials = Generator[Job, Replicas, Outcome]


class Tuned(NamedTuple):
    tuning: adaptation.Tuning
    trial: Replicas


class Mixing(NamedTuple):
    trial: Replicas
    tau: float
    resolved: bool


def run_side_by_side(engine: Engine, tuners: Mapping[Key, Trials[Outcome]]) -> dict[Key, Outcome]:
    trials, tuned = {key: next(tuner) for key, tuner in tuners.items()}, {}
    while trials:
        outcomes, trials = engine.sample(trials), {}
        for key, outcome in outcomes.items():
            try:
                trials[key] = tuners[key].send(outcome)
            except StopIteration as finished:
                tuned[key] = finished.value
    return tuned


@dataclass(frozen=True)
class Tuner:
    engine: Engine
    config: SamplingOptions
    cases: Callable[[np.ndarray, float], Cases]
    """From indices and a step size."""
    from_teacher: bool = True

    def tune(
        self, draws_per_tau: tuple[float, float], evidence_variance: float | None
    ) -> Trials[Tuned]:
        """`draws_per_tau` is for chains without and with excursions."""
        config, model = self.config, self.engine.experiment.problem.student
        hard = model.many_modes or not model.has_gradient or not self.from_teacher
        temperatures = forward = tempered = None
        if evidence_variance or hard or config.tempering == "on":
            variance = evidence_variance or ROUGH_VARIANCE
            temperatures = yield from self.temperatures(variance)
            tempered = (
                temperatures if config.rungs else temperatures.scaled(variance / ROUGH_VARIANCE)
            )
            forward = None if self.from_teacher else tempered
            if model.has_gradient:
                # ℓ lives in the stiff directions, which a short trajectory already mixes.
                tempered = replace(tempered, most_steps=max(8, tempered.steps[-1] // 4))

        step_size, length = config.step_size, self.engine.kernel.length
        if step_size is None:
            step_size = yield from self._step_size(forward)
        steps = config.leapfrog_steps or int(np.clip(round(length / step_size), 1, MAX_STEPS))

        local = Schedule(steps, 0, 0, forward=forward)
        cheap = tempered and self.engine.costs.step * tempered.cost < CHEAP_TEMPERING
        tempers = config.tempering == "on" or (
            config.tempering == "auto" and model.many_modes and cheap
        )
        if not tempers:
            mixing = yield from self._mixing(step_size, local)
            if config.tempering == "auto" and (model.many_modes or not self.from_teacher):
                tempers = yield from self._stuck(mixing, step_size, temperatures)
        if tempers:
            mixing = yield from self._crossing(step_size, local._replace(tempered=tempered))

        # Chains that failed their trial will fail the checks, so no more is spent on them.
        tau = mixing.tau if mixing.resolved else 2.0
        per_tau = draws_per_tau[bool(tempers)]
        if self.from_teacher and not model.classifies:
            affordable = AFFORDABLE / (tau * steps * self.engine.costs.step)
            per_tau = min(per_tau, max(affordable, self._effort.draws_per_tau))
        needed, (transitions, warmups) = adaptation.warmup_for(tau), self._effort.annealed_burn_in
        warmup = needed if config.warmup is None else config.warmup
        tuning = adaptation.Tuning(
            step_size=step_size,
            leapfrog_steps=steps,
            warmup=warmup,
            draws=config.draws or math.ceil(per_tau * tau),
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

        return find_temperatures(trial, self.engine.kernel, variance, self.config.rungs)

    def _trial(
        self, step_size: float, schedule: Schedule, at_least: int = 2, at_most: int = 32
    ) -> Job:
        # Costly trials get few datasets; the large problems among them vary little anyway.
        operations = self.engine.costs.step * schedule.all_steps
        # A batch takes as long part empty as full.
        fewest = max(at_least, self.engine.costs.natural_batch * bool(schedule.tempered))
        count = max(min(int(self._effort.scale / math.sqrt(operations)), at_most), fewest)
        return Job(self.cases(np.arange(count), step_size), schedule)

    @property
    def _effort(self) -> Effort:
        """Only chains from the teacher need no time to arrive, and can have short trials."""
        steps = self.config.leapfrog_steps or USUAL_STEPS
        return effort_for(self.engine.costs.step * steps) if self.from_teacher else FULL

    def _step_size(self, forward: Temperatures | None) -> Trials[float]:
        kernel, problem = self.engine.kernel, self.engine.experiment.problem
        effort = self._effort
        search = adaptation.search_refinement(effort.first_cuts)
        cuts = next(search)
        try:
            while True:
                steps = self.config.leapfrog_steps or cuts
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
        patience = 4 if self.engine.experiment.problem.student.many_modes else 1
        draws, spans = patience * self._effort.draws, patience * self._effort.spans
        most = min(
            MOST_TRIAL_DRAWS, self.engine.kernel.patience * MOST_TRIAL_STEPS / schedule.steps
        )
        if self._effort is VAST and self.config.draws:  # A longer trial would outlast the run.
            draws = most = max(draws, min(self.config.draws, int(most)))
        while True:
            trial = yield self._trial(step_size, schedule._replace(warmup=draws // 4, draws=draws))
            moving = bool(trial.summary.moves.any())
            tau = _slowest(trial) if moving else draws
            if tau <= draws / spans or not moving or draws >= most:
                return Mixing(trial, tau, resolved=tau <= draws / spans)
            draws *= 2

    def _crossing(self, step_size: float, schedule: Schedule) -> Trials[Mixing]:
        """An accepted excursion has passed through the prior, so its chance gives τ."""
        trial = yield self._trial(step_size, schedule._replace(draws=TEMPERED_TRIALS))
        chance = max(trial.summary.tempered_acceptance.mean() / TEMPERED_TRIALS, 1e-3)
        return Mixing(trial, _coarse((2 - chance) / chance), resolved=bool(chance > 0.04))

    def _stuck(
        self, local: Mixing, step_size: float, temperatures: Temperatures | None
    ) -> Trials[bool]:
        """Whether chains that make only local moves stay in modes of their own."""
        if not local.resolved:
            return self.config.step_size is None and self.config.leapfrog_steps is None
        if not self.from_teacher:
            return False
        cases = self.cases(np.arange(len(local.trial.weight)), step_size)
        from_prior = yield Job(cases, local.trial.schedule._replace(forward=temperatures))
        return bool(modes.in_error(local.trial, from_prior, local.tau).any())


def _slowest(trial: Replicas) -> float:
    names = trial.summary.mean.keys() & SLOW_STATISTICS
    return _coarse(adaptation.slowest(trial.summary, names, trial.schedule.draws))


def _coarse(tau: float) -> float:
    """Rounded up, so that neighbouring stages share batches and rounding errors do not reach the
    plan."""
    return round(2 ** (math.ceil(6 * math.log2(max(tau, 1))) / 6), 2)
