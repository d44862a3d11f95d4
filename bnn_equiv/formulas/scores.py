"""How the channel scores a student who is slightly wrong about its own knowledge.

A pre-output s and the student's estimate ω of it are jointly Gaussian, with Var s = m,
Cov(s, ω) = b and Var ω = k. The student believes that it lacks the variance V, and so gives a
label the law Z(y, ω) = E P_out(y | ω + √V Z′). The means of s and ω exceed the GLM's offset by h
and ĥ. A score is Ψ(m, b, k, V, h, ĥ) = E L(y, ω, V), where L is ln Z, the squared error of Z's
mean, or the chance of a wrong sign.

The gaps need the first and second derivatives of each score where the student is right, which is
at b = k, V = m − k and h = ĥ = 0.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from bnn_equiv.formulas.law import GLMLaw, Pairs, Threshold, in_mean, normal_density, sign_noises
from bnn_equiv.formulas.replica import law_of
from bnn_equiv.formulas.tabulated import AdditiveLaw, Tabulated
from bnn_equiv.model.channels import IDENTITY, SIGN, Additive, Probit
from bnn_equiv.numerics.quadrature import hermite_rule

_PRICE = (0.5, (2, 0, 0)), (1.0, (1, 1, 0)), (0.5, (0, 2, 0)), (1.0, (0, 0, 1))
_MEANS = (1.0, (1, 0, 0)), (1.0, (0, 1, 0))
"""By Price's theorem, a derivative in m, b, k, V, h or ĥ is a factor times derivatives under the
expectation. Each entry has that factor, and the numbers of derivatives in s, ω and V."""

Partials = dict[tuple[int, int], np.ndarray]
"""The entry (i, j) is a function's derivative, i times in ω and j times in V, for i + 2j ≤ 4."""


class Score(NamedTuple):
    """These are derivatives in (m, b, k, V, h, ĥ)."""

    gradient: np.ndarray
    hessian: np.ndarray

    def plus(self, factor: complex, other: "Score") -> "Score":
        return Score(self.gradient + factor * other.gradient, self.hessian + factor * other.hessian)

    def along(self, velocity: np.ndarray, acceleration: np.ndarray) -> complex:
        """Give the second derivative along a curve."""
        return velocity @ self.hessian @ velocity + self.gradient @ acceleration

    @property
    def third(self) -> np.ndarray:
        """Entry i is the mean of L's third derivative, taken i times in ω and otherwise in s."""
        H = self.hessian
        return np.array([2 * H[0, 4], H[1, 4], 2 * H[2, 4], 2 * H[2, 5]])

    @property
    def fourth(self) -> np.ndarray:
        """The same for its fourth derivative."""
        H = self.hessian
        return np.array([4 * H[0, 0], 2 * H[0, 1], H[1, 1], 2 * H[1, 2], 4 * H[2, 2]])


Scorer = Callable[[float], dict[str, Score]]
"""It gives the scores at an overlap q, each under the name of the quantity that it measures."""


def scorer(glm: GLMLaw, order: int) -> Scorer:
    pairs: Callable[[float, float, int], Pairs] = partial(_linear_pairs, glm)
    if glm.channel != IDENTITY or glm.flip:  # The other closed forms lack the higher derivatives.
        law = law_of(glm, order)
        pairs = (law if isinstance(law, Threshold | Tabulated) else AdditiveLaw(glm, order)).pairs

    # With additive noise, E ln P_out(y | s) is the same for any law of s.
    constant = isinstance(glm.channel, Additive) and not (glm.flip and glm.noise)
    own = {} if constant else {"log_likelihood": _log_likelihood(glm, order)}

    @lru_cache(maxsize=4)
    def scores(q: float) -> dict[str, Score]:
        known, lacking = glm.rho**2 * q, glm.rho**2 * (1 - q) + glm.epsilon
        row, weights, y, dy, Z = pairs(known, lacking, 4)
        # The derivatives in ω of y − ŷ.
        residuals = -np.array([np.bincount(row, y * each)[row] for each in Z])
        residuals[0] += y
        found = own | {
            "free_entropy": _score(weights * Z, _logarithm(Z / dy)),
            "error": _score(weights * Z, _square(residuals)),
        }
        if glm.channel in (SIGN, Probit()) and (known > 0 or glm.offset):
            found["misclassification"] = _wrong_signs(glm, known or 1e-30, lacking)
        return found

    return scores


