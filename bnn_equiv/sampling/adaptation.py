"""These rules find the steps that a trajectory needs, and a chain's autocorrelation time."""

import math
from collections.abc import Generator, Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.sampling.schedule import Schedule, Temperatures
from bnn_equiv.sampling.summary import ChainSummary

LOWEST_ACCEPTANCE = 0.6
"""Every trial dataset must reach this fraction of the acceptance that the kernel aims for."""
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
    """It is False if the pilot's chains were too short to measure the autocorrelation time."""
    temperatures: Temperatures | None = None
    """Annealing follows this schedule. For chains from the prior it replaces the burn-in."""
    tempered: Temperatures | None = None
    """Tempered transitions follow this temperature schedule, if they are in use."""
    arrival: Temperatures | None = None
    """If `temperatures` is very dear, chains from the prior follow this coarser schedule."""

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


def accepts_enough(summary: ChainSummary, transitions: int, aim: float) -> bool:
    """Say whether trial chains moved well on average, and on their hardest datasets too."""
    by_dataset = summary.acceptance.mean(axis=1) / transitions
    return bool(
        by_dataset.mean() >= aim
        and by_dataset.min() >= LOWEST_ACCEPTANCE * aim
        and summary.divergences.mean() <= 0.002 * transitions
    )


def search_refinement(first: int = 1) -> Generator[int, bool, int]:
    """Yield how many steps to cut a trajectory into, and be told whether that was enough.

    It doubles, bisects to within a fifth, and returns the least that was enough, or MAX_STEPS.
    """
    too_few, enough = 0, first
    while not (yield enough):
        if enough == MAX_STEPS:
            return MAX_STEPS
        too_few, enough = enough, 2 * enough
    while enough - too_few > max(1, enough / 5):
        middle = (too_few + enough) // 2
        if (yield middle):
            enough = middle
        else:
            too_few = middle
    return enough


def search_upward(first: int) -> Generator[int, bool, int]:
    """Like `search_refinement`, from a `first` that is probably just enough. It rises by a quarter,
    and faster after each failure."""
    cuts, growth = first, 1.25
    while not (yield cuts) and cuts < MAX_STEPS:
        cuts, growth = min(math.ceil(growth * cuts), MAX_STEPS), min(1.15 * growth, 2)
    return cuts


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
