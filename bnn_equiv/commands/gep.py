"""The command `gep`."""

from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd

from bnn_equiv.commands.preparation import FOR_ONE_RUN, Job, Loader
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.theory import GepConfig
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.estimators import equivalence
from bnn_equiv.execution.compiler import host_program
from bnn_equiv.execution.hardware import host_memory
from bnn_equiv.formulas.summary import glm_constants
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.arrays import normals
from bnn_equiv.problems.building import count_test_points, load_law, sized
from bnn_equiv.problems.cases import DatasetStream
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records import averaging
from bnn_equiv.results.result import Result
from bnn_equiv.runs.budget import Budget, Rounds, gather
from bnn_equiv.runs.context import running
from bnn_equiv.runs.progress import Clock


@dataclass(frozen=True)
class Equivalence(Job):
    config: GepConfig
    problem: Problem


def prepare(config: GepConfig, loader: Loader = FOR_ONE_RUN) -> Equivalence:
    clock, config = Clock(), sized(config)
    law = load_law(config).law
    model = Model.from_config(config, loader.activation, mean_square=law.mean_square(config.d))
    model.prior.require_gaussian("gep")
    rows = count_test_points(config, law, config.test_points, usual=4096)
    if rows < 2:
        raise ConfigError("at least two rows must be left to test on", "inputs", "n")
    n = min(config.samples, equivalence.MOST_INPUTS)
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
        found = equivalence.distances(model, weights, X_test, xi, mean)
        return found | equivalence.approximation_errors(model, X, mean)

    def make(indices: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(map(measure, indices), pd.Index(indices, name="dataset"))

    with running("gep", config, job.fingerprints, job.clock) as run:
        run.resume()
        budget = Budget(("preoutput_distance",), config.datasets)
        # Eight networks are measured from one checkpoint to the next.
        records = gather(run, budget, lambda _: Rounds.equal(1, 8), make)
        findings = list(map(Finding, load_law(config).notes))
        if averaging.failed(records).any():
            findings.append(alarm("Some values are not finite; check your own activation."))
        return run.finish(
            findings,
            estimates=averaging.estimates(records),
            theory=glm_constants(model),
            records=records,
            plan={"test_points": problem.test_points},
        )
