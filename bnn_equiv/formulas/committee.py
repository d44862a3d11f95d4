"""The committee machine with K = 2 (Aubin, Maillard, Barbier, Macris, Krzakala, Zdeborová 2018).

y = sign(sign z₁ + sign z₂) is −1, 0 or 1. With ω = q^½ ζ and Z(y, ω) = E P_out(y | ω + (I−q)^½ Z′):

    q̂ = α E Σ_y Z ∇ln Z ∇ln Zᵀ,   q = I − (I + q̂)⁻¹,
    f = (tr q + ln det(I−q))/(2α) + E Σ_y Z ln Z.

By symmetry q and q̂ are diagonal along the units' sum and their difference, so each is held as
these two eigenvalues. The units are specialised when the second is above 0.
"""

import math
from functools import cache

import numpy as np
from scipy import optimize
from scipy.special import entr, ndtr, owens_t

from bnn_equiv.formulas.fixed_points import distance, root, supported
from bnn_equiv.numerics.quadrature import Unresolved, legendre_rule, with_normal_weights

ORDERS = 8, 12
_EDGES = np.linspace(-7.5, 7.5, 7)
_INFINITESIMAL = 1e-12


def committee(alpha: float) -> dict[str, float]:
    """Return the values at the one stable fixed point: the transition is continuous."""
    coarse, fine = (_values(alpha, order) for order in ORDERS)
    return supported(coarse, fine) | {"accuracy": distance(coarse, fine)}


@cache
def specialisation_alpha(order: int = ORDERS[-1]) -> float:
    """Return the α above which a small difference between the two units grows."""

    def alphas(common: float) -> np.ndarray:
        q_hat = np.array([common, _INFINITESIMAL])
        return q_hat / _integrals(q_hat, order)[0]

    return float(alphas(root(lambda x: np.diff(alphas(x))[0], 1.0, 5.0, 1e-10))[0])


def _values(alpha: float, order: int) -> dict[str, float]:
    q_hat = _fixed_point(alpha, order)
    q, gaps = q_hat / (1 + q_hat), 1 / (1 + q_hat)
    cross = float(gaps[1] - gaps[0]) / 2
    cost = float(np.sum(np.log1p(q_hat) - q)) / 2
    free_entropy = -(cost and cost / alpha) - _integrals(q_hat, order)[1]
    return {
        "overlap_self": float(q.mean()),
        "overlap_cross": cross,
        # y is the mean of two signs, so the error is (arccos q₁₁ − arcsin q₁₂)/π.
        "error": (2 * math.asin(math.sqrt(gaps.mean() / 2)) - math.asin(cross)) / math.pi,
        "free_entropy": free_entropy,
        "mutual_information": -free_entropy,
    }


def _fixed_point(alpha: float, order: int) -> np.ndarray:
    if alpha <= specialisation_alpha(order) + 1e-8:

        def excess(ratio: float) -> float:
            return _integrals(np.array([alpha * ratio, 0.0]), order)[0][0] - ratio

        return np.array([alpha * root(excess, 0.0, 4.0, 1e-12), 0.0])

    # In x = 1 + ln(1 + q̂) the drift is nearly linear, both at the transition and far above it.
    def q_hat(x: np.ndarray) -> np.ndarray:
        return abs(np.expm1(x - 1)) + _INFINITESIMAL

    def drift(x: np.ndarray) -> np.ndarray:
        return np.log(alpha * _integrals(q_hat(x), order)[0] / q_hat(x))

    # At large α both grow like α², and near the transition the second grows like α − α_s.
    start = 1 + np.log1p(0.55 * alpha * (alpha - np.array([0, specialisation_alpha(order)])))
    found = optimize.root(drift, start, options={"xtol": 1e-10, "eps": 1e-10, "factor": 0.1})
    if not abs(found.fun).max() < 1e-9:
        raise Unresolved("the search for a fixed point did not converge")
    return q_hat(found.x)


def _integrals(q_hat: np.ndarray, order: int) -> tuple[np.ndarray, float]:
    """Return the two eigenvalues of E Σ_y Z ∇ln Z ∇ln Zᵀ, and −E Σ_y Z ln Z."""
    q, gaps = q_hat / (1 + q_hat), 1 / (1 + q_hat)
    lacking = gaps.mean()
    h, k, weights = _fields(q / lacking, order)
    # The correlation of what is lacking of z₁ and z₂, and √(1 − r²).
    r, sine = (gaps[0] - gaps[1]) / gaps.sum(), math.sqrt(gaps.prod()) / lacking
    k_given_h, h_given_k = (k - r * h) / sine, (h - r * k) / sine
    # The chance that the two signs differ (Owen 1956).
    tie = 2 * (owens_t(h, k_given_h / h) + owens_t(k, h_given_k / k)) + (h * k < 0)
    lean = ndtr(h) + ndtr(k) - 1
    Z = np.stack([(1 - tie + lean) / 2, (1 - tie - lean) / 2, tie])

    density = np.exp(-(np.stack([h, k]) ** 2) / 2) / math.sqrt(2 * math.pi * lacking)
    agrees = np.stack([k_given_h, h_given_k])
    up, down = density * ndtr(agrees), -density * ndtr(-agrees)
    by_h, by_k = np.stack([up, down, -up - down], axis=1)
    # Below this floor Z is rounding, and its true share of the integrals is as small.
    shares = np.stack([by_h + by_k, by_h - by_k]) ** 2 / (2 * np.maximum(Z, 1e-14))
    return shares.sum(axis=1) @ weights, float(entr(Z.clip(0)).sum(axis=0) @ weights)


def _fields(variances: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a rule for (h, k) = ω/√(1 − q₁₁), whose covariance has these eigenvalues. It is fine
    near h = 0 and k = 0, where a unit's sign is uncertain."""
    sd = math.sqrt(variances.mean())
    if sd == 0:
        return np.full(1, 1e-100), np.full(1, 1e-100), np.ones(1)
    h, h_weights = _normal_near(np.zeros(1), sd, order)
    mean = h[0] * (variances[0] - variances[1]) / variances.sum()
    if variances[1] == 0:
        k, weights = h.T, h_weights.T
    else:
        k, weights = _normal_near(mean, math.sqrt(variances.prod()) / sd, order)
        weights *= h_weights.T
    kept = weights > 0
    return np.broadcast_to(h.T, k.shape)[kept], k[kept], weights[kept]


def _normal_near(means: np.ndarray, sd: float, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one row of nodes and weights for each N(mean, sd²)."""
    own = means[:, None] + sd * _EDGES
    near = np.clip([-7.5, -5, -3, -1.5, 0, 1.5, 3, 5, 7.5], own[:, :1], own[:, -1:])
    rule = legendre_rule(np.sort(np.hstack([own, near])), order)
    return with_normal_weights(rule, means[:, None], sd)
