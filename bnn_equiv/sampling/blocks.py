"""Metropolis moves for a model with no gradient at all.

A proposal turns a block of q towards a fresh prior draw (preconditioned Crank–Nicolson; Cotter,
Roberts, Stuart and White 2013). That keeps the prior, so ℓ alone decides. The angle is log-uniform
between the step size and a quarter turn, which suits stiff and loose blocks alike.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.model.network import Model, Weights
from bnn_equiv.numerics.arrays import normals
from bnn_equiv.numerics.special import log_ndtr, ndtr
from bnn_equiv.sampling.kernel import Info, Kernel, State, Tempered


def turned(x: Array, fresh: Array, z: Array, least: Array) -> Array:
    """By an angle from `least` up, which the standard normal z chooses."""
    angle = least * (math.pi / 2 / least) ** ndtr(z)
    return jnp.cos(angle) * x + jnp.sin(angle) * fresh


def walk(
    key: Array, state: State, target: Tempered, least_angle: Array, steps: Array
) -> tuple[State, Info]:
    """The whole position is one block, as suits a deep model or a committee."""

    def step(k: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, count = carry
        fresh, (z, threshold) = normals(jax.random.fold_in(key, k), state.position.shape, (2,))
        q = turned(state.position, fresh, z, least_angle)
        proposal = State(q, target(q)[0], state.gradient)
        accepted = log_ndtr(threshold) < proposal.log_likelihood - state.log_likelihood
        return state.unless(accepted, proposal), count + accepted

    state, count = jax.lax.fori_loop(0, steps, step, (state, jnp.zeros(())))
    return state, Info(count / steps)


def groups_of(model: Model, weights: Weights) -> tuple[Array, ...]:
    """Cut one hidden layer into two groups of blocks, each with one row a block. A block is a unit
    with its weight in a, or else an entry of v or the output's bias."""
    (W, a), v, *_ = weights
    units = jnp.column_stack([W, a[: len(W)]]) if model.learns_last_layer else W
    return units, jnp.append(v, a[len(W) :])[:, None]


def _weights(model: Model, groups: tuple[Array, ...]) -> Weights:
    """The inverse of `groups_of`, with no ξ."""
    units, (v, bias) = groups[0], jnp.split(groups[1][:, 0], model.glm_shape)
    if model.learns_last_layer:
        return Weights((units[:, :-1], jnp.append(units[:, -1], bias)), v, v[:0])
    return Weights((units, jnp.asarray(model.fixed_layer, units.dtype)), v, v[:0])


def terms_of(model: Model, groups: tuple[Array, ...], X: Array) -> Array:
    """Give each block's term of s, of shape (blocks, n)."""
    (W, a), v, *_ = _weights(model, groups)
    units = jnp.sqrt(1 - model.t) * a[:, None] * model.features((W,), X).T
    glm = jnp.sqrt(model.t) * v[:, None] * model.glm.design(X).T
    return jnp.concatenate([units[: len(W)], glm, units[len(W) :]])


def sweeps(
    key: Array, state: State, target: Tempered, least_angle: Array, steps: Array
) -> tuple[State, Info]:
    """Each block changes one term of the sum s, so ℓ is cheap to update.

    A step sweeps the blocks, forwards or backwards at random. Each sample's `own` ξ enters its s
    alone, and moves before, between and after the sweeps. The whole is then reversible.
    """
    posterior = target.posterior
    model, (X, y, _), start = posterior.model, posterior.data, posterior.unpack(state.position)
    groups, own, own_scale = groups_of(model, start), start.xi, jnp.sqrt(model.t * model.epsilon)
    counts = [len(group) for group in groups]
    shapes = [(len(group), group.shape[1] + 1) for group in groups]

    def pointwise(s: Array) -> Array:
        return model.log_likelihood(y, s + jnp.sqrt(model.t) * model.glm.offset)

    def move_own(own: Array, terms: Array, random: Array) -> Array:
        rest, proposal = terms.sum(axis=0), turned(own, random[0], random[1], least_angle)
        before, after = (pointwise(rest + own_scale * x) for x in (own, proposal))
        return jnp.where(log_ndtr(random[2]) < target.power * (after - before), proposal, own)

    def visit(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[tuple, Array]:
        (s, value), (change, threshold) = carry, row
        tried = pointwise(s + change).sum()
        accepted = threshold < target.power * (tried - value)
        return (jnp.where(accepted, s + change, s), jnp.where(accepted, tried, value)), accepted

    def sweep(k: Array, carry: tuple) -> tuple:
        groups, own, terms, rates = carry
        thresholds, order, for_own, *fresh = normals(
            jax.random.fold_in(key, k + 1), (sum(counts),), (), (3, len(own)), *shapes
        )
        # A block's proposal depends on no other block, so all are made at once.
        proposals = tuple(
            turned(group, z[:, 1:], z[:, :1], least_angle)
            for group, z in zip(groups, fresh, strict=True)
        )
        proposed = terms_of(model, proposals, X)

        def ordered(x: Array) -> Array:
            return jnp.where(order < 0, x[::-1], x)

        s = terms.sum(axis=0) + own_scale * own
        rows = ordered(proposed - terms), log_ndtr(thresholds)
        accepted = ordered(jax.lax.scan(visit, (s, pointwise(s).sum()), rows)[1])[:, None]
        terms = jnp.where(accepted, proposed, terms)
        by_group = jnp.split(accepted, [sum(counts[:k]) for k in range(1, len(counts))])
        groups = tuple(map(jnp.where, by_group, proposals, groups))
        rates += jnp.stack([each.mean(dtype=s.dtype) for each in by_group])
        return groups, move_own(own, terms, for_own), terms, rates

    terms = terms_of(model, groups, X)
    (random,) = normals(jax.random.fold_in(key, 0), (3, len(own)))
    first = groups, move_own(own, terms, random), terms, jnp.zeros(len(groups))
    groups, own, terms, rates = jax.lax.fori_loop(0, steps, sweep, first)
    value = target.power * pointwise(terms.sum(axis=0) + own_scale * own).sum()
    end = State(posterior.pack(_weights(model, groups)._replace(xi=own)), value, state.gradient)
    return end, Info(rates.min() / steps)


PCN = Kernel(walk, copies=8, acceptance=0.45, patience=16)
BLOCKS = Kernel(sweeps, copies=16, acceptance=0.45)
