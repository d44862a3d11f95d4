"""A random walk of the whole position, for a deep model or a committee with no gradient.

Each move turns q towards a fresh prior draw (preconditioned Crank–Nicolson; Cotter, Roberts,
Stuart and White 2013), so ℓ alone decides. The angle is log-uniform, as in `blocks`.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr

from bnn_equiv.numerics.randomness import normals
from bnn_equiv.sampling.blocks import turned
from bnn_equiv.sampling.kernel import Info, Kernel, State, Tempered


def transition(
    key: Array, state: State, target: Tempered, step_size: Array, steps: Array
) -> tuple[State, Info]:
    def move(k: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, count = carry
        fresh, (z, threshold) = normals(jax.random.fold_in(key, k), state.position.shape, (2,))
        q = turned(state.position, fresh, z, step_size)
        proposal = State(q, target(q)[0], state.gradient)
        accepted = log_ndtr(threshold) < proposal.log_likelihood - state.log_likelihood
        return state.unless(accepted, proposal), count + accepted

    end, count = jax.lax.fori_loop(0, steps, move, (state, jnp.zeros(())))
    return end, Info(count / steps, jnp.asarray(False))


PCN = Kernel(transition, length=math.pi / 2, copies=8, acceptance=0.45, patience=16)
