"""The network's posterior when its noise and the variances of its prior are unknown (Neal 1996).

Each *group* of weights shares a variance: the weights of one input, those of each later layer, and
each layer's biases. The noise is one more group, which has no weights. A variance is c²/z² for a
standard normal z, which is the inverse-gamma law of shape ½ and scale c²/2. So the position, which
is that of a plain posterior followed by every z, is standard normal a priori like any other.

That plain posterior takes a tall table's rows in blocks. A block's features stay in a core's cache,
and no array has an entry for each row and each unit.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import partial
from operator import add
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.model import AUTO
from bnn_equiv.config.sample import OwnDataOptions
from bnn_equiv.model.network import Model, Weights
from bnn_equiv.numerics.arrays import STATIC, Scalar
from bnn_equiv.numerics.linalg import add_to_diagonal, whitener
from bnn_equiv.posteriors.collapsed import Collapsed
from bnn_equiv.posteriors.posterior import Joint, Posterior

INPUT_SCALE, NOISE_SCALE = 0.1, 0.01
"""The c of an input, which may be all but irrelevant, and of the noise in labels with a density,
which may be all but exact. Every other c is 1. The prior's tail is so heavy that a small c hardly
hinders a large variance."""
FIRST_NOISE = 0.5
"""Chains start here, and at variances of 1. The noise anneals them as it falls."""


class Groups(NamedTuple):
    """One entry for each group."""

    inputs: Array
    later: Array
    """The weights of each layer after the first."""
    biases: Array
    noise: Array

    def joined(self) -> Array:
        return jnp.concatenate([jnp.atleast_1d(each) for each in self])

    @classmethod
    def of(cls, joined: Array, model: Model) -> "Groups":
        d, depth = model.d, len(model.widths)
        return cls(joined[:d], joined[d : d + depth], joined[d + depth : -1], joined[-1])


def hyperprior(config: OwnDataOptions, model: Model) -> np.ndarray:
    """Give each group's c, or 0 if its variance is known."""
    first, *later = weights = config.sampled("prior_variance")
    if any(weights[:-1]):  # The last layer and all biases are Gaussian whatever the law.
        model.prior.require_gaussian("a sampled variance", "prior_variance")
    biases = config.sampled("bias_variance")
    noise = (config.noise == AUTO) * (1.0 if model.channel.outcomes else NOISE_SCALE)
    return np.array([*[first * INPUT_SCALE] * model.d, *later, *biases, noise], float)


class Hierarchical(Posterior):
    """`model` has the variances that are known, and stand-ins for the others."""

    scales: Any
    """The `hyperprior`."""
    collapsed: bool = field(metadata=STATIC)
    """If true, the last layer is integrated out."""
    block: int = field(metadata=STATIC)
    """The most rows that are taken at once."""
    zero_rows: Scalar = 0
    """So many further rows have inputs and labels of 0. The model must then have no biases."""

    @property
    def size(self) -> int:
        return self.given(self.first).size + len(self.scales)

    @property
    def first(self) -> Array:
        """The z at which chains start."""
        return jnp.where(self.scales, self.scales.at[-1].divide(FIRST_NOISE**0.5), 1)

    def split(self, q: Array) -> tuple[Array, Array]:
        """Give the position of the plain posterior, and z."""
        return q[: -len(self.scales)], q[-len(self.scales) :]

    def sds(self, z: Array) -> Groups:
        first, *later = layers = self.model.network.layers
        known = Groups(
            jnp.broadcast_to(first.scale, (self.model.d,)),
            jnp.array([layer.scale for layer in later]),
            jnp.array([layer.bias_sd for layer in layers]),
            jnp.sqrt(self.model.noise),
        )
        return Groups.of(jnp.where(self.scales, self.scales / abs(z), known.joined()), self.model)

    def given(self, z: Array) -> Posterior:
        """Give the plain posterior at these variances."""
        sds, data = self.sds(z), self.data
        each = zip(self.model.network.layers, [sds.inputs, *sds.later], sds.biases, strict=True)
        model = replace(self.model, t=0.0).with_noise(sds.noise**2)
        model = model.with_layers(layer.with_sds(sd, bias_sd) for layer, sd, bias_sd in each)
        if not self.collapsed:
            return BlockedJoint(model, data, self.block)
        if len(data.y) > model.p:
            return BlockedCollapsed(model, data, data.X[:0], self.block)
        return Collapsed.build(model, data)

    def of_zero_rows(self, z: Array) -> Array:
        """Give their part of ℓ."""
        return -self.zero_rows * jnp.log(jnp.sqrt(2 * jnp.pi) * self.sds(z).noise)

    def log_likelihood(self, q: Array) -> Array:
        """One draw in 10⁵ from the prior has variances that float64 cannot factor. It fits no
        labels, and is given a finite ℓ so that its chain can leave it."""
        u, z = self.split(q)
        value = self.given(z).log_likelihood(u) + self.of_zero_rows(z)
        return jnp.where(jnp.isfinite(value), value, -1e12)

    def evaluate(self, q: Array) -> tuple[Array, Array]:
        """No kernel follows a gradient here: `sampling.variances` moves z and the rest in turn."""
        return self.log_likelihood(q), jnp.zeros_like(q)

    @property
    def members(self) -> Array:
        """Give the group of each coordinate of the plain posterior. The GLM's, which nothing
        depends on, have the number after the last."""
        model, count = self.model, len(self.scales)
        groups, layers = Groups.of(jnp.arange(count), model), []
        each = zip(model.network.layers, [groups.inputs, *groups.later], groups.biases, strict=True)
        for layer, of_weights, of_biases in each:
            columns = jnp.append(jnp.broadcast_to(of_weights, (layer.fan_in,)), of_biases)
            layers.append(jnp.broadcast_to(columns[: layer.shape[-1]], layer.shape))
        v, xi = jnp.full(model.glm_shape, count), jnp.full(len(self.data.y), count)
        return self.given(self.first).pack(Weights(tuple(layers), v, xi))

    def stiffness(self, z: Array) -> Array:
        """Estimate the curvature of ℓ along a coordinate of each of those groups, up to one
        factor. It is n/Δ times the square of what it adds to s, if no unit is saturated."""
        sds, (n, d) = self.sds(z), self.data.X.shape
        above = jnp.append(jnp.cumprod((self.model.gain * sds.later[::-1]) ** 2)[::-1], 1)
        groups = Groups(
            jnp.sum(self.data.X**2, axis=0) * sds.inputs**2 * above[0],
            n / d * sds.later**2 * above[1:],
            n * sds.biases**2 * above,
            jnp.zeros(2),
        )
        return groups.joined() / sds.noise**2


