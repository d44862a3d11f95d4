"""The plain estimates of the errors, for any channel: from the posterior's variance, or against
the teacher.

By Nishimori's identity a matched teacher is a draw from the posterior. So the Bayes error above the
noise floor is the posterior variance of E[y | s] at the test inputs, and a draw, whose error is the
Gibbs error, lies twice as far above it.

For a smooth model that variance has control variates, which rest on the linear part ρ u·x/√d, with
u = √(1−t) Wᵀa/|a| + √t v. Under the prior u is standard normal and independent of a and the inputs,
and by Nishimori so is a posterior draw of it. Each mean is exactly 0, so a poor one costs precision
and never accuracy.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.estimators.estimator import ChainOutputs
from bnn_equiv.estimators.experiment import Draw, chains_only
from bnn_equiv.estimators.reduction import Paired, regress, squared_mean, with_gaps
from bnn_equiv.estimators.surrogate_predictor import label
from bnn_equiv.formulas.finite_glm import FiniteGLM, finite_glm
from bnn_equiv.model.channels import CHANNELS, SIGN
from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.arrays import only_where
from bnn_equiv.numerics.linalg import add_to_diagonal, whitener
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns, diagnostic
from bnn_equiv.sampling.summary import Replicas, Statistics

CONTROLS = 7
"""There are two from Stein's identity, the squared lengths of a, u and the inputs, and a Gaussian
bump in u·x that is averaged over the training inputs and over the test inputs."""


def from_variance(outputs: ChainOutputs, known: Mapping[str, Columns]) -> Columns:
    """Give the errors at both ends of the path, for a matched teacher. Those of an end without
    chains are `known`."""
    model, found, noises = outputs.problem.student, dict(known), Columns()
    for end in outputs.layout.ends:
        chains, fit = outputs.chains[end], outputs.plan.controls.get(end.name, {})
        own = found[end.name] = from_parts(model, error_parts(chains, fit))
        if model.classifies:
            rates, noise = misclassification(chains.summary.mean["prediction"], model)
            own["misclassification"], noises[diagnostic(end.name, "guess_noise")] = rates, noise
    return with_gaps(found) | noises


def from_parts(model: Model, parts: Columns) -> Columns:
    floor, excess = model.noise if model.additive else parts["floor"], parts["excess"]
    return {"error": floor + excess, "gibbs_error": floor + 2 * excess}


def bayes_and_gibbs(error: Paired, floor: Paired) -> Columns:
    """Give both errors for a matched teacher, from the Bayes error and the noise floor."""
    return error.columns("error") | (2 * error - floor).columns("gibbs_error")


def error_parts(replicas: Replicas, coefficients: Mapping[str, list[float]]) -> Columns:
    """Give the noise floor and the Bayes error above it, less any control variates."""
    parts = {"floor": replicas.mean("floor"), "excess": replicas.variance("prediction")}
    fitted = {k: controls(replicas) @ x for k, x in coefficients.items()}
    return parts | {k: parts[k] - x for k, x in fitted.items()}


def has_exact_glm(problem: Problem) -> bool:
    return problem.student.linear and problem.law.standard


def exact_glm(problem: Problem) -> FiniteGLM:
    """Solve the GLM with the identity readout and standard inputs."""
    model, intercept = problem.student, problem.student.glm.intercept or 0.0
    return finite_glm(problem.n, model.d, model.rho, model.epsilon, model.noise, intercept)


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


def chain_predictions(replicas: Replicas, student: Model) -> np.ndarray:
    """Each chain's mean of a new label, of shape (dataset, chain, test)."""
    return replicas.summary.mean["monitor" if student.linear else "prediction"]


