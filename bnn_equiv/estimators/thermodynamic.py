"""The estimator `general`: thermodynamic integration, for a smooth readout with additive noise."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from jax.tree_util import Partial

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.estimators import path, path_control_variates
from bnn_equiv.estimators.annealing import Annealing
from bnn_equiv.estimators.errors import (
    DATASETS_PER_COEFFICIENT,
    PosteriorVariance,
    exact_glm,
    fit,
    identity_errors,
)
from bnn_equiv.estimators.estimator import Estimator, require_matched
from bnn_equiv.estimators.outputs import ChainOutputs
from bnn_equiv.estimators.plan import Calibration, Layout, Tuned
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.formulas.law import normal_entropy
from bnn_equiv.model.network import Model
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.cases import NETWORK, DatasetStream, Points, Stage
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns
from bnn_equiv.sampling.summary import Replicas


class Thermodynamic(PosteriorVariance):
    name = "general"

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        """With many modes it is far dearer than annealing, as each t would need tempering."""
        return problem.matched and _smooth(problem.student) and not problem.student.many_modes

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> Estimator:
        require_matched(cls.name, problem)
        if _smooth(problem.student):
            return cls(problem)
        if with_path:
            reason = (
                "general needs a smooth readout with additive noise and no flips; use annealing"
            )
            raise ConfigError(reason, "estimator")
        return Annealing.build(problem, with_path=False)  # Its errors are the same estimate.

    def default_nodes(self) -> int:
        return path.default_nodes(self.problem.student)

    def layout(self, nodes: int | None) -> Layout:
        """Where the GLM has a closed form, its free entropy needs no chains. Its error still gets
        them for one hidden layer, so that this estimator can be checked against that form."""
        model = self.problem.student
        layout = path.with_path(super().layout(None), model, nodes)
        if model.linear and self.problem.law.standard:
            return layout._replace(glm=None) if model.deep else layout
        depth = math.log1p(model.signal / model.noise)
        edges = np.linspace(0, depth, math.ceil(depth / path.STRATUM) + 1).tolist()
        strata = [
            Stage(f"cooling{k}", "noise", 3000 + k, *x) for k, x in enumerate(pairwise(edges))
        ]
        return layout._replace(noises=tuple(strata)) if nodes else layout

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        model, readers = posterior.model, [Partial(path.read)]
        # The control variates divide by each input's length, which a user's row may lack.
        if model.simple and model.has_gradient and self.problem.law.kind != "rows":
            readers.append(Partial(path_control_variates.read))
        return readers + super().readers(posterior, context)

    def calibrate(
        self,
        sampler: Sampler,
        source: DatasetStream,
        layout: Layout,
        tuned: Mapping[Stage, Tuned],
        allowance: float,
    ) -> Calibration:
        """The path's coefficients change little with t, so the strata's trials share one fit and
        no more chains are needed."""
        coefficients = super().calibrate(sampler, source, layout, tuned, allowance).coefficients
        rows: list[np.ndarray] = []
        for stage in layout.path:
            trial = tuned[stage].trial
            uniforms = source.uniforms(stage, np.arange(len(trial.weight)))
            points = stage.points(self.problem.student, uniforms)
            table = points.weight[:, None] * np.column_stack(path_slope(trial, points.t))
            rows.extend(table - table.mean(axis=0))
        needed = DATASETS_PER_COEFFICIENT * (len(rows[0]) - 1) if rows else 0
        if 0 < needed <= len(rows) - len(layout.path):
            table = np.array(rows)
            coefficients["path"] = fit(table[:, 1:], {"slope": table[:, 0]})
        return Calibration(coefficients)

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        layout, chains, noise = outputs.layout, outputs.chains, self.problem.student.noise
        ones = np.ones(len(outputs.indices))
        if layout.glm:
            columns = self.errors(outputs)
        else:
            glm = exact_glm(self.problem).error * ones
            columns = identity_errors(
                glm, noise + chains[NETWORK].variance("prediction") - glm, noise
            )
        if not layout.nodes:
            return columns
        if layout.noises:
            steps = [information_rise(chains[x], outputs.points(x)) for x in layout.noises]
            glm = -normal_entropy(noise) - np.sum(steps, axis=0)
        else:
            glm = exact_glm(self.problem).free_entropy * ones
        coefficients = outputs.plan.controls.get("path", {}).get("slope")
        rises = [path_rise(chains[x], outputs.points(x), coefficients) for x in layout.path]
        columns |= path.free_entropies(outputs, glm, rises)
        return columns | path.node_terms(outputs, lambda node: terms(chains[node], node.low))


def path_rise(replicas: Replicas, points: Points, coefficients: list[float] | None) -> np.ndarray:
    """Integrate df/dθ over one stratum, less any control variates."""
    slope, design = path_slope(replicas, points.t)
    return points.weight * (slope - design @ coefficients if coefficients else slope)


def path_slope(replicas: Replicas, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give df/dθ = (1/n) Σ_μ Cov(r_μ, f′(s_μ) ∂s_μ/∂θ), and any control variates.

    That is −A₁ + A₂ + A₃ + B. Though B is 0 on average, keeping it makes a posterior covariance
    of the sum, which varies far less between datasets.
    """
    rates = np.column_stack([-np.sqrt(t), np.sqrt(1 - t), np.sqrt(1 - t)])
    work = np.sum(rates * replicas.mean("work"), axis=1)
    slope = work - np.sum(rates * _overlaps(replicas), axis=1)
    if "turn" not in replicas.teacher:
        return slope, np.empty((len(t), 0))
    turn, design = path_control_variates.turn_and_values(replicas, work)
    return slope + turn, design


def terms(replicas: Replicas, t: float) -> Columns:
    """Give A₁, A₂, A₃, B and df/dt at a node. By parts in the noise, the A need no ln Z."""
    A1, A2, A3 = (-_overlaps(replicas) / (2 * np.sqrt([1 - t, t, t]))).T
    B = path.term_b(replicas, t)
    return {"df_dt": -A1 + A2 + A3 + B, "A1": A1, "A2": A2, "A3": A3, "B": B}


def information_rise(replicas: Replicas, points: Points) -> np.ndarray:
    """Integrate d(I/n)/d(1/Δ) over one stratum of noises.

    By the I-MMSE relation the derivative is half the posterior variance of f(s) at the training
    inputs (Guo, Shamai, Verdú 2005), and I is 0 at infinite noise.
    """
    return points.weight * replicas.variance("fit") / 2


def _overlaps(replicas: Replicas) -> np.ndarray:
    """Give ⟨r⟩·⟨tangent⟩/n for each of the three parts of s."""
    return replicas.product("residual", "tangents") / replicas.teacher["residual"].shape[-1]


def _smooth(model: Model) -> bool:
    return model.additive and model.channel.has_gradient
