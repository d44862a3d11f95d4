"""Control variates for the surrogate's losses. Each has the mean 0 exactly.

They follow the miss of a linear predictor, s − ω ≈ r − ν. Here r = s_test − H s is the miss without
label noise, and ν = H e, where e is the label's own noise on the scale of s. Given the teacher, the
entries of e are independent with mean 0. Given the hidden layers, s and r are jointly Gaussian.

Each function gives its control variates along the first axis, and the sets of hidden layers along
the second.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bnn_equiv.estimators.surrogate.predictor import Predictor
from bnn_equiv.model.network import Model


class Covariances(NamedTuple):
    """Of s and r, with one row for each set of hidden layers or one for all."""

    own: Array
    """Var s, at the training inputs and then at the test inputs."""
    cross: Array
    """Cov(r, s) at the test inputs."""
    square: Array
    """Var r."""

    @classmethod
    def of_features(cls, F: Array, H: Array) -> "Covariances":
        """For s = a F with standard normal a, where F has the shape (sets, p, rows)."""
        n = H.shape[1]
        misses = F[..., n:] - F[..., :n] @ H.T
        return cls(jnp.sum(F**2, 1), jnp.sum(misses * F[..., n:], 1), jnp.sum(misses**2, 1))

    @classmethod
    def of_glm(cls, model: Model, inputs: Array, H: Array) -> "Covariances":
        own, cross, square = cls.of_features(model.rho * inputs.T[None], H)
        noise = model.epsilon * (1 + jnp.sum(H**2, axis=1))[None]
        return cls(own + model.epsilon, cross + model.epsilon, square + noise)


def misses(predictor: Predictor, s: Array) -> tuple[Array, Array]:
    """Give s less its mean, and r, from pre-outputs of shape (sets, last layers, rows)."""
    s, n = s - predictor.prior.mean[None, None], len(predictor.observed)
    return s, s[..., n:] - s[..., :n] @ predictor.gains.T


def of_label_noise(model: Model, predictor: Predictor, s: Array, y: Array) -> Array:
    """Give rν and ν² less its mean, each weighted by how much a test label tells of s."""
    H, n = predictor.gains, len(predictor.observed)
    width = jnp.sqrt(predictor.spread[n:].mean())
    (up, up_noise), (down, down_noise) = model.moments(s + width), model.moments(s - width)
    slope = (up - down) / 2
    weight = slope / (slope**2 + (up_noise + down_noise) / 2 + 1e-6)
    mean, variance = model.moments(s[..., :n])
    nu = (weight[..., :n] * (y - mean)) @ H.T
    nu_variance = (weight[..., :n] ** 2 * variance) @ H.T**2
    both = jnp.stack([misses(predictor, s)[1] * nu, nu**2 - nu_variance])
    return jnp.mean((weight * slope)[None, ..., n:] * both, axis=(2, 3))


def of_preoutputs(model: Model, predictor: Predictor, s: Array, given: Covariances) -> Array:
    """Give r² and s² less their means. A Gaussian bump in s stands for the readout's slope."""
    (s, r), n, c = misses(predictor, s), len(predictor.observed), model.signal / 2
    own, cross, square = (each[:, None] for each in given)
    bump, height = jnp.exp(-(s**2) / (2 * c)), 1 / jnp.sqrt(1 + own / c)
    narrowed = square - cross**2 / (own[..., n:] + c)
    found = [
        r**2 - square,
        bump[..., n:] * r**2 - height[..., n:] * narrowed,
        (bump - height)[..., n:],
        (bump - height)[..., :n] * predictor.observed[None, None],
        (s**2 - own)[..., n:],
    ]
    return jnp.stack([each.mean(axis=(1, 2)) for each in found])


def of_kernel(predictor: Predictor, square: Array) -> Array:
    """Give r² less its mean under the exact kernel, which the predictor's prior must be."""
    H, K, n = predictor.gains, predictor.prior.covariance, len(predictor.observed)
    expected = predictor.prior.variance[n:] - jnp.sum(H * (2 * K[n:] - H @ K[:n]), axis=1)
    return (square.mean(axis=1) - expected.mean())[None]


def of_hidden_layers(hidden: tuple[Array, ...], inputs: Array, H: Array) -> Array:
    """Give each layer's size, and the miss of the layers' product, which is a GLM on average."""
    n, linear = H.shape[1], hidden[0] / hidden[0].shape[1] ** 0.5
    for W in hidden[1:]:
        linear = W @ linear / W.shape[1] ** 0.5
    rows = inputs[n:] - H @ inputs[:n]
    gram = rows.T @ rows / len(rows)
    miss = jnp.sum((linear @ gram) * linear, axis=(1, 2)) - jnp.trace(gram)
    return jnp.stack([miss, *(jnp.mean(W**2, axis=(1, 2)) - 1 for W in hidden)])