def distance(point: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Give the mean square distance of `point` (dataset, test) from the posterior mean."""
    return squared_mean(predictions - point[..., None, :]).mean(axis=-1)


def errors_against_teacher(problem: Problem, replicas: Replicas) -> Columns:
    """Give the errors of the chains' mean prediction, and of one draw, on the teacher's labels."""
    truth, floor = replicas.teacher["prediction"], replicas.teacher["floor"]
    predictions = chain_predictions(replicas, problem.student)
    excess = distance(truth, predictions)
    found = {
        "error": floor + excess,
        "gibbs_error": floor + excess + replicas.variance("prediction"),
    }
    if problem.teacher and problem.teacher.classifies:
        # The chains' noise adds to the rate in proportion to its variance: extrapolate to none.
        chains = predictions.shape[1]
        pooled = np.mean(np.sign(predictions.mean(axis=1)) * truth, axis=-1)
        single = np.mean(np.sign(predictions) * truth[:, None], axis=(1, 2))
        right = faithfulness(problem.teacher) * (chains * pooled - single) / (chains - 1)
        found["misclassification"] = (1 - right) / 2
    return found


def has_controls(problem: Problem) -> bool:
    """Say whether the variance has control variates, whose d×d factorisation must be cheap."""
    model = problem.student
    cheap = model.d <= max(64, 4 * min(problem.n, model.p))
    plain = problem.matched and problem.law.standard and model.simple
    return cheap and plain and model.has_gradient and not model.many_modes


def coefficients_of(trial: Replicas) -> dict[str, list[float]]:
    """Regress each of the `error_parts` on the control variates. An overflow gives nothing."""
    fits = {name: regress(controls(trial), x) for name, x in error_parts(trial, {}).items()}
    return {name: x.tolist() for name, x in fits.items() if x.any()}


def controls(replicas: Replicas) -> np.ndarray:
    """Give the control variates of each dataset, along the last axis."""
    values, test_points = replicas.mean("controls"), replicas.teacher["score"].shape[-1]
    values[:, 0] -= replicas.product("prediction", "score") / test_points
    values[:, -1] -= replicas.product("score_copy", "score") / test_points
    return values


class Guide(NamedTuple):
    """The posterior of u if the channel were linear, and what follows for each test input."""

    steering: Array
    """Rows m such that E[y | s] there moves by about m·z, where z is minus the score of u."""
    covariance: Array
    leverages: Array
    """xᵀ Cov(u) x/d."""
    reaches: Array
    """The mean of (m·x)²/d over the rows m, for each training input."""

    @classmethod
    def build(cls, model: Model, data: Data) -> "Guide":
        X, y, X_test = data
        smoothed_label = partial(label, model, 24)
        unseen = smoothed_label(jnp.zeros((), X.dtype), jnp.asarray(model.signal))
        gain = model.rho * unseen.slope
        noise = unseen.variance - gain**2
        covariance = whitener(add_to_diagonal(gain**2 / noise * (X.T @ X), 1)).inverse
        rows = X_test @ covariance
        spread = model.rho**2 * jnp.trace(covariance) / model.d + model.epsilon
        slopes = smoothed_label(model.rho * gain / noise * (rows @ (y @ X)), spread).slope
        steering = model.rho * slopes[:, None] * rows
        reaches = jnp.sum((X @ (steering.T @ steering)) * X, axis=1) / len(rows)
        return cls(steering, covariance, jnp.sum(rows * X_test, axis=1), reaches)


@chains_only
def read_at_ends(guide: Guide, draw: Draw) -> Statistics:
    at_end = (draw.model.t <= 0) | (draw.model.t >= 1)
    return only_where(at_end, partial(_read, guide, draw))


def _read(guide: Guide, draw: Draw) -> Statistics:
    """Stein's identity along u, Cov(g, z) = E ∂g/∂u, follows the chains' own noise: to first order
    with g = E[y | s], and to second with a g that copies z. The rest follow the luck of the teacher
    and of the inputs."""
    model, weights, (X, y, X_test) = draw.model, draw.weights, draw.data
    s, test_s = draw.s, draw.test_s
    u = jnp.sqrt(1 - model.t) * weights.linear_part + jnp.sqrt(model.t) * weights.v[: model.d]

    def response(X: Array) -> Array:
        return (1 - model.t) * model.network.response(weights, X) + model.t * model.rho

    pulled = response(X)
    forces, bends = jax.jvp(jax.grad(lambda s: model.log_likelihood(y, s).sum()), (s,), (pulled,))
    score = guide.steering @ (u - (forces * pulled) @ X)
    prediction, slope = jax.jvp(lambda s: model.moments(s)[0], (test_s,), (response(X_test),))
    stein = jnp.mean(prediction * score - slope * jnp.sum(guide.steering * X_test, axis=1))
    # The user's channel may have a kink, whose share of the second derivative JAX would miss.
    known = float(model.channel in CHANNELS.values())
    copy = known * guide.steering @ (u - model.rho * forces @ X)
    rise = known * (jnp.sum(guide.steering**2) / len(X_test) - model.rho * bends @ guide.reaches)

    # A bump in u·x stands for the readout's slope there, and has a Gaussian mean in closed form.
    a_size, u_size = jnp.mean(weights.a**2), jnp.mean(u**2)
    sharpness = 0.7 * ((1 - model.t) * a_size + model.t)
    width = 1 + 2 * sharpness * u_size
    bump, test_bump = (jnp.exp(-sharpness * (rows @ u) ** 2) for rows in (X, X_test))
    along = u @ guide.covariance @ u / (u @ u)
    test_mean = (jnp.trace(guide.covariance) - along * (1 - 1 / width)) / (model.d * width**0.5)
    values = [
        stein,
        (a_size - 1) * model.learns_last_layer,
        u_size - 1,
        jnp.mean(bump) - width**-0.5,
        jnp.mean(test_bump * guide.leverages) - test_mean,
        jnp.mean(jnp.sum(X**2, axis=1)) - 1,
        jnp.mean(copy * score) - rise,
    ]
    return {"score": score, "score_copy": copy, "controls": jnp.stack(values)}
