"""Message passing: GAMP for the equivalent GLM (Rangan 2011), and GAMP-RIE for n ~ d².

The GLM's own noise ξ only adds ε to each variance V, and takes no part in Onsager's term. Its
intercept is one more weight, whose input is constant. Its weights are Gaussian, unless the network
is one linear unit: then they are the unit's own, and have its law.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import refuse
from bnn_equiv.formulas.degrees import Denoising, Hermite, Poles, last_layer_law
from bnn_equiv.formulas.perceptron import unit_law
from bnn_equiv.learners.learner import Choice, Fit, Settings, blew_up, learning_curve, log_search
from bnn_equiv.model.channels import CLOSED_FORMS
from bnn_equiv.model.layers import GAUSSIAN
from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.arrays import Scalar, normals
from bnn_equiv.numerics.linalg import add_to_diagonal, eigen, whitener
from bnn_equiv.posteriors.preconditioned import tilted


class Messages(NamedTuple):
    """GAMP's state: each weight's mean and variance, and each label's g = ∂ ln Z/∂ω."""

    mean: Array
    variance: Array
    g: Array
    change: Array


def gamp(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """An unknown noise is the one at which GAMP best predicts each label from the others. That
    needs uncorrelated inputs, so they are turned to their principal axes, as the prior allows."""
    (X, y, X_new), unknown = data, settings.unknown
    if not unknown:
        return _gamp(settings, key, data)[0]
    if len(y) > X.shape[1]:
        axes = eigen(X.T @ X)[1]
        data = Data(X @ axes, y, X_new @ axes)

    def at(noise: Array, marks: Array) -> tuple[Fit, Array]:
        model = settings.model.with_noise(noise)
        return _gamp(replace(settings, model=model, marks=marks), key, data)

    ends = settings.marks[np.array([0, -1])]
    noise = log_search(lambda noise: at(noise, ends)[1], reach=8.0, points=17, rounds=2)
    return at(noise, settings.marks)[0]._replace(found=dict.fromkeys(unknown, noise))


def _gamp(settings: Settings, key: Array, data: Data, settled: float = 1e-4) -> tuple[Fit, Array]:
    """Also give the error of the cavity's predictions, which is that of leaving one out. It has
    converged when an undamped step moves the weights' means and standard deviations by less than
    `settled` (root mean square), and stops at the square of that."""
    model, (X, y, X_new), keep = settings.model, data, settings.damping

    def step(k: Array, old: Messages) -> Messages:
        new = iterate(model, X, y, old)
        mixed = jax.tree.map(lambda a, b: keep * a + (1 - keep) * b, old, new)
        return mixed._replace(change=new.change)

    def predict(state: Messages, X: Array, g: Scalar = 0.0) -> Array:
        return model.likelihood.blurred_mean(*_field(model, X, state, g))

    def assess(state: Messages) -> tuple[Array, Array]:
        return predict(state, X_new), jnp.mean((predict(state, X) - y) ** 2)

    # The start is moved a little from 0, which an even channel would never leave.
    mean = 1e-2 * model.many_modes * normals(key, model.glm_shape)[0]
    first = Messages(mean, jnp.ones_like(mean), jnp.zeros_like(y), jnp.ones((), y.dtype))
    last, (predictions, errors) = learning_curve(
        step, assess, first, settings.marks, lambda state: state.change > settled**2
    )
    diverged = blew_up(errors, y) | ~(jnp.mean(last.mean**2) < 1e4)
    left_out = jnp.where(diverged, jnp.inf, jnp.mean((predict(last, X, last.g) - y) ** 2))
    return Fit(predictions, errors, diverged, last.change < settled), left_out


def _field(model: Model, X: Array, state: Messages, g: Scalar) -> tuple[Array, Array]:
    """Give the mean ω and variance V of s. Onsager's term takes each row's own pull g out of ω."""
    G = model.glm.design(X)
    unsure = G**2 @ state.variance
    return model.glm.offset + G @ state.mean - unsure * g, unsure + model.epsilon


def iterate(model: Model, X: Array, y: Array, old: Messages) -> Messages:
    """Do one undamped iteration."""
    G, (omega, V) = model.glm.design(X), _field(model, X, old, old.g)
    law, d = unit_law(model) or GAUSSIAN, X.shape[1]
    # Between atoms V falls exponentially, until no label lies within √V of a jump and all is
    # forgotten. So it stops at about the variance that one wrong weight would leave.
    least = 1e-12 if law.continuous else 1 / d
    g, curvature = scores(model, y, omega, jnp.maximum(V, least * model.signal))
    r = jnp.maximum(curvature @ G**2, 1e-4)
    u = (g @ G + r * old.mean) / jnp.sqrt(r)
    parts = law.denoise(u[:d], r[:d]), GAUSSIAN.denoise(u[d:], r[d:])
    _, mean, variance = map(jnp.append, *parts)
    moves = (mean - old.mean) ** 2 + (jnp.sqrt(variance) - jnp.sqrt(old.variance)) ** 2
    return Messages(mean, variance, g, jnp.sqrt(moves.mean()))


def scores(model: Model, y: Array, omega: Array, V: Array) -> tuple[Array, Array]:
    """Return ∂ ln Z/∂ω and −∂² ln Z/∂ω², where Z = E P_out(y | ω + √V Z′)."""
    if model.channel not in CLOSED_FORMS:
        mean, variance = tilted(model, y, omega, V, grid=256)
        return (mean - omega) / V, (1 - variance / V) / V

    def log_z(omega: Array) -> Array:
        return model.likelihood.blurred_log_density(y, omega, V).sum()

    g, bend = jax.jvp(jax.grad(log_z), (omega,), (jnp.ones_like(omega),))
    return g, -bend


class MatrixPrior(NamedTuple):
    """This is all that the learner knows of the teacher."""

    curvature: Scalar
    """μ₂."""
    noise: Scalar
    """The variance of the noise on A(S), which is 4(Δ + g(1))/μ₂²."""
    penalty: Scalar
    """The linear part's variance over that of the rest of a label, inverted."""
    mean: Scalar
    """The mean eigenvalue of S."""
    poles: Poles
    log_snr: np.ndarray
    log_mmse: np.ndarray

    @classmethod
    def of(cls, model: Model) -> "MatrixPrior":
        reason = "gamp-rie needs one hidden layer and the identity readout without flips"
        refuse(model.deep, reason, "method", "depth")
        refuse(not model.linear, reason, "method", "readout")
        reason = "gamp-rie needs units with one Hermite series, and biases give each its own"
        refuse(model.network.layers[0].bias_sd, reason, "method", "bias_variance")
        expansion = Hermite(model.activation, float(model.network.gains[0]))
        _, slope, curvature = (model.network.last_sd * each for each in expansion.mu)
        gamma, rest = model.p / model.d, model.network.last_sd**2 * expansion.rest
        reason = "gamp-rie learns an activation's quadratic part, and this has none; use ridge"
        refuse(not curvature, reason, "method", "activation")
        kind, noise = model.network.second_layer, model.noise
        (values, chances), table = last_layer_law(kind, 0.1, 0.7), Denoising(gamma, kind)
        snrs = np.geomspace(1e-4, 1e10, 400)
        return cls(
            curvature,
            4 * (noise + rest) / curvature**2,
            (noise + rest + curvature**2 / 2) / (slope**2 + 1e-12 * model.signal),
            math.sqrt(gamma) * float(chances @ values),
            Poles(values / math.sqrt(gamma), chances * values**2),
            np.log(snrs),
            np.log([table.mmse(x) for x in snrs]),
        )


class MatrixMessages(NamedTuple):
    S: Array
    fitted: Array
    """A(S) on the training inputs."""
    unsure: Array
    """The variance that S leaves in it."""
    omega: Array
    V: Array
    """ω and V are the last two with Onsager's correction, and with damping."""
    g: Array
    change: Array


def gamp_rie(settings: Settings, _: Choice, key: Array, data: Data, settled: float = 1e-3) -> Fit:
    """GAMP with a rotationally invariant estimator, which reaches the universal branch at n ~ d².

    It is due to Maillard, Troiani, Martin, Krzakala and Zdeborová (2024), and to Barbier, Camilli,
    Nguyen, Pastore and Skerk (2025) for any activation. Without their mean and linear part, and
    times 2/μ₂, the labels measure the matrix S = Wᵀdiag(a)W/√(pd) through A(S) = (xᵀSx − tr S)/√d.
    The higher Hermite degrees of φ count as noise. It has converged when a step changes A(S) by
    less than the share `settled` of its prior spread.
    """
    prior, (X, y, X_new), keep = settings.prior, data, settings.damping
    (n, d), offset = X.shape, y.mean()
    linear = whitener(add_to_diagonal(X.T @ X, prior.penalty)).solve((y - offset) @ X)
    labels = 2 / prior.curvature * (y - offset - X @ linear)

    def step(k: Array, old: MatrixMessages) -> MatrixMessages:
        V = keep * old.V + (1 - keep) * old.unsure
        omega = keep * old.omega + (1 - keep) * (old.fitted - old.unsure * old.g)
        g = (labels - omega) / (prior.noise + V)
        precision = 2 * n / d**2 * jnp.mean(g**2)
        pull = add_to_diagonal((X.T * g[None]) @ X, -g.sum() / d) / math.sqrt(d)
        S = denoise(prior, old.S + pull / precision, 0.5 / precision)
        mmse = jnp.exp(jnp.interp(jnp.log(2 * precision), prior.log_snr, prior.log_mmse))
        fitted, change = sense(S, X), jnp.sqrt(jnp.sum((S - old.S) ** 2) / d)
        return MatrixMessages(S, fitted, 2 * mmse, omega, V, g, change)

    def assess(state: MatrixMessages) -> tuple[Array, Array]:
        predictions = offset + X_new @ linear + prior.curvature / 2 * sense(state.S, X_new)
        return predictions, (prior.curvature / 2) ** 2 * jnp.mean((labels - state.fitted) ** 2)

    S, two = prior.mean * jnp.eye(d, dtype=y.dtype), jnp.asarray(2, y.dtype)
    first = MatrixMessages(S, sense(S, X), two, sense(S, X), two, jnp.zeros_like(y), two)
    last, (predictions, errors) = learning_curve(step, assess, first, settings.marks)
    return Fit(predictions, errors, blew_up(errors, y), last.change < settled)


def sense(S: Array, X: Array) -> Array:
    """Give A(S) for each row x/√d of X."""
    return math.sqrt(len(S)) * (jnp.sum(X @ S * X, axis=1) - jnp.trace(S) / len(S))


def denoise(prior: MatrixPrior, seen: Array, t: Array, nodes: int = 512, steps: int = 12) -> Array:
    """Estimate S from S + √t Z: keep the eigenvectors, and move each λ to λ − 2t Re G(λ). G is
    interpolated between `nodes` points, each of which takes `steps` of Newton's method."""
    poles = Poles(jnp.append(prior.poles.places, 0)[None], jnp.append(prior.poles.masses, t)[None])
    scale = jnp.minimum(jnp.sqrt(t), 1)
    reach = jnp.arcsinh(2 * (abs(poles.places).max() + jnp.sqrt(1 + t)) / scale)
    a = scale * jnp.sinh(reach * jnp.linspace(-1, 1, nodes, dtype=seen.dtype))[:, None]
    B = jax.lax.fori_loop(0, steps, lambda _, B: poles.next_height(a, B), poles.first_height(a))
    values, vectors = eigen(seen)
    # Re G is infinitely steep at an edge of the spectrum, where an eigenvalue would keep the
    # iteration from settling. At finite d the edge is blurred, so we average over that blur.
    blur = 4 * jnp.sqrt(t) * len(seen) ** (-2 / 3) * jnp.linspace(-1, 1, 17, dtype=seen.dtype)
    places = (values - prior.mean)[:, None] + blur[None]
    real_part = jnp.interp(places, poles.eigenvalue(a, B)[:, 0], (a / (a**2 + B))[:, 0]).mean(1)
    return (vectors * (values - 2 * t * real_part)[None]) @ vectors.T
