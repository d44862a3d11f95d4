"""What a trial says about the step, the temperatures, and how slowly the chains mix."""

import math

import numpy as np

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.diagnostics.branches import ChainMean, drift
from bnn_equiv.sampling.adaptation import LEAST_ACCEPTANCE
from bnn_equiv.sampling.kernel import net_acceptance
from bnn_equiv.sampling.schedule import Temperatures
from bnn_equiv.sampling.summary import ChainSummary, Replicas

NEAR = 0.15
"""A step whose `shortfall` is below this has come near the aim."""
MOST_PASS_STEPS = 2**16
"""No temperatures are added past this many steps a pass, even if the log weights vary too much."""


def shortfall(trial: Replicas, aim: float) -> float:
    """Say how far the hardest datasets of a trial are from accepting enough. Their low quantile
    may lie below the kernel's `aim` for the mean, by about its noise in a short trial, but must
    stay clear of LEAST_ACCEPTANCE."""
    sums = net_acceptance(trial.summary.acceptance, trial.summary.divergences)
    rates = sums.mean(axis=1) / trial.schedule.rounds
    return max(aim - 0.18, 1.5 * LEAST_ACCEPTANCE) - float(np.quantile(rates.clip(0), 0.03))


class DualAveraging:
    """Find how many `steps` a trajectory needs, from the shortfalls of its acceptance.

    As in Stan, they first double until they are enough. Their logarithm then follows Nesterov's
    dual averaging (Hoffman and Gelman 2014), until its mean stands still. A shortfall is pooled
    over many chains, so a few trials do. Near the aim it changes by about 0.7 for each unit of that
    logarithm, and the gain is half the inverse. The integrator turns unstable at a sharp edge, so
    the answer is never below the fewest steps that were seen to come near the aim.
    """

    def __init__(self, steps: float) -> None:
        self.steps, self.trials, self.settled = steps, 0, False
        self._shortfall, self._logs, self._stable = 0.0, list[float](), list[float]()

    @property
    def bracketed(self) -> bool:
        """Whether any trial has had enough steps."""
        return bool(self._logs)

    def update(self, shortfall: float) -> None:
        self.trials, before, logs = self.trials + 1, self._mean, self._logs
        if shortfall < NEAR:
            self._stable.append(self.steps)
        if self.bracketed:
            self._shortfall += shortfall
            logs.append(logs[0] + 0.7 * self._shortfall / math.sqrt(len(logs)))
            self.steps = min(max(math.exp(logs[-1]), 1), MAX_STEPS)
            self.settled = abs(self._mean - before) < max(0.05 * before, 0.3) or len(logs) > 4
        elif shortfall > 0:
            self.steps, self.settled = min(2 * self.steps, MAX_STEPS), self.steps == MAX_STEPS
        else:  # After a doubling, the answer lies between the last two.
            self.settled = self.steps < 2
            self.steps /= 2**0.5 if self.trials > 1 else 1
            logs.append(math.log(self.steps))

    def final(self) -> float:
        return max(self._mean, min(self._stable, default=1))

    @property
    def _mean(self) -> float:
        return math.exp(np.mean(self._logs[1:])) if self._logs[1:] else self.steps


def bounded(temperatures: Temperatures) -> Temperatures:
    """A schedule that is cut short here gives wide bounds, which the checks report."""
    return temperatures.scaled(min(1, MOST_PASS_STEPS / temperatures.cost))


def work_variances(work: np.ndarray) -> np.ndarray:
    """Give each segment's part of the log weight's variance."""
    # The weight of a chain that is caught in a poor mode keeps falling on the coldest rungs, where
    # more rungs would not help it.
    spreads = np.ptp(np.nan_to_num(work).sum(axis=-1, dtype=float), axis=1)
    work = work[spreads <= 4.5 * np.median(spreads)]
    parts, whole = between_chains(work), between_chains(work.sum(axis=-1))
    # Chains that lag make the segments' work correlated, but `whole` is the noisier figure.
    return parts * np.clip(whole / max(1.5 * parts.sum(), 1e-9), 1, 2)


def between_chains(work: np.ndarray) -> np.ndarray:
    """Give the variance between the chains of a case, averaged over cases."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nan_to_num(work.var(axis=1, ddof=1).mean(axis=0), nan=1e30, posinf=1e30)


def autocorrelation_time(summary: ChainSummary, name: str, draws: int) -> float:
    """Estimate a statistic's τ as draws × Var(mean)/Var(draw), pooled over entries and datasets.

    It comes from the spread between chains, so it is at most `draws`, and holds only well below.
    """
    between = summary.mean[name].var(axis=1, ddof=1).mean()
    total = between + summary.scatter[name].mean() / draws
    return float(draws * between / total) if np.isfinite(total) and total > 0 else 1.0


def slowest_time(trial: Replicas) -> float:
    """Give the largest τ of the statistics. A scalar's τ is so noisy that the largest of several
    would mostly measure luck, so each is first lowered by about its standard error."""
    summary, draws = trial.summary, trial.schedule.draws

    def lowered(name: str) -> float:
        datasets, chains, *shape = summary.mean[name].shape
        freedom = datasets * (chains - 1) * math.prod(shape)
        tau = autocorrelation_time(summary, name, draws)
        return tau / (1 + math.sqrt(2 / freedom) * (1 - tau / draws))

    names = summary.mean.keys() & {"monitor", "tangents", "loss", "norm", "observables"}
    return coarse(max(map(lowered, names)))


def coarse(tau: float) -> float:
    """Round up, so that neighbouring stages share batches and no rounding error reaches a plan."""
    return round(2 ** (math.ceil(6 * math.log2(max(tau, 1))) / 6), 2)


def warmup_for(tau: float) -> int:
    """Four autocorrelation times leave a correlation below e⁻⁸."""
    return math.ceil(4 * tau)


def drifts(trial: Replicas) -> bool:
    """The first probe is the training loss, and the last is the error where that is known. A false
    alarm only lengthens the warm-up, so the test's level is 5%."""
    changes = (drift(trial.summary.trace[..., probe]) for probe in (0, -1))
    return any(ChainMean.of(each).exceeds(0, 0.05) for each in changes)
