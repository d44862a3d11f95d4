"""The identity-readout GLM at finite n and d, averaged over Gaussian inputs without sampling.

With c = ρ²/(Δ + ε) and M = I + cXᵀX, the error needs E tr M⁻¹ and the free entropy E ln det M.
X is orthogonally equivalent to a bidiagonal matrix of independent χ variables (Dumitriu and
Edelman 2002). Along its entries run the pivots 1/u of one continued fraction,

    u ← 1/(1 + c χ²_k u/d),

whose product is det M and whose last u is a diagonal entry of M⁻¹. The law of ln u is carried
from one entry to the next as a Gaussian quadrature rule.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from bnn_equiv.numerics.quadrature import Rule


class FiniteGLM(NamedTuple):
    error: float
    free_entropy: float


@lru_cache(maxsize=64)
def finite_glm(
    n: int, d: int, rho: float, epsilon: float, noise: float, intercept: float = 0.0
) -> FiniteGLM:
    own, (short, long) = noise + epsilon, sorted((n, d))
    u, weights, log_det = _pivots(short, long, rho**2 / own / d)
    # The d − short directions that no sample reaches keep their prior variance.
    variance = rho**2 * (short * float(weights @ u) + d - short) / d
    if intercept:
        more_variance, more_log_det = _of_intercept(n, d, rho, own, intercept)
        variance, log_det = variance + more_variance, log_det + more_log_det
    return FiniteGLM(own + variance, -(math.log(2 * math.pi * math.e * own) + log_det / n) / 2)


def _of_intercept(n: int, d: int, rho: float, own: float, sd: float) -> tuple[float, float]:
    """Give what an intercept adds to the variance of a new pre-output, and to ln det.

    A rotation of the samples gathers it in one of them, with the variance n sd². So it adds
    L = ln(1 + n sd² u/own) to ln det, where u is a diagonal entry of (I + cXXᵀ)⁻¹, and b keeps the
    variance exp(−L). The variances of v and b together grow by 1 + own × ∂L/∂own.
    """

    def added(own: float) -> tuple[float, float]:
        u, weights, _ = _pivots(n, d, rho**2 / own / d)
        gain = n * sd**2 * u / own
        return float(weights @ np.log1p(gain)), float(weights @ (1 / (1 + gain)))

    (log_det, of_b), step = added(own), 1e-4
    above, below = (added(own * math.exp(x))[0] for x in (step, -step))
    of_v = 1 + (above - below) / (2 * step) - of_b
    return rho**2 * of_v / d + sd**2 * of_b, log_det


def _pivots(size: int, other: int, c: float) -> tuple[np.ndarray, np.ndarray, float]:
    """For a standard normal G of shape (size, other), give the law of a diagonal entry of
    (I + cGGᵀ)⁻¹ as nodes and weights, and E ln det(I + cGGᵀ)."""
    # From the near corner: χ²_other, χ²_{size−1}, χ²_{other−1}, χ²_{size−2}, ..., until a 0.
    count = min(2 * size - 1, 2 * other)
    log_u, weights, log_det = np.zeros(1), np.ones(1), 0.0
    for k in reversed(range(count)):
        chi_square, chi_weights = _chi_square_rule((size if k % 2 else other) - (k + 1) // 2)
        log_u, weights = _compress(
            -np.log1p(c * np.outer(np.exp(log_u), chi_square)).ravel(),
            np.outer(weights, chi_weights).ravel(),
        )
        log_det -= float(weights @ log_u)
    return np.exp(log_u), weights, log_det


def _chi_square_rule(k: int) -> Rule:
    """Return the trapezoid rule in ln χ², which converges geometrically."""
    spread = math.sqrt(2 / k)
    x = np.arange(-60 / k - 8 * spread, min(8 * spread, 5), min(spread / 2, 0.3))
    weights = np.exp(k / 2 * (x - np.expm1(x)))
    return k * np.exp(x), weights / weights.sum()


def _compress(x: np.ndarray, weights: np.ndarray, nodes: int = 20) -> Rule:
    """Return the Gaussian rule of a discrete law, by Lanczos and Golub–Welsch."""
    mean = weights @ x
    basis, diagonal, beside = [np.sqrt(weights)], [], []
    while True:
        vector = (x - mean) * basis[-1]
        diagonal.append(vector @ basis[-1])
        known = np.array(basis)
        for _ in range(2):
            vector -= (known @ vector) @ known
        length = np.linalg.norm(vector)
        if len(basis) == nodes or length <= 1e-14 * abs(mean):
            break
        beside.append(length)
        basis.append(vector / length)
    nodes, vectors = eigh_tridiagonal(np.array(diagonal), np.array(beside))
    return mean + nodes, vectors[0] ** 2
