"""How far the specialised equations err, judged on the nearest teacher for which we can tell.

Let the degrees from 3 on be mere noise. The labels then do not change when the units are rotated
into each other, so no unit can be learnt, and the universal branch is the truth. Yet the equations
still offer a solution with Q(v) = 1 − γ/(v²b), whose error is too small. The same term in b acts on
every activation that has a quadratic part.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bnn_equiv.formulas.extensive.denoising import Denoising, last_layer_law
from bnn_equiv.formulas.fixed_points import root

TAUS = np.geomspace(1e3, 1e-5, 25)


class Solution(NamedTuple):
    snr: float
    tau: float
    overlap: float
    """E v²Q."""
    entropy: float
    """E[Q + ln(1 − Q)]."""


def solutions(matrix: Denoising, curvature: float, noise: float, alpha: float) -> list[Solution]:
    """Give a quadratic teacher's true solution, and then its false one if that exists.
    `curvature` is μ₂²."""
    v, chances = last_layer_law(matrix.last_layer, fineness=8)

    def snr(tau: float) -> float:
        def excess(log_snr: float) -> float:
            error = curvature * matrix.mmse(tau + curvature * math.exp(log_snr)) / 2
            return log_snr + math.log((noise + error) / alpha)

        low, high = (math.log(alpha / each) for each in (noise + curvature, noise / 2))
        return math.exp(root(excess, low, high, 1e-8))

    def overlaps(tau: float) -> np.ndarray:
        return (1 - matrix.gamma / (v**2 * matrix.gain(tau, curvature * snr(tau)))).clip(0)

    def growth(tau: float) -> float:
        return float(chances @ (v * overlaps(tau)) ** 2) - (1 - matrix.mmse(tau))

    true = Solution(snr(0), 0.0, 0.0, 0.0)
    for above, tau in pairwise(TAUS):
        if growth(tau) > 0:
            Q = overlaps(tau := root(growth, tau, above, 1e-6 * tau))
            return [
                true,
                Solution(snr(tau), tau, chances @ (v**2 * Q), chances @ (Q + np.log1p(-Q))),
            ]
    return [true]
