"""Generalised approximate message passing for the equivalent GLM (Rangan 2011).

The GLM's own noise ξ only adds ε to each variance V, and takes no part in Onsager's term.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.learners.learner import Choice, Fit, Settings, blew_up, learning_curve
from bnn_equiv.model.likelihood import CLOSED_FORMS
from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.randomness import normals
from bnn_equiv.posteriors.propagation import tilted

NODES = 256
TOLERANCE = 1e-4
"""It has converged when an undamped step changes the weights by less (root mean square)."""
NUDGE = 1e-2
"""The start is moved this far from 0, which an even channel would never leave."""


class Messages(NamedTuple):
    """GAMP's state: each weight's mean and variance, and each label's g = ∂ ln Z/∂ω."""

    mean: Array
    variance: Array
    g: Array
    change: Array


def gamp(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    model, (X, y, X_new), keep = settings.model, data, settings.damping

    def step(k: Array, old: Messages) -> Messages:
        new = iterate(model, X, y, old)
        mixed = jax.tree.map(lambda a, b: keep * a + (1 - keep) * b, old, new)
        return mixed._replace(change=new.change)

    def predict(state: Messages, X: Array) -> Array:
        spread = model.rho**2 * (X**2 @ state.variance) + model.epsilon
        return model.likelihood.blurred_moments(model.rho * (X @ state.mean), spread)[0]

    def assess(state: Messages) -> tuple[Array, Array]:
        return predict(state, X_new), jnp.mean((predict(state, X) - y) ** 2)

    mean = NUDGE * model.many_modes * normals(key, (model.d,))[0]
    first = Messages(mean, jnp.ones_like(mean), jnp.zeros_like(y), jnp.zeros((), y.dtype))
    last, (predictions, errors) = learning_curve(step, assess, first, settings.marks)
    diverged = blew_up(errors, y) | ~(jnp.mean(last.mean**2) < 1e4)
    return Fit(predictions, errors, diverged, last.change < TOLERANCE)


def iterate(model: Model, X: Array, y: Array, old: Messages) -> Messages:
    """Do one undamped iteration."""
    squares = model.rho**2 * X**2
    unsure = squares @ old.variance
    omega = model.rho * (X @ old.mean) - unsure * old.g
    g, curvature = scores(
        model, y, omega, jnp.maximum(unsure + model.epsilon, 1e-12 * model.signal)
    )
    precision = jnp.maximum(curvature @ squares, 0)
    mean = (model.rho * (g @ X) + precision * old.mean) / (1 + precision)
    return Messages(mean, 1 / (1 + precision), g, jnp.sqrt(jnp.mean((mean - old.mean) ** 2)))


def scores(model: Model, y: Array, omega: Array, V: Array) -> tuple[Array, Array]:
    """Return ∂ ln Z/∂ω and −∂² ln Z/∂ω², where Z = E P_out(y | ω + √V Z′)."""
    if model.channel not in CLOSED_FORMS:
        mean, variance = tilted(model, y, omega, V, NODES)
        return (mean - omega) / V, (1 - variance / V) / V

    def log_z(omega: Array) -> Array:
        return model.likelihood.blurred_log_density(y, omega, V).sum()

    g, bend = jax.jvp(jax.grad(log_z), (omega,), (jnp.ones_like(omega),))
    return g, -bend
