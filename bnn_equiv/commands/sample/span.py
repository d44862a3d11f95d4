"""A table with more columns than rows is sampled in the span of its rows.

The labels see the first layer's weights only along the training inputs, and the prior has no
favoured direction. So we rotate the inputs and drop the directions that no row has. The weights
along those keep their prior, and are drawn afresh for whatever is stored.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bnn_equiv.model.network import Model
from bnn_equiv.sampling.summary import Statistics

LEAST_WEIGHTS, LEAST_SAVING = 10**5, 2
"""The span is used if the first layer has so many weights, and shrinks by this factor."""
SPARE = 16
"""So many further coordinates stand for all directions outside the span."""


def pays(model: Model, rows: int) -> bool:
    large = model.d * model.widths[0] >= LEAST_WEIGHTS and model.d >= LEAST_SAVING * (rows + SPARE)
    return large and model.prior.gaussian and model.prior.rotation_invariant


class Span(NamedTuple):
    basis: np.ndarray
    """Its orthonormal columns, of shape (d, r), span the rows."""

    @classmethod
    def of(cls, X: np.ndarray) -> "Span":
        return cls(np.linalg.qr(X.T)[0])

    def reduced(self, model: Model) -> Model:
        (first, *later), d = model.network.layers, self.basis.shape[1] + SPARE
        return model.with_layers([replace(first, shape=(model.widths[0], d)), *later])

    def inputs(self, X: np.ndarray) -> np.ndarray:
        """Give each row's r coordinates, and then a short vector as long as the rest of the row.

        Weights from the prior see no more of the rest than its length, so the row's prediction has
        the right law. A fixed random projection gives the vector its direction. If all rows had
        the same, their predictions would share one Monte Carlo error, which no average shows.
        """
        inside = X @ self.basis
        rest = X - inside @ self.basis.T
        short = rest @ np.random.default_rng(0).normal(size=(len(self.basis), SPARE))
        lengths = [np.linalg.norm(each, axis=1, keepdims=True) for each in (rest, short)]
        return np.hstack([inside, short * lengths[0] / np.maximum(lengths[1], 1e-300)])

    def weights(self, reduced: Statistics, rng: np.random.Generator, sd: float = 1.0) -> Statistics:
        """Turn draws of the reduced model's weights into draws of the whole model's. `sd` is that
        of the first layer's prior."""

        def whole(x: np.ndarray, sd: float) -> np.ndarray:
            basis = self.basis.astype(x.dtype)
            prior = sd * rng.standard_normal((*x.shape[:-1], len(basis)), x.dtype)
            return prior + (x[..., :-SPARE] - prior @ basis) @ basis.T

        sds = {"W": sd, "v": 1.0}
        return {name: whole(x, sds[name]) if name in sds else x for name, x in reduced.items()}

    def norms(
        self, reduced: np.ndarray, model: Model, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Do the same for draws of the weights' mean square."""
        every, kept = model.unknowns(n), self.reduced(model).unknowns(n)
        return (kept * reduced + rng.chisquare(every - kept, reduced.shape)) / every
