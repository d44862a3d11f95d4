"""Trials that settle how the chains of one stage run."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.diagnostics import contrasts
from bnn_equiv.estimators.plan import Tuned
from bnn_equiv.execution.sampler import Job, Sampler
from bnn_equiv.pilot.effort import FULL, USUAL_STEPS, VAST, Effort, Length, effort_for
from bnn_equiv.pilot.temperatures import find_temperatures
from bnn_equiv.pilot.trials import Fixed, Pilot, Trials
from bnn_equiv.problems.cases import Cases
from bnn_equiv.sampling import adaptation
from bnn_equiv.sampling.schedule import Schedule, Temperatures
from bnn_equiv.sampling.summary import Replicas

SEARCH_STEPS = 64
"""A step that is too long shows within so many, so the search cuts its trajectories short here."""
DEAR_ANNEALING = 1e9
"""From this many operations a pass, the search for a step relies on the annealing's own."""
FAIR_TRIAL, MOST_TRIAL_DRAWS = 32, 2048
"""In draws. The first is always worth trying, since the run's own chains are longer."""
MOST_TRIAL_STEPS = 2**15
"""A trial chain is not lengthened past this many gradient steps."""
ROUGH_VARIANCE = 2.0
"""Of the log weight along temperatures that give no evidence. About a third of the tempered
transitions are then accepted, which makes the cheapest independent draws."""
TEMPERED_TRIALS = 12
CHEAP_TEMPERING = 1e8
"""Below this many operations, `auto` needs no proof of modes: small problems have them in a few
datasets, which a pilot would miss."""
SLOW_STATISTICS = {"monitor", "tangents", "loss", "norm", "observables"}


class Mixing(NamedTuple):
    trial: Replicas
    tau: float
    resolved: bool


