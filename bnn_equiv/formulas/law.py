"""The GLM as the replica formula sees it, and how well a student who knows ω predicts a label.

A student knows the part ω of a pre-output s, of variance `known`, and lacks a part of variance
V = `lacking`. To that student a label has the law Z(y, ω) = E P_out(y | c + ω + √V Z′), where c
is the known `offset`. The channel is shifted by c, so that s and ω keep the mean 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import owens_t

from bnn_equiv.model.channels import CHANNELS, IDENTITY, SIGN, Channel, Probit, gives_signs
from bnn_equiv.numerics import quadrature
from bnn_equiv.numerics.host import call
from bnn_equiv.numerics.quadrature import (
    PANEL,
    REACH,
    Rule,
    Unresolved,
    legendre_rule,
    piecewise_rule,
    power_of_two,
)

Matrix = Any
"""It is a NumPy array or a SciPy sparse array."""


def omega_edges(edges: np.ndarray, lacking: float) -> np.ndarray:
    """Return panel edges for ω, given `edges` that follow the channel in s."""
    return graded(*panels(edges), 1.2 * PANEL * math.sqrt(lacking))


def s_edges(edges: np.ndarray, omega: np.ndarray, lacking: float) -> np.ndarray:
    """Return `edges` with as many more as it takes to follow N(s; ω, V) for each ω."""
    sd = math.sqrt(lacking)
    step = power_of_two(1.2 * PANEL * sd)
    if edges[-1] < 512 * step:
        # All of the range, so that nearby overlaps share a table.
        more = step * around(np.zeros(1), int(edges[-1] / step))
    else:
        more = step * around(omega / step, math.ceil(REACH * sd / step + 0.5))
    return np.union1d(edges, more[abs(more) < edges[-1]])


def smoother(omega: np.ndarray, s: Rule, lacking: float, degree: int = 1) -> list[Matrix]:
    """Return the weights of N(s; ω, V) and `degree` derivatives in ω, all of shape (ω, s).

    They average a function's values for many ω at once. They are sparse when V is small, and the
    panels are narrow only where the function has detail, so the cost stays bounded as V vanishes.
    Each row's z is centred, as any error in Σ weights × z = 0 would be magnified by 1/√V.
    """
    sd = math.sqrt(lacking)
    if np.ptp(omega) < 8 * REACH * sd:
        check_size(len(omega) * len(s[0]) // 4)
        z = s[0] / sd - omega[:, None] / sd
        # The floor keeps products clear of subnormal numbers, which are slow.
        weights = s[1] * np.exp(np.maximum(-(z**2) / 2, -300))
        weights /= weights.sum(axis=1, keepdims=True)
        z -= np.einsum("ij,ij->i", weights, z)[:, None]
        return _derivatives(weights, z, sd, degree)
    i, j = between(s[0], omega - REACH * sd, omega + REACH * sd)
    z = (s[0][j] - omega[i]) / sd
    weights = s[1][j] * np.exp(-(z**2) / 2)
    weights /= np.bincount(i, weights)[i]
    z -= np.bincount(i, weights * z)[i]
    shape = len(omega), len(s[0])
    return [matrix(each, i, j, shape) for each in _derivatives(weights, z, sd, degree)]


def _derivatives(weights: np.ndarray, z: np.ndarray, sd: float, degree: int) -> list[np.ndarray]:
    """Multiply by He_k(z)/sd^k, by the recurrence of the Hermite polynomials."""
    found = [weights, weights * z / sd]
    for k in range(1, degree):
        found.append((z * found[k] - k * found[k - 1] / sd) / sd)
    return found


def matrix(values: np.ndarray, i: np.ndarray, j: np.ndarray, shape: tuple[int, int]) -> Matrix:
    """Build a matrix from entries that are sorted by their row i. It is dense if they are many."""
    result = sparse.csr_array((values, j, np.searchsorted(i, np.arange(shape[0] + 1))), shape)
    return result.toarray() if len(values) > 0.15 * math.prod(shape) else result


def entries(first: Matrix, *others: Matrix) -> tuple[np.ndarray, ...]:
    """Return the rows and columns where `first` is not negligible, and each matrix's values."""
    for each in first, *others:
        if sparse.issparse(each):
            each.sum_duplicates()  # This sorts it, for a binary search.
    i, j = (first > 1e-100).nonzero()
    return i, j, *(each[i, j] for each in (first, *others))


