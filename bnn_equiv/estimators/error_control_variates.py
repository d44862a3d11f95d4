"""Control variates for the error of a smooth model: statistics whose mean is known to be 0.

They rest on the model's linear part ρ u·x/√d, with u = √(1−t) Wᵀa/|a| + √t v. Under the prior u is
standard normal and independent of a and the inputs, and by Nishimori so is a posterior draw of it.
Each mean is exactly 0, so a poor one costs precision and never accuracy.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.estimators.experiment import Draw
from bnn_equiv.model.channels import CHANNELS
from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.arrays import only_where
from bnn_equiv.numerics.linalg import add_to_diagonal, whitener
from bnn_equiv.numerics.quadrature import hermite_rule
from bnn_equiv.sampling.summary import Replicas, Statistics

COUNT = 7
"""There are two from Stein's identity, the squared lengths of a, u and the inputs, and a Gaussian
bump in u·x that is averaged over the training inputs and over the test inputs."""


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
        z, weights = (jnp.asarray(each, X.dtype) for each in hermite_rule(24))

        def slope(centre: Array, spread: Array) -> Array:
            """E m′(centre + spread Z), by parts, where m = E[y | s]."""
            nodes = centre[..., None] + spread * jnp.expand_dims(z, range(centre.ndim))
            return model.moments(nodes)[0] @ (weights * z) / spread

        mean, variance = model.moments(jnp.sqrt(model.signal) * z)
        gain = model.rho * slope(jnp.zeros(()), jnp.sqrt(model.signal))
        noise = weights @ (variance + (mean - weights @ mean) ** 2) - gain**2
        covariance = whitener(add_to_diagonal(gain**2 / noise * (X.T @ X), 1)).inverse
        rows = X_test @ covariance
        spread = jnp.sqrt(model.rho**2 * jnp.trace(covariance) / model.d + model.epsilon)
        slopes = model.rho * slope(model.rho * gain / noise * (rows @ (y @ X)), spread)
        steering = slopes[:, None] * rows
        reaches = jnp.sum((X @ (steering.T @ steering)) * X, axis=1) / len(rows)
        return cls(steering, covariance, jnp.sum(rows * X_test, axis=1), reaches)


def read(guide: Guide, draw: Draw) -> Statistics:
    """They are needed only at the two ends of the path."""
    at_end = (draw.model.t <= 0) | (draw.model.t >= 1)
    return only_where(at_end, partial(_read, guide, draw))


def _read(guide: Guide, draw: Draw) -> Statistics:
    """Stein's identity along u, Cov(g, z) = E ∂g/∂u, follows the chains' own noise: to first order
    with g = E[y | s], and to second with a g that copies z. The rest follow the luck of the teacher
    and of the inputs."""
    model, weights, (X, y, X_test) = draw.model, draw.weights, draw.data
    s, test_s = draw.s, draw.test_s
    u = jnp.sqrt(1 - model.t) * weights.linear_part + jnp.sqrt(model.t) * weights.v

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
    controls = [
        stein,
        (a_size - 1) * model.learns_last_layer,
        u_size - 1,
        jnp.mean(bump) - width**-0.5,
        jnp.mean(test_bump * guide.leverages) - test_mean,
        jnp.mean(jnp.sum(X**2, axis=1)) - 1,
        jnp.mean(copy * score) - rise,
    ]
    return {"score": score, "score_copy": copy, "controls": jnp.stack(controls)}


def values(replicas: Replicas) -> np.ndarray:
    """Give the control variates of each dataset, along the last axis."""
    controls, test_points = replicas.mean("controls"), replicas.teacher["score"].shape[-1]
    controls[:, 0] -= replicas.product("prediction", "score") / test_points
    controls[:, -1] -= replicas.product("score_copy", "score") / test_points
    return controls
