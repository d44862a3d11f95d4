"""The errors of a matched model with any channel, from the posterior's own variance.

By Nishimori's identity the teacher is a draw from the posterior. So the Bayes error above the noise
floor is the posterior variance of E[y | s] at the test inputs, and a draw, whose error is the Gibbs
error, lies twice as far above it.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.tree_util import Partial

from bnn_equiv.estimators import error_control_variates as control_variates
from bnn_equiv.estimators.error_control_variates import Guide
from bnn_equiv.estimators.estimator import Estimator
from bnn_equiv.estimators.outputs import ChainOutputs
from bnn_equiv.estimators.plan import Calibration, Layout, Tuned
from bnn_equiv.execution.sampler import Job, Sampler
from bnn_equiv.formulas.finite_glm import FiniteGLM, finite_glm
from bnn_equiv.model.channels import SIGN
from bnn_equiv.model.network import Model
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.cases import DatasetStream, Stage
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns, diagnostic, sides
from bnn_equiv.sampling.summary import Replicas

DATASETS_PER_COEFFICIENT = 5
"""With fewer, no coefficients are fitted."""
USUAL_OPERATIONS = 2e11 / 3
"""The coefficients of one error get more datasets than the fewest if this pays for them."""


class PosteriorVariance(Estimator):
    """The part that the estimators `general` and `annealing` share."""

    @property
    def _controlled(self) -> bool:
        """Whether the errors have control variates, whose d×d factorisation must be cheap."""
        problem, model = self.problem, self.problem.student
        cheap = model.d <= max(64, 4 * min(problem.n, model.p))
        plain = problem.matched and problem.law.standard and model.simple
        return cheap and plain and model.has_gradient and not model.many_modes

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        if not self._controlled:
            return []
        return [Partial(control_variates.read, Guide.build(posterior.model, posterior.data))]

    def calibrate(
        self,
        sampler: Sampler,
        source: DatasetStream,
        layout: Layout,
        tuned: Mapping[Stage, Tuned],
        allowance: float,
    ) -> Calibration:
        """The coefficients come from chains like those of the run."""
        fewest, jobs = DATASETS_PER_COEFFICIENT * control_variates.COUNT, {}
        for stage in layout.ends:
            tuning = tuned[stage].tuning
            each = sampler.costs.chains_of(tuning.schedule())
            affordable = allowance / len(layout.ends) / each
            if self._controlled and affordable >= fewest:
                wanted = min(USUAL_OPERATIONS / each, affordable)
                indices = np.arange(int(np.clip(wanted, fewest, 128)))
                cases = source.cases(self.problem.student, stage, indices, tuning.step_size)
                jobs[stage.name] = Job(cases, tuning.schedule())
        trials = sampler.sample(jobs).items()
        return Calibration(
            {k: fit(control_variates.values(x), error_parts(x, {})) for k, x in trials}
        )

    def errors(self, outputs: ChainOutputs) -> Columns:
        model, ends = self.problem.student, outputs.layout.ends
        chains = [outputs.chains[end] for end in ends]
        parts = [
            error_parts(outputs.chains[x], outputs.plan.controls.get(x.name, {})) for x in ends
        ]
        floor = model.noise if model.additive else np.array([each["floor"] for each in parts])
        excess = np.array([each["excess"] for each in parts])
        found, noises = {"error": floor + excess, "gibbs_error": floor + 2 * excess}, {}
        if model.classifies:
            rates, spreads = zip(
                *(misclassification(x.summary.mean["prediction"], model) for x in chains),
                strict=True,
            )
            found["misclassification"] = np.array(rates)
            noises = {diagnostic(ends[k].name, "guess_noise"): spreads[k] for k in (1, 0)}
        columns: Columns = {}
        for quantity, (network, glm) in found.items():
            columns |= sides(quantity, glm, network - glm)
        return columns | noises


def error_parts(replicas: Replicas, coefficients: Mapping[str, list[float]]) -> Columns:
    """Give the noise floor and the Bayes error above it, less any control variates."""
    parts = {"floor": replicas.mean("floor"), "excess": replicas.variance("prediction")}
    fitted = {k: control_variates.values(replicas) @ x for k, x in coefficients.items()}
    return parts | {k: parts[k] - x for k, x in fitted.items()}


def identity_errors(glm: np.ndarray, gap: np.ndarray, noise: float) -> Columns:
    """Give both errors for the identity readout, from the GLM's Bayes error and the gap."""
    return sides("error", glm, gap) | sides("gibbs_error", 2 * glm - noise, 2 * gap)


def exact_glm(problem: Problem) -> FiniteGLM:
    """Solve the GLM with the identity readout and standard inputs."""
    model = problem.student
    return finite_glm(problem.n, model.d, model.rho, model.epsilon, model.noise)


def misclassification(predictions: np.ndarray, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Estimate how often the best guess of a new label's sign is wrong, from each chain's means.

    That is E(1 − |m|)/2, where m is the posterior mean of the sign. The size of a chain's mean is
    too large by its noise, and its sign times another chain's mean is too small by as much, to
    first order. We give the average of the two, and how far the noise moves either of them.
    """
    own = faithfulness(model) * predictions
    others = (own.sum(axis=1, keepdims=True) - own) / (own.shape[1] - 1)
    high, low = (np.mean(np.sign(own) * each, axis=(1, 2)) for each in (own, others))
    return (1 - (high + low) / 2) / 2, (high - low) / 4


def faithfulness(model: Model) -> float:
    """Give E sign(y)/E y, which noise after a sign lowers."""
    return math.erf((2 * model.noise) ** -0.5) if model.channel == SIGN else 1.0


def fit(design: np.ndarray, quantities: Columns) -> dict[str, list[float]]:
    """Regress each quantity on the columns of `design`. A trial that overflowed gives nothing."""
    targets = np.column_stack([*quantities.values()])
    if not (np.isfinite(design).all() and np.isfinite(targets).all()):
        return {}
    found = np.linalg.lstsq(design - design.mean(axis=0), targets, rcond=1e-4)[0]
    return dict(zip(quantities, found.T.tolist(), strict=True))


def plain_is_cheaper(plain: float, sharp: float) -> bool:
    """Compare two costs, each a variance times operations. A pilot's variances are rough, so the
    plain one must be clearly lower."""
    return bool(1.5 * plain < sharp)