def snapped(centres: np.ndarray, widths: np.ndarray, finest: float) -> np.ndarray:
    """Return edges that are `widths` apart near `centres`, but no closer than `finest`. A narrower
    feature is blurred to that scale, and gets room for a Gaussian's tails."""
    step = power_of_two(finest)
    blurred = step * around(centres[widths < 2 * step] / step, 6)
    steps = 2 ** np.floor(np.log2(np.maximum(widths, step)))[:, None]
    return np.union1d(blurred, steps * (np.round(centres[:, None] / steps) + np.arange(-1, 2)))


def graded(centres: np.ndarray, widths: np.ndarray, finest: float) -> np.ndarray:
    """Return the snapped edges, and others that are ever wider apart away from them."""
    step, edges = power_of_two(finest), [snapped(centres, widths, finest)]
    while step <= 2 * max(abs(centres).max(), widths.max()):
        step *= 2
        edges.append(step * around(centres[widths < step] / step, 1))
    return np.unique(np.concatenate(edges))


def panels(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres and widths of the panels between these edges."""
    return (edges[1:] + edges[:-1]) / 2, abs(np.diff(edges))


def around(points: np.ndarray, cells: int) -> np.ndarray:
    """Return the whole numbers within `cells` of the one nearest to any of the points."""
    return np.unique(np.unique(np.round(points))[:, None] + np.arange(-cells, cells + 1))


def between(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all pairs (i, j) with low[i] ≤ x[j] < high[i], for sorted x, as two arrays."""
    start, stop = np.searchsorted(x, low), np.searchsorted(x, high)
    counts = stop - start
    check_size(int(counts.sum()))
    i = np.repeat(np.arange(len(low)), counts)
    return i, np.arange(len(i)) + np.repeat(stop - np.cumsum(counts), counts)


def check_size(entries: int) -> None:
    if entries > 2**24:
        raise Unresolved("the channel has more fine detail than the quadrature can hold")


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of the inputs' covariance, and the share of the d directions of each."""

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, eigenvalues: np.ndarray) -> "Spectrum":
        """Give all eigenvalues the same share. Those that are 0 up to rounding become 0."""
        values = eigenvalues * (eigenvalues > 1e-14 * eigenvalues.max())
        return cls(values, np.full(len(values), 1 / len(values)))

    @classmethod
    def marchenko_pastur(cls, ratio: float, nodes: int = 4000) -> "Spectrum":
        """Return the limit for WWᵀ/d, where W has ratio × d rows of d standard normals."""
        # This is the midpoint rule, in the angle that removes the density's edges.
        angles = math.pi * (np.arange(nodes) + 0.5) / nodes
        values = 1 + ratio + 2 * math.sqrt(ratio) * np.cos(angles)
        weights, rank = np.sin(angles) ** 2 / values, min(1, 1 / ratio)
        return cls(np.append(values, 0), np.append(rank * weights / weights.sum(), 1 - rank))

    @property
    def rank(self) -> float:
        """The covariance's rank, divided by d."""
        return float(self.weights @ (self.values > 0))


