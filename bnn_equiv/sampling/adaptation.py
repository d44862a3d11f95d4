"""The settings of one stage's chains, which the pilot adapts and a plan stores."""

import math
from collections.abc import Container
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.sampling.schedule import Schedule, Temperatures

MIN_DRAWS = 4
"""Fewer draws give no R-hat."""
LEAST_ACCEPTANCE = 0.25
"""The checks count a dataset that accepts less against the run."""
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
        stored = (data.get(_STORED.get(each.name, each.name)) for each in fields(cls))
        values: list[Any] = [
            Temperatures.from_dict(x) if isinstance(x, dict) else x for x in stored
        ]
        return cls(*values)


def memory(tau: float, warmup: int, draws: int) -> float:
    """Give the correlation between a chain's start and its mean, if it decays geometrically."""
    decay = max(tau - 1, 0) / (tau + 1)
    return decay ** (warmup + 1) * (1 - decay**draws) / ((1 - decay) * draws)
