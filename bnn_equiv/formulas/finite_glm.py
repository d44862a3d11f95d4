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
def finite_glm(n: int, d: int, rho: float, epsilon: float, noise: float) -> FiniteGLM:
    short, long = sorted((n, d))
    c = rho**2 / (noise + epsilon)
    log_u, weights = np.zeros(1), np.ones(1)
    log_det = 0.0
    for k in range(1, 2 * short):
        # From the far corner: χ²_{long−short+1}, χ²_1, χ²_{long−short+2}, χ²_2, ..., χ²_long.
        chi_square, chi_weights = _chi_square_rule(k // 2 + (long - short + 1) * (k % 2))
        log_u, weights = _compress(
            -np.log1p(c / d * np.outer(np.exp(log_u), chi_square)).ravel(),
            np.outer(weights, chi_weights).ravel(),
        )
        log_det -= float(weights @ log_u)
    # The d − short directions that no sample reaches keep their prior variance.
    variance = (short * float(weights @ np.exp(log_u)) + d - short) / d
    return FiniteGLM(
        error=noise + epsilon + rho**2 * variance,
        free_entropy=-(math.log(2 * math.pi * math.e * (noise + epsilon)) + log_det / n) / 2,
    )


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