def _by_price(mean: Callable[[int, int, int], float]) -> Score:
    """`mean` gives the means of L's derivatives, by their numbers in s, ω and V."""
    each = *_PRICE, *_MEANS
    hessian = [[f * g * mean(*np.add(u, v)) for f, u in each] for g, v in each]
    return Score(np.array([f * mean(*u) for f, u in each]), np.array(hessian))


def _score(weights: np.ndarray, L: Partials) -> Score:
    """Given ω, a derivative in s moves onto the Gaussian inside Z, so each has a row of weights."""
    return _by_price(cache(lambda in_s, in_omega, in_V: weights[in_s] @ L[in_omega, in_V]))


def _logarithm(Z: np.ndarray) -> Partials:
    """Differentiate ln Z. Z obeys the heat equation, ∂Z/∂V = ½ ∂²Z/∂ω²."""
    _, first, second, third, fourth = Z / Z[0]
    curvature = second - (square := first**2)
    skew = third - first * (3 * curvature + square)
    excess = fourth - 4 * first * skew - 3 * curvature**2 - square * (6 * curvature + square)
    return {
        **{(i, 0): x for i, x in enumerate([np.log(Z[0]), first, curvature, skew, excess])},
        (0, 1): second / 2,
        (1, 1): skew / 2 + first * curvature,
        (2, 1): excess / 2 + curvature**2 + first * skew,
        (0, 2): (fourth - second**2) / 4,
    }


def _square(r: np.ndarray) -> Partials:
    """Differentiate (y − ŷ)² by Leibniz's rule. ŷ obeys the heat equation too."""

    def derivative(i: int, j: int) -> np.ndarray:
        terms = [
            math.comb(i, a) * math.comb(j, b) * r[a + 2 * b] * r[i - a + 2 * (j - b)]
            for a, b in product(range(i + 1), range(j + 1))
        ]
        return sum(terms[1:], terms[0]) / 2**j

    return {(i, j): derivative(i, j) for j in range(3) for i in range(5 - 2 * j)}


def _wrong_signs(glm: GLMLaw, known: float, lacking: float) -> Score:
    """The guess is the sign of ω, so Ψ = ½ − faithful × C/2, where C is the mean product of that
    sign with the sign of what is thresholded. D[i, j] is its derivative i times in h and j in ĥ."""
    (before, faithful), c = sign_noises(glm), glm.offset
    unknown, D = lacking + before, np.zeros((5, 5))
    total = known + unknown

    def density(x: float, variance: float) -> list[np.ndarray]:
        at, sd = np.array(x), math.sqrt(variance)
        return in_mean(normal_density(at, variance), -at / sd, sd, 4)

    # One derivative in each mean gives four times the density at the two thresholds.
    own, rest = density(c, known), density(0, unknown)
    for i, j in product(range(3), repeat=2):
        terms = (math.comb(j, a) * (-1) ** a * own[j - a] * rest[i + a] for a in range(j + 1))
        D[i + 1, j + 1] = 4 * sum(terms)
    D[1, 0] = 2 * density(c, total)[0] * math.erf(c * math.sqrt(unknown / (2 * known * total)))
    for i in range(1, 4):  # Stein's lemma gives the others.
        D[i + 1, 0] = -(c * D[i, 0] + (i - 1) * D[i - 1, 0] + known * D[i, 1]) / total
        D[0, i + 1] = -(c * D[0, i] + (i - 1) * D[0, i - 1]) / known - D[1, i]
    return _by_price(lambda i, j, in_V: 0.0 if in_V else -faithful / 2 * D[i, j])


def _log_likelihood(glm: GLMLaw, order: int) -> Score:
    """E ln P_out(y | s), which links f to the mutual information, depends on s alone. A polynomial
    through its values at seven offsets gives the derivatives."""
    shifts = 0.08 * math.sqrt(glm.signal) * np.arange(-3, 4)
    values = [-law_of(glm.given(glm.offset + x), order).noise_entropy() for x in shifts]
    curve = Polynomial.fit(shifts, values, 6)
    return _by_price(lambda i, j, in_V: 0.0 if j or in_V else curve.deriv(i)(0))


def _linear_pairs(glm: GLMLaw, known: float, lacking: float, degree: int) -> Pairs:
    """Every integrand is a polynomial, and none depends on ω."""
    (z, weights), sd = hermite_rule(5), math.sqrt(lacking + glm.noise)
    Z = np.array(in_mean(weights, z, sd, degree))
    return Pairs(np.zeros(5, int), np.ones(5), sd * z, sd * weights / normal_density(z, 1), Z)
