"""A Channel of the user's, known only through its three methods."""

import math

import numpy as np

from bnn_equiv.formulas.law import GLM
from bnn_equiv.formulas.smoothing import Table, Tabulated, entries, flipped, matrix
from bnn_equiv.numerics.host import call
from bnn_equiv.numerics.quadrature import (
    Rule,
    Unresolved,
    between,
    check_size,
    graded,
    legendre_rule,
    refine,
    unlike_polynomial,
)

QUANTILES = np.arange(-7, 7.1, 0.5)
"""The values of z whose labels mark out the law of y."""
ASKEW = 2**0.25
"""Keeps the labels' panels out of step with those of s. The errors at a kink along y = s, such
as Laplace noise has, then cancel instead of adding up."""


class OwnLaw(Tabulated):
    def __init__(self, glm: GLM, order: int) -> None:
        super().__init__(glm, order)
        sd, outcomes = math.sqrt(glm.signal), glm.channel.outcomes
        if outcomes:
            self.y: Rule = np.array(outcomes), np.ones(len(outcomes))
            self.edges = refine(sd, self._chances_vary)
        else:
            self.edges = refine(sd, self._quantiles_vary)
            self.y = self._label_rule()

    def _likelihood(self, y: np.ndarray, s: np.ndarray) -> np.ndarray:
        """P_out(y | s) before any flip."""
        check_size(np.broadcast(y, s).size)
        return np.exp(call(self.glm.channel, "log_likelihood", y, s, noise=self.glm.noise))

    def _chances_vary(self, s: np.ndarray) -> np.ndarray:
        # The square root also follows the tails, which weigh more in the Fisher information.
        amplitudes = np.sqrt(self._likelihood(self.y[0][:, None, None], s))
        return unlike_polynomial(amplitudes, 1e-8)

    def _quantiles(self, s: np.ndarray) -> np.ndarray:
        check_size(s.size * len(QUANTILES))
        labels = call(self.glm.channel, "labels", s[..., None], QUANTILES, noise=self.glm.noise)
        if not np.isfinite(labels).all():
            raise Unresolved("the channel's labels are not finite for every z from −7 to 7")
        return np.sort(labels)

    def _quantiles_vary(self, s: np.ndarray) -> np.ndarray:
        quantiles = self._quantiles(s)[..., abs(QUANTILES) <= 3]
        shift, spacing = np.ptp(quantiles, axis=1)[:, 1:], np.diff(quantiles).min(axis=1)
        mean, variance = call(self.glm.channel, "moments", s, noise=self.glm.noise)
        sd = np.sqrt(variance)
        bends = unlike_polynomial(np.stack([mean, sd]), 1e-7 * sd.max(axis=1))
        return bends | ((shift > 5 * spacing).mean(axis=1) > 0.5)

    def _label_rule(self) -> Rule:
        quantiles = self._quantiles(self.edges)
        centres, widths = (quantiles[:, 1:] + quantiles[:, :-1]) / 2, 5 * np.diff(quantiles)
        # Steps between z = ±3 set the finest scale: the tails of a bounded law shrink without end.
        finest = max(widths[:, abs(QUANTILES[1:]) < 3].min() / 64, 1e-14 * np.median(widths))
        edges = ASKEW * graded(centres.ravel() / ASKEW, widths.ravel() / ASKEW, finest)
        edges = np.unique(np.clip(edges, quantiles.min(), quantiles.max()))
        return legendre_rule(np.union1d(edges, -edges) if self.glm.flip else edges, self.order)

    def tabulate(self, edges: np.ndarray) -> Table:
        s, (y, y_weights), flip = legendre_rule(edges, self.order), self.y, self.glm.flip
        if self.glm.channel.outcomes:
            i, j = np.indices((len(s[0]), len(y))).reshape(2, -1)
        else:  # The likelihood need not be defined where no label falls.
            i, j = between(y, *self._quantiles(s[0])[:, [0, -1]].T)
        values = self._likelihood(y[j], s[0][i]) * y_weights[j]
        total = np.bincount(i, values, len(s[0]))
        if not np.average(abs(total - 1), weights=self._prior(s)) < 0.02:
            raise Unresolved("the quadrature misses part of the labels' law")
        chances = matrix(values / np.maximum(total[i], 1e-300), i, j, (len(total), len(y)))
        return Table(s, self.y, flipped(chances, flip))

    def noise_entropy(self) -> float:
        s, (_, y_weights), table = self.tabulate(self.edges)
        i, j, chances = entries(table)
        return -float(self._prior(s)[i] @ (chances * np.log(chances / y_weights[j])))

    def _prior(self, s: Rule) -> np.ndarray:
        weights = s[1] * np.exp(-(s[0] ** 2) / (2 * self.glm.signal))
        return weights / weights.sum()
