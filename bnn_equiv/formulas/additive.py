"""y = ±(f(s) + √Δ Z) for any f and any Δ.

Z(y, ω) is smooth in y except within √Δ of the values that f takes at its kinks, turns and
plateaus. So the labels' rule is fine only there, and the rule for s only where f is near a label.
"""

import math
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from bnn_equiv.formulas.closed_forms import flipped_normal
from bnn_equiv.formulas.law import GLM, Integrals, normal_entropy
from bnn_equiv.formulas.smoothing import Table, Tabulated, entries, flipped, matrix
from bnn_equiv.numerics.host import call
from bnn_equiv.numerics.quadrature import (
    PANEL,
    REACH,
    Unresolved,
    around,
    between,
    graded,
    legendre_rule,
    panels,
    piecewise_rule,
    refine,
    snapped,
    unlike_polynomial,
)


class AdditiveLaw(Tabulated):
    def __init__(self, glm: GLM, order: int) -> None:
        super().__init__(glm, order)
        s, weights = piecewise_rule(glm.signal, np.zeros(1), 32)
        self.size = math.sqrt(weights @ self.f(s) ** 2) or 1.0
        # A trace of noise stands in for none. It changes with the order, so that comparing two
        # orders also tests whether it matters.
        self.sd = math.sqrt(glm.noise) or 1e-7 * self.size / order**2
        if glm.noise == 0:
            self.finest = 1e-7
        self.edges = refine(math.sqrt(glm.signal), self._rough)
        self._label_edges = graded(*panels(self.f(self.edges)), PANEL * self.sd)

    def f(self, s: np.ndarray) -> np.ndarray:
        values = call(self.glm.channel, "function", s)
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
        return turns & visible | unlike_polynomial(values, 1e-7 * min(self.sd, self.size))

    @cached_property
    def revealed(self) -> float:
        if self.glm.noise:
            return 0.0
        values = self.f(legendre_rule(self.edges, 4)[0]).reshape(-1, 4)
        chances = np.diff(ndtr(self.edges / math.sqrt(self.glm.signal)))
        return round(float(chances @ (np.ptp(values, axis=1) > 0)), 10)

    def tabulate(self, edges: np.ndarray) -> Table:
        ends, flip, reach = self.f(edges), self.glm.flip, REACH * self.sd
        y_edges = np.union1d(self._label_edges, snapped(*panels(ends), PANEL * self.sd))
        y, y_weights = legendre_rule(np.union1d(y_edges, -y_edges) if flip else y_edges, self.order)
        levels = PANEL * self.sd * around(y / (PANEL * self.sd), 4)
        s = legendre_rule(np.union1d(edges, self._preimages(levels, edges, ends)), self.order)
        f = self.f(s[0])
        i, j = between(y, f - reach, f + reach)
        density = np.exp(-(((y[j] - f[i]) / self.sd) ** 2) / 2) / (math.sqrt(2 * math.pi) * self.sd)
        chances = matrix(density * y_weights[j], i, j, (len(f), len(y)))
        return Table(s, (y, y_weights), flipped(chances, flip))

    def _preimages(self, levels: np.ndarray, edges: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Where f crosses the levels, by secants: its slope is nearly constant on each panel."""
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
        weights, smooth, table = self.factors(known, lacking)
        f = self.f(table.s[0])
        i, j, chances = entries(table.chances)
        # Measured from near the label, the variance is no difference of large numbers.
        offset = f[i] - np.clip(table.y[0][j], f.min(), f.max())
        square = weights @ (smooth[0] @ np.bincount(i, chances * offset**2, len(f)))
        tilted = matrix(chances * offset, i, j, table.chances.shape)
        i, _, Z, mean = entries(smooth[0] @ table.chances, smooth[0] @ tilted)
        return max(float(square - weights[i] @ (mean**2 / Z)), 0.0)
