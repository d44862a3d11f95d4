"""The estimator `exact`, for a tiny network whose only unknowns take a few values each.

It sums the network's posterior over all choices of the weights, so no chain can freeze there. The
GLM and any nodes of the path have Gaussian unknowns too, and are sampled as by `annealing`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from bnn_equiv.config.errors import refuse
from bnn_equiv.estimators import errors, evidence
from bnn_equiv.estimators.estimator import ChainOutputs, Estimator
from bnn_equiv.estimators.plain import Annealing
from bnn_equiv.estimators.plan import Layout, Plan
from bnn_equiv.execution.costs import Costs
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.arrays import split_vector
from bnn_equiv.problems.cases import NETWORK, Cases
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns

QUICK_BITS, MOST_BITS = 16, 24
"""`auto` sums over up to 2¹⁶ choices. Past that, chains that can move cost less."""
BLOCK = 256
"""So many choices are weighed at once."""


def bits(model: Model) -> float:
    """Give log₂ of the number of choices, which is infinite if any unknown is continuous."""
    law = model.prior.law
    if not law or law.continuous or model.learns_last_layer or model.network.biased:
        return math.inf
    return sum(map(math.prod, model.hidden_shapes)) * math.log2(len(law.chances))


class Exact(Annealing):
    name, has_draws = "exact", False

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        return problem.matched and bits(problem.student) <= QUICK_BITS

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> Estimator:
        cls.require_matched(problem)
        needs = f"at most 2^{MOST_BITS} choices, a fixed second layer and no biases"
        reason = f"exact needs discrete weights with {needs}; use auto"
        refuse(bits(problem.student) > MOST_BITS, reason, "estimator")
        return super().build(problem, with_path=with_path)

    def layout(self, nodes: int | None) -> Layout:
        return super().layout(nodes)._replace(network=None)

    def costs(self, costs: Costs) -> Costs:
        units, blocks = sum(costs.widths), 2 ** bits(self.problem.student) / BLOCK
        entries = 8 * (costs.n + costs.test_points) * (BLOCK * units + blocks)
        return replace(costs, extra_entries=int(entries))

    def operations(self, costs: Costs, plan: Plan) -> float:
        size, rows = bits(self.problem.student), costs.n + costs.test_points
        return super().operations(costs, plan) + 2**size * rows * (2 * size + 60)

    def programs(self) -> Mapping[str, Callable[[Any, Cases], Any]]:
        return {"sums": Exact._sum}

    def _sum(self, case: Cases) -> dict[str, Array]:
        """Give ln Z and some posterior means. Predictions are taken about the teacher's, so that a
        small variance keeps its digits."""
        input_key, teacher_key, test_key, _ = case.keys()
        problem, X, X_test = self.inputs(case, input_key)
        (y, teacher), model = problem.label(teacher_key, X), problem.student
        truth, law = problem.answers(test_key, teacher, X_test)[0], model.prior.law
        assert law
        atoms, base = model.prior.coordinates(jnp.array(law.means)), len(law.means)
        places = base ** np.arange(sum(map(math.prod, model.hidden_shapes)))
        count = base * int(places[-1])

        def weigh(number: Array) -> tuple[Array, dict[str, Array]]:
            digits = number // places % base
            hidden = split_vector(atoms[digits], model.hidden_shapes)
            s, test_s = (model.features(hidden, rows) @ teacher.a for rows in (X, X_test))
            fit, (mean, floor) = model.log_likelihood(y, s).sum(), model.moments(test_s)
            log_weight = fit + jnp.log(jnp.array(law.chances))[digits].sum()
            found = {"log_likelihood": fit, "floor": floor.mean(), "miss": mean - truth}
            found["square"] = jnp.mean(found["miss"] ** 2)
            return jnp.where(number < count, log_weight, -jnp.inf), found

        def summed(logs: Array, values: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
            return logsumexp(logs), {k: jax.nn.softmax(logs) @ x for k, x in values.items()}

        def block(first: Array) -> tuple[Array, dict[str, Array]]:
            return summed(*jax.vmap(weigh)(first + jnp.arange(BLOCK)))

        log_z, means = summed(*jax.lax.map(block, jnp.arange(0, count, BLOCK)))
        miss = means.pop("miss")
        means["excess"] = jnp.maximum(means.pop("square") - jnp.mean(miss**2), 0)
        return means | {"log_z": log_z, "prediction": truth + miss}

    def sums(self, outputs: ChainOutputs, sampler: Sampler) -> dict[str, np.ndarray]:
        cases = self.cases(outputs.source, NETWORK, outputs.indices, 0.0)
        return sampler.evaluate("sums", {NETWORK: cases})[NETWORK]

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        found, model = self.sums(outputs, sampler), self.problem.student
        own = errors.from_parts(model, found)
        if model.classifies:
            margin = abs(found["prediction"]).mean(axis=-1)
            own["misclassification"] = (1 - errors.faithfulness(model) * margin) / 2
        columns = errors.from_variance(outputs, {NETWORK.name: own})
        if not outputs.layout.nodes:
            return columns
        known = evidence.Bracket(found["log_z"], found["log_z"]), found["log_likelihood"]
        return columns | evidence.from_both_ways(outputs, {NETWORK: known})