class GLMLaw(NamedTuple):
    """y ~ P_out(· | offset + μ₀ b + ρ v·x/√d + √ε ξ), negated with the chance `flip`.

    A student learns the one number b long before v. So laws and errors are those at a known offset,
    and a limit is their mean over `offsets`.
    """

    channel: Channel
    rho: float
    epsilon: float
    noise: float
    flip: float = 0.0
    spectrum: Spectrum = Spectrum.of(np.ones(1))
    orthogonal: bool = False
    """Whether the training inputs are exactly orthogonal."""
    offset: float = 0.0
    intercept: float = 0.0
    """μ₀."""

    @property
    def mean_square(self) -> float:
        """m₀ = E|x|²/d."""
        return float(self.spectrum.weights @ self.spectrum.values)

    @property
    def signal(self) -> float:
        """The variance of s, given b."""
        return self.rho**2 * self.mean_square + self.epsilon

    def given(self, offset: float) -> "GLMLaw":
        """Return the GLM whose whole offset is known to be this."""
        return self._replace(offset=offset, intercept=0.0)

    def offsets(self, step: float, reach: float = 6.5) -> dict[float, float]:
        """Return a rule for the whole offset c, out to |b| = `reach`: its values and their chances.

        It is the trapezoid rule in t = c/μ₀ + arsinh(64c/sd(s)), and halving the `step` keeps every
        value. It closes in on 0, where the best guess of a sign changes, and where the overlap for
        an even channel nearly has a cusp.
        """
        if self.channel == IDENTITY and not self.flip:
            return {0.0: 1.0}
        if not self.intercept:
            return {self.offset: 1.0}
        mu, sd = self.intercept, math.sqrt(self.signal) / 64

        def t(c: float, less: float = 0.0) -> float:
            return c / mu + math.asinh(c / sd) - less

        low, high = (t(self.offset + side * reach * mu) / step for side in (-1, 1))
        rule: dict[float, float] = {}
        for at in step * np.arange(math.ceil(low), math.floor(high) + 1):
            size = at and brentq(t, 0, 2 * mu * abs(at), args=(abs(at),), xtol=1e-13 * min(mu, sd))
            c = math.copysign(size, at)
            chance = math.exp(-(((c - self.offset) / mu) ** 2) / 2) / (1 + mu / math.hypot(c, sd))
            # A built-in channel is odd or even, so that −c has the limit of c.
            c = abs(c) if self.channel in CHANNELS.values() else c
            rule[c] = rule.get(c, 0.0) + chance
        total = sum(rule.values())
        return {c: chance / total for c, chance in rule.items()}

    def fields(self, variance: float, unit: float, breaks: np.ndarray, order: int) -> Rule:
        """Return a rule for (offset + ω)/√unit, where ω has this variance. Its panels also end at
        the `breaks`."""
        mean = self.offset / math.sqrt(unit)
        w, weights = piecewise_rule(variance / unit, breaks - mean, order)
        return mean + w, weights

    def mirrored_fields(self, variance: float, unit: float, breaks: np.ndarray, order: int) -> Rule:
        """Return the same rule, with a fair coin for the sign."""
        w, weights = self.fields(variance, unit, breaks, order)
        return (np.append(w, -w), np.tile(weights / 2, 2)) if self.offset else (w, weights)


class Integrals(NamedTuple):
    fisher: float
    """E∫dy Z (∂_ω ln Z)², which never falls as more of s is known."""
    entropy: float
    """−E∫dy Z ln Z."""


@dataclass
class Law:
    """The integrals of Z for one kind of channel, with `order` quadrature nodes on each panel."""

    glm: GLMLaw
    order: int

    finest = 1e-80
    """It resolves V down to this fraction of the variance of s."""

    @property
    def revealed(self) -> float:
        """The chance that a label fixes s exactly, up to a choice among separate values."""
        return 0.0

    def integrals(self, known: float, lacking: float) -> Integrals:
        raise NotImplementedError

    def noise_entropy(self) -> float:
        """Return −E ln P_out(y | s). It is asked for only if nothing is revealed."""
        raise NotImplementedError

    def training_error(self, known: float, lacking: float) -> float:
        """Return E Var(f(s) | y, ω). It is asked for only with additive noise and no flips."""
        raise NotImplementedError


def normal_entropy(variance: float) -> float:
    return math.log(2 * math.pi * math.e * variance) / 2


Errors = dict[str, float]
"""It holds `error` = E Var(y | ω) and, for sign labels, `misclassification`."""


def predictor(glm: GLMLaw, order: int) -> Callable[[float, float], Errors]:
    """Return the errors as a function of the variances that are known and lacking."""
    if glm.channel == IDENTITY:
        return partial(_identity_errors, glm)
    if glm.channel in (SIGN, Probit()):
        return partial(_sign_errors, glm)
    return _ByQuadrature(glm, order).errors


