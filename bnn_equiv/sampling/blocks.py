"""Metropolis moves for a model with no gradient at all.

A proposal turns a block of q towards a fresh prior draw (preconditioned Crank–Nicolson; Cotter,
Roberts, Stuart and White 2013). That keeps the prior, so ℓ alone decides. The angle is log-uniform
between the step size and a quarter turn, which suits stiff and loose blocks alike.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.numerics.arrays import normals
from bnn_equiv.numerics.special import log_ndtr, ndtr
from bnn_equiv.posteriors.posterior import Blocks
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


def sweeps(
    key: Array, state: State, target: Tempered, least_angle: Array, steps: Array
) -> tuple[State, Info]:
    """Each block changes one term of the sum s, so ℓ is cheap to update.

    A step sweeps the blocks, forwards or backwards at random. The samples' `own` coordinates move
    before, between and after the sweeps. The whole is then reversible.
    """
    rule, (groups, own) = target.posterior.as_sum(), target.posterior.cut(state.position)
    counts = [len(group) for group in groups]
    shapes = [(len(group), group.shape[1] + 1) for group in groups]

    def move_own(own: Array, terms: Array, random: Array) -> Array:
        rest, proposal = terms.sum(axis=0), turned(own, random[0], random[1], least_angle)
        before, after = (rule.pointwise(rest + rule.own_scale * x) for x in (own, proposal))
        return jnp.where(log_ndtr(random[2]) < target.power * (after - before), proposal, own)

    def visit(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[tuple, Array]:
        (s, value), (change, threshold) = carry, row
        tried = rule.pointwise(s + change).sum()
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
        proposed = rule.terms(proposals)

        def ordered(x: Array) -> Array:
            return jnp.where(order < 0, x[::-1], x)

        s = terms.sum(axis=0) + rule.own_scale * own
        rows = ordered(proposed - terms), log_ndtr(thresholds)
        accepted = ordered(jax.lax.scan(visit, (s, rule.pointwise(s).sum()), rows)[1])[:, None]
        terms = jnp.where(accepted, proposed, terms)
        by_group = jnp.split(accepted, [sum(counts[:k]) for k in range(1, len(counts))])
        groups = tuple(map(jnp.where, by_group, proposals, groups))
        rates += jnp.stack([each.mean(dtype=s.dtype) for each in by_group])
        return groups, move_own(own, terms, for_own), terms, rates

    terms, (random,) = rule.terms(groups), normals(jax.random.fold_in(key, 0), (3, len(own)))
    first = groups, move_own(own, terms, random), terms, jnp.zeros(len(groups))
    groups, own, terms, rates = jax.lax.fori_loop(0, steps, sweep, first)
    value = target.power * rule.pointwise(terms.sum(axis=0) + rule.own_scale * own).sum()
    end = State(target.posterior.join(Blocks(groups, own)), value, state.gradient)
    return end, Info(rates.min() / steps)


PCN = Kernel(walk, copies=8, acceptance=0.45, patience=16)
BLOCKS = Kernel(sweeps, copies=16, acceptance=0.45)
