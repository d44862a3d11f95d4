"""NumPyro's NUTS and HMC as kernels, with an identity mass since the prior is already white.

NumPyro's state is rebuilt for every transition, so no energy that it has cached can outlive a
change of the target.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.sampling.kernel import DIVERGENCE, JITTER, Evaluate, Info, Kernel, State


class Leapfrog(NamedTuple):
    """NumPyro's HMC with its own integrator and its own use of the key, but with the loop open."""

    start: IntegratorState
    step_size: Array
    key: Array

    @classmethod
    def begin(
        cls, key: Array, state: State, _: Evaluate, step_size: Array
    ) -> tuple["Leapfrog", IntegratorState]:
        jitter_key, key = jax.random.split(key)
        momentum_key, accept_key = jax.random.split(jax.random.split(key, 3)[0], 3)[1:]
        start = _start(state, momentum_key)
        return cls(start, _jittered(jitter_key, step_size), accept_key), start

    def step(self, evaluate: Evaluate, k: Array, point: IntegratorState) -> IntegratorState:
        return _leapfrog(evaluate)(self.step_size, jnp.ones_like(point.z), point)

    def end(self, evaluate: Evaluate, steps: Array, point: IntegratorState) -> tuple[State, Info]:
        before, after = (x.potential_energy + x.r @ x.r / 2 for x in (self.start, point))
        error = jnp.where(jnp.isnan(after - before), jnp.inf, after - before)
        acceptance = jnp.minimum(jnp.exp(-error), 1)
        q = jnp.where(jax.random.bernoulli(self.key, acceptance), point.z, self.start.z)
        return State(q, *evaluate(q)), Info(acceptance, error > DIVERGENCE)


class Tree(NamedTuple):
    """The tree stops at the deepest level with at most `steps` steps, or at a U-turn. Only the
    device knows which, so it is built in one piece.

    NumPyro's `hmc` fixes the depth at compile time, so this calls the tree builder beneath it.
    """

    start: IntegratorState
    step_size: Array
    key: Array

    @classmethod
    def begin(cls, key: Array, state: State, _: Evaluate, step_size: Array) -> tuple["Tree", None]:
        jitter_key, momentum_key, tree_key = jax.random.split(key, 3)
        return cls(_start(state, momentum_key), _jittered(jitter_key, step_size), tree_key), None

    def step(self, evaluate: Evaluate, k: Array, point: None) -> None:
        return None

    def end(self, evaluate: Evaluate, steps: Array, point: None) -> tuple[State, Info]:
        tree = build_tree(
            _leapfrog(evaluate),
            euclidean_kinetic_energy,
            self.start,
            jnp.ones_like(self.start.z),
            self.step_size,
            self.key,
            max_delta_energy=DIVERGENCE,
            max_tree_depth=(jnp.log2(steps + 1.5).astype(int), int(math.log2(MAX_STEPS))),
        )
        info = Info(tree.sum_accept_probs / tree.num_proposals, tree.diverging)
        return State(tree.z_proposal, *evaluate(tree.z_proposal)), info


def _leapfrog(evaluate: Evaluate) -> Callable[..., IntegratorState]:
    return velocity_verlet(lambda q: q @ q / 2 - evaluate(q)[0], euclidean_kinetic_energy)[1]


def _start(state: State, key: Array) -> IntegratorState:
    q = state.position
    momentum = jax.random.normal(key, q.shape, q.dtype)
    return IntegratorState(q, momentum, q @ q / 2 - state.log_likelihood, q - state.gradient)


def _jittered(key: Array, step_size: Array) -> Array:
    return step_size * jax.random.uniform(key, minval=1 - JITTER, maxval=1 + JITTER)


HMC = Kernel(Leapfrog.begin, length=math.pi / 2, copies=16)
# Past half a turn the prior's orbits close, and a tree can miss its own U-turn.
NUTS = Kernel(Tree.begin, length=math.pi, copies=60)
