"""ln Z of a dataset by annealed importance sampling (Neal 2001; Grosse et al. 2015).

The log weight of a chain annealed forward, from the prior, is below ln Z on average. That of a
chain annealed in reverse, from a posterior draw, is above it. Both hold however badly it mixes.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, softmax

from bnn_equiv.estimators.estimator import PRIOR, ChainOutputs
from bnn_equiv.estimators.reduction import with_gaps
from bnn_equiv.formulas.law import normal_entropy
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.host import on_host
from bnn_equiv.problems.cases import Stage
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Estimate, normal
from bnn_equiv.records.columns import Columns, detail, diagnostic
from bnn_equiv.sampling.summary import Replicas

FORWARD, REVERSE = "forward", "reverse"
"""The roles of chains that are annealed for their log weight alone."""


def log_weights(replicas: Replicas) -> np.ndarray:
    """Of shape (dataset, chain), for chains that were annealed in one direction."""
    work = replicas.summary.work.sum(axis=-1)
    return -work if replicas.schedule.reverse else work


class Bracket(NamedTuple):
    """One number a dataset, from a few chains each way. On average, ln Z lies between the two."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, forward: np.ndarray, reverse: np.ndarray) -> "Bracket":
        return cls(_tightened(forward), -_tightened(-reverse))

    @property
    def value(self) -> np.ndarray:
        return (self.lower + self.upper) / 2

    def columns(self, end: Stage, control: np.ndarray, n: int) -> Columns:
        """Give the bounds on the free entropy at an end, with and without its control variate."""
        return {
            f"{end.name}_free_entropy_lower": (self.lower - control) / n,
            f"{end.name}_free_entropy_upper": (self.upper - control) / n,
            detail(end.name, "forward"): self.lower / n,
            detail(end.name, "reverse"): self.upper / n,
        }


def _tightened(weights: np.ndarray) -> np.ndarray:
    """The reverse weights' law is the forward one's, tilted by its exponential. So with a sixth of
    the variance added on each side, the midpoint errs only by the fifth cumulant (Hummer 2001).
    The cap keeps it a bound, and stops a chain that was trapped in a poor mode from raising it."""
    cap = logsumexp(weights, axis=1) - np.log(weights.shape[1])
    return np.minimum(weights.mean(axis=1) + weights.var(axis=1, ddof=1) / 6, cap)


def label_noise(problem: Problem, own: np.ndarray) -> np.ndarray:
    """Give a control variate for ln Z: the teacher's `own` ℓ less its mean, if that is known."""
    model = problem.student
    return own + problem.n * normal_entropy(model.noise) if model.additive else np.zeros(len(own))


def from_both_ways(
    outputs: ChainOutputs, known: Mapping[Stage, tuple[Bracket, np.ndarray]], wide: float = 4.0
) -> Columns:
    """Give the free entropy and the information, for a matched teacher. A stage without chains has
    its ln Z and its ℓ `known`. Chance seldom puts the bounds more than `wide` nats apart, and past
    that their midpoint cannot be trusted."""
    n, brackets, found, columns = outputs.problem.n, dict(known), {}, Columns()
    for stage, chains in outputs.chains.items():
        # The chains that check a dataset were annealed from the prior, so they serve twice.
        forward = np.empty((len(outputs.indices), outputs.plan.chains))
        for role in PRIOR, FORWARD:
            forward[outputs.rows[role, stage]] = log_weights(outputs.of(role, stage))
        bracket = Bracket.of(forward, log_weights(chains))
        brackets[stage] = bracket, chains.teacher["log_likelihood"]
        width = columns[diagnostic(stage.name, "bracket")] = bracket.upper - bracket.lower
        columns[diagnostic(stage.name, "doubt")] = np.maximum(width - wide, 0) / (2 * n)
    for stage, (bracket, fit) in brackets.items():
        control, log_z = label_noise(outputs.problem, fit), bracket.value
        own = {"free_entropy": log_z - control, "mutual_information": fit - log_z}
        found[stage.name] = {quantity: x / n for quantity, x in own.items()}
        columns |= {} if stage in outputs.layout.nodes else bracket.columns(stage, control, n)
    return with_gaps(found) | columns


def from_forward(outputs: ChainOutputs, most_bias: float = 1.0) -> Columns:
    """Give the free entropy for any teacher. A correction of over `most_bias` nats means that one
    chain outweighs the rest, and cannot be trusted."""
    n, found, columns = outputs.problem.n, {}, Columns()
    for stage, chains in outputs.chains.items():
        lower, log_z = jackknifed(log_weights(chains))
        found[stage.name] = {"free_entropy": log_z / n}
        if stage in outputs.layout.ends:
            columns[f"{stage.name}_free_entropy_lower"] = lower / n
        columns[diagnostic(stage.name, "doubt")] = np.maximum(log_z - lower - most_bias, 0) / n
    return with_gaps(found) | columns


def jackknifed(forward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each dataset, the log of its few chains' mean weight, which is below ln Z on average,
    and the same without its bias of first order."""
    chains = forward.shape[1]
    lower = logsumexp(forward, axis=1) - np.log(chains)
    without = logsumexp(forward[:, None], b=(1 - np.eye(chains)) / (chains - 1), axis=2)
    return lower, chains * lower - (chains - 1) * without.mean(axis=1)


def log_mean_exp(weights: np.ndarray) -> Estimate:
    """ln Z from many forward log weights on one dataset, by the delta method. The small bias of
    a logarithm, half its variance, is taken out."""
    variance = len(weights) * softmax(weights).var(ddof=1)
    value = logsumexp(weights) - np.log(len(weights)) + variance / 2
    return normal(float(value), float(np.sqrt(variance)))


def effective_runs(weights: np.ndarray) -> float:
    return float(1 / np.sum(softmax(weights) ** 2))


def log_evidence_of_glm(model: Model, X: np.ndarray, y: np.ndarray) -> float:
    """For the identity readout, y is Gaussian with the covariance μ₀² + ρ²XXᵀ + (ε + Δ)I."""
    with on_host():
        design, y = np.asarray(model.glm.design(jnp.asarray(X))), y - model.glm.offset
        factor = float(model.log_tempered_factor(len(y)))
    floor = model.epsilon + model.tempered_noise
    U, singular_values, _ = np.linalg.svd(design, full_matrices=False)
    inside, variances = y @ U, singular_values**2 + floor
    log_det = np.log(variances).sum() + (len(y) - len(variances)) * math.log(floor)
    quadratic = np.sum(inside**2 / variances) + np.sum((y - U @ inside) ** 2) / floor
    return factor - float((log_det + quadratic + len(y) * math.log(2 * math.pi)) / 2)
