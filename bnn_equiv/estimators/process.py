"""A Gaussian process for the pre-output, and what it says about a set of inputs with no labels.

With the identity readout, the process with the model's own mean and covariance has the model's
error and entropy up to a small remainder, and they need no chain. Its covariance on the training
labels is C_t = (1−t)K_GP + tK_GLM + ΔI.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.execution.compiler import run_on_host
from bnn_equiv.execution.costs import OVERHEAD
from bnn_equiv.model.kernels import KernelTable, Moments, glm_moments, network_moments, path_moments
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.linalg import Whitener, add_to_diagonal, whitener
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Scatter

MOST_SAMPLES = 5000
"""Past this n, `auto` forms no n×n kernel."""


class Process(NamedTuple):
    """The law of s, given its values at the training inputs up to Gaussian noise."""

    prior: Moments
    """At the n training inputs, followed by the test inputs."""
    factor: Whitener
    """Of the labels' covariance C."""
    precision: Array
    """C⁻¹, with zeros for any samples that are not observed."""
    gains: Array
    """H = K_test C⁻¹, which turns labels into predictions."""
    variance: Array
    """The posterior variance of s at each test input."""

    @classmethod
    def build(cls, prior: Moments, noise: Array | float, observed: Array | None) -> "Process":
        n = prior.covariance.shape[1]
        seen = jnp.ones(n, bool) if observed is None else observed
        pairs = jnp.outer(seen, seen)
        factor = whitener(add_to_diagonal(pairs * prior.covariance[:n], noise))
        explained = (seen[None] * prior.covariance[n:]) @ factor.matrix.T
        variance = prior.variance[n:] - jnp.sum(explained**2, axis=1)
        return cls(prior, factor, pairs * factor.inverse, explained @ factor.matrix, variance)


def prior_of(model: Model, table: KernelTable | None, inputs: Array, n: int) -> Moments:
    """Give the moments of s_t at `inputs`, whose first n rows are the training ones."""
    return path_moments(model, network_moments(model, table, inputs, n), inputs)


def measure_inputs(model: Model, table: KernelTable, X: Array, X_test: Array) -> dict[str, Array]:
    """Give the process's errors, entropies and terms of df/dt on one set of inputs."""
    inputs, n = jnp.concatenate([X, X_test]), len(X)
    own = Process.build(prior_of(model, table, inputs, n), model.noise, model.observed)
    glm, of_glm = _glm(model, X, X_test)
    kernel = add_to_diagonal(glm.prior.covariance[:n], -model.epsilon)
    # (1−t) ∂C_t/∂t = C_GLM − C_t.
    rise = jnp.sum(own.precision * (glm.prior.covariance - own.prior.covariance)[:n])
    n = model.count(n)
    return of_glm | {
        "error_gap": own.variance.mean() - glm.variance.mean(),
        "free_entropy_gap": (glm.factor.log_det - own.factor.log_det) / (2 * n),
        "slope": -rise / (2 * n * (1 - model.t)),
        "A2": -jnp.sum(own.precision * kernel) / (2 * n),
        "A3": -model.epsilon * jnp.trace(own.precision) / (2 * n),
    }


def measure_glm(problem: Problem, key: Array, count: int) -> dict[str, Array]:
    """Give the GLM's part of that on `count` sets. It needs no kernel, and is far cheaper."""
    keys = jax.random.split(key, count)
    return jax.lax.map(lambda key: _glm(problem.student, *problem.inputs(key))[1], keys)


def glm_operations(problem: Problem) -> float:
    """Count those of `measure_glm` for one set."""
    n, d = problem.n, problem.student.d
    return OVERHEAD + (n + problem.test_points) * (4 * n * d + 200 * d + 4 * n**2)


def _glm(model: Model, X: Array, X_test: Array) -> tuple[Process, dict[str, Array]]:
    prior, n = glm_moments(model, jnp.concatenate([X, X_test]), len(X)), model.count(len(X))
    glm = Process.build(prior, model.noise, model.observed)
    log_det = glm.factor.log_det - (len(X) - n) * jnp.log(model.noise)  # Less that of any padding.
    return glm, {
        "glm_error": glm.variance.mean() + model.noise,
        "glm_free_entropy": -(log_det / n + jnp.log(2 * jnp.pi * jnp.e)) / 2,
        "training_length": jnp.sum(model.shown(X.T) ** 2) / n,
        "test_length": jnp.sum(X_test**2) / len(X_test),
    }


def glm_error_moments(problem: Problem, operations: float = 4e9) -> Scatter | None:
    """Summarise the GLM's error over sets of inputs, or give None if it can have no long tail.

    If the model is nearly linear, the noise is small and n is near d, most of the mean error comes
    from the few sets of inputs that leave one direction almost unseen. A run can miss them all, and
    its records then agree on far too small a value. The GLM with the identity readout has the same
    tail, and needs no chains, so `operations` buy many more sets than a run has.
    """
    model, count = problem.student, min(int(operations / glm_operations(problem)), 2**14)
    # More noise than this hides any poor conditioning, and larger sets are seldom unusual.
    sharp, small = model.rho**2 > 30 * (model.epsilon + model.noise), count >= 2**10
    if not (sharp and small and model.additive) or model.classifies:
        return None
    key = jax.random.key(0, impl="threefry2x32")
    return Scatter.of(run_on_host(partial(measure_glm, count=count), problem, key)["glm_error"])
