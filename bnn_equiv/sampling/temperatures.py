"""A temperature schedule lists powers of the likelihood, from the prior to the posterior.

It has segments that end at the powers ..., ¼, ½, 1. The first starts at 0. Each has its own number
of evenly spaced temperatures, stored as `rungs`, and its own step size.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bnn_equiv.config.options import MAX_STEPS

MOST_SEGMENTS = 48
FEW_TEMPERATURES = 6
"""With fewer temperatures in a segment, the log weight has heavy tails."""


@dataclass(frozen=True)
class Temperatures:
    rungs: tuple[int, ...]
    steps: tuple[int, ...]
    """In each segment, a trajectory is cut into this many steps."""
    length: float
    """This is the length of a trajectory."""
    most_steps: int = MAX_STEPS
    """A trajectory is cut short after this many steps."""

    @classmethod
    def first(cls, spread: float | np.ndarray, length: float) -> "Temperatures":
        """Make a first schedule from `spread`, the standard deviation of ℓ under the prior. Below
        the power 1/spread the likelihood hardly matters, so one segment is enough there."""
        count = int(min(math.ceil(math.log2(max(float(spread), 1))) + 1, MOST_SEGMENTS))
        return cls((FEW_TEMPERATURES,) * count, (1,) * count, length)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Temperatures":
        return cls(tuple(data["rungs"]), tuple(data["steps"]), data["length"], data["most_steps"])

    @property
    def cost(self) -> int:
        """Count the steps of one pass."""
        return int(np.dot(self.rungs, np.minimum(self.steps, self.most_steps)))

    def powers(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the power and the segment of each temperature."""
        ends = np.append(0, 0.5 ** np.arange(len(self.rungs))[::-1])
        spaced = [
            np.linspace(ends[k], ends[k + 1], count + 1)[1:] for k, count in enumerate(self.rungs)
        ]
        return np.concatenate(spaced), np.repeat(np.arange(len(self.rungs)), self.rungs)

    def with_total(self, total: float, shares: np.ndarray | None = None) -> "Temperatures":
        """Share about `total` temperatures among the segments, in these proportions or its own."""
        shares = np.array(self.rungs) if shares is None else shares
        rungs = np.maximum(np.round(total * shares / shares.sum()), 1)
        return replace(self, rungs=tuple(map(int, rungs)))

    def scaled(self, factor: float) -> "Temperatures":
        rungs = np.maximum(np.round(factor * np.array(self.rungs)), FEW_TEMPERATURES)
        return replace(self, rungs=tuple(map(int, rungs)))

    def finer(self, acceptance: np.ndarray, aim: float) -> "Temperatures":
        """Add steps in the segments that accepted too little, and in all colder ones."""
        growth = np.select([acceptance < aim / 4, acceptance < aim - 0.2], [3, 1.6], 1.25)
        steps = np.where(acceptance < aim - 0.05, np.ceil(growth * self.steps), self.steps)
        steps = np.minimum(np.maximum.accumulate(steps), MAX_STEPS)
        return replace(self, steps=tuple(map(int, steps)))

    def respaced(self, variances: np.ndarray, aim: float) -> "Temperatures":
        """Give the cheapest schedule whose log weight has the variance `aim`. `variances` holds
        each segment's part of the present variance, which falls as 1/(its temperatures)."""
        roughness = np.maximum(variances * self.rungs, 1e-6)
        shares = np.sqrt(roughness / self.steps)
        return self.with_total(shares.sum() * (shares @ self.steps) / aim, shares)
