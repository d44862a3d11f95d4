"""What the Hermite degrees of φ tell a student at n ~ d², with μ_l = E He_l(Z)φ(gain × Z).

The degrees from 3 on enter the theory through g(Q) = Σ_{l≥3} μ_l² Q^l/l!, the covariance of what
they add to two units whose weights have the overlap Q. For a φ with a kink or a jump this series
converges too slowly near Q = 1, so there g(1) − g(Q) is a double integral.

Degree 2 sees only the matrix S = Wᵀdiag(v)W/√(pd). It is observed as S + √t Z, where Z is a GOE
matrix with the spectrum [−2, 2] and t = 1/x. If ρ is the density of that sum's eigenvalues and G
its Stieltjes transform, the best estimate maps each eigenvalue λ to λ − 2t Re G(λ) (Bun, Allez,
Bouchaud, Potters 2016), and its error is

    mmse(x) = t − (4π²/3) t² ∫ρ³.

In z = 1/G the R-transform reads λ = z + E tr S/d + Σ c_j/(z − u_j). It has a pole u = 0 of mass
c = t for the noise, and for each value v of chance P a pole u = v/√γ of mass c = Pv². We follow
the curve z = a + i√B on which λ is real, so no root has to be chosen.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import expit

from bnn_equiv.model.activations import Activation, constants
from bnn_equiv.model.kernels import hermite_projections
from bnn_equiv.numerics import quadrature
from bnn_equiv.numerics.host import call
from bnn_equiv.numerics.quadrature import FAR_REACH, REACH, Rule, Unresolved, rule_on_panels

_LOST = "the error of matrix denoising is lost in rounding at this p/d"


class Hermite:
    """It holds μ₀, μ₁ and μ₂, and the sum g(1) of the higher degrees' variances."""

    def __init__(self, activation: Activation, gain: float, negligible: float = 1e-11) -> None:
        """A part of φ below the share `negligible` of it is taken for the quadrature's error."""
        self._activation, self._gain, size = activation, gain, constants(activation, gain).size
        edges = quadrature.refine(
            1.0, lambda z: quadrature.unlike_polynomial(self._phi(z), 1e-10 * size)
        )
        z, w = rule = rule_on_panels(np.union1d(edges, np.arange(-FAR_REACH, FAR_REACH, 0.25)), 12)
        series = hermite_projections(rule, terms=128) @ self._phi(z)
        series *= abs(series) > negligible * size
        self.mu = float(series[0]), float(series[1]), float(series[2]) * math.sqrt(2)
        self._squares, self.edges = np.append([0, 0, 0], series[3:] ** 2), edges
        rest = float(w @ self._higher_part(z) ** 2)
        self.rest = rest if rest > (100 * negligible * size) ** 2 else 0.0

    def _phi(self, z: np.ndarray) -> np.ndarray:
        return call(self._activation, "function", self._gain * z)

    def _higher_part(self, z: np.ndarray) -> np.ndarray:
        return self._phi(z) - self.mu[0] - self.mu[1] * z - self.mu[2] * (z**2 - 1) / 2

    def odds(self, u: float, order: int) -> float:
        """Give g/(g(1) − g) at the Q whose log-odds are u."""
        g = float(np.polynomial.polynomial.polyval(expit(u), self._squares)) + 1e-300
        if expit(u) <= 0.75:  # Up to here, the terms that are left out are below the rounding.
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
    share: np.ndarray
    """g(Q)/g(1)."""


