"""The Gaussian process with the model's own mean and covariance.

With the identity readout its error and entropy are those of the model up to a small remainder,
and they need no chain. C_t = (1−t)K_GP + tK_GLM + ΔI is its covariance on the training inputs.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.execution.costs import OVERHEAD
from bnn_equiv.model.kernels import KernelTable, Moments, glm_moments, network_moments, path_moments
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.linalg import Whitener, add_to_diagonal, whitener
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns

QUANTITIES = ("error_gap", "free_entropy_gap", "slope", "A2", "A3")
GLM_QUANTITIES = ("glm_error", "glm_free_entropy")


class Process(NamedTuple):
    """The law of s_t on the n training inputs followed by the test inputs."""

    mean: Array
    variance: Array
    covariance: Array
    """With the training labels, of shape (n + test points, n); its first n rows are C_t."""
    network_covariance: Array
    """K_GP, of the same shape."""

    def factor(self) -> Whitener:
        return whitener(self.covariance[: self.covariance.shape[1]])

    def means(self, factor: Whitener, y: Array) -> tuple[Array, Array]:
        """The residual C_t⁻¹(y − E y), and the prediction at the test inputs."""
        n = len(y)
        residual = factor.solve(y - self.mean[:n])
        return residual, self.mean[n:] + self.covariance[n:] @ residual

    def excess_error(self, factor: Whitener) -> Array:
        """The posterior variance of s, averaged over the test inputs."""
        n = len(factor.matrix)
        explained = jnp.sum((self.covariance[n:] @ factor.matrix.T) ** 2, axis=1)
        return jnp.mean(self.variance[n:] - explained)


def glm_process(model: Model, inputs: Array, n: int) -> Process:
    glm = glm_moments(model, inputs, n)
    return _with_noise(model, glm, 0 * glm.covariance)


def path_process(model: Model, table: KernelTable, inputs: Array, n: int) -> Process:
    network = network_moments(model, table, inputs, n)
    return _with_noise(model, path_moments(model, network, inputs), network.covariance)


def _with_noise(model: Model, s: Moments, network_covariance: Array) -> Process:
    noise = model.noise * jnp.eye(len(s.mean), s.covariance.shape[1], dtype=s.mean.dtype)
    return Process(s.mean, s.variance, s.covariance + noise, network_covariance)


def measure_inputs(model: Model, table: KernelTable, X: Array, X_test: Array) -> dict[str, Array]:
    """Give what the process says about one set of inputs, with no labels."""
    inputs, n = jnp.concatenate([X, X_test]), len(X)
    own, glm = path_process(model, table, inputs, n), glm_process(model, inputs, n)
    own_factor, glm_factor = own.factor(), glm.factor()
    precision = own_factor.inverse
    kernel = add_to_diagonal(glm.covariance[:n], -model.noise - model.epsilon)
    # (1−t) ∂C_t/∂t = C_GLM − C_t.
    rise = jnp.sum(precision * (glm.covariance - own.covariance)[:n])
    return _of_glm(model, glm, glm_factor, X, X_test) | {
        "error_gap": own.excess_error(own_factor) - glm.excess_error(glm_factor),
        "free_entropy_gap": (glm_factor.log_det - own_factor.log_det) / (2 * n),
        "slope": -rise / (2 * n * (1 - model.t)),
        "A2": -jnp.sum(precision * kernel) / (2 * n),
        "A3": -model.epsilon * jnp.trace(precision) / (2 * n),
    }


def measure_glm(model: Model, X: Array, X_test: Array) -> dict[str, Array]:
    """Give the GLM's part of `measure_inputs`, which needs no kernel and is far cheaper."""
    glm = glm_process(model, jnp.concatenate([X, X_test]), len(X))
    return _of_glm(model, glm, glm.factor(), X, X_test)


def glm_operations(problem: Problem) -> float:
    """Count those of `measure_glm`."""
    n, d = problem.n, problem.student.d
    return OVERHEAD + (n + problem.test_points) * (4 * n * d + 200 * d + 4 * n**2)


def _of_glm(
    model: Model, glm: Process, factor: Whitener, X: Array, X_test: Array
) -> dict[str, Array]:
    return {
        "glm_error": glm.excess_error(factor) + model.noise,
        "glm_free_entropy": -(factor.log_det / len(X) + jnp.log(2 * jnp.pi * jnp.e)) / 2,
        "training_length": jnp.sum(X**2) / len(X),
        "test_length": jnp.sum(X_test**2) / len(X_test),
    }


def fit_inputs(measured: Columns, known: Mapping[str, float]) -> dict[str, list[float]]:
    """Regress what the input sets measure on the control variates: those with `known` means."""
    design, names = _design(measured, known), _unknown(known)
    # One that is constant but for rounding, as the length of signs is, gets no coefficient.
    design = np.nan_to_num((design - design.mean(axis=0)) * (design.std(axis=0) > 1e-6))
    values = np.nan_to_num(np.stack([measured[name] for name in names], axis=-1))
    found = np.linalg.lstsq(design, values, rcond=1e-4)[0]
    return dict(zip(names, found.T.tolist(), strict=True))


def controlled_inputs(
    measured: Columns, known: Mapping[str, float], coefficients: Mapping[str, list[float]]
) -> Columns:
    design, names = _design(measured, known), [x for x in _unknown(known) if x in measured]
    return {name: measured[name] - design @ coefficients[name] for name in names}


def _design(measured: Columns, known: Mapping[str, float]) -> np.ndarray:
    return np.stack([measured[name] - mean for name, mean in known.items()], -1)


def _unknown(known: Mapping[str, float]) -> list[str]:
    return [name for name in (*QUANTITIES, *GLM_QUANTITIES) if name not in known]
