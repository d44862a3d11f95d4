"""Runs that differ in n alone share their programs, if their datasets are padded to one size.

The padding is masked and draws no random number that a sample would have had. So it changes a
run's time, and its records by rounding alone.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from bnn_equiv.execution.costs import Costs

MOST_WASTE = 4.0
"""Padding may cost this many seconds of one core, which is about half of a compilation."""
SMALLEST = 64
MASK_COST = 0.05
"""A mask slows a step by about this share, even if it hides nothing."""


class Effort(NamedTuple):
    """What a run will probably take: so many steps of one case, in so many seconds at most."""

    steps: float
    seconds: float


def bucket(costs: Costs, effort: Effort, speed: float = 1) -> int | None:
    """Give the roundest size to which padding is cheaper than compiling, if there is one. The
    sizes are the powers of 8, 4 and 2, and then the quarters between those."""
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
