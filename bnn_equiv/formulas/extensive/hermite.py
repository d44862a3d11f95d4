"""An activation's Hermite expansion, with μ_l = E He_l(Z)φ(gain × Z).

The degrees from 3 on enter the theory through g(Q) = Σ_{l≥3} μ_l² Q^l/l!, the covariance of what
they add to two units whose weights have the overlap Q. For a φ with a kink or a jump this series
converges too slowly near Q = 1, so there g(1) − g(Q) is a double integral.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import expit

from bnn_equiv.model.activations import Activation, constants
from bnn_equiv.model.kernels import hermite_projections
from bnn_equiv.numerics.host import call
from bnn_equiv.numerics.quadrature import (
    FAR_REACH,
    Unresolved,
    refine,
    rule_on_panels,
    unlike_polynomial,
)

TERMS, SERIES_UP_TO = 128, 0.75
"""Up to this Q, the terms that are left out are below the rounding."""
LOWEST, HIGHEST = -14.0, 26.0
"""g is tabulated over this range of ln(Q/(1 − Q)), and is a power law beyond it."""
MOST_PANELS = 1000
NEGLIGIBLE = 1e-11
"""A part of φ that is smaller than this share of it is taken for the quadrature's error."""


class Hermite:
    """It holds μ₀, μ₁ and μ₂, and the sum g(1) of the higher degrees' variances."""

    def __init__(self, activation: Activation, gain: float) -> None:
        self._activation, self._gain = activation, gain
        rho, epsilon = constants(activation, gain)[:2]
        size = math.sqrt(rho**2 + epsilon)
        edges = refine(1.0, lambda z: unlike_polynomial(self._phi(z), 1e-10 * size))
        z, w = rule = rule_on_panels(np.union1d(edges, np.arange(-FAR_REACH, FAR_REACH, 0.25)), 12)
        series = hermite_projections(rule, TERMS) @ self._phi(z)
        series *= abs(series) > NEGLIGIBLE * size
        self.mu = float(series[0]), float(series[1]), float(series[2]) * math.sqrt(2)
        self._squares, self.edges = np.append([0, 0, 0], series[3:] ** 2), edges
        rest = float(w @ self._higher_part(z) ** 2)
        self.rest = rest if rest > (100 * NEGLIGIBLE * size) ** 2 else 0.0

    def _phi(self, z: np.ndarray) -> np.ndarray:
        return call(self._activation, "function", self._gain * z)

    def _higher_part(self, z: np.ndarray) -> np.ndarray:
        return self._phi(z) - self.mu[0] - self.mu[1] * z - self.mu[2] * (z**2 - 1) / 2

    def odds(self, u: float, order: int) -> float:
        """Give g/(g(1) − g) at the Q whose log-odds are u."""
        g = float(np.polynomial.polynomial.polyval(expit(u), self._squares)) + 1e-300
        if expit(u) <= SERIES_UP_TO:
            return g / (self.rest - g)
        # The two units see cA + sB and cA − sB, for independent standard normals A and B.
        s, c = math.sqrt(expit(-u) / 2), math.sqrt(1 - expit(-u) / 2)
        B, outer = rule_on_panels(np.array([0, 0.125, 0.25, 0.5, *range(1, 11)]), order)
        shifts = s * B[:, None]
        edges = np.sort(np.hstack([self.edges - shifts, self.edges + shifts])) / c
        A, inner = rule_on_panels(edges, order)
        steps = self._higher_part(c * A + shifts) - self._higher_part(c * A - shifts)
        lacking = float(outer @ np.sum(inner * steps**2, axis=1))
        return max(self.rest - lacking, g) / lacking


class Shares(NamedTuple):
    lacking: np.ndarray
    """g(1) − g(Q), with all of its digits also near Q = 1."""
    slope: np.ndarray
    """g′(Q)."""


class Covariance:
    """This tabulates g for an expansion that has higher degrees."""

    def __init__(self, expansion: Hermite, fineness: float) -> None:
        if len(expansion.edges) > MOST_PANELS:
            raise Unresolved("the activation oscillates too fast")
        first, last = np.arcsinh((np.array([LOWEST, HIGHEST]) - 1) / 4)
        u = 1 + 4 * np.sinh(np.linspace(first, last, round(64 * fineness)))
        odds = [expansion.odds(each, round(6 * fineness)) for each in u]
        self._rest, self._spline = expansion.rest, make_interp_spline(u, np.log(odds), k=5)

    def at(self, u: np.ndarray) -> Shares:
        """u is ln(Q/(1 − Q))."""
        inside = np.clip(u, LOWEST, HIGHEST)
        rise = np.maximum(self._spline(inside, 1), 1e-3)
        y = self._spline(inside) + rise * (u - inside)
        lacking = self._rest * expit(-y)
        return Shares(lacking, lacking * expit(y) * rise / (expit(u) * expit(-u)) + 1e-200)
