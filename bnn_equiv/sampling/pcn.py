"""A random walk of the whole position, for a deep model or a committee with no gradient.

Each move turns q towards a fresh prior draw (preconditioned Crank–Nicolson; Cotter, Roberts,
Stuart and White 2013), so ℓ alone decides. The angle is log-uniform, as in `blocks`.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.numerics.arrays import normals
from bnn_equiv.numerics.special import log_ndtr
from bnn_equiv.sampling.blocks import turned
from bnn_equiv.sampling.kernel import Info, Kernel, State, Tempered

Point = tuple[State, Array]
"""The state, and the number of moves accepted so far."""


class Walk(NamedTuple):
    key: Array
    least_angle: Array

    @classmethod
    def begin(cls, key: Array, state: State, _: Tempered, step_size: Array) -> tuple["Walk", Point]:
        return cls(key, step_size), (state, jnp.zeros(()))

    def step(self, target: Tempered, k: Array, point: Point) -> Point:
        (state, count), key = point, jax.random.fold_in(self.key, k)
        fresh, (z, threshold) = normals(key, state.position.shape, (2,))
        q = turned(state.position, fresh, z, self.least_angle)
        proposal = State(q, target(q)[0], state.gradient)
        accepted = log_ndtr(threshold) < proposal.log_likelihood - state.log_likelihood
        return state.unless(accepted, proposal), count + accepted

    def end(self, target: Tempered, steps: Array, point: Point) -> tuple[State, Info]:
        state, count = point
        return state, Info(count / steps, jnp.asarray(False))


PCN = Kernel(Walk.begin, length=math.pi / 2, copies=8, acceptance=0.45, patience=16)
