"""What a student knows of the teacher's units, before the channel is brought in.

The labels act on the student only through one signal-to-noise ratio r, which is α/(Δ + e) for the
identity readout. With x = μ₂²r, and E a mean over the last layer's weights v:

    mmse(τ) = 1 − E v²Q²,       e = (μ₂²/2) mmse(τ + x) + g(1) − E v²g(Q),
    Q/(1 − Q) = (v²/γ) [r g′(Q) + bQ],       b = [mmse(τ) − mmse(τ + x)]/|mmse′(τ)|.

Q = 0 solves this at every r, and is the universal branch. The other solutions may be several for
one r, but there is just one for each value of E v²Q². So we follow them along s, its log-odds.

For weights of another law, the signal-to-noise ratio at which their scalar channel has the overlap
Q replaces Q/(1 − Q). That is known only where μ₂ = 0.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.optimize import isotonic_regression
from scipy.special import erf, expit

from bnn_equiv.formulas.degrees import Denoising, Hermite, HigherDegrees, last_layer_law
from bnn_equiv.formulas.fixed_points import rising_root, root
from bnn_equiv.model.layers import GAUSSIAN, WeightLaw


class Layers(NamedTuple):
    """All that the theory needs of a network, besides its activation."""

    gamma: float
    last: str = "ones"
    """It is the option `second_layer`. A learnt layer has the limit of a known one."""
    weights: WeightLaw = GAUSSIAN
    depth: int = 1


class Overlaps(NamedTuple):
    """These are means over the units."""

    first: float
    """E v²Q."""
    lacking: float
    """1 − E v²Q²."""
    higher: float
    """g(1) − E v²g(Q)."""
    cost: float
    """That of the weights' scalar channel, which is −E[Q + ln(1 − Q)]/2 for Gaussian ones."""
    by_size: list[float] | None = None
    """With Gaussian weights, Q(v) at |v| = 0, ¼, ..., 3."""


class UnitState(NamedTuple):
    snr: float
    lacking: float
    """This is e, the variance of the pre-output that the student lacks."""
    cost: float
    """It is the prior's part of f, times −α."""
    quadratic_overlap: float
    overlaps: Overlaps


class EqualUnits:
    """The last layer's weights are all of size 1."""

    def __init__(self, expansion: Hermite, layers: Layers, fineness: float) -> None:
        self.gamma, kind, self._weights, self._depth = layers
        self._curvature, self._rest = expansion.mu[2] ** 2, expansion.rest
        self._matrix, self._order = None, round(12 * fineness)
        log_r, odds = self._weights.ladder(64, 0.1 / fineness)
        self._log_r = make_interp_spline(odds, log_r, k=5)
        if self._curvature:
            self._matrix = Denoising(self.gamma, kind, fineness)
        if self._rest:
            self._higher = HigherDegrees(expansion, fineness)

    def universal(self, snr: float) -> UnitState:
        return self._state(snr, 0.0, Overlaps(0.0, 1.0, self._rest, 0.0))

    def specialised(self, s: float) -> UnitState:
        Q, lacking = math.sqrt(expit(s)), float(expit(-s))
        gap, tau = lacking / (1 + Q), self._tau(lacking)
        higher, slope, _ = map(float, self._higher.at(odds := np.log(Q / gap)))
        r = math.exp(self._log_r(odds))

        def excess(log_snr: float) -> float:
            snr = math.exp(log_snr)
            return math.log((snr * slope + Q * self._b(tau, snr)) / (self.gamma * r))

        guess = math.log(self.gamma * r / (slope + Q * self._curvature))
        snr, cost = math.exp(rising_root(excess, guess)), self._weights.channel(r, self._order).cost
        return self._state(snr, tau, Overlaps(Q, lacking, higher, cost))

    def recovered(self) -> UnitState | None:
        """Give the state Q = 1, if the weights are atoms, which a finite α can then fix."""
        overlaps = Overlaps(1.0, 0.0, 0.0, self._weights.channel(math.inf, self._order).cost)
        return None if self._weights.continuous else self._state(0.0, 0.0, overlaps)

    def onset(self) -> UnitState | None:
        """Give the state at which Q = 0 becomes unstable, which is where b = γ."""
        if not (self._matrix and self.gamma < 1):
            return None
        return self.universal(self._matrix.snr(1 - self.gamma) / self._curvature)

    def of_quadratic_teacher(self, state: UnitState, noise: float, alpha: float) -> list[UnitState]:
        """Give the true state and the false one of the nearest teacher for which we can tell how
        far the specialised equations err, or nothing if there is no false one.

        Let the higher degrees that this state has not learnt be mere noise, with the identity
        readout. The labels then do not change when the units are rotated into each other, so no
        unit can be learnt, and the universal branch is the truth. Yet the equations still offer a
        solution with Q(v) = 1 − γ/(v²b), whose error is too small. The same term in b acts on every
        activation that has a quadratic part.
        """
        if not (self._matrix and state.overlaps.first):
            return []
        matrix, curvature, higher = self._matrix, self._curvature, state.overlaps.higher
        (v, chances), noise = last_layer_law(matrix.last_layer, fineness=8), noise + higher

        def snr(tau: float) -> float:
            def excess(log_snr: float) -> float:
                error = curvature * matrix.mmse(tau + curvature * math.exp(log_snr)) / 2
                return log_snr + math.log((noise + error) / alpha)

            return math.exp(rising_root(excess, math.log(alpha / noise)))

        def overlaps(tau: float) -> np.ndarray:
            return (1 - self.gamma / (v**2 * matrix.gain(tau, curvature * snr(tau)))).clip(0)

        def growth(tau: float) -> float:
            return float(chances @ (v * overlaps(tau)) ** 2) - (1 - matrix.mmse(tau))

        def at(tau: float, Q: np.ndarray) -> UnitState:
            first, cost = chances @ (v**2 * Q), -chances @ (Q + np.log1p(-Q)) / 2
            return self._state(snr(tau), tau, Overlaps(first, matrix.mmse(tau), higher, cost))

        for above, tau in pairwise(np.geomspace(1e3, 1e-5, 25)):
            if growth(tau) > 0:
                tau = root(growth, tau, above, 1e-6 * tau)
                return [at(0.0, np.zeros_like(v)), at(tau, overlaps(tau))]
        return []

    def _tau(self, lacking: float) -> float:
        return self._matrix.snr(lacking) if self._matrix else 0.0

    def _b(self, tau: float, snr: float) -> float:
        return self._matrix.gain(tau, min(self._curvature * snr, 1e40)) if self._matrix else 0.0

    def _state(self, snr: float, tau: float, overlaps: Overlaps) -> UnitState:
        x, mmse, cost = self._curvature * snr, overlaps.lacking, self.gamma * overlaps.cost
        if matrix := self._matrix:
            mmse = matrix.mmse(tau + x)
            cost += matrix.information(tau + x) - matrix.information(tau) - x * mmse / 4
        return UnitState(
            snr, self._curvature * mmse / 2 + overlaps.higher, cost, 1 - mmse, overlaps
        )


