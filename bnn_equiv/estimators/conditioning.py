"""How far rare ill-conditioned inputs can move the error of one dataset.

If the model is nearly linear, the noise is small and n is near d, most of the mean error comes from
the few sets of inputs that leave one direction almost unseen. A run can miss them all, and its
records then agree on far too small a value. The GLM with the identity readout has the same tail,
and needs no chains, so we measure its spread on many more sets than a run has.
"""

from functools import partial

import jax
import numpy as np
from jax import Array

from bnn_equiv.estimators.gp.process import glm_operations, measure_glm
from bnn_equiv.numerics.host import on_host
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.spread import Scatter

SHARP = 30
"""Where ρ² is under this many times ε + Δ, the noise hides any poor conditioning."""
OPERATIONS, SETS = 4e9, (2**10, 2**14)
"""This much is spent, if it buys a number of sets in this range. Larger sets are seldom unusual."""


def glm_error_moments(problem: Problem) -> Scatter | None:
    """Summarise the GLM's error over sets of inputs, or give None if it cannot have such a tail."""
    model, (fewest, most) = problem.student, SETS
    count = min(int(OPERATIONS / glm_operations(problem)), most)
    sharp = model.rho**2 > SHARP * (model.epsilon + model.noise)
    if not (sharp and model.additive) or model.classifies or count < fewest:
        return None
    with on_host():
        return Scatter.of(np.asarray(_errors(problem, count)))


@partial(jax.jit, static_argnums=1)
def _errors(problem: Problem, count: int) -> Array:
    keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), count)
    measure = partial(measure_glm, problem.student)
    return jax.lax.map(lambda key: measure(*problem.inputs(key))["glm_error"], keys)