@dataclass(frozen=True)
class Tuner:
    pilot: Pilot
    cases: Callable[[np.ndarray, float], Cases]
    """From indices and a step size."""
    from_teacher: bool = True

    @property
    def sampler(self) -> Sampler:
        return self.pilot.sampler

    @property
    def fixed(self) -> Fixed:
        return self.pilot.fixed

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
            forward = None if self.from_teacher else self.pilot.arrival(tempered) or tempered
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
                crossing = local._replace(tempered=tempered, draws=TEMPERED_TRIALS)
                tempers = tempers and not self._gives_up(self._trial(step_size, crossing))
        if tempers:
            mixing = yield from self._crossing(step_size, local._replace(tempered=tempered))

        # Chains that failed their trial will fail the checks, so no more is spent on them.
        tau = mixing.tau if mixing.resolved else 2.0
        per_tau = draws_per_tau[bool(tempers)]
        if self.from_teacher and not model.classifies:
            affordable = self.pilot.allowance.chain / (tau * steps * self.sampler.costs.step)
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
        def trial(temperatures: Temperatures) -> Job:
            """A schedule that is too dear is tried with fewer temperatures, but with no fewer
            than give ROUGH_VARIANCE. Past that the variance no longer falls as their inverse."""
            job = self._trial(1.0, Schedule(1, 0, 0, forward=temperatures), at_least=6)
            factor = max(self._affordable(job), variance / ROUGH_VARIANCE)
            coarse = temperatures.scaled(factor)
            if factor >= 1 or coarse.cost >= temperatures.cost:
                return job
            return job._replace(schedule=Schedule(1, 0, 0, forward=coarse))

        kernel, rungs = self.sampler.kernel, self.fixed.rungs
        return find_temperatures(trial, self.pilot.too_dear, kernel, variance, rungs)

    def _gives_up(self, trial: Job) -> bool:
        """Say whether to leave out a trial of slow chains. Chains from the prior start apart, so
        the run will show if they have not mixed. Chains from the teacher might not."""
        return not self.from_teacher and self.pilot.too_dear(trial)

    def _trial(
        self, step_size: float, schedule: Schedule, at_least: int = 2, at_most: int = 32
    ) -> Job:
        operations = self.sampler.costs.step * schedule.all_steps
        # A batch takes as long part empty as full.
        batch = self.sampler.costs.natural_batch
        allowed = max(self.pilot.allowance.trial / operations, batch)
        count = int(min(self._effort.datasets(operations), at_most, allowed))
        count = max(count, at_least, batch * bool(schedule.tempered))
        return Job(self.cases(np.arange(count), step_size), schedule)

    def _affordable(self, trial: Job) -> float:
        """Give the multiple of this trial that the allowance would pay for."""
        costs = self.sampler.costs
        cases = max(len(trial.cases.t), costs.natural_batch)
        return self.pilot.allowance.trial / (cases * costs.step * trial.schedule.all_steps)

    @property
    def _trajectory(self) -> float:
        return self.sampler.costs.step * (self.fixed.leapfrog_steps or USUAL_STEPS)

    @property
    def _effort(self) -> Effort:
        """Chains that need time to arrive get the full effort at any size."""
        return effort_for(self._trajectory) if self.from_teacher else FULL

    def _length(self, trial: Callable[[Length], Job]) -> Length:
        """Choose the longest at which this trial can be afforded, or else the shortest."""
        lengths = [each for each in self._effort.lengths if self._trajectory >= each.least]
        return next((x for x in lengths if self._affordable(trial(x)) >= 1), lengths[-1])

    def _step_size(self, forward: Temperatures | None) -> Trials[float]:
        problem = self.sampler.problem
        if forward and forward.cost * self.sampler.costs.step >= DEAR_ANNEALING:
            cuts = yield from self._search(adaptation.search_upward(forward.steps[-1]), forward)
        else:
            search = adaptation.search_refinement(self._effort.first_cuts)
            cuts = yield from self._search(search, forward, SEARCH_STEPS)
            if cuts > SEARCH_STEPS and not self.fixed.leapfrog_steps:
                cuts = yield from self._search(adaptation.search_upward(cuts), forward)
        # The smaller a problem, the stiffer its rare datasets are than any that a trial met.
        margin = 1 + 2 / min(problem.student.d, *problem.student.widths, problem.n)
        return self.sampler.kernel.length / min(round(margin * cuts), MAX_STEPS)

    def _search(
        self,
        search: Generator[int, bool, int],
        forward: Temperatures | None,
        most_steps: int = MAX_STEPS,
    ) -> Trials[int]:
        """Tell a search whether the steps that it proposes for a trajectory are enough."""
        kernel, cuts = self.sampler.kernel, next(search)

        def trial(length: Length) -> Job:
            steps = self.fixed.leapfrog_steps or min(cuts, most_steps)
            schedule = Schedule(steps, length.step_transitions, 0, forward=forward)
            return self._trial(kernel.length / cuts, schedule, at_most=self._effort.step_datasets)

        while True:
            outcome = yield trial(self._length(trial))
            rounds = outcome.schedule.rounds
            try:
                cuts = search.send(
                    adaptation.accepts_enough(outcome.summary, rounds, kernel.acceptance)
                )
            except StopIteration as found:
                return found.value

    def _mixing(self, step_size: float, schedule: Schedule) -> Trials[Mixing]:
        """Lengthen the chains until they span several autocorrelation times. Rare crossings between
        modes show only in longer ones."""

        def trial(draws: int) -> Job:
            return self._trial(step_size, schedule._replace(warmup=draws // 4, draws=draws))

        patience = 4 if self.sampler.problem.student.many_modes else 1
        length = self._length(lambda each: trial(patience * each.draws))
        draws, spans = patience * length.draws, patience * length.spans
        most = min(
            MOST_TRIAL_DRAWS, self.sampler.kernel.patience * MOST_TRIAL_STEPS / schedule.steps
        )
        if self._effort is VAST and self.fixed.draws:  # A longer trial would outlast the run.
            draws = most = max(draws, min(self.fixed.draws, int(most)))
        while True:
            outcome = yield trial(draws)
            moving = bool(outcome.summary.moves.any())
            tau = slowest_time(outcome) if moving else draws
            last = draws >= most or (draws >= FAIR_TRIAL and self._gives_up(trial(2 * draws)))
            if tau <= draws / spans or not moving or last:
                return Mixing(outcome, tau, resolved=tau <= draws / spans)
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


def slowest_time(trial: Replicas) -> float:
    names = trial.summary.mean.keys() & SLOW_STATISTICS
    return _coarse(adaptation.slowest(trial.summary, names, trial.schedule.draws))


def _coarse(tau: float) -> float:
    """Rounded up, so that neighbouring stages share batches and rounding errors do not reach the
    plan."""
    return round(2 ** (math.ceil(6 * math.log2(max(tau, 1))) / 6), 2)
