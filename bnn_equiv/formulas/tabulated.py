"""Channels that are known only by their values, for which P_out(y | s) is put in a table.

Z(y, ω) is then the product of two matrices: N(s; ω, V) and that table. The table is sparse when
the noise is small, so the cost stays bounded as the noise vanishes.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bnn_equiv.formulas import law
from bnn_equiv.formulas.closed_forms import flipped_normal
from bnn_equiv.formulas.law import GLMLaw, Integrals, Law, Matrix, entries, matrix, normal_entropy
from bnn_equiv.numerics import quadrature
from bnn_equiv.numerics.host import call
from bnn_equiv.numerics.quadrature import PANEL, Rule, Unresolved, legendre_rule, piecewise_rule

QUANTILES = np.arange(-7, 7.1, 0.5)
"""The labels that these values of z give mark out the law of y."""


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
        self._tables: dict[bytes, Tabulation] = {}

    def tabulate(self, edges: np.ndarray) -> Tabulation:
        raise NotImplementedError

    def label_rule(self, edges: np.ndarray) -> Rule:
        """Return a rule for y. With flips it is symmetric about 0, as `flipped` needs."""
        return legendre_rule(np.union1d(edges, -edges) if self.glm.flip else edges, self.order)

    def flipped(self, chances: Matrix) -> Matrix:
        flip = self.glm.flip
        return (1 - flip) * chances + flip * chances[:, ::-1] if flip else chances

    def factors(
        self, known: float, lacking: float, degree: int = 1
    ) -> tuple[np.ndarray, list[Matrix], Tabulation]:
        """Return the weights of ω, the matrices of `law.smoother`, and the table."""
        edges = law.omega_edges(self.edges, lacking)
        omega, weights = piecewise_rule(known, edges, self.order)
        edges = law.s_edges(self.edges, omega, lacking)
        # Nearby overlaps have the same edges, so the three latest tables are kept.
        table = self._tables.pop(edges.tobytes(), None) or self.tabulate(edges)
        self._tables = dict([*self._tables.items(), (edges.tobytes(), table)][-3:])
        return weights, law.smoother(omega, table.s, lacking, degree), table

    def integrals(self, known: float, lacking: float) -> Integrals:
        weights, smooth, table = self.factors(known, lacking)
        i, j, Z, slope = entries(*(each @ table.chances for each in smooth))
        weights = weights[i]
        if not abs(weights @ Z - 1) < 1e-4:
            raise Unresolved("the quadrature misses part of the labels' law")
        entropy = -weights @ (Z * np.log(Z / table.y[1][j]))
        return Integrals(float(weights @ (slope**2 / Z)), float(entropy))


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
        self._label_edges = law.graded(*law.panels(self.f(self.edges)), PANEL * self.sd)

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
        ends, reach = self.f(edges), quadrature.REACH * self.sd
        y_edges = np.union1d(self._label_edges, law.snapped(*law.panels(ends), PANEL * self.sd))
        y, y_weights = self.label_rule(y_edges)
        levels = PANEL * self.sd * law.around(y / (PANEL * self.sd), 4)
        s = legendre_rule(np.union1d(edges, self._preimages(levels, edges, ends)), self.order)
        f = self.f(s[0])
        i, j = law.between(y, f - reach, f + reach)
        density = np.exp(-(((y[j] - f[i]) / self.sd) ** 2) / 2) / (math.sqrt(2 * math.pi) * self.sd)
        chances = matrix(density * y_weights[j], i, j, (len(f), len(y)))
        return Tabulation(s, (y, y_weights), self.flipped(chances))

    def _preimages(self, levels: np.ndarray, edges: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Find where f crosses the levels, by secants: its slope is nearly constant on a panel."""
        i, j = law.between(levels, np.minimum(ends[:-1], ends[1:]), np.maximum(ends[:-1], ends[1:]))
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
        weights, smooth, table = self.factors(known, lacking)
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
        law.check_size(np.broadcast(y, s).size)
        return np.exp(self._call("log_likelihood", y, s + self.glm.offset))

    def _call(self, method: str, *arrays: np.ndarray) -> np.ndarray:
        return call(self.glm.channel, method, *arrays, noise=self.glm.noise)

    def _chances_vary(self, s: np.ndarray) -> np.ndarray:
        # The square root also follows the tails, which weigh more in the Fisher information.
        amplitudes = np.sqrt(self._likelihood(self.y[0][:, None, None], s))
        return quadrature.unlike_polynomial(amplitudes, 1e-8)

    def _quantiles(self, s: np.ndarray) -> np.ndarray:
        law.check_size(s.size * len(QUANTILES))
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
        edges = askew * law.graded(centres.ravel() / askew, widths.ravel() / askew, finest)
        return np.unique(np.clip(edges, quantiles.min(), quantiles.max()))

    def tabulate(self, edges: np.ndarray) -> Tabulation:
        s, (y, y_weights) = legendre_rule(edges, self.order), self.y
        if self.glm.channel.outcomes:
            i, j = np.indices((len(s[0]), len(y))).reshape(2, -1)
        else:  # The likelihood need not be defined where no label falls.
            i, j = law.between(y, *self._quantiles(s[0])[:, [0, -1]].T)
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
