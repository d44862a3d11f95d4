"""The posterior for a smooth readout, in coordinates that undo most of its stiffness.

Each label is stood in for by a Gaussian *site*: a target ỹ with a variance D. Given the hidden
layers, s = Bb is linear in b = (a, v, ξ), and Matheron's rule turns standard normals (b₀, z₀) into
a draw from the sites' posterior. With C = BBᵀ + D:

    b = b₀ + Bᵀr,   r = C⁻¹(ỹ − Bb₀ − √D z₀),
    ℓ = ln N(ỹ; 0, C) + Σ [ln P_out(y | s) − ln N(ỹ; s, D)].

That is the exact posterior whatever the sites are. Good ones leave ℓ nearly flat in (b₀, z₀).
"""

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.model.network import Data, Model, Weights
from bnn_equiv.numerics.arrays import normals
from bnn_equiv.numerics.linalg import Whitener, whitener
from bnn_equiv.posteriors.posterior import Posterior


def fit_sites(
    model: Model, data: Data, sweeps: int = 8, damping: float = 0.7, widest: float = 10.0
) -> tuple[Array, Array]:
    """The sites' targets and variances, by expectation propagation on the GLM (Minka 2001). No
    variance exceeds `widest` times that of s. A poor fit costs time, and never accuracy."""
    kernel, least = model.glm.kernel(data.X), 1 / (widest * model.signal)

    def sweep(_: Array, sites: tuple[Array, Array]) -> tuple[Array, Array]:
        precision, pull = sites
        inverse = whitener(kernel + jnp.diag(1 / precision)).inverse
        # What the other sites say of each s: the leave-one-out formulas of a Gaussian process.
        targets, total = pull / precision, 1 / jnp.diagonal(inverse)
        cavity = targets - total * (inverse @ targets), total - 1 / precision
        mean, variance = tilted(model, data.y, *cavity)
        new_precision = jnp.maximum(1 / variance - 1 / cavity[1], least)
        new_pull = mean * new_precision + (mean - cavity[0]) / cavity[1]
        share = damping * jnp.isfinite(new_pull)
        moves = jnp.nan_to_num(new_precision - precision), jnp.nan_to_num(new_pull - pull)
        return precision + share * moves[0], pull + share * moves[1]

    first = jnp.full_like(data.y, least), jnp.zeros_like(data.y)
    precision, pull = jax.lax.fori_loop(0, sweeps, sweep, first)
    return pull / precision, 1 / precision


def tilted(
    model: Model, y: Array, centre: Array, spread: Array, grid: int = 48, zooms: int = 3
) -> tuple[Array, Array]:
    """The mean and variance of N(s; centre, spread) P_out(y | s), on grids that close in on it."""
    nodes = jnp.linspace(-6, 6, grid, dtype=y.dtype)[:, None]

    def zoom(_: Array, moments: tuple[Array, Array]) -> tuple[Array, Array]:
        s = moments[0][None] + jnp.sqrt(moments[1])[None] * nodes
        fits = model.log_likelihood(jnp.broadcast_to(y, s.shape), s)
        weights = jax.nn.softmax(fits - (s - centre[None]) ** 2 / (2 * spread[None]), axis=0)
        mean = jnp.sum(weights * s, axis=0)
        return mean, jnp.sum(weights * (s - mean[None]) ** 2, axis=0) + (s[1] - s[0]) ** 2 / 12

    return jax.lax.fori_loop(0, zooms, zoom, (centre, spread))


class Preconditioned(Posterior):
    """Its position is the hidden layers, b₀ and z₀."""

    targets: Array
    variances: Array
    rest: Array
    """The part of C that no weight changes: t K_GLM + D."""

    @classmethod
    def build(cls, model: Model, data: Data) -> "Preconditioned":
        targets, variances = fit_sites(model, data)
        rest = model.t * model.glm.kernel(data.X) + jnp.diag(variances)
        return cls(model, data, targets, variances, rest)

    @property
    def size(self) -> int:
        return self.model.unknowns(len(self.targets)) + len(self.targets)

    def log_likelihood(self, q: Array) -> Array:
        return self.evaluate(q)[0]

    def pack(self, weights: Weights) -> Array:
        """The q with r = 0, one of many that give these weights."""
        z = (self.targets - self.model.preoutput(weights, self.data.X)) / jnp.sqrt(self.variances)
        return jnp.concatenate([self.model.pack(weights), z])

    def start(self, weights: Weights, key: Array) -> Array:
        """A draw of q among all that give these weights."""
        q = self.pack(weights)
        hidden = sum(W.size for W in weights.layers[:-1])
        fresh = q.at[hidden:].set(normals(key, q[hidden:].shape)[0])
        F, stand_in = self._forward(fresh)
        r = self._factor(F).solve(stand_in - self.targets)
        moved = self.model.pack(self.shifted(weights, F, r))
        return jnp.concatenate([moved, q[-len(r) :] + jnp.sqrt(self.variances) * r])

    def unpack(self, q: Array, key: Array | None = None) -> Weights:
        F, stand_in = self._forward(q)
        r = self._factor(F).solve(self.targets - stand_in)
        return self.shifted(self.model.unpack(q, len(r)), F, r)

    def evaluate(self, q: Array) -> tuple[Array, Array]:
        """ℓ and its gradient. The part that passes through C is written by hand."""
        (F, stand_in), pull_back = jax.vjp(self._forward, q)
        factor, D, n = self._factor(F), self.variances, len(self.targets)
        r, fit = factor.solve(self.targets - stand_in), factor.solve(self.targets)

        def correction(miss: Array) -> Array:
            own = self.model.log_likelihood(self.data.y, self.targets - miss)
            return jnp.sum(own + (miss**2 / D + jnp.log(D)) / 2)

        value, force = jax.value_and_grad(correction)(jnp.sqrt(D) * q[-n:] + D * r)
        adjoint = factor.solve(D * force)
        mixed = jnp.outer(adjoint, r)
        by_F = (jnp.outer(fit, fit) - mixed - mixed.T - factor.inverse) @ F
        gradient = pull_back((by_F, -adjoint))[0].at[-n:].add(jnp.sqrt(D) * force)
        return value - (self.targets @ fit + factor.log_det) / 2, gradient

    def _forward(self, q: Array) -> tuple[Array, Array]:
        """F = √(1−t) Φ, and Bb₀ + √D z₀."""
        model, X, n = self.model, self.data.X, len(self.targets)
        prior, F = model.unpack(q, n), self.features(q, X)
        glm = jnp.sqrt(model.t) * model.glm.parts(prior, X).sum(axis=0)
        return F, F @ prior.a + glm + jnp.sqrt(self.variances) * q[-n:]

    def _factor(self, F: Array) -> Whitener:
        return whitener(F @ F.T + self.rest)
