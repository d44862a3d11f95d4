"""NumPyro's NUTS and HMC as kernels, with an identity mass since the prior is already white.

NumPyro's state is rebuilt for every transition, so no energy that it has cached can outlive a
change of the target.
"""

import math
from collections.abc import Callable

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


def hmc(
    key: Array, state: State, evaluate: Evaluate, step_size: Array, steps: Array
) -> tuple[State, Info]:
    """NumPyro's HMC with its own integrator and its own use of the key, for traced `steps`."""
    jitter_key, key = jax.random.split(key)
    momentum_key, accept_key = jax.random.split(jax.random.split(key, 3)[0], 3)[1:]
    start, h = _start(state, momentum_key), _jittered(jitter_key, step_size)
    leapfrog, mass = _leapfrog(evaluate), jnp.ones_like(start.z)
    end = jax.lax.fori_loop(0, steps, lambda _, point: leapfrog(h, mass, point), start)
    before, after = (x.potential_energy + x.r @ x.r / 2 for x in (start, end))
    error = jnp.where(jnp.isnan(after - before), jnp.inf, after - before)
    acceptance = jnp.minimum(jnp.exp(-error), 1)
    q = jnp.where(jax.random.bernoulli(accept_key, acceptance), end.z, start.z)
    return State(q, *evaluate(q)), Info(acceptance, error > DIVERGENCE)


def nuts(
    key: Array, state: State, evaluate: Evaluate, step_size: Array, steps: Array
) -> tuple[State, Info]:
    """The tree stops at the deepest level with at most `steps` steps, or at a U-turn. NumPyro's
    `hmc` fixes the depth at compile time, so this calls the tree builder beneath it."""
    jitter_key, momentum_key, tree_key = jax.random.split(key, 3)
    tree = build_tree(
        _leapfrog(evaluate),
        euclidean_kinetic_energy,
        _start(state, momentum_key),
        jnp.ones_like(state.position),
        _jittered(jitter_key, step_size),
        tree_key,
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


HMC = Kernel(hmc, copies=16)
# Past half a turn the prior's orbits close, and a tree can miss its own U-turn.
NUTS = Kernel(nuts, copies=60, length=math.pi)
