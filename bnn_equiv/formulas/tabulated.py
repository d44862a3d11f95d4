"""Channels that are known only by their values, for which P_out(y | s) is put in a table.

Z(y, ω) is then the product of two matrices: N(s; ω, V) and that table. The table is sparse when
the noise is small, so the cost stays bounded as the noise vanishes.
"""

import math
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import ndtr

from bnn_equiv.formulas.law import (
    Errors,
    GLMLaw,
    Integrals,
    Law,
    Pairs,
    flipped_normal,
    in_mean,
    normal_density,
    normal_entropy,
)
from bnn_equiv.model.channels import gives_signs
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
QUANTILES = np.arange(-7, 7.1, 0.5)
"""The labels that these values of z give mark out the law of y."""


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


def smoother(omega: np.ndarray, s: Rule, lacking: float, degree: int) -> list[Matrix]:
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
        return in_mean(weights, z, sd, degree)
    i, j = between(s[0], omega - REACH * sd, omega + REACH * sd)
    z = (s[0][j] - omega[i]) / sd
    weights = s[1][j] * np.exp(-(z**2) / 2)
    weights /= np.bincount(i, weights)[i]
    z -= np.bincount(i, weights * z)[i]
    shape = len(omega), len(s[0])
    return [matrix(each, i, j, shape) for each in in_mean(weights, z, sd, degree)]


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


class Tabulation(NamedTuple):
    s: Rule
    y: Rule
    chances: Matrix
    """It holds P_out(y | s) times the weight of y, and has the shape (s, y)."""


class Tabulated(Law):
    """A channel known by its values. Subclasses set `edges` and write `tabulate`."""

    finest = 1e-17
    edges: np.ndarray
    """They divide the range of s into panels, on each of which P_out is smooth."""

    def __init__(self, glm: GLMLaw, order: int) -> None:
        super().__init__(glm, order)
        # Nearby overlaps have the same edges, so the latest tables are kept.
        self._table = lru_cache(maxsize=3)(lambda edges: self.tabulate(np.frombuffer(edges)))

    def tabulate(self, edges: np.ndarray) -> Tabulation:
        raise NotImplementedError

    def label_rule(self, edges: np.ndarray) -> Rule:
        """Return a rule for y. With flips it is symmetric about 0, as `flipped` needs."""
        return legendre_rule(np.union1d(edges, -edges) if self.glm.flip else edges, self.order)

    def flipped(self, chances: Matrix) -> Matrix:
        flip = self.glm.flip
        return (1 - flip) * chances + flip * chances[:, ::-1] if flip else chances

    def factors(
        self, known: float, lacking: float, degree: int
    ) -> tuple[np.ndarray, list[Matrix], Tabulation]:
        """Return the weights of ω, the matrices of `smoother`, and the table."""
        omega, weights = piecewise_rule(known, omega_edges(self.edges, lacking), self.order)
        table = self._table(s_edges(self.edges, omega, lacking).tobytes())
        return weights, smoother(omega, table.s, lacking, degree), table

    def pairs(self, known: float, lacking: float, degree: int) -> Pairs:
        weights, smooth, (_, (y, dy), chances) = self.factors(known, lacking, degree)
        i, j, *Z = entries(*(each @ chances for each in smooth))
        if not abs(weights[i] @ Z[0] - 1) < 1e-4:
            raise Unresolved("the quadrature misses part of the labels' law")
        return Pairs(i, weights[i], y[j], dy[j], np.array(Z))