class _Blocked(Posterior):
    """It is for t = 0 and no temperature."""

    block: int = field(metadata=STATIC)

    def summed(self, term: Callable[[Array, Array, Array], Any]) -> Any:
        """Add up `term(X, y, counted)` over the blocks. The last overlaps the one before, and
        `counted` is 0 for the rows that they share."""
        (X, y, _), n = self.data, len(self.data.y)
        if (blocks := math.ceil(n / self.block)) == 1:
            return term(X, y, jnp.ones_like(y))
        size = math.ceil(n / blocks)

        def of_block(k: Any) -> Any:
            first = jnp.minimum(k * size, n - size)
            rows, labels = (jax.lax.dynamic_slice_in_dim(x, first, size) for x in (X, y))
            return term(rows, labels, (first + jnp.arange(size) >= k * size).astype(y.dtype))

        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, 0))
        return jax.lax.fori_loop(0, blocks, lambda k, x: jax.tree.map(add, x, of_block(k)), zero)

    def parts(self, coordinates: Weights) -> Array:
        def at_row(x: Array) -> Array:
            return self.model.features(coordinates.layers[:-1], x[None])[0] @ coordinates.a

        s = jax.lax.map(at_row, self.data.X, batch_size=self.block)
        return jnp.zeros((3, len(s)), s.dtype).at[0].set(s)


class BlockedJoint(_Blocked, Joint):
    def _of_rows(self, layers: tuple[Array, ...], X: Array, y: Array, counted: Array) -> Array:
        s = self.model.features(layers[:-1], X) @ layers[-1]
        return counted @ self.model.log_likelihood(y, s)

    def log_likelihood(self, q: Array) -> Array:
        return self.summed(partial(self._of_rows, self.unpack(q).layers))

    def evaluate(self, q: Array) -> tuple[Array, Array]:
        (layers, v, xi, *_), term = self.unpack(q), jax.value_and_grad(self._of_rows)
        value, gradient = self.summed(partial(term, layers))
        return value, self.pack(Weights(gradient, jnp.zeros_like(v), jnp.zeros_like(xi)))


class LastLayer(NamedTuple):
    """Its law given the hidden layers. Unlike a `Conditional`, it has nothing for each row."""

    last_layer: Array
    """Its mean."""
    root: Array
    """R, for which RᵀR is its covariance."""
    log_likelihood: Array


class BlockedCollapsed(_Blocked, Collapsed):
    """Given the hidden layers, the last has the precision M = I + FᵀF/Δ. One pass over the rows
    gives M, and a second the gradient."""

    def given(self, q: Array) -> Any:
        def products(X: Array, y: Array, counted: Array) -> tuple[Array, Array]:
            F = self.model.features(self.hidden(q), X).T * counted[None]
            return F @ F.T, F @ y

        y, noise = self.data.y, self.model.noise
        gram, pull = (x / noise for x in self.summed(products))
        factor = whitener(M := add_to_diagonal(gram, 1))
        a = factor.solve(pull)
        # Equal to yᵀy/Δ − āᵀFᵀy/Δ, but stationary in ā, so that rounding in ā enters only squared.
        quadratic = y @ y / noise + a @ (M @ a - 2 * pull)
        value = -(quadratic + factor.log_det + len(y) * jnp.log(2 * jnp.pi * noise)) / 2
        return LastLayer(a, factor.matrix, value)

    def log_likelihood(self, q: Array) -> Array:
        return self.given(q).log_likelihood

    def evaluate(self, q: Array) -> tuple[Array, Array]:
        given = self.given(q)
        a, covariance = given.last_layer, given.root.T @ given.root

        def gradient(X: Array, y: Array, counted: Array) -> Array:
            F, pull_back = jax.vjp(lambda q: self.model.features(self.hidden(q), X).T, q)
            return pull_back((jnp.outer(a, y - a @ F) - covariance @ F) * counted[None])[0]

        return given.log_likelihood, self.summed(gradient) / self.model.noise

    def mean_labels(self, q: Array, X: Array, given: Any = None) -> Array:
        return self.model.features(self.hidden(q), X) @ (given or self.given(q)).last_layer

    def complete(self, q: Array, given: Any, prior: Sequence[Array]) -> Weights:
        a, v, own = prior
        return Weights((*self.hidden(q), given.last_layer + a @ given.root), v, own[:, 0])
