"""Metropolis within Gibbs, for a model with no gradient at all.

A proposal turns one block of q towards a fresh prior draw. That keeps the prior, so ℓ alone
decides, and ℓ is cheap to update as the block changes one term of a sum. The angle is log-uniform
between the step size and a quarter turn, which suits stiff and loose blocks alike.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr, ndtr

from bnn_equiv.numerics.randomness import normals
from bnn_equiv.posteriors.joint import Blocks
from bnn_equiv.sampling.kernel import Info, Kernel, State, Tempered


def turned(x: Array, fresh: Array, z: Array, least: Array) -> Array:
    """By an angle from `least` up, which the standard normal z chooses."""
    angle = least * (math.pi / 2 / least) ** ndtr(z)
    return jnp.cos(angle) * x + jnp.sin(angle) * fresh


def transition(
    key: Array, state: State, target: Tempered, step_size: Array, steps: Array
) -> tuple[State, Info]:
    """`steps` sweeps, each forwards or backwards at random, with `own` moved before, between and
    after them. The whole is then reversible."""
    posterior, power = target
    blocks, rule = posterior.cut(state.position), posterior.as_sum()
    counts = [len(group) for group in blocks.groups]

    def move_own(own: Array, rest: Array, random: Array) -> Array:
        proposal = turned(own, random[0], random[1], step_size)
        before, after = (rule.pointwise(rest + rule.own_scale * x) for x in (own, proposal))
        return jnp.where(log_ndtr(random[2]) < power * (after - before), proposal, own)

    def visit(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[tuple, Array]:
        (s, value), (change, threshold) = carry, row
        proposed = rule.pointwise(s + change).sum()
        accepted = threshold < power * (proposed - value)
        return (jnp.where(accepted, s + change, s), jnp.where(accepted, proposed, value)), accepted

    def sweep(k: Array, carry: tuple[Blocks, Array, Array]) -> tuple[Blocks, Array, Array]:
        (groups, own), terms, summary = carry
        shapes = [(len(group), group.shape[1] + 1) for group in groups]
        thresholds, order, for_own, *fresh = normals(
            jax.random.fold_in(key, k + 1), (sum(counts),), (), (3, len(own)), *shapes
        )
        # A block's proposal depends on no other block, so all are made at once.
        proposals = tuple(
            turned(group, z[:, 1:], z[:, :1], step_size)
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
        rates = jnp.stack([each.mean(dtype=s.dtype) for each in by_group])
        return Blocks(groups, move_own(own, terms.sum(axis=0), for_own)), terms, summary + rates

    terms = rule.terms(blocks.groups)
    (random,) = normals(jax.random.fold_in(key, 0), (3, len(blocks.own)))
    blocks = blocks._replace(own=move_own(blocks.own, terms.sum(axis=0), random))
    blocks, terms, rates = jax.lax.fori_loop(
        0, steps, sweep, (blocks, terms, jnp.zeros(len(counts)))
    )
    value = power * rule.pointwise(terms.sum(axis=0) + rule.own_scale * blocks.own).sum()
    end = State(posterior.join(blocks), value, state.gradient)
    return end, Info(rates.min() / steps, jnp.asarray(False))


BLOCKS = Kernel(transition, length=math.pi / 2, copies=16, acceptance=0.45)
