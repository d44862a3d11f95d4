"""Where the surrogate estimator needs chains and teachers.

Every dataset has chains at both ends of the path, once with all n samples and once with a random
number k < n of them, for the chain rule. A few *extended* datasets also have chains at the nodes
and at the points of the learning curve.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from bnn_equiv.problems.cases import Stage

CURVE = 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1
"""The points of the learning curve, as fractions of n."""


@dataclass(frozen=True, kw_only=True)
class PartialStage(Stage):
    """A station at which the student sees the first k samples, with k uniform over `shown`."""

    shown: range
    sequential: bool
    """Whether it measures a term of the chain rule, and not an error."""

    def samples(self, uniforms: np.ndarray) -> np.ndarray:
        return self.shown.start + (len(self.shown) * (1 - uniforms)).astype(np.int32)


def extended(indices: np.ndarray) -> np.ndarray:
    return (indices < 8) | (indices % 32 == 0)


def curve_sizes(n: int) -> tuple[int, ...]:
    return tuple(sorted({math.ceil(share * n) for share in CURVE}))


def chain_rule(station: Stage, n: int) -> PartialStage:
    return _partial(station, "chain_rule", 1, range(n), sequential=True)


def strata(station: Stage, n: int) -> list[PartialStage]:
    """Cut the chain rule's range of k at the points of the learning curve."""
    ranges = enumerate(pairwise((0, *curve_sizes(n))))
    return [
        _partial(station, f"to{b}", 10 + k, range(a, b), sequential=True) for k, (a, b) in ranges
    ]


def curve(station: Stage, n: int) -> list[PartialStage]:
    """Give the points of the learning curve below n."""
    sizes = enumerate(curve_sizes(n)[:-1])
    return [_partial(station, f"n{m}", 20 + k, range(m, m + 1), sequential=False) for k, m in sizes]


def _partial(
    station: Stage, suffix: str, number: int, shown: range, *, sequential: bool
) -> PartialStage:
    own = replace(station, name=f"{station.name}_{suffix}", stream=station.stream + 10_000 * number)
    return PartialStage(**vars(own), shown=shown, sequential=sequential)
