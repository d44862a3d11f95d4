"""The command `gep`."""

from contextlib import closing

import jax
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.gep import GepConfig
from bnn_equiv.config.resolve import describe
from bnn_equiv.estimators import equivalence
from bnn_equiv.execution.hardware import host_memory
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.host import on_host
from bnn_equiv.numerics.randomness import normals
from bnn_equiv.problems.building import count_test_points, load_law, sized
from bnn_equiv.problems.cases import Source
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records import averaging
from bnn_equiv.results.folder import earlier_result
from bnn_equiv.results.identity import Identity
from bnn_equiv.results.result import Result
from bnn_equiv.runs.budget import Budget
from bnn_equiv.runs.checkpointer import keeping
from bnn_equiv.runs.clock import Clock
from bnn_equiv.runs.environment import describe_environment
from bnn_equiv.runs.ledger import Ledger
from bnn_equiv.runs.progress import Progress

TEST_POINTS, BLOCK = 4096, 8


def run(config: GepConfig) -> Result:
    clock, config = Clock(), sized(config)
    problem = gep_problem(config)
    identity = Identity("gep", describe(config), problem.fingerprints)
    model, source = problem.student, Source(config.seed)

    @jax.jit
    def draw(keys: jax.Array) -> tuple:
        return (
            problem.inputs(keys[0]),
            problem.guess(keys[1]),
            normals(keys[2], (problem.test_points,)),
        )

    def measure(index: int) -> dict[str, float]:
        with on_host():
            (X, X_test), weights, (xi,) = jax.tree.map(np.asarray, draw(source.keys(model, index)))
        found = equivalence.distances(model, weights, X_test, xi)
        return found | equivalence.approximation_errors(model, X)

    def make(indices: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(map(measure, indices), pd.Index(indices, name="dataset"))

    with keeping(config, identity, clock) as checkpointer, threadpool_limits(1):
        ledger = Ledger(checkpointer, clock)
        ledger.adopt(earlier_result(config.out, identity, overwrite=config.overwrite))
        with closing(Progress(quiet=config.quiet)) as progress:
            budget = Budget(("preoutput_distance",), config.datasets)
            records = ledger.fill(make, BLOCK, budget, progress)
        alarms = []
        if averaging.failed(records).any():
            alarms.append("Some values are not finite; check your own activation.")
        result = Result(
            command="gep",
            status="unreliable" if alarms else "ok",
            warnings=[*alarms, *load_law(config).notes],
            estimates=averaging.estimates(records),
            path=[],
            theory={"rho": model.rho, "epsilon": model.epsilon},
            records=records,
            config=identity.config,
            plan={"test_points": problem.test_points},
            diagnostics={},
            timing=clock.timing(),
            environment=describe_environment(),
            fingerprints=identity.fingerprints,
        )
        return checkpointer.finish(result)


def gep_problem(config: GepConfig) -> Problem:
    law = load_law(config).law
    model = Model.from_config(config, mean_square=law.mean_square(config.d))
    rows = count_test_points(config, law, config.test_points, TEST_POINTS)
    if rows < 2:
        raise ConfigError("at least two rows must be left to test on", "inputs", "n")
    n = min(config.samples, equivalence.MOST_INPUTS)
    if 32 * (rows + n + model.p) * (model.d + 8) > host_memory():
        raise ConfigError("the memory cannot hold these sizes", "d", "p", "test_points")
    return Problem(n, rows, model, model, law=law)
