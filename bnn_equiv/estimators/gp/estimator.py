"""The estimator `gp`, for the identity readout and one hidden layer.

The Gaussian process with the model's own covariance needs only inputs, and is averaged over many
sets of them. The remainder needs chains, but is quadratic in δ, the small difference between the
posterior's means and the process's.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.estimators import path
from bnn_equiv.estimators.errors import exact_glm, identity_errors, plain_is_cheaper
from bnn_equiv.estimators.estimator import Estimator, require_matched
from bnn_equiv.estimators.gp import control_variates, importance, remainder
from bnn_equiv.estimators.gp.control_variates import Centre
from bnn_equiv.estimators.gp.process import (
    GLM_QUANTITIES,
    controlled_inputs,
    fit_inputs,
    glm_operations,
    measure_glm,
    measure_inputs,
    path_process,
)
from bnn_equiv.estimators.outputs import ChainOutputs
from bnn_equiv.estimators.plan import Calibration, Layout, Plan, Tuned
from bnn_equiv.execution.costs import OVERHEAD, Costs
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.model.kernels import KernelTable, kernel_table
from bnn_equiv.posteriors.collapsed import Collapsed
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.cases import NETWORK, Cases, DatasetStream, Stage
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns

MOST_SAMPLES = 5000
"""Past this n, `auto` forms no n×n kernel."""
MOST_DRAWS_PER_TAU, MOST_INPUT_SETS = 64, 64
"""These cap a chain's length in autocorrelation times, and the input sets of one record."""
GLM_OPERATIONS, GLM_SETS = 1e8, (8, 512)
"""A record spends this much on the GLM's own input sets, if it buys a number in this range."""
_INPUT_STREAMS = 10_000
"""Input set k of a station uses the station's stream plus k + 1 times this."""


