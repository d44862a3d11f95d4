"""Hamiltonian Monte Carlo that integrates the Gaussian prior exactly, as a rotation."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.numerics.randomness import normals
from bnn_equiv.sampling.kernel import DIVERGENCE, JITTER, Evaluate, Info, Kernel, State


def transition(
    key: Array, state: State, evaluate: Evaluate, step_size: Array, steps: Array
) -> tuple[State, Info]:
    """Each step kicks the momentum u by (h/2)∇ℓ, rotates (q, u) by h, and kicks again."""
    # One call for all random numbers, as each call has a fixed cost.
    momentum, spare = normals(key, state.position.shape, (2,))
    jitter, threshold = jax.scipy.special.ndtr(spare)
    h = step_size * (1 + JITTER * (2 * jitter - 1))
    cos, sin = jnp.cos(h), jnp.sin(h)

    def kick(u: Array, gradient: Array) -> tuple[Array, Array]:
        """The new momentum and the kinetic energy gained. A rotation conserves the prior's
        energy, so summing these gains never subtracts two energies as large as q is long."""
        return u + h / 2 * gradient, h / 2 * jnp.sum(gradient * (u + h / 4 * gradient))

    def step(_: Array, carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        (q, _, gradient), u, gained = carry
        u, first = kick(u, gradient)
        q, u = cos * q + sin * u, cos * u - sin * q
        moved = State(q, *evaluate(q))
        u, second = kick(u, moved.gradient)
        return moved, u, gained + first + second

    proposal, _, gained = jax.lax.fori_loop(0, steps, step, (state, momentum, jnp.zeros_like(h)))
    error = gained - (proposal.log_likelihood - state.log_likelihood)
    error = jnp.where(jnp.isfinite(error), error, jnp.inf)
    acceptance = jnp.exp(-jnp.maximum(error, 0))
    return state.unless(threshold < acceptance, proposal), Info(acceptance, error > DIVERGENCE)


# A quarter turn forgets the start in every direction that the likelihood leaves alone.
SPLIT_HMC = Kernel(transition, length=math.pi / 2, copies=10)
