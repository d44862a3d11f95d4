"""Counts of operations and bytes stand in for a clock, which would make plans irreproducible.
They also say when padding a dataset is cheaper than compiling for its size."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from bnn_equiv.sampling.schedule import Schedule

OVERHEAD = 3e4
"""Any step has this fixed cost, in operations."""
MOST_WASTE = 4.0
"""Padding may cost this many seconds of one core, which is about half of a compilation."""
SMALLEST = 64
MASK_COST = 0.05
"""A mask slows a step by about this share, even if it hides nothing."""


@dataclass(frozen=True)
class Costs:
    d: int
    widths: tuple[int, ...]
    n: int
    test_points: int
    chains: int
    form: str
    """The posterior's form is joint, collapsed or preconditioned."""
    teacher_widths: tuple[int, ...] = ()
    """These are given only if the teacher is a model of its own."""
    conditions: bool = False
    """If true, each draw is conditioned on its hidden layers, whatever the posterior's form."""
    extra_entries: int = 0
    """An estimator holds this many numbers for each case."""
    block: int | None = None
    """If given, a step takes at most this many rows at once."""
    gradients: float = 1
    """A step takes about as long as this many gradients, apart from the fixed cost."""

    @property
    def p(self) -> int:
        return self.widths[-1]

    @property
    def _hidden(self) -> tuple[int, int]:
        """Count the hidden layers' weights and units."""
        return _weights(self.d, self.widths), sum(self.widths)

    @property
    def step(self) -> float:
        """Count the operations for one step of all chains of a case."""
        return self.gradient + (self.gradients - 1) * (self.gradient - self.chains * OVERHEAD)

    @property
    def gradient(self) -> float:
        """Count those for one gradient. They say how large the arrays of a step are."""
        (weights, units), n = self._hidden, self.n
        plain = OVERHEAD + 4 * n * weights + 20 * (n * units + weights)
        return self.chains * (plain + (self.form != "joint") * self._conditioning)

    @property
    def draw(self) -> float:
        """Count the operations for the statistics of one draw of all chains, and its momenta."""
        weights, units = self._hidden
        forward = 2 * (self.n + self.test_points) * (weights + 10 * units) + 200 * weights
        conditions = self.form != "joint" or self.conditions
        forward *= 3  # The control variates triple the work.
        return self.chains * (3 * OVERHEAD + forward + conditions * self._conditioning)

    @property
    def natural_batch(self) -> int:
        """Count the cases in one call on a CPU, which are few enough to stay in a core's cache."""
        return max(1, int(min(1e7 / self.gradient, 32)))

    @property
    def rate(self) -> float:
        """Give the operations a second of a typical core, which is faster on larger products."""
        return 1e10 * min(max(self.gradient / 1e6, 1) ** 0.25, 5)

    def chains_of(self, schedule: Schedule) -> float:
        """Count the operations for all chains of a case, from start to end."""
        return schedule.all_steps * self.step + schedule.draws * self.draw

    @property
    def _conditioning(self) -> float:
        n, p = self.n, self.p
        small, large = (n, p) if self.form == "preconditioned" else sorted((n, p))
        return 4 * large * small**2 + 4 * small**3 + (n > p) * 2 * n * p * min(n, 2 * self.d)

    def case_bytes(self, copies: int, itemsize: int) -> int:
        """Give a generous bound on the memory of one case, by which a problem is refused before
        anything is compiled. The executor then checks the compiler's own count."""
        d, p, n, rows = self.d, self.p, self.n, self.n + self.test_points
        weights, units = self._hidden
        held = min(n, self.block or n)
        chain = copies * (weights + p + d + n) + 8 * (held + self.test_points) * units + 60 * rows
        shared = 8 * (rows * d + weights) + 4 * min(d, 4 * min(n, p)) ** 2
        shared += 4 * (_weights(d, self.teacher_widths) + rows * sum(self.teacher_widths))
        if self.form == "preconditioned":
            chain += 8 * n**2
            shared += 6 * n**2 + 200 * n
        if self.form == "collapsed" or self.conditions:
            chain += 6 * min(n, p) ** 2
            shared += 6 * held * min(n, max(p, 2 * d))
        return itemsize * (self.chains * chain + shared + self.extra_entries)


def _weights(d: int, widths: tuple[int, ...]) -> int:
    return sum(a * b for a, b in pairwise((d, *widths)))


class Effort(NamedTuple):
    """What a run will probably take: so many steps of one case, in so many seconds at most."""

    steps: float
    seconds: float


def bucket(costs: Costs, effort: Effort, speed: float = 1) -> int | None:
    """Give the roundest size to which padding is cheaper than compiling, if there is one. The
    sizes are the powers of 8, 4 and 2, and then the quarters between those.

    Runs that differ in n alone share their programs, if their datasets are padded to one size. The
    padding is masked and draws no random number that a sample would have had. So it changes a run's
    time, and its records by rounding alone.
    """
    n = costs.n

    def power_of(base: int) -> int:
        return next(base**k for k in range(64) if base**k >= n)

    def seconds(size: int) -> float:
        padded = replace(costs, n=size)
        return padded.step / padded.rate / speed

    quarter = max(power_of(2) // 8, 1)
    sizes = max(power_of(8), SMALLEST), power_of(4), power_of(2), quarter * math.ceil(n / quarter)
    for size in sizes:
        slower = (1 + MASK_COST) * seconds(size)
        if (1 - seconds(n) / slower) * min(effort.steps * slower, effort.seconds) <= MOST_WASTE:
            return size
    return None