class GaussianProcess(Estimator):
    name, plain = "gp", False
    table: KernelTable

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        usual = problem.matched and problem.student.linear and problem.n <= MOST_SAMPLES
        return usual and kernel_table(problem.student, problem.n, problem.law) is not None

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> Estimator:
        model = problem.student
        if not model.linear:
            reason = "gp needs the identity readout without flips; use auto"
            raise ConfigError(reason, "estimator", "flip" if model.flips else "readout")
        require_matched(cls.name, problem)
        model.prior.require_gaussian(cls.name, "estimator")
        if (table := kernel_table(model, problem.n, problem.law)) is not None:
            return cls(problem, table)
        where = "at this d, gain and noise" if problem.law.standard else "on these inputs"
        reason = f"gp cannot compute this activation's kernel accurately enough {where}"
        reason = "gp needs one hidden layer, as no deeper kernel is exact" if model.deep else reason
        raise ConfigError(f"{reason}; use general", "estimator")

    def default_nodes(self) -> int:
        return path.default_nodes(self.problem.student)

    def layout(self, nodes: int | None) -> Layout:
        return path.with_path(Layout(checks_all=False), self.problem.student, nodes)

    def draws_per_tau(self, layout: Layout, stage: Stage) -> tuple[float, float]:
        """The remainder shrinks with size, so its variance is soon mostly the product of two
        chains' noises. That falls as 1/draws², so long chains are cheaper than more datasets."""
        size = min(self.problem.student.d, self.problem.student.p)
        wanted = max(24, 0.5 * size) if stage == NETWORK else max(10, 0.4 * size)
        return (min(wanted, MOST_DRAWS_PER_TAU),) * 2

    def costs(self, costs: Costs) -> Costs:
        rows = costs.n + costs.test_points
        return replace(costs, conditions=True, extra_entries=rows * (10 * costs.n + 200))

    def operations(self, costs: Costs, plan: Plan) -> float:
        sets = plan.input_sets + (plan.t_nodes or 0)
        glm = GLM_OPERATIONS * bool(self._glm_sets)
        return super().operations(costs, plan) + sets * _input_set_operations(costs) + glm

    @property
    def _glm_sets(self) -> int:
        """Count the input sets over which a record averages the GLM, where that has no closed form.
        With little noise, rare ill-conditioned sets carry most of its error."""
        count, (fewest, most) = int(GLM_OPERATIONS / glm_operations(self.problem)), GLM_SETS
        return 0 if self.problem.law.standard or count < fewest else min(count, most)

    def programs(self) -> Mapping[str, Callable[[Any, Cases], Any]]:
        glm = {"glm": GaussianProcess._measure_glm} if self._glm_sets else {}
        return {"inputs": GaussianProcess._measure_inputs} | glm

    def _measure_glm(self, case: Cases) -> dict[str, Array]:
        problem = self.problem.at(case.t, case.noise)
        keys = jax.random.split(case.keys()[2], self._glm_sets)
        each = jax.lax.map(lambda key: measure_glm(problem.student, *problem.inputs(key)), keys)
        return jax.tree.map(jnp.mean, each)

    def _measure_inputs(self, case: Cases) -> dict[str, Array]:
        problem = self.problem.at(case.t, case.noise)
        # Unlike the first key, the second is the stage's own.
        return measure_inputs(problem.student, self.table, *problem.inputs(case.keys()[1]))

    def choose_teacher(
        self, problem: Problem, key: Array, X: Array, X_test: Array
    ) -> tuple[Array, Array, Any]:
        process = path_process(problem.student, self.table, jnp.concatenate([X, X_test]), problem.n)
        factor = process.factor()
        return *importance.choose_teacher(key, problem, X, process, factor), (process, factor)

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        (process, factor), data = context, posterior.data
        residual, prediction = process.means(factor, data.y)
        centre = Centre(residual, prediction, factor.inverse, process.covariance[len(data.y) :])
        own = None if isinstance(posterior, Collapsed) else Collapsed.build(posterior.model, data)
        return [Partial(path.read), Partial(remainder.read, centre, own)]

    def calibrate(
        self,
        sampler: Sampler,
        source: DatasetStream,
        layout: Layout,
        tuned: Mapping[Stage, Tuned],
        allowance: float,
    ) -> Calibration:
        """Besides the coefficients, it shares the work between chains and input sets as Neyman's
        allocation would."""
        known, (tuning, trial) = self._known_means(), tuned[NETWORK]
        set_cost = _input_set_operations(sampler.costs)
        indices = np.arange(int(np.clip(2e9 / set_cost, 24, 128)))
        jobs = {x: self._input_cases(source, x, indices, 0) for x in (NETWORK, *layout.nodes)}
        measured = sampler.evaluate("inputs", jobs)
        found = {station.name: fit_inputs(measured[station], known) for station in jobs}
        found |= {
            x.name: {"delta": control_variates.fit(tuned[x].trial, "delta")} for x in layout.path
        }
        found |= {"glm": {"sets": [self._glm_sets]}} if self._glm_sets else {}
        monitor = found[NETWORK.name]["monitor"] = control_variates.fit(trial, "monitor")
        for node, stratum in zip(layout.nodes, layout.path, strict=False):
            found[node.name] |= found[stratum.name]

        # The trial's chains were shorter than the run's will be.
        shortness = min(trial.schedule.draws / tuning.draws, 1)
        chain_variance = remainder.in_error(trial, monitor).var(ddof=1) * shortness
        if not 0 < chain_variance < math.inf:
            return Calibration(found, 1)
        gaps = controlled_inputs(measured[NETWORK], known, found[NETWORK.name])["error_gap"]
        ratio = np.nan_to_num(gaps.var(ddof=1) / chain_variance)
        chain_cost = sampler.costs.chains_of(tuning.schedule())
        sets = int(np.clip(round(math.sqrt(ratio * chain_cost / set_cost)), 1, MOST_INPUT_SETS))
        sharp = chain_variance * (1 + ratio / sets) * (chain_cost + sets * set_cost)
        # The plain estimator's gap would need chains for the GLM too.
        excess = trial.variance("prediction")
        plain = np.average(
            (excess - np.average(excess, weights=trial.weight)) ** 2, weights=trial.weight
        )
        return Calibration(found, sets, plain_is_cheaper(2 * plain * chain_cost, sharp))

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        model, layout, chains = self.problem.student, outputs.layout, outputs.chains
        process, coefficients = self._process(outputs, sampler), outputs.plan.controls
        glm = {k: np.full(len(outputs.indices), x) for k, x in self._known_means().items()}
        glm |= process[NETWORK]
        if self._glm_sets:
            cases = self._input_cases(outputs.source, NETWORK, outputs.indices, 0)
            measured = sampler.evaluate("glm", {NETWORK: cases})[NETWORK]
            glm |= controlled_inputs(measured, self._known_means(), coefficients[NETWORK.name])
        rest = remainder.in_error(chains[NETWORK], coefficients[NETWORK.name]["monitor"])
        gap = process[NETWORK]["error_gap"] + rest
        columns = identity_errors(glm["glm_error"], gap, model.noise)
        if not layout.nodes:
            return columns

        def at_node(node: Stage) -> Columns:
            own = {name: x[outputs.checked] for name, x in process[node].items()}
            return remainder.terms(
                chains[node], node.low, model, own, coefficients[node.name]["delta"]
            )

        rises = [
            remainder.path_rise(chains[x], outputs.points(x), coefficients[x.name]["delta"])
            for x in layout.path
        ]
        known = np.array([each["free_entropy_gap"] for each in process.values()])
        columns |= path.free_entropies(outputs, glm["glm_free_entropy"], rises, known)
        return columns | path.node_terms(outputs, at_node)

    def _process(self, outputs: ChainOutputs, sampler: Sampler) -> dict[Stage, Columns]:
        """Average the process over each dataset's input sets, at t = 0 and at each node."""
        plan, known, means = outputs.plan, self._known_means(), {}
        sets = {NETWORK: plan.input_sets} | dict.fromkeys(outputs.layout.nodes, 1)
        jobs = {
            (station, k): self._input_cases(outputs.source, station, outputs.indices, k)
            for station, count in sets.items()
            for k in range(count)
        }
        measured = sampler.evaluate("inputs", jobs)
        for station, count in sets.items():
            own = plan.controls[station.name]
            each = [controlled_inputs(measured[station, k], known, own) for k in range(count)]
            means[station] = {name: np.mean([x[name] for x in each], axis=0) for name in each[0]}
        return means

    def _input_cases(
        self, source: DatasetStream, station: Stage, indices: np.ndarray, k: int
    ) -> Cases:
        stage = replace(station, stream=station.stream + (k + 1) * _INPUT_STREAMS)
        return source.cases(self.problem.student, stage, indices, step_size=0.0)

    def _known_means(self) -> dict[str, float]:
        """Give the exact means of what each set of inputs measures, where they are known."""
        mean_square = float(self.problem.student.glm.mean_square)
        lengths = dict.fromkeys(("training_length", "test_length"), mean_square)
        if not self.problem.law.standard:
            return lengths
        return dict(zip(GLM_QUANTITIES, exact_glm(self.problem), strict=True)) | lengths


def _input_set_operations(costs: Costs) -> float:
    n, d, rows = costs.n, costs.d, costs.n + costs.test_points
    return 6 * OVERHEAD + rows * (4 * n * d + 200 * d + 1500 * n + 4 * n**2 + 3000)
