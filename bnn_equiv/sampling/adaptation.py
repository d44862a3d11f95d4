"""The settings of one stage's chains, and the mathematics by which the pilot adapts them."""

import math
from collections.abc import Container, Iterable
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.sampling.schedule import Schedule, Temperatures
from bnn_equiv.sampling.summary import ChainSummary, Replicas

MIN_DRAWS = 4
"""Fewer draws give no R-hat."""
LEAST_ACCEPTANCE = 0.25
"""The checks count a dataset that accepts less against the run."""
NEAR = 0.15
"""A step whose `shortfall` is below this has come near the aim."""
_STORED = {"annealed_burn_in": "approach", "temperatures": "ladder", "tempered": "excursion"}
"""These fields of a Tuning are stored under other names."""


@dataclass(frozen=True)
class Tuning:
    """A tuning says how the chains of one stage run."""

    step_size: float
    leapfrog_steps: int
    warmup: int
    draws: int
    annealed_burn_in: int
    """A chain from the prior takes this many extra transitions."""
    autocorrelation_time: float
    resolved: bool
    """It is False if no trial has measured the autocorrelation time of such chains."""
    temperatures: Temperatures | None = None
    """Annealing follows this schedule. For chains from the prior it replaces the burn-in."""
    tempered: Temperatures | None = None
    """Tempered transitions follow this temperature schedule, if they are in use."""
    arrival: Temperatures | None = None
    """If `temperatures` is very expensive, chains from the prior follow this coarser schedule."""

    def schedule(self, *, from_prior: bool = False) -> Schedule:
        schedule = Schedule(self.leapfrog_steps, self.warmup, self.draws, tempered=self.tempered)
        if not from_prior:
            return schedule
        return schedule._replace(
            forward=self.arrival or self.temperatures,
            annealed_burn_in=0 if self.temperatures else self.annealed_burn_in,
        )

    def plain_schedule(self, *, from_prior: bool) -> Schedule:
        """Give the warm-up and the draws, with no annealing before them and no tempering."""
        return Schedule(self.leapfrog_steps, self.warmup, self.draws, quench=from_prior)

    def refined(self, factor: float, fixed_steps: int | None) -> "Tuning":
        """Shorten the step by this factor, and keep a trajectory's length unless it is fixed."""
        steps = fixed_steps or min(math.ceil(factor * self.leapfrog_steps), MAX_STEPS)
        return replace(self, step_size=self.step_size / factor, leapfrog_steps=steps)

    def shortened(self, factor: float, fixed: Container[str]) -> "Tuning":
        """Cut the work by about this factor, apart from the options that are `fixed`. A chain keeps
        the few draws that its checks need. Past that its transitions are cut too, and τ no longer
        holds for them. Nor is annealing trusted after a cut: its bias can hide from the checks."""

        def thinned(temperatures: Temperatures | None, share: float) -> Temperatures | None:
            if temperatures is None or "rungs" in fixed or share >= 1:
                return temperatures
            return temperatures.with_total(share * sum(temperatures.rungs))

        wanted = factor * self.draws
        draws = self.draws if "draws" in fixed else max(int(wanted), min(MIN_DRAWS, self.draws))
        rest = 1 if "draws" in fixed else min(2 * wanted / draws, 1)
        steps = self.leapfrog_steps
        return replace(
            self,
            leapfrog_steps=steps if "leapfrog_steps" in fixed else math.ceil(rest * steps),
            warmup=self.warmup if "warmup" in fixed else round(factor * self.warmup),
            draws=draws,
            annealed_burn_in=math.ceil(factor * self.annealed_burn_in),
            resolved=self.resolved and rest == 1 and self.temperatures is None,
            temperatures=thinned(self.temperatures, factor),
            tempered=thinned(self.tempered, rest),
        )

    def to_dict(self) -> dict[str, Any]:
        stored = {_STORED.get(name, name): value for name, value in asdict(self).items()}
        return {name: value for name, value in stored.items() if value or name != "arrival"}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Tuning":
        stored = {each.name: data.get(_STORED.get(each.name, each.name)) for each in fields(cls)}
        values: dict[str, Any] = {
            name: Temperatures.from_dict(value) if isinstance(value, dict) else value
            for name, value in stored.items()
        }
        return cls(**values)


def shortfall(trial: Replicas, aim: float) -> float:
    """Say how far the hardest datasets of a trial are from accepting enough. Their low quantile
    may lie below the kernel's `aim` for the mean, by about its noise in a short trial, but must
    stay clear of LEAST_ACCEPTANCE. A divergence shows a region that the step cannot enter, and
    counts as five rejections."""
    summary = trial.summary
    rates = (summary.acceptance - 4 * summary.divergences).mean(axis=1) / trial.schedule.rounds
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
        self._shortfall, self._logs = 0.0, list[float]()
        self._stable: list[float] = []

    @property
    def bracketed(self) -> bool:
        """Whether any trial has had enough steps."""
        return bool(self._logs)

    def update(self, shortfall: float) -> None:
        self.trials, before = self.trials + 1, self._mean
        if shortfall < NEAR:
            self._stable.append(self.steps)
        if self.bracketed:
            self._shortfall += shortfall
            self._logs.append(self._logs[0] + 0.7 * self._shortfall / math.sqrt(len(self._logs)))
            self.steps = min(max(math.exp(self._logs[-1]), 1), MAX_STEPS)
            self.settled = (
                abs(self._mean - before) < max(0.05 * before, 0.3) or self._logs[4:] != []
            )
        elif shortfall > 0:
            self.steps, self.settled = min(2 * self.steps, MAX_STEPS), self.steps == MAX_STEPS
        else:  # After a doubling, the answer lies between the last two.
            self.steps, self.settled = (
                self.steps / (2**0.5 if self.trials > 1 else 1),
                self.steps < 2,
            )
            self._logs = [math.log(self.steps)]

    def final(self) -> float:
        return max(self._mean, min(self._stable, default=1))

    @property
    def _mean(self) -> float:
        return math.exp(np.mean(self._logs[1:])) if self._logs[1:] else self.steps


def autocorrelation_time(summary: ChainSummary, name: str, draws: int) -> float:
    """Estimate a statistic's τ as draws × Var(mean)/Var(draw), pooled over entries and datasets.

    It comes from the spread between chains, so it is at most `draws`, and holds only well below.
    """
    between = summary.mean[name].var(axis=1, ddof=1).mean()
    within = summary.scatter[name].mean() / draws
    total = between + within
    return float(draws * between / total) if np.isfinite(total) and total > 0 else 1.0


def slowest(summary: ChainSummary, names: Iterable[str], draws: int) -> float:
    """Give the largest τ of these statistics. A scalar's τ is so noisy that the largest of several
    would mostly measure luck, so each is first lowered by about its standard error."""

    def lowered(name: str) -> float:
        datasets, chains, *shape = summary.mean[name].shape
        freedom = datasets * (chains - 1) * math.prod(shape)
        tau = autocorrelation_time(summary, name, draws)
        return tau / (1 + math.sqrt(2 / freedom) * (1 - tau / draws))

    return max(map(lowered, names))


def memory(tau: float, warmup: int, draws: int) -> float:
    """Give the correlation between a chain's start and its mean, if it decays geometrically."""
    decay = max(tau - 1, 0) / (tau + 1)
    return decay ** (warmup + 1) * (1 - decay**draws) / ((1 - decay) * draws)


def warmup_for(tau: float) -> int:
    """Four autocorrelation times leave a correlation below e⁻⁸."""
    return math.ceil(4 * tau)