class HigherDegrees:
    """This tabulates g for an expansion that has such degrees."""

    span = -14.0, 26.0
    """The table's range of ln(Q/(1 − Q)). Beyond it g is a power law."""

    def __init__(self, expansion: Hermite, fineness: float, most_panels: int = 1000) -> None:
        if len(expansion.edges) > most_panels:
            raise Unresolved("the activation oscillates too fast")
        first, last = np.arcsinh((np.array(self.span) - 1) / 4)
        u = 1 + 4 * np.sinh(np.linspace(first, last, round(64 * fineness)))
        odds = [expansion.odds(each, round(6 * fineness)) for each in u]
        self._rest, self._spline = expansion.rest, make_interp_spline(u, np.log(odds), k=5)

    def at(self, u: np.ndarray) -> Shares:
        """u is ln(Q/(1 − Q))."""
        inside = np.clip(u, *self.span)
        rise = np.maximum(self._spline(inside, 1), 1e-3)
        y = self._spline(inside) + rise * (u - inside)
        lacking, share = self._rest * expit(-y), expit(y)
        return Shares(lacking, lacking * share * rise / (expit(u) * expit(-u)) + 1e-200, share)


class Poles(NamedTuple):
    """The arrays may be NumPy's or JAX's. Their last axis runs over the poles, and they have as
    many axes as the points `a` that the methods take, whose last axis has length 1."""

    places: Any
    masses: Any

    def first_height(self, a: Any) -> Any:
        """Give a B that is not above the curve, from which `next_height` rises to it."""
        return (self.masses - (a - self.places) ** 2).max(axis=-1, keepdims=True).clip(0)

    def next_height(self, a: Any, B: Any) -> Any:
        """Take Newton's step for 1/Σ c/((a − u)² + B) = 1, whose left side is concave in B."""
        distances = (a - self.places) ** 2 + B
        total, slope = ((self.masses / distances**k).sum(axis=-1, keepdims=True) for k in (1, 2))
        return (B + total * (total - 1) / slope).clip(0)

    def eigenvalue(self, a: Any, B: Any) -> Any:
        """Give λ less the mean eigenvalue."""
        pulls = self.masses * (a - self.places) / ((a - self.places) ** 2 + B)
        return a + pulls.sum(axis=-1, keepdims=True)


def last_layer_law(kind: str, t: float = 1.0, fineness: float = 1.0) -> Rule:
    """Give the values of v at infinite width and their chances, fine enough for the noise t."""
    if kind in ("ones", "signs"):
        values = np.array([1.0] if kind == "ones" else [-1.0, 1.0])
        return values, np.full(len(values), 1 / len(values))
    # The weights that are about to sink in the noise need the finest grid. It leaves out 0.
    scale, points = (0.1 + 1 / t) ** -0.5, 24 + 24 * t / (1 + t)
    grid = math.asinh(REACH / scale) * np.linspace(-1, 1, 2 * round(points * fineness))
    values, chances = quadrature.with_normal_weights((scale * np.sinh(grid), np.cosh(grid)))
    return values / math.sqrt(chances @ values**2), chances


class Denoising:
    """This tabulates mmse(x) for one γ = p/d and one kind of last layer."""

    def __init__(self, gamma: float, last_layer: str, fineness: float = 1.0) -> None:
        self.gamma, self.last_layer = gamma, last_layer
        self._unit = 0.2 * min(gamma, 1)
        # With few values of v a gap opens in the spectrum at some x, where mmse is less smooth.
        # With Gaussian ones it is least smooth near x = 0.
        points, scale = (400, 4.0) if len(last_layer_law(last_layer)[0]) <= 2 else (100, 0.7)
        y = scale * np.sinh(np.linspace(0, math.asinh(110 / scale), round(points * fineness)))
        self.x = self._unit * np.expm1(y)
        resolved = self.x[1:][self.x[1:] < 1e12]  # Beyond that, mmse is a constant over x.
        found = [1.0, *(_mmse(1 / x, gamma, last_layer, fineness) for x in resolved)]
        self.values = np.append(found, found[-1] * resolved[-1] / self.x[len(found) :])
        if not (self.values.min() > 0 > np.diff(self.values).max()):
            raise Unresolved(_LOST)
        logs = np.log(self.values)
        self._log, self._inverse = (make_interp_spline(*xy, k=5) for xy in ((y, logs), (-logs, y)))
        integrand = self.values * (self.x + self._unit) / 4
        self._information = make_interp_spline(y, integrand, k=5).antiderivative()

    def _y(self, x: float) -> float:
        return math.log1p(x / self._unit)

    def mmse(self, x: float) -> float:
        return math.exp(self._log(self._y(x)))

    def information(self, x: float) -> float:
        """Give ι(x) = ¼ ∫₀ˣ mmse, the mutual information over d²."""
        return float(self._information(self._y(x)))

    def snr(self, mmse: float) -> float:
        """Give the x at which the error is `mmse`."""
        y = self._inverse(-math.log(mmse))
        y -= (self._log(y) - math.log(mmse)) / self._log(y, 1)
        return self._unit * math.expm1(y)

    def gain(self, tau: float, x: float) -> float:
        """Give [mmse(τ) − mmse(τ + x)]/|mmse′(τ)|, which is x while x is small."""
        y, further = self._y(tau), math.log1p(x / (tau + self._unit))
        drop = math.expm1(self._log(y + further) - self._log(y))
        if (slope := float(self._log(y, 1))) >= 0 or drop > 0:
            raise Unresolved(_LOST)
        return drop * (tau + self._unit) / slope


