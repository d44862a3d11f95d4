"""The command `gep` measures Gaussian equivalence, φ(Wx/√d) ≈ μ₀ + ρ Wx/√d + √ε ξ, on networks
from the prior.

The `mean` μ₀ is 0 for a model without an intercept, whose ε holds Eφ's square.
"""

import math
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd

from bnn_equiv.commands.preparation import FOR_ONE_RUN, Job, Loader
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.theory import GepConfig
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.execution.compiler import host_program
from bnn_equiv.execution.hardware import host_memory
from bnn_equiv.formulas.summary import glm_constants
from bnn_equiv.model.kernels import hermite_moments
from bnn_equiv.model.network import Model, Weights
from bnn_equiv.numerics.arrays import normals
from bnn_equiv.numerics.host import evaluate
from bnn_equiv.problems.building import count_test_points, load_law, sized
from bnn_equiv.problems.cases import DatasetStream
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records import averaging
from bnn_equiv.results.result import Result
from bnn_equiv.runs.budget import Budget, Rounds, gather
from bnn_equiv.runs.context import running
from bnn_equiv.runs.progress import Clock

MOST_INPUTS = 64
"""Of a dataset, for the three errors."""
MOST_FEATURES = 2**22
"""Held at once."""
ROUNDING = 1e-12


@dataclass(frozen=True)
class Equivalence(Job):
    config: GepConfig
    problem: Problem


def prepare(config: GepConfig, loader: Loader = FOR_ONE_RUN) -> Equivalence:
    clock, config = Clock(), sized(config)
    law = load_law(config)
    model = Model.from_config(config, loader.activation, mean_square=law.mean_square(config.d))
    model.prior.require_gaussian("gep")
    rows = count_test_points(config, law, config.test_points, usual=4096)
    if rows < 2:
        raise ConfigError("at least two rows must be left to test on", "inputs", "n")
    n = min(config.samples, MOST_INPUTS)
    if loader.here and 32 * (rows + n + model.p) * (model.d + 8) > host_memory():
        raise ConfigError("the memory cannot hold these sizes", "d", "p", "test_points")
    problem = Problem(n, rows, model, model, law=law)
    return Equivalence(config, problem.fingerprints, clock, problem)


def _draw(problem: Problem, keys: jax.Array) -> tuple:
    return problem.inputs(keys[0]), problem.guess(keys[1]), normals(keys[2], (problem.test_points,))


def execute(job: Equivalence) -> Result:
    config, problem = job.config, job.problem
    model, source = problem.student, DatasetStream(config.seed)
    mean = model.network.wide_kernel(model.glm.mean_square, config.intercept).mean
    draw = host_program(_draw, problem, source.keys(model, 0))

    def measure(index: int) -> dict[str, float]:
        (X, X_test), weights, (xi,) = draw(problem, source.keys(model, index))
        found = distances(model, weights, X_test, xi, mean)
        return found | approximation_errors(model, X, mean)

    def make(indices: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(map(measure, indices), pd.Index(indices, name="dataset"))

    with running("gep", config, job.fingerprints, job.clock) as run:
        run.resume()
        budget = Budget(("preoutput_distance",), config.datasets)
        # Eight networks are measured from one checkpoint to the next.
        records = gather(run, budget, lambda _: Rounds.equal(1, 8), make)
        findings = list(map(Finding, problem.law.notes))
        if averaging.failed(records).any():
            findings.append(alarm("Some values are not finite; check your own activation."))
        return run.finish(
            findings,
            estimates=averaging.estimates(records),
            theory=glm_constants(model),
            records=records,
            plan={"test_points": problem.test_points},
        )


def distances(
    model: Model, weights: Weights, X: np.ndarray, xi: np.ndarray, mean: float = 0.0
) -> dict[str, float]:
    """Between laws over the inputs, at fixed weights: of s and its stand-in, and of what s has
    beyond its affine part, in units of the stand-in's, and a standard normal."""
    W, a = map(np.asarray, weights.layers)
    a, pieces = a / math.sqrt(model.p), np.array_split(X, -(-len(X) * model.p // MOST_FEATURES))
    s = np.concatenate(
        [evaluate(model.activation.function, model.gain * x @ W.T) @ a for x in pieces]
    )
    affine, spread = mean * a.sum() + model.rho * X @ (a @ W), math.sqrt(model.epsilon * a @ a)
    found = {"preoutput_distance": energy_distance(s, affine + spread * xi)}
    if spread > 0:
        found["remainder_distance"] = energy_distance((s - affine) / spread, xi)
    return found


def approximation_errors(model: Model, X: np.ndarray, mean: float = 0.0) -> dict[str, float]:
    """The mean sizes of E φ′ − ρ, E φ² − (μ₀² + ρ²m₀ + ε) and E φφ − (μ₀² + ρ² x·x′/d), where E is
    over a unit's weights. Gaussian integration by parts gives E φ′, so φ may jump."""
    X = X[:MOST_INPUTS]
    lengths = np.maximum(np.linalg.norm(X, axis=1), 1e-6 * math.sqrt(model.glm.mean_square))
    _, squares, *series = hermite_moments(model.activation, model.gain * lengths).T
    first, second = np.triu_indices(len(X), 1)
    products = (X @ X.T)[first, second]
    cosines, terms = products / (lengths[first] * lengths[second]), np.array(series)
    kernel = np.polynomial.polynomial.polyval(cosines, terms[:, first] * terms[:, second], False)
    square = mean**2 + model.rho**2 * model.glm.mean_square + model.epsilon
    errors = {
        "derivative_error": series[1] / lengths - model.rho,
        "square_error": squares - square,
        "covariance_error": kernel - mean**2 - model.rho**2 * products,
    }
    sizes = {name: float(abs(each).mean()) for name, each in errors.items()}
    return {name: size * (size > ROUNDING * square) for name, size in sizes.items()}


def energy_distance(x: np.ndarray, y: np.ndarray) -> float:
    """2E|X − Y| − E|X − X′| − E|Y − Y′|, which is 2∫(F − G)² (Székely and Rizzo 2013). It is
    unbiased, so it can fall below 0, and x[i] may depend on y[i]."""
    within = _spread(x) + _spread(y)
    across = _spread(np.concatenate([x, y])) - within - abs(x - y).sum()
    return float(2 * (across - within) / (len(x) * (len(x) - 1)))


def _spread(x: np.ndarray) -> float:
    """Σ |x[i] − x[j]| over i < j."""
    return float(np.sort(x) @ (2 * np.arange(len(x)) + 1 - len(x)))
