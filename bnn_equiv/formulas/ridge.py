"""The limit of a student who differs from its teacher, with the identity readout.

A GLM's posterior mean is ridge regression with the penalty (Δ + ε)/ρ². Its q̂ is the one that it
would have if it were right, and it shrinks a direction of the eigenvalue c by x/(1 + x), x = q̂c.
A teacher with the slope ρ*, and the variance σ² besides, then gives it the error

    E = (σ² + ρ*² mean c/(1 + x)²) / (1 − mean x²/(1 + x)² / α).

A network also learns the mean square Q of its last layer, which multiplies ρ² and ε (Li and
Sompolinsky 2021; Ariosto et al. 2022). Q stays at 1 only if the student is right. It minimises

    (p/d)(Q − ln Q) + α (ln det K + yᵀK⁻¹y)/n,   where K = Q(ρ²XXᵀ + εI) + ΔI.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bnn_equiv.formulas.fixed_points import BranchValues, distance, rising_root, root, supported
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.replica import Replica, knowledge
from bnn_equiv.numerics.quadrature import Unresolved, legendre_rule, with_normal_weights

LOG_NORMS = np.arange(-40.0, 40.5, 0.5)
"""The search for ln Q visits these."""
_SIZES_OF_B = np.array([0, 0.125, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 5.5, 7.5])


class Fit(NamedTuple):
    """A student's fit to labels whose other variance is σ². Each array has two entries: the part
    that is due to the teacher's slope, and the factor of σ²."""

    error: np.ndarray
    action: np.ndarray
    """(ln det K + yᵀK⁻¹y)/n."""
    slope: np.ndarray
    """The action's derivative in ln Q."""


def fit(student: GLMLaw, rho: float, alpha: float, Q: float = 1.0) -> Fit:
    """`rho` is the teacher's."""
    glm = student._replace(rho=student.rho * math.sqrt(Q), epsilon=student.epsilon * Q)
    if not (floor := glm.epsilon + glm.noise):
        raise Unresolved("a linear student needs some noise, such as 1e-12")

    def excess(u: float) -> float:
        return u - math.log(gain / (knowledge(glm, math.exp(u)).lacking + glm.noise))

    gain, (c, shares) = alpha * glm.rho**2, (glm.spectrum.values, glm.spectrum.weights)
    q_hat = gain and math.exp(rising_root(excess, math.log(gain / floor), limit=700))
    _, _, lacking, cost = knowledge(glm, q_hat)
    total, left = lacking + glm.noise, 1 / (1 + q_hat * c)
    unlearnt = float(shares @ (c * left**2))
    # At the fixed point this is E's denominator, and it has no cancellation near α = 1.
    error = np.array([rho**2 * unlearnt, 1]) * total / (floor + glm.rho**2 * unlearnt)
    quadratic = np.array([rho**2 * float(shares @ (c * left)), 1]) / total
    log_det = math.log(total) + 2 * (cost and cost / alpha)
    slope = np.array([lacking / total, 0]) - quadratic + glm.noise * error / total**2
    return Fit(error, quadratic + np.array([log_det, 0]), slope)


class Ridge:
    """The formula for one pair of GLMs with no known offset. The student's noise includes its
    temperature. A `width_ratio` p/d adds the network's values, and `inf` fixes its last layer."""

    def __init__(self, student: GLMLaw, teacher: GLMLaw, width_ratio: float | None) -> None:
        self._student, self._teacher, self._gamma = student, teacher, width_ratio
        self._bayes = Replica(teacher)

    def solve(self, alpha: float) -> dict[str, float]:
        at = cache(lambda u: fit(self._student, self._teacher.rho, alpha, math.exp(u)))

        def values(order: int) -> BranchValues:
            variances, chances = self._variances(order)
            found = {"error": at(0.0).error @ [1, chances @ variances]}
            if self._gamma:
                us = [self._log_norm(at, alpha, variance) for variance in variances]
                errors = [at(u).error @ [1, x] for u, x in zip(us, variances, strict=True)]
                found |= {"network_error": chances @ errors, "network_Q": chances @ np.exp(us)}
            return found

        bayes = self._bayes.solve(alpha)["error"]
        coarse, fine = (
            x | {k.replace("error", "excess_error"): x[k] - bayes for k in x if "error" in k}
            for x in map(values, (6, 8))
        )
        if distance(coarse, fine) > 1e-6:  # Q changes abruptly with b.
            coarse, fine = ({k: x[k] for k in ("error", "excess_error")} for x in (coarse, fine))
        return supported(coarse, fine, 1e-10) | {"accuracy": distance(coarse, fine)}

    def _variances(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a rule for σ². An offset that the student cannot learn is a part of it."""
        teacher = self._teacher
        if self._student.intercept or not teacher.intercept:
            return np.array([teacher.epsilon + teacher.noise]), np.ones(1)
        b, chances = with_normal_weights(legendre_rule(_SIZES_OF_B, order))
        return teacher.epsilon + teacher.noise + (teacher.intercept * b) ** 2, chances

    def _log_norm(self, at: Callable[[float], Fit], alpha: float, variance: float) -> float:
        """Return ln Q at the lowest of the minima."""
        if (gamma := self._gamma or math.inf) == math.inf:
            return 0.0

        def action(u: float) -> float:
            return gamma * (math.exp(u) - u) + alpha * at(u).action @ [1, variance]

        def slope(u: float) -> float:
            return gamma * math.expm1(u) + alpha * at(u).slope @ [1, variance]

        if not slope(LOG_NORMS[0]) < 0 < slope(LOG_NORMS[-1]):
            raise Unresolved("the norm of the last layer is beyond the range that is searched")
        cells = (x for x in pairwise(LOG_NORMS) if slope(x[0]) < 0 <= slope(x[1]))
        return min((root(slope, *cell, 1e-12) for cell in cells), key=action)
