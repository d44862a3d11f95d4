"""The surrogate estimator's side on the device: its cases, its teachers and its readers."""

from collections.abc import Callable, Mapping
from dataclasses import field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bnn_equiv.estimators import path
from bnn_equiv.estimators.experiment import Experiment
from bnn_equiv.estimators.surrogate import remainder, teachers
from bnn_equiv.estimators.surrogate.predictor import Predictor, equivalent_noise
from bnn_equiv.estimators.surrogate.stages import PartialStage
from bnn_equiv.execution.costs import OVERHEAD, Costs
from bnn_equiv.model.kernels import KernelTable, network_moments, path_moments
from bnn_equiv.model.network import Masked
from bnn_equiv.numerics.arrays import STATIC, aside
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.cases import Cases, DatasetStream, Stage
from bnn_equiv.problems.problem import Problem

_GRID = 2
"""The key of the labels' grid is set aside from the teacher's, after those that Problem uses."""


class SurrogateExperiment(Experiment):
    table: KernelTable | None
    """The network's exact kernel, if one is known."""
    nodes: int = field(metadata=STATIC)
    """Of the quadrature for Z."""
    with_path: bool = field(metadata=STATIC)
    smooth: bool = field(metadata=STATIC)
    """Whether df/dt is measured, as a check."""

    @property
    def exact_glm(self) -> bool:
        """Whether the GLM's values have closed forms."""
        return self.problem.student.linear and self.problem.law.standard

    def costs(self, costs: Costs) -> Costs:
        model, rows = self.problem.student, costs.n + costs.test_points
        sets, count = teachers.shape_of(model, self.nodes)
        group = 4 * sets * (model.unknowns(0) + rows * (sum(model.widths) + 16 * count))
        chains = max(costs.chains, remainder.FACTORS)
        return replace(costs, chains=chains, extra_entries=rows * (16 * costs.n + 200) + group)

    def group_operations(self, costs: Costs) -> float:
        """Count those of one group of teachers."""
        model, n = self.problem.student, costs.n
        rows, weights = n + min(costs.test_points, teachers.MOST_INPUTS), model.unknowns(0)
        sets, count = teachers.shape_of(model, self.nodes)
        layers = sets * (600 * weights + 4 * rows * (weights + 40 * sum(model.widths)))
        fits = sets * count * (4 * n + 2 * rows) * (4 * n + 300 * (self.nodes + 4))
        return 200 * OVERHEAD + layers + fits + rows * n * (1500 + 12 * n + 4 * model.d)

    def cases(
        self, source: DatasetStream, stage: Stage, indices: np.ndarray, step_size: float
    ) -> Cases:
        shown, sequential = np.full(len(indices), self.problem.n, np.int32), False
        if isinstance(stage, PartialStage):
            shown, sequential = stage.samples(source.uniforms(stage, indices)), stage.sequential
        cases = super().cases(source, stage, indices, step_size)
        return cases._replace(shown=shown, sequential=np.full(len(indices), sequential))

    def programs(self) -> Mapping[str, Callable[[Any, Cases], Any]]:
        return {"teachers": SurrogateExperiment._measure_teachers}

    def _measure_teachers(self, case: Cases) -> dict[str, Array]:
        # Unlike the first key, the others are the stage's own.
        _, input_key, teacher_key, _ = case.keys()
        problem, X, X_test = self.inputs(case, input_key)
        return teachers.measure(problem.student, self.table, self.nodes, teacher_key, X, X_test)

    def choose_teacher(
        self, problem: Problem, key: Array, X: Array, X_test: Array
    ) -> tuple[Array, Array, Any]:
        return key, jnp.ones(()), (jnp.concatenate([X, X_test]), aside(key, _GRID))

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        assert isinstance(posterior.model, Masked)
        (inputs, key), data, observed = context, posterior.data, posterior.model.observed
        model = posterior.model.shown_all
        prior = path_moments(model, network_moments(model, self.table, inputs, len(data.y)), inputs)
        tau = equivalent_noise(model, self.nodes, observed.sum())
        predictor = Predictor.build(model, prior, observed, tau)
        belief, precisions = predictor.fit(self.nodes, data.y[None])
        grid = remainder.LabelGrid.build(model, self.nodes, belief, key) if self.with_path else None
        read = Partial(remainder.read, belief, remainder.steer(model, data, precisions[0]), grid)
        return [read, Partial(path.read)] if self.with_path and self.smooth else [read]
