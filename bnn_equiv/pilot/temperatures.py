"""Trials that find a temperature schedule along which annealing is accurate and cheap."""

from collections.abc import Callable, Generator
from dataclasses import replace

import numpy as np

from bnn_equiv.execution.sampler import Job
from bnn_equiv.sampling.kernel import Kernel
from bnn_equiv.sampling.schedule import Temperatures
from bnn_equiv.sampling.summary import Replicas

MOST_TRIALS = 14
MOST_RESPACINGS = 3
MOST_PASS_STEPS = 2**16
"""No temperatures are added past this many steps a pass, even if the log weights vary too much."""


def find_temperatures(
    trial: Callable[[Temperatures], Job],
    too_dear: Callable[[Job], bool],
    kernel: Kernel,
    variance: float,
    rungs: int | None,
) -> Generator[Job, Replicas, Temperatures]:
    """Its log weights have about this `variance`, unless the user gives the `rungs`. A `trial`
    of a schedule may have fewer temperatures than the schedule. If the trial of a respaced
    schedule is `too_dear`, the schedule is taken untried."""
    # On a single rung, the work is ℓ at a draw from the prior.
    outcome = yield trial(Temperatures((1,), (1,), kernel.length))
    temperatures = Temperatures.first(
        _variances(outcome.summary.work[..., 0]) ** 0.5, kernel.length
    )
    respacings = 0
    for _ in range(MOST_TRIALS):
        outcome, segments = (yield trial(temperatures)), len(temperatures.rungs)
        summary, tried = outcome.summary, outcome.schedule.forward
        assert tried is not None
        acceptance = summary.annealing_acceptance.mean(axis=(0, 1))[:segments] / tried.rungs
        finer = temperatures.finer(acceptance, kernel.acceptance)
        if finer != temperatures and acceptance.min() < kernel.acceptance - 0.2:
            temperatures = _affordable(finer)
            continue
        work = _untrapped(summary.work[..., :segments])
        parts, whole = _variances(work), _variances(work.sum(axis=-1))
        # Chains that lag make the segments' work correlated, but `whole` is the noisier figure.
        parts *= np.clip(whole / max(1.5 * parts.sum(), 1e-9), 1, 2)
        respaced = replace(finer, rungs=tried.rungs).respaced(parts, variance)
        respaced = respaced.with_total(rungs) if rungs else _affordable(respaced)
        settled = sum(respaced.rungs) < 1.5 * sum(temperatures.rungs)
        temperatures, respacings = respaced, respacings + 1
        if settled or respacings == MOST_RESPACINGS or too_dear(trial(temperatures)):
            break
    return temperatures.with_total(rungs) if rungs else temperatures


def _affordable(temperatures: Temperatures) -> Temperatures:
    """A schedule that is cut short here gives wide bounds, which the checks report."""
    return temperatures.scaled(min(1, MOST_PASS_STEPS / temperatures.cost))


def _untrapped(work: np.ndarray) -> np.ndarray:
    """Without the cases in which a chain was caught in a poor mode. Its weight keeps falling on
    the coldest rungs, where more rungs would not help it."""
    spreads = np.ptp(np.nan_to_num(work).sum(axis=-1, dtype=float), axis=1)
    return work[spreads <= 4.5 * np.median(spreads)]


def _variances(work: np.ndarray) -> np.ndarray:
    """Between the chains of a case, averaged over cases."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nan_to_num(work.var(axis=1, ddof=1).mean(axis=0), nan=1e30, posinf=1e30)
