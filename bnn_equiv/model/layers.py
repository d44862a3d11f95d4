"""A layer of weights, and their prior.

A sampler moves *coordinates*, which are standard normal. The prior turns them into weights, and
declares what a shortcut may assume of those.
"""

from dataclasses import field, replace
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import erfinv

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.numerics.arrays import STATIC, PrecisePytree, Scalar, Shape


class Prior(PrecisePytree):
    """A law of weights with the mean square 1. It has only the properties that it declares."""

    gaussian: ClassVar[bool] = False
    rotation_invariant: ClassVar[bool] = False
    """Whether no direction of the inputs is favoured."""
    symmetric: ClassVar[bool] = False
    """Whether negated coordinates give negated weights."""
    spread = 1.0
    """The standard deviation that any side information leaves in a weight."""

    def weights(self, coordinates: Array) -> Array:
        """A smooth, elementwise map."""
        return coordinates

    def coordinates(self, weights: Array) -> Array:
        """Its inverse."""
        return weights

    def require_gaussian(self, shortcut: str, *options: str) -> None:
        if not self.gaussian:
            reason = f"{shortcut} needs Gaussian weights, and these are {type(self).__name__}"
            raise ConfigError(reason, *options)


class Gaussian(Prior):
    gaussian = rotation_invariant = symmetric = True


class Hinted(Gaussian):
    """Standard normal weights W, of which the student will be told √σ W + Z."""

    spread: Scalar
    """1/√(1+σ)."""


class Centred(Hinted):
    """Their law once the student has been told."""

    centre: Array = field(kw_only=True)
    rotation_invariant = symmetric = False

    def weights(self, coordinates: Array) -> Array:
        return self.centre + self.spread * coordinates

    def coordinates(self, weights: Array) -> Array:
        """Where the weights are known exactly, their coordinates do not matter."""
        return (weights - self.centre) / jnp.where(self.spread > 0, self.spread, 1)


class Layer(PrecisePytree):
    shape: Shape = field(metadata=STATIC)
    """Of its coordinates: (width, fan-in) if it is hidden, and (p,) if it is the last."""
    prior: Prior
    scale = 1.0
    """It multiplies the prior's weights. That of a first layer may have an entry for each input."""
    bias_sd = 0.0

    @property
    def fan_in(self) -> int:
        return self.shape[-1]

    def split(self, coordinates: Array) -> tuple[Array, Array | None]:
        """Give the weights before the scale multiplies them, and any biases."""
        return self.prior.weights(coordinates), None

    def join(self, weights: Array, biases: Array | None) -> Array:
        """Its inverse."""
        return self.prior.coordinates(weights)

    def scaled(self, weights: Array) -> Array:
        return weights * (jnp.expand_dims(self.scale, 0) if jnp.ndim(self.scale) else self.scale)

    def with_scale(self, scale: Scalar) -> "Layer":
        return ScaledLayer(self.shape, self.prior, scale)


class ScaledLayer(Layer):
    """Its scale is an argument of compiled programs, so no shortcut can take it for 1."""

    scale: Scalar


class BiasedLayer(ScaledLayer):
    """The last column of its coordinates is the biases', which are Gaussian whatever the prior."""

    bias_sd: Scalar

    @property
    def fan_in(self) -> int:
        return self.shape[-1] - 1

    def split(self, coordinates: Array) -> tuple[Array, Array]:
        return self.prior.weights(coordinates[..., :-1]), self.bias_sd * coordinates[..., -1]

    def join(self, weights: Array, biases: Array | None) -> Array:
        column = 0 * weights[..., 0] if biases is None else biases / self.bias_sd
        return jnp.concatenate([self.prior.coordinates(weights), column[..., None]], axis=-1)

    def with_scale(self, scale: Scalar) -> "Layer":
        return replace(self, scale=scale)


def with_biases(layer: Layer, sd: float) -> Layer:
    shape = *layer.shape[:-1], layer.fan_in + 1
    return BiasedLayer(shape, layer.prior, layer.scale, sd) if sd else layer


def layer_name(k: int) -> str:
    """Of hidden layer k, counted from 0."""
    return f"W{k + 1}" if k else "W"


def fixed_layer(kind: str, p: int) -> np.ndarray:
    """Give a last layer that is the same in every dataset, and has the mean square 1.

    The sizes of `known` are the quantiles of |Z| at (k + ½)/p, so that its entries follow the
    normal law with no luck of a draw. Its signs alternate, as those of `signs` do.
    """
    sizes = erfinv((np.arange(p) + 0.5) / p) if kind == "known" else np.ones(p)
    signs = 1 if kind == "ones" else (-1) ** np.arange(p)
    return signs * sizes / np.sqrt(np.mean(sizes**2))