class DeepUnits(EqualUnits):
    """Several hidden layers of width d, whose activation has only higher degrees, with g(1) = 1.

    Layer l has the overlap q_l, and its inputs to φ have the correlation c_l = q_l g(c_{l−1}).
    Where f is stationary, x_l = q_l²/(1 − q_l) is r times the derivative of g(c_L) in ln c_l. So
    each x_l fixes the next, and the states are followed along the log-odds s of q₁².
    """

    def specialised(self, s: float) -> UnitState:
        q = first = math.sqrt(expit(s))
        gap, kept, lost, cost = expit(-s) / (1 + q), 1.0, 0.0, 0.0
        for _ in range(self._depth):
            cost -= (q + math.log(gap)) / 2
            c, x = max(q * kept, 1e-30), q**2 / gap
            lacking, slope, kept = map(float, self._higher.at(np.log(c / (gap + q * lost))))
            snr, lost = x / (c * slope), lacking / self._rest
            # The floors act only where α is astronomical.
            q = 2 / (1 + math.sqrt(1 + 4 / (x := max(snr * kept * self._rest, 1e-30))))
            gap = q**2 / x
        return self._state(snr, 0.0, Overlaps(first, float(expit(-s)), lacking, cost))


class GaussianUnits(EqualUnits):
    """The last layer's weights are Gaussian, and the units specialise in turn, largest first.

    Each takes the Q that maximises (v²/γ)[r g(Q) + bQ²/2] + Q + ln(1 − Q). A mean over v is then an
    integral over Q of the chance that v² passes the threshold at which a unit reaches that Q.
    """

    def __init__(self, expansion: Hermite, layers: Layers, fineness: float) -> None:
        super().__init__(expansion, layers, fineness)
        u, step = np.linspace(-16, 64, round(6000 * fineness), retstep=True)
        self._Q, self._dQ = expit(u), expit(u) * expit(-u) * step
        self._d_cost = np.exp(self._log_r(u)) * self._dQ
        if self._rest:
            self._dg = self._higher.at(u).slope * self._dQ

    def onset(self) -> None:
        """There is none, as the largest weights specialise at any α."""

    def recovered(self) -> None:
        """There is none, as the smallest weights never specialise."""

    def specialised(self, s: float) -> UnitState:
        tau = self._tau(float(expit(-s)))

        def at(log_snr: float) -> Overlaps:
            return self._overlaps(snr := math.exp(log_snr), self._b(tau, snr))

        def excess(log_snr: float) -> float:
            return -math.log(at(log_snr).lacking) - float(np.logaddexp(0, s))

        guess = math.log(self.gamma / (self._rest + self._curvature)) + max(s, 0)
        log_snr = rising_root(excess, guess)
        return self._state(math.exp(log_snr), tau, at(log_snr))

    def _overlaps(self, snr: float, b: float) -> Overlaps:
        Q, dQ, rewards = self._Q, self._dQ, snr * self._dg + b * self._Q * self._dQ
        # Where the threshold would fall as Q rises, a unit jumps. Isotonic regression levels that
        # stretch by Maxwell's rule of equal areas.
        squares = self.gamma * isotonic_regression(self._d_cost / rewards, weights=rewards).x
        w = np.sqrt(squares / 2).clip(max=10)
        below = erf(w)
        weight_below = below - 2 / math.sqrt(math.pi) * w * np.exp(-(w**2))
        return Overlaps(
            first=float(dQ @ (1 - weight_below)),
            lacking=float(2 * (Q * dQ) @ weight_below),
            higher=float(self._dg @ weight_below),
            cost=float(self._d_cost @ (1 - below)) / 2,
            by_size=np.interp(np.linspace(0, 3, 13) ** 2, squares, Q, left=0).tolist(),
        )
