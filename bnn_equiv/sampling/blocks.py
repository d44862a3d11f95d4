"""Metropolis within Gibbs, for a model with no gradient at all.

A proposal turns one block of q towards a fresh prior draw. That keeps the prior, so ℓ alone
decides, and ℓ is cheap to update as the block changes one term of a sum. The angle is log-uniform
between the step size and a quarter turn, which suits stiff and loose blocks alike.
"""

import math
from typing import NamedTuple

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


Point = tuple[Blocks, Array, Array]
"""The blocks, each block's term of s, and each group's rates of acceptance, summed so far."""


class Sweeps(NamedTuple):
    """A step is a sweep, forwards or backwards at random. `own` moves before, between and after
    the sweeps. The whole is then reversible."""

    key: Array
    least_angle: Array
    unused_gradient: Array

    @classmethod
    def begin(
        cls, key: Array, state: State, target: Tempered, step_size: Array
    ) -> tuple["Sweeps", Point]:
        sweeps = cls(key, step_size, state.gradient)
        groups, own = target.posterior.cut(state.position)
        terms = target.posterior.as_sum().terms(groups)
        (random,) = normals(jax.random.fold_in(key, 0), (3, len(own)))
        own = sweeps._move_own(target, own, terms.sum(axis=0), random)
        return sweeps, (Blocks(groups, own), terms, jnp.zeros(len(groups)))

    def _move_own(self, target: Tempered, own: Array, rest: Array, random: Array) -> Array:
        rule = target.posterior.as_sum()
        proposal = turned(own, random[0], random[1], self.least_angle)
        before, after = (rule.pointwise(rest + rule.own_scale * x) for x in (own, proposal))
        return jnp.where(log_ndtr(random[2]) < target.power * (after - before), proposal, own)

    def step(self, target: Tempered, k: Array, point: Point) -> Point:
        ((groups, own), terms, summed), rule = point, target.posterior.as_sum()
        counts = [len(group) for group in groups]
        shapes = [(len(group), group.shape[1] + 1) for group in groups]
        thresholds, order, for_own, *fresh = normals(
            jax.random.fold_in(self.key, k + 1), (sum(counts),), (), (3, len(own)), *shapes
        )
        # A block's proposal depends on no other block, so all are made at once.
        proposals = tuple(
            turned(group, z[:, 1:], z[:, :1], self.least_angle)
            for group, z in zip(groups, fresh, strict=True)
        )
        proposed = rule.terms(proposals)

        def ordered(x: Array) -> Array:
            return jnp.where(order < 0, x[::-1], x)

        def visit(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[tuple, Array]:
            (s, value), (change, threshold) = carry, row
            tried = rule.pointwise(s + change).sum()
            accepted = threshold < target.power * (tried - value)
            return (jnp.where(accepted, s + change, s), jnp.where(accepted, tried, value)), accepted

        s = terms.sum(axis=0) + rule.own_scale * own
        rows = ordered(proposed - terms), log_ndtr(thresholds)
        accepted = ordered(jax.lax.scan(visit, (s, rule.pointwise(s).sum()), rows)[1])[:, None]
        terms = jnp.where(accepted, proposed, terms)
        by_group = jnp.split(accepted, [sum(counts[:k]) for k in range(1, len(counts))])
        groups = tuple(map(jnp.where, by_group, proposals, groups))
        rates = jnp.stack([each.mean(dtype=s.dtype) for each in by_group])
        own = self._move_own(target, own, terms.sum(axis=0), for_own)
        return Blocks(groups, own), terms, summed + rates

    def end(self, target: Tempered, steps: Array, point: Point) -> tuple[State, Info]:
        (blocks, terms, rates), rule = point, target.posterior.as_sum()
        value = target.power * rule.pointwise(terms.sum(axis=0) + rule.own_scale * blocks.own).sum()
        state = State(target.posterior.join(blocks), value, self.unused_gradient)
        return state, Info(rates.min() / steps, jnp.asarray(False))


BLOCKS = Kernel(Sweeps.begin, length=math.pi / 2, copies=16, acceptance=0.45)
