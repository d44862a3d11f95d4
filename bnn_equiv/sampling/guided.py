"""Split HMC for a readout that jumps, with no derivative of the likelihood.

The kicks come from a blurred likelihood, and the accept step uses the true one. Any force that
depends on the position alone keeps the steps reversible and volume-preserving, so it is exact.
"""

import math
from functools import partial

from jax import Array

from bnn_equiv.sampling import split_hmc
from bnn_equiv.sampling.kernel import Info, Kernel, State, Tempered

BLUR = 1.5
"""The blur in units of the step: narrower, and the steps cannot follow it."""


def transition(
    key: Array, state: State, target: Tempered, step_size: Array, steps: Array
) -> tuple[State, Info]:
    evaluate = partial(target.posterior.evaluate_blurred, target.power, BLUR * step_size)
    # The cached force belongs to another power or blur.
    start = State(state.position, *evaluate(state.position))
    return split_hmc.transition(key, start, evaluate, step_size, steps)


# Rejections fall only slowly with the step, so a high acceptance would cost more than it gains.
GUIDED = Kernel(transition, length=math.pi / 2, copies=10, acceptance=0.55)