class AdditiveLaw(Tabulated):
    """y = ±(f(s) + √Δ Z) for any f and any Δ.

    Z(y, ω) is smooth in y except within √Δ of the values that f takes at its kinks, turns and
    plateaus. So the labels' rule is fine only there, and that for s only where f is near a label.
    """

    def __init__(self, glm: GLMLaw, order: int) -> None:
        super().__init__(glm, order)
        s, weights = piecewise_rule(glm.signal, np.zeros(1), 32)
        self.size = math.sqrt(weights @ self.f(s) ** 2) or 1.0
        # A trace of noise stands in for none. It changes with the order, so that comparing two
        # orders also tests whether it matters.
        self.sd = math.sqrt(glm.noise) or 1e-7 * self.size / order**2
        if glm.noise == 0:
            self.finest = 1e-7
        self.edges = quadrature.refine(math.sqrt(glm.signal), self._rough)
        self._label_edges = graded(*panels(self.f(self.edges)), PANEL * self.sd)

    def f(self, s: np.ndarray) -> np.ndarray:
        values = call(self.glm.channel, "function", s + self.glm.offset)
        if not np.all(abs(values) < 1e100):
            raise Unresolved("the readout is not finite on the range of the pre-outputs")
        return values

    def _rough(self, s: np.ndarray) -> np.ndarray:
        values = self.f(s)
        slopes = np.diff(values) / np.diff(s)
        turns = np.ptp(slopes, axis=1) > 0.6 * abs(slopes).max(axis=1)
        if self.glm.flip:  # Near a zero of f, a flipped label resembles a true one.
            turns |= values.min(axis=1) * values.max(axis=1) <= 0
        visible = np.ptp(values, axis=1) > self.sd
        return turns & visible | quadrature.unlike_polynomial(
            values, 1e-7 * min(self.sd, self.size)
        )

    @cached_property
    def revealed(self) -> float:
        if self.glm.noise:
            return 0.0
        values = self.f(legendre_rule(self.edges, 4)[0]).reshape(-1, 4)
        chances = np.diff(ndtr(self.edges / math.sqrt(self.glm.signal)))
        return round(float(chances @ (np.ptp(values, axis=1) > 0)), 10)

    def tabulate(self, edges: np.ndarray) -> Tabulation:
        ends, reach = self.f(edges), REACH * self.sd
        y_edges = np.union1d(self._label_edges, snapped(*panels(ends), PANEL * self.sd))
        y, y_weights = self.label_rule(y_edges)
        levels = PANEL * self.sd * around(y / (PANEL * self.sd), 4)
        s = legendre_rule(np.union1d(edges, self._preimages(levels, edges, ends)), self.order)
        f = self.f(s[0])
        i, j = between(y, f - reach, f + reach)
        density = normal_density(y[j] - f[i], self.sd**2)
        chances = matrix(density * y_weights[j], i, j, (len(f), len(y)))
        return Tabulation(s, (y, y_weights), self.flipped(chances))

    def _preimages(self, levels: np.ndarray, edges: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Find where f crosses the levels, by secants: its slope is nearly constant on a panel."""
        i, j = between(levels, np.minimum(ends[:-1], ends[1:]), np.maximum(ends[:-1], ends[1:]))
        low, high, level = edges[i], edges[i + 1], levels[j]
        s, miss, slope = low, ends[i] - level, (ends[i + 1] - ends[i]) / (high - low)
        for _ in range(8):
            moved = np.clip(s - miss / slope, low, high)
            missed = self.f(moved) - level
            np.divide(missed - miss, moved - s, out=slope, where=missed != miss)
            s, miss = moved, missed
            if np.all(abs(miss) < 0.1 * self.sd):
                break
        return s[abs(miss) < self.sd]  # The other levels lie within a jump.

    def integrals(self, known: float, lacking: float) -> Integrals:
        fisher, entropy = super().integrals(known, lacking)
        return Integrals(fisher, entropy - self._trace_entropy())

    def noise_entropy(self) -> float:
        entropy = normal_entropy(self.sd**2) - self._trace_entropy()
        if self.glm.flip:
            s, weights = piecewise_rule(self.glm.signal, self.edges, self.order)
            entropy += weights @ flipped_normal(self.f(s) / self.sd, self.glm.flip, self.order)[1]
        return float(entropy)

    def _trace_entropy(self) -> float:
        """Without noise a plateau of f gives one label, whose law is a chance, not a density."""
        return 0.0 if self.glm.noise else (1 - self.revealed) * normal_entropy(self.sd**2)

    def training_error(self, known: float, lacking: float) -> float:
        weights, smooth, table = self.factors(known, lacking, 0)
        f = self.f(table.s[0])
        i, j, chances = entries(table.chances)
        # Measured from near the label, the variance is no difference of large numbers.
        offset = f[i] - np.clip(table.y[0][j], f.min(), f.max())
        square = weights @ (smooth[0] @ np.bincount(i, chances * offset**2, len(f)))
        tilted = matrix(chances * offset, i, j, table.chances.shape)
        i, _, Z, mean = entries(smooth[0] @ table.chances, smooth[0] @ tilted)
        return max(float(square - weights[i] @ (mean**2 / Z)), 0.0)


class OwnLaw(Tabulated):
    """A Channel that the user wrote, which is known only through its three methods."""

    def __init__(self, glm: GLMLaw, order: int) -> None:
        super().__init__(glm, order)
        sd, outcomes = math.sqrt(glm.signal), glm.channel.outcomes
        if outcomes:
            self.y: Rule = np.array(outcomes), np.ones(len(outcomes))
            self.edges = quadrature.refine(sd, self._chances_vary)
        else:
            self.edges = quadrature.refine(sd, self._quantiles_vary)
            self.y = self.label_rule(self._label_edges())

    def _likelihood(self, y: np.ndarray, s: np.ndarray) -> np.ndarray:
        """Return P_out(y | s) before any flip."""
        check_size(np.broadcast(y, s).size)
        return np.exp(self._call("log_likelihood", y, s + self.glm.offset))

    def _call(self, method: str, *arrays: np.ndarray) -> np.ndarray:
        return call(self.glm.channel, method, *arrays, noise=self.glm.noise)

    def _chances_vary(self, s: np.ndarray) -> np.ndarray:
        # The square root also follows the tails, which weigh more in the Fisher information.
        amplitudes = np.sqrt(self._likelihood(self.y[0][:, None, None], s))
        return quadrature.unlike_polynomial(amplitudes, 1e-8)

    def _quantiles(self, s: np.ndarray) -> np.ndarray:
        check_size(s.size * len(QUANTILES))
        labels = self._call("labels", s[..., None] + self.glm.offset, QUANTILES)
        if not np.isfinite(labels).all():
            raise Unresolved("the channel's labels are not finite for every z from −7 to 7")
        return np.sort(labels)

    def _quantiles_vary(self, s: np.ndarray) -> np.ndarray:
        quantiles = self._quantiles(s)[..., abs(QUANTILES) <= 3]
        shift, spacing = np.ptp(quantiles, axis=1)[:, 1:], np.diff(quantiles).min(axis=1)
        mean, variance = self._call("moments", s + self.glm.offset)
        sd = np.sqrt(variance)
        bends = quadrature.unlike_polynomial(np.stack([mean, sd]), 1e-7 * sd.max(axis=1))
        return bends | ((shift > 5 * spacing).mean(axis=1) > 0.5)

    def _label_edges(self) -> np.ndarray:
        quantiles = self._quantiles(self.edges)
        centres, widths = (quantiles[:, 1:] + quantiles[:, :-1]) / 2, 5 * np.diff(quantiles)
        # Steps between z = ±3 set the finest scale: the tails of a bounded law shrink without end.
        finest = max(widths[:, abs(QUANTILES[1:]) < 3].min() / 64, 1e-14 * np.median(widths))
        # This keeps the labels' panels out of step with those of s. The errors at a kink along
        # y = s, such as Laplace noise has, then cancel instead of adding up.
        askew = 2**0.25
        edges = askew * graded(centres.ravel() / askew, widths.ravel() / askew, finest)
        return np.unique(np.clip(edges, quantiles.min(), quantiles.max()))

    def tabulate(self, edges: np.ndarray) -> Tabulation:
        s, (y, y_weights) = legendre_rule(edges, self.order), self.y
        if self.glm.channel.outcomes:
            i, j = np.indices((len(s[0]), len(y))).reshape(2, -1)
        else:  # The likelihood need not be defined where no label falls.
            i, j = between(y, *self._quantiles(s[0])[:, [0, -1]].T)
        values = self._likelihood(y[j], s[0][i]) * y_weights[j]
        total = np.bincount(i, values, len(s[0]))
        if not np.average(abs(total - 1), weights=self._prior(s)) < 0.02:
            raise Unresolved("the quadrature misses part of the labels' law")
        chances = matrix(values / np.maximum(total[i], 1e-300), i, j, (len(total), len(y)))
        return Tabulation(s, self.y, self.flipped(chances))

    def noise_entropy(self) -> float:
        s, (_, y_weights), table = self.tabulate(self.edges)
        i, j, chances = entries(table)
        return -float(self._prior(s)[i] @ (chances * np.log(chances / y_weights[j])))

    def _prior(self, s: Rule) -> np.ndarray:
        return quadrature.with_normal_weights(s, sd=math.sqrt(self.glm.signal))[1]


class Predictor:
    """The errors for any channel, from its moments."""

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
        kept, lost = abs(1 - 2 * self.glm.flip), 4 * self.glm.flip * (1 - self.glm.flip)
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
        i, j, weights = entries(*smoother(omega, s, lacking, 0))
        mean, variance = self._given(s[0])[:, j]
        centre = np.bincount(i, weights * mean)
        return np.stack([centre, np.bincount(i, weights * (variance + (mean - centre[i]) ** 2))])

    def _zeros(self, omega: np.ndarray, mean: np.ndarray, lacking: float) -> list[float]:
        return [
            brentq(lambda x: self._moments(np.array([x]), lacking)[0, 0], omega[k], omega[k + 1])
            for k in np.flatnonzero(mean[:-1] * mean[1:] < 0)
        ]
