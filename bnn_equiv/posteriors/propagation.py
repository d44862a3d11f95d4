"""Gaussian sites for the labels, by expectation propagation on the GLM (Minka 2001).

They only choose a sampler's coordinates, so a poor fit costs time and never accuracy.
"""

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.linalg import whitener

SWEEPS = 8
DAMPING = 0.7
WIDEST = 10.0
"""No site's variance exceeds this many times that of s."""
GRID, ZOOMS = 48, 3


def fit_sites(model: Model, data: Data) -> tuple[Array, Array]:
    """Their targets and variances."""
    kernel, least = model.glm.kernel(data.X), 1 / (WIDEST * model.signal)

    def sweep(_: Array, sites: tuple[Array, Array]) -> tuple[Array, Array]:
        precision, pull = sites
        inverse = whitener(kernel + jnp.diag(1 / precision)).inverse
        # What the other sites say of each s: the leave-one-out formulas of a Gaussian process.
        targets, total = pull / precision, 1 / jnp.diagonal(inverse)
        cavity = targets - total * (inverse @ targets), total - 1 / precision
        mean, variance = tilted(model, data.y, *cavity)
        new_precision = jnp.maximum(1 / variance - 1 / cavity[1], least)
        new_pull = mean * new_precision + (mean - cavity[0]) / cavity[1]
        share = DAMPING * jnp.isfinite(new_pull)
        moves = jnp.nan_to_num(new_precision - precision), jnp.nan_to_num(new_pull - pull)
        return precision + share * moves[0], pull + share * moves[1]

    first = jnp.full_like(data.y, least), jnp.zeros_like(data.y)
    precision, pull = jax.lax.fori_loop(0, SWEEPS, sweep, first)
    return pull / precision, 1 / precision


def tilted(
    model: Model, y: Array, centre: Array, spread: Array, grid: int = GRID
) -> tuple[Array, Array]:
    """The mean and variance of N(s; centre, spread) P_out(y | s), on grids that close in on it."""
    nodes = jnp.linspace(-6, 6, grid, dtype=y.dtype)[:, None]

    def zoom(_: Array, moments: tuple[Array, Array]) -> tuple[Array, Array]:
        s = moments[0][None] + jnp.sqrt(moments[1])[None] * nodes
        fits = model.log_likelihood(jnp.broadcast_to(y, s.shape), s)
        weights = jax.nn.softmax(fits - (s - centre[None]) ** 2 / (2 * spread[None]), axis=0)
        mean = jnp.sum(weights * s, axis=0)
        return mean, jnp.sum(weights * (s - mean[None]) ** 2, axis=0) + (s[1] - s[0]) ** 2 / 12

    return jax.lax.fori_loop(0, ZOOMS, zoom, (centre, spread))
