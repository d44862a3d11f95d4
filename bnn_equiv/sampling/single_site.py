"""Single-site updates, for weights that take few values or are sparse.

One weight changes one unit's pre-activations, which are kept up to date. So a move in the last
hidden layer costs n operations, and one in an earlier layer those of the layers that follow it.
The last layer and the GLM's v are swept in the same way, each as a layer of one linear unit.

A weight of ±1 is drawn from its conditional law. Any other turns its coordinate towards a fresh
prior draw, as in `blocks`, which proposes a sparse weight's presence and its value together.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.model.activations import identity
from bnn_equiv.model.layers import RADEMACHER, Gaussian, Layer
from bnn_equiv.model.network import Model, Weights
from bnn_equiv.numerics.arrays import Value, normals, once, shortcut
from bnn_equiv.numerics.special import log_ndtr
from bnn_equiv.sampling.blocks import turned
from bnn_equiv.sampling.kernel import Info, Kernel, State, Tempered

Point = tuple[Weights, Array]
"""The coordinates and, for each layer and for v, the accepted and the tried moves. Those from an
atom are not counted, as no step size would help them."""


class Units(NamedTuple):
    """A layer, as far as ℓ depends on it. The arrays of pre-activations have a column a sample."""

    layer: Layer
    matrix: Callable[[Array], Array]
    """From its coordinates to the matrix that multiplies the `inputs`."""
    inputs: Array
    following: Array
    """The next layer's pre-activations, or else its own output."""
    fit: Callable[[Array], Array]
    """From those to ℓ."""
    activation: Callable[[Array], Array] = identity
    out: Array | None = None
    """The matrix of the next layer."""

    def sweep(self, key: Array, least_angle: Array, back: Array, U: Array) -> tuple[Array, Array]:
        """No proposal depends on another site, so all are made at once."""
        fresh, z, threshold = normals(key, *[U.shape] * 3)
        stay, move, bars = U, turned(U, fresh, z, least_angle), log_ndtr(threshold)
        if self.layer.prior.law == RADEMACHER:  # For a flip, Barker's rule is Gibbs's draw.
            binary = jnp.broadcast_to(jnp.arange(U.shape[-1]) < self.layer.fan_in, U.shape)
            stay = jnp.where(binary, jnp.where(U > 0, 1, -1) * (abs(fresh) + 1e-30), U)
            move = jnp.where(binary, -stay, move)
            bars -= binary * log_ndtr(-threshold)
        W, slope = jax.jvp(self.matrix, (U,), (jnp.ones_like(U),))
        made = self._decide(W, once(self.matrix(move) - W), bars.reshape(W.shape), back)
        counts = jnp.stack([jnp.sum(made & (slope != 0)), jnp.sum(slope != 0)])
        return jnp.where(made.reshape(U.shape), move, stay), counts

    def _decide(self, W: Array, changes: Array, bars: Array, back: Array) -> Array:
        """Say which `changes` are made, one after another. Each must raise ℓ by its bar."""
        units, sites = (jnp.where(back, jnp.arange(k)[::-1], jnp.arange(k)) for k in W.shape)
        H = W @ self.inputs

        def unit(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
            def term(h: Array) -> Array:
                return self.activation(h)[None] * (1 if self.out is None else self.out[:, j, None])

            def site(state: tuple[Array, Array], row: tuple) -> tuple[tuple[Array, Array], Array]:
                (h, value), (i, change, bar) = state, row
                tried = self.fit(rest + term(h + change * self.inputs[i]))
                made = bar < tried - value
                return (h + made * change * self.inputs[i], jnp.where(made, tried, value)), made

            rest, rows = state[0] - term(H[j]), (sites, changes[j][sites], bars[j][sites])
            (h, value), made = jax.lax.scan(site, (H[j], state[1]), rows)
            return (rest + term(h), value), made[sites]

        return jax.lax.scan(unit, (self.following, self.fit(self.following)), units)[1][units]


def transition(
    key: Array, state: State, target: Tempered, step_size: Array, steps: Array
) -> tuple[State, Info]:
    """A step sweeps ξ, v and the layers from the last to the first, and then retraces its way, site
    by site. It is therefore reversible, and all chains of a batch are at the same site."""
    posterior, model = target.posterior, target.posterior.model
    # The least angle falls as the cube of the steps, so a stiff weight adds few sweeps.
    least, first = 0.1 * (step_size / SINGLE_SITE.length) ** 3, posterior.unpack(state.position)
    learnt = range(len(model.widths) + model.learns_last_layer)[::-1]
    parts: list[Callable[..., Point]] = [_glm, *(partial(_layer, depth) for depth in learnt)]
    there = jnp.arange(len(parts))
    way = jnp.concatenate([there, there[::-1]])

    def visit(k: Array, point: Point) -> Point:
        turn, own_key = k % len(way), jax.random.fold_in(key, k)
        branches = [partial(part, target, least, own_key, turn >= len(parts)) for part in parts]
        return jax.lax.switch(way[turn], branches, point)

    start = first, jnp.zeros((len(first.layers) + 1, 2))
    weights, tally = jax.lax.fori_loop(0, steps * len(way), visit, start)
    q, rates = posterior.pack(weights), (tally[:, 0] + 1e-3) / (tally[:, 1] + 1e-3)
    # A network's chain is frozen unless its first layer changes, whatever else does.
    changed = jnp.any(model.actual(weights).W != model.actual(first).W)
    info = Info(rates.min(), moved=changed | (model.t == 1) | (model.prior.spread == 0))
    return State(q, target.power * posterior.log_likelihood(q), state.gradient), info


def _layer(
    depth: int, target: Tempered, least: Array, key: Array, back: Array, point: Point
) -> Point:
    (weights, tally), model, X = point, target.posterior.model, target.posterior.data.X
    matrices = [_matrix(model, k, U) for k, U in enumerate(weights.layers)]
    activation, glm = model.network.activated, model.glm.parts(weights, X).sum(axis=0)

    def inputs_of(k: int, H: Array) -> Array:
        """From the pre-activations of the layer before, with ones for any biases."""
        values = activation(H) if k else H
        return jnp.concatenate([values, jnp.ones_like(H[:1])])[: matrices[k].shape[1]]

    def through(first: int, end: int | None, H: Array) -> Array:
        for k in range(len(matrices))[first:end]:
            H = matrices[k] @ inputs_of(k, H)
        return H

    def fit(following: Array) -> Array:
        network = through(depth + 2, None, following)[0]
        return _fit(target, jnp.sqrt(1 - model.t) * network + jnp.sqrt(model.t) * glm).sum()

    def sweep() -> tuple[Array, Array]:
        before, hidden = through(0, depth, X.T), depth < len(model.widths)
        own = model.network.layers[depth], partial(_matrix, model, depth)
        units = Units(*own, inputs_of(depth, before), through(depth, depth + 2, before), fit)
        if hidden:
            units = units._replace(activation=activation, out=matrices[depth + 1])
        return units.sweep(key, least, back, weights.layers[depth])

    (fresh,) = normals(key, weights.layers[depth].shape)
    U, counts = _unless_idle(model.t == 1, fresh, sweep)
    layers = *weights.layers[:depth], U, *weights.layers[depth + 1 :]
    return weights._replace(layers=layers), tally.at[depth].add(counts)


def _glm(target: Tempered, least: Array, key: Array, back: Array, point: Point) -> Point:
    (weights, tally), model, X = point, target.posterior.model, target.posterior.data.X
    keys, scale = jax.random.split(key), jnp.sqrt(model.t * model.epsilon)
    v, (xi, z, threshold) = normals(keys[0], weights.v.shape, (3, len(X)))

    def own(rest: Array, now: Array) -> Array:
        """Each ξ enters one sample, so all move at once."""
        move = turned(now, xi, z, least)
        rise = _fit(target, rest + scale * move) - _fit(target, rest + scale * now)
        return jnp.where(log_ndtr(threshold) < rise, move, now)

    def fit(s: Array) -> Array:
        return _fit(target, s[0]).sum()

    def sweep() -> tuple[tuple[Array, Array], Array]:
        rest = model.preoutput(weights, X) - scale * weights.xi
        xi = jnp.where(back, weights.xi, own(rest, weights.xi))
        layer, inputs = Layer(v.shape, Gaussian()), jnp.sqrt(model.t) * model.glm.design(X).T
        unit = Units(layer, jnp.atleast_2d, inputs, (rest + scale * xi)[None], fit)
        new, counts = unit.sweep(keys[1], least, back, weights.v)
        return (new, jnp.where(back, own(rest + (new - weights.v) @ inputs, xi), xi)), counts

    (v, xi), counts = _unless_idle(model.t == 0, (v, xi), sweep)
    return weights._replace(v=v, xi=xi), tally.at[-1].add(counts)


def _matrix(model: Model, depth: int, U: Array) -> Array:
    """Give the matrix from a layer's inputs to its pre-activations, with any biases as its last
    column. The inputs of the first layer are divided by √d already."""
    layer, hidden = model.network.layers[depth], depth < len(model.widths)
    W, biases = layer.split(jnp.atleast_2d(U))
    W = layer.scaled(W) / (math.sqrt(layer.fan_in) if depth else 1)
    return (model.gain if hidden else 1) * (W if biases is None else jnp.column_stack([W, biases]))


def _fit(target: Tempered, s: Array) -> Array:
    return target.power * target.posterior.model.log_likelihood(target.posterior.data.y, s)


def _unless_idle(idle: Array, fresh: Value, sweep: Callable[[], tuple]) -> tuple[Value, Array]:
    """At one end of the path, the weights of the other end are `fresh` draws from their prior."""
    redrawn = fresh, jnp.zeros(2, int)
    return shortcut(
        idle, lambda: redrawn, lambda: jax.tree.map(partial(jnp.where, idle), redrawn, sweep())
    )


SINGLE_SITE = Kernel(transition, copies=16, acceptance=0.45, margin=0, gradients=12)
"""Its angles vary so widely that a stiff dataset still accepts some."""