def _mmse(t: float, gamma: float, last_layer: str, fineness: float) -> float:
    values, chances = last_layer_law(last_layer, t, fineness)
    places, masses = np.append(values / math.sqrt(gamma), 0), np.append(chances * values**2, t)
    poles = Poles(*np.stack([places, masses])[:, np.argsort(places)])
    # At a large t the two terms of mmse nearly cancel, and the integral needs more digits.
    order = max(8 + 4 * math.log1p(t), 144 / len(places))
    a, weights = _rule_on_support(poles, round(fineness * order))
    a, B = a[:, None], poles.first_height(a[:, None])
    for _ in range(100):
        before, B = B, poles.next_height(a, B)
        if np.all(B - before <= 1e-9 * (B + a**2)):
            break
    z = a + 1j * np.sqrt(B)
    slope = 1 - np.sum(poles.masses / (z - poles.places) ** 2, axis=1)
    # Along the curve dλ/da = |λ′(z)|²/Re λ′(z), and πρ = √B/|z|².
    cubes = (np.sqrt(B) / abs(z) ** 2)[:, 0] ** 3 * abs(slope) ** 2 / slope.real
    return t - 4 * t**2 / (3 * math.pi) * float(weights @ cubes)


def _rule_on_support(poles: Poles, order: int) -> Rule:
    """Give a rule for the integral in a over the set where B > 0, that is, Σ c/(a − u)² > 1.

    That sum is convex between two poles. So from each pole the set reaches, on either side, to
    where the sum falls to 1 or begins to rise again.
    """
    places, masses = poles
    sides, outer = np.array([[-1.0], [1.0]]), [2 * math.sqrt(masses.sum())]
    near, far = 0 * sides, np.stack([[*outer, *np.diff(places)], [*np.diff(places), *outer]])
    for _ in range(56):
        middle = (near + far) / 2
        offsets = (sides * middle)[..., None] + (places[:, None] - places)
        terms = masses / offsets**2
        inside = (terms.sum(axis=-1) > 1) & (sides * (terms / offsets).sum(axis=-1) > 0)
        near, far = np.where(inside, middle, near), np.where(inside, far, middle)
    # The sine removes the square root at an edge, and the sinh resolves a pole of small mass.
    angles, weights = quadrature.legendre_rule(np.array([0, math.pi / 2]), order)
    scale = np.sqrt(masses)[:, None]
    reach = np.arcsinh(near[..., None] / scale)
    y = reach * np.sin(angles)
    a = places[:, None] + sides[..., None] * scale * np.sinh(y)
    return a.ravel(), (weights * scale * np.cosh(y) * reach * np.cos(angles)).ravel()
