"""Trials for chains that start far from equilibrium, and get no annealing to bring them there.

The usual trials find the step and the autocorrelation time of chains that have arrived. Further
ones set out as the run's chains will. They shorten the step if it fails on the way, and lengthen
the warm-up until the chains have stopped drifting. All starts then share one tuning, so that a
transition means the same for each.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.config.sampling import GIVEN, PRIOR, TEACHER
from bnn_equiv.diagnostics.branches import ChainMean, drift
from bnn_equiv.estimators.plan import Tuned
from bnn_equiv.execution.sampler import Job
from bnn_equiv.pilot.trials import Fixed, Pilot, Trials
from bnn_equiv.pilot.tuner import MOST_TRIAL_DRAWS, MOST_TRIAL_STEPS, Tuner, slowest_time
from bnn_equiv.problems.cases import Cases
from bnn_equiv.sampling import adaptation
from bnn_equiv.sampling.adaptation import Tuning
from bnn_equiv.sampling.summary import Replicas

LEAST_WARMUP = 8
MOST_REFINEMENTS, REFINEMENT = 4, 1.5
LENIENCE = 0.8
"""A step that suits chains which have arrived is kept down to this share of the kernel's aim."""
DRIFT_CHANCE = 0.05
"""The level of a trial's test. A false alarm only lengthens the warm-up."""
SPANS = 6
"""A trial measures τ if it is this many times as long."""


def tuner_for(
    pilot: Pilot, cases: Callable[[np.ndarray, float], Cases], starts: tuple[str, ...]
) -> Tuner:
    """Given weights take the teacher's place, so the usual trials must then be annealed."""
    matched = pilot.sampler.problem.matched
    if not starts:
        return Tuner(pilot, cases, matched)
    return StartTuner(pilot, cases, matched and GIVEN not in starts, starts)


@dataclass(frozen=True)
class StartTuner(Tuner):
    starts: tuple[str, ...] = ()

    @property
    def fixed(self) -> Fixed:
        return self.pilot.fixed._replace(tempering="off")

    def tune(
        self, draws_per_tau: tuple[float, float], log_weight_variance: float | None
    ) -> Trials[Tuned]:
        tuning, trial = yield from super().tune(draws_per_tau, log_weight_variance)
        for_evidence = tuning.temperatures if log_weight_variance else None
        tuning = replace(tuning, annealed_burn_in=0, temperatures=for_evidence)
        settled = None not in (self.fixed.step_size, self.fixed.warmup, self.fixed.draws)
        for start in () if settled else self.starts:
            if not (start == TEACHER and self.from_teacher):
                tuning = yield from self._arrive(tuning, draws_per_tau[0], start)
        return Tuned(tuning, trial)

    def _arrive(self, tuning: Tuning, draws_per_tau: float, start: str) -> Trials[Tuning]:
        """Double a trial until its draws neither drift nor remember each other, or it is too dear.
        The run's own checks then say whether that was enough."""
        fixed, refinements = self.fixed, 0 if self.fixed.step_size else MOST_REFINEMENTS
        warmup = max(adaptation.warmup_for(tuning.autocorrelation_time) // 2, LEAST_WARMUP)
        warmup = warmup if tuning.resolved else LEAST_WARMUP
        while True:
            schedule = tuning.plain_schedule(from_prior=start == PRIOR)
            job = self._trial(tuning.step_size, schedule._replace(warmup=warmup, draws=2 * warmup))
            trial = yield job
            if refinements and not self._moves_well(trial):
                tuning, refinements = self._refined(tuning), refinements - 1
                continue
            tau = slowest_time(trial)
            measured = tau <= 2 * warmup / SPANS
            done = fixed.warmup is not None or not _drifts(trial)
            if (done and (measured or fixed.draws)) or not self._may_double(job):
                break
            warmup *= 2
        if measured and tau > tuning.autocorrelation_time:
            draws = fixed.draws or max(tuning.draws, math.ceil(draws_per_tau * tau))
            tuning = replace(tuning, autocorrelation_time=tau, draws=draws)
        if fixed.warmup is None:
            # The run has more datasets than a trial, and would show a drift that this one hides.
            needed = max(2 * warmup, adaptation.warmup_for(tuning.autocorrelation_time))
            tuning = replace(tuning, warmup=max(tuning.warmup, needed))
        # A drift as slow as the warm-up shows only in as many draws.
        return replace(tuning, draws=fixed.draws or max(tuning.draws, tuning.warmup))

    def _moves_well(self, trial: Replicas) -> bool:
        aim = LENIENCE * self.sampler.kernel.acceptance
        accepts = adaptation.accepts_enough(trial.summary, trial.schedule.rounds, aim)
        return accepts and bool(trial.summary.moves.all())

    def _refined(self, tuning: Tuning) -> Tuning:
        steps = min(math.ceil(REFINEMENT * tuning.leapfrog_steps), MAX_STEPS)
        step_size = tuning.step_size / REFINEMENT
        return replace(
            tuning, step_size=step_size, leapfrog_steps=self.fixed.leapfrog_steps or steps
        )

    def _may_double(self, trial: Job) -> bool:
        schedule, patience = trial.schedule, self.sampler.kernel.patience
        short = schedule.draws < min(MOST_TRIAL_DRAWS, patience * MOST_TRIAL_STEPS / schedule.steps)
        return short and self._affordable(trial) >= 2


def _drifts(trial: Replicas) -> bool:
    """The first probe is the training loss, and the last is the error where that is known."""
    changes = (drift(trial.summary.trace[..., probe]) for probe in (0, -1))
    return any(ChainMean.of(each).exceeds(0, DRIFT_CHANCE) for each in changes)
