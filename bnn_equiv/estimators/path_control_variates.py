"""Control variates for df/dθ = Cov(r, f′ ∂s/∂θ)/n, with t = sin²θ.

∂s/∂θ points where the labels hardly constrain the weights, so on a draw it is mostly fresh noise
from the prior. Its linear part is cancelled by a change of variables, and the rest by Stein's
identity: for any field χ, χ·(q − ∇ℓ) − div χ has posterior mean 0.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bnn_equiv.estimators.experiment import Draw
from bnn_equiv.numerics.arrays import only_where
from bnn_equiv.numerics.quadrature import hermite_rule
from bnn_equiv.sampling.summary import Replicas, Statistics

DEGREE = 5
"""Of the Hermite series that stands for the activation."""
_Z, _WEIGHTS = hermite_rule(40)
_PROJECTIONS = np.polynomial.hermite_e.hermevander(_Z, DEGREE).T * _WEIGHTS


def read(draw: Draw) -> Statistics:
    """They are needed only between the ends of the path."""
    return only_where((draw.model.t > 0) & (draw.model.t < 1), partial(_read, draw))


def _read(draw: Draw) -> Statistics:
    model, weights, s, (X, y, _) = draw.model, draw.weights, draw.s, draw.data
    sin, cos, a = jnp.sqrt(model.t), jnp.sqrt(1 - model.t), weights.a
    fit, slope = jax.jvp(lambda s: model.moments(s)[0], (s,), (jnp.ones_like(s),))
    forces = slope * (y - fit) / model.noise

    # Turning Wᵀa/|a| and v into each other keeps the prior, so it adds nothing to df/dθ on
    # average. The response scatters about ρ with a variance near 9ε/p, which limits the gain.
    speed = model.rho**2 / (model.rho**2 + 9 * model.epsilon / model.p)
    along_v = speed * cos * (X @ weights.v)
    response = model.network.response(weights, X)
    turn = speed * sin * model.rho * (X @ weights.linear_part) - along_v * response

    # He_k(z) − He_(k−1)(z) ∂ℓ/∂z is Stein's identity for each unit's normalised input z.
    pulls = jax.vjp(lambda w: model.preoutput(w, X), weights)[1](forces)[0]
    directions = X / jnp.linalg.norm(X, axis=1, keepdims=True)
    z, pull = (jnp.einsum("pd,nd->pn", each, directions) for each in (weights.W, pulls.W))
    hermite = [jnp.ones_like(z), z]
    for k in range(1, DEGREE):
        hermite.append(z * hermite[k] - k * hermite[k - 1])
    values = model.activation.function(model.gain * jnp.asarray(_Z, z.dtype))
    series = jnp.asarray(_PROJECTIONS, z.dtype) @ values
    centred = {k: hermite[k] - hermite[k - 1] * pull for k in range(1, DEGREE + 1)}
    degrees = range(2, DEGREE + 1)
    units = sum(series[k] / math.factorial(k) * centred[k] for k in degrees)
    slopes = sum(series[k] / math.factorial(k - 1) * centred[k - 1] for k in degrees)
    network = sin * (a @ units) + along_v * (a**2 @ slopes) / jnp.linalg.norm(a)
    glm = cos * jnp.sqrt(model.epsilon) * (weights.xi - pulls.xi)
    size = (jnp.mean(a**2) - 1) * model.learns_last_layer
    return {
        "forces": forces,
        "turn": slope * turn,
        "stein": glm - network / math.sqrt(model.p),
        "path_means": jnp.stack([jnp.mean(forces * turn), sin * cos * size]),
    }


def turn_and_values(replicas: Replicas, term_b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give what the turn adds to df/dθ, and three control variates a dataset: B in θ, which is
    given without the turn, Stein's, and the size of a."""
    n = replicas.teacher["forces"].shape[-1]
    work, size = replicas.mean("path_means").T
    stein = replicas.product("forces", "stein") / n
    turn = work - replicas.product("residual", "turn") / n
    return turn, np.column_stack([term_b + work, stein, size])