def _flips(glm: GLMLaw) -> tuple[float, float]:
    """Return the share of a label's mean that flips keep, and of its square that they add to the
    variance."""
    return abs(1 - 2 * glm.flip), 4 * glm.flip * (1 - glm.flip)


def _identity_errors(glm: GLMLaw, known: float, lacking: float) -> Errors:
    return {"error": glm.noise + lacking + _flips(glm)[1] * (known + glm.offset**2)}


def sign_noises(glm: GLMLaw) -> tuple[float, float]:
    """For the sign or probit readout: the noise that s gets before its sign is taken, and the mean
    of that sign times the label's."""
    if glm.channel == Probit() or glm.noise == 0:
        return glm.noise, _flips(glm)[0]
    return 0.0, _flips(glm)[0] * math.erf(1 / math.sqrt(2 * glm.noise))


def _sign_errors(glm: GLMLaw, known: float, lacking: float) -> Errors:
    (kept, lost), (before, faithful) = _flips(glm), sign_noises(glm)
    unknown = lacking + before
    # The chances that two students' draws differ in sign, and that a student's mean differs from
    # the teacher (Owen 1956).
    height = glm.offset / math.sqrt(known + unknown)
    apart = 4 * float(owens_t(height, math.sqrt(unknown / (2 * known + unknown))))
    astray = 2 * float(owens_t(height, math.sqrt(unknown / known) if known else math.inf))
    return {
        "error": glm.noise - before + lost + kept**2 * 2 * apart,
        "misclassification": (1 - faithful) / 2 + faithful * astray,
    }


class _ByQuadrature:
    def __init__(self, glm: GLMLaw, order: int) -> None:
        self.glm, self.order = glm, order
        sd = math.sqrt(glm.signal)
        z, weights = quadrature.rule_on_panels(np.arange(-12.0, 13.0), 16)
        mean, variance = self._given(sd * z)
        square = weights * (mean**2 + variance)
        if not square[abs(z) > REACH].sum() <= 1e-6 * square.sum() < math.inf:
            raise Unresolved("the labels' variance comes from very rare pre-outputs")
        tolerance = 2e-9 * square.sum() ** np.array([[0.5], [1.0]])
        self.edges = quadrature.refine(
            sd, lambda s: quadrature.unlike_polynomial(self._given(s), tolerance)
        )

    def _given(self, s: np.ndarray) -> np.ndarray:
        return call(self.glm.channel, "moments", s + self.glm.offset, noise=self.glm.noise)

    def errors(self, known: float, lacking: float) -> Errors:
        kept, lost = _flips(self.glm)
        edges = omega_edges(self.edges, lacking) if lacking else self.edges
        omega, weights = piecewise_rule(known, edges, self.order)
        mean, variance = self._moments(omega, lacking)
        errors = {"error": float(weights @ (variance + lost * mean**2))}
        if gives_signs(self.glm.channel):
            # The chance of a wrong guess has a kink wherever the guess changes.
            sure = abs(mean) > 1e-7  # The sign of a smaller mean may be the quadrature's.
            kinks = self._zeros(omega[sure], mean[sure], lacking)
            omega, weights = piecewise_rule(known, np.append(edges, kinks), self.order)
            twice_wrong = 1 - kept * abs(self._moments(omega, lacking)[0])
            errors["misclassification"] = float(weights @ twice_wrong) / 2
        return errors

    def _moments(self, omega: np.ndarray, lacking: float) -> np.ndarray:
        """Return the mean and variance of y given ω, before any flip."""
        if lacking == 0:
            return self._given(omega)
        s = legendre_rule(s_edges(self.edges, omega, lacking), self.order)
        i, j, weights = entries(smoother(omega, s, lacking)[0])
        mean, variance = self._given(s[0])[:, j]
        centre = np.bincount(i, weights * mean)
        return np.stack([centre, np.bincount(i, weights * (variance + (mean - centre[i]) ** 2))])

    def _zeros(self, omega: np.ndarray, mean: np.ndarray, lacking: float) -> list[float]:
        return [
            brentq(lambda x: self._moments(np.array([x]), lacking)[0, 0], omega[k], omega[k + 1])
            for k in np.flatnonzero(mean[:-1] * mean[1:] < 0)
        ]
