"""A layer of weights, and their prior.

A sampler moves *coordinates*, which are standard normal. The prior turns them into weights, and
declares what a shortcut may assume of those.
"""

import math
from dataclasses import field
from functools import partial
from itertools import pairwise
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from scipy import special

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.model.weight_laws import GAUSSIAN, WeightLaw
from bnn_equiv.numerics.arrays import STATIC, PrecisePytree, Scalar, Shape
from bnn_equiv.numerics.special import ndtr


class Prior(PrecisePytree):
    """A law of weights with the mean square 1. It has only the properties that it declares."""

    gaussian: ClassVar[bool] = False
    rotation_invariant: ClassVar[bool] = False
    """Whether no direction of the inputs is favoured."""
    symmetric = False
    """Whether negated coordinates give negated weights."""
    has_gradient = True
    """Whether the weights are continuous in their coordinates."""
    law: ClassVar[WeightLaw | None] = None
    """That of one weight, if it is a mixture of Gaussians."""
    spread = 1.0
    """The standard deviation that any side information leaves in a weight."""

    def weights(self, coordinates: Array) -> Array:
        """An elementwise map."""
        return coordinates

    def coordinates(self, weights: Array) -> Array:
        """Its inverse."""
        return weights

    def require_gaussian(self, shortcut: str, *options: str) -> None:
        if not self.gaussian:
            raise ConfigError(f"{shortcut} needs Gaussian weights", *options, "weights")


class Gaussian(Prior):
    gaussian = rotation_invariant = symmetric = True
    law: ClassVar = GAUSSIAN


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


class Mixture(Prior):
    """Weights with any other `law`. Each component is halved at its mean, and each half gets an
    interval of the coordinate with its own probability. The halves stand in the order of their
    values, so a symmetric law has an odd map, and a sparse one has its quantile function."""

    law: WeightLaw = field(metadata=STATIC)  # type: ignore[misc]
    symmetric: bool = field(metadata=STATIC)
    has_gradient: bool = field(metadata=STATIC)

    def weights(self, coordinates: Array) -> Array:
        first, *others = map(Half._make, np.transpose(_halves(self.law)).tolist())
        half = jax.tree.map(partial(jnp.full_like, coordinates), first)
        for other in others:
            half = jax.tree.map(partial(jnp.where, coordinates > other.low), other, half)
        if not self.law.continuous:
            return half.mean
        # Each half is measured from its own tail, where Φ keeps its digits.
        tail = (ndtr(-jnp.sign(half.sd) * coordinates) - half.beyond) / half.chance
        return half.mean - half.sd * ndtri(jnp.clip(tail, 1e-15, 0.5))

    def coordinates(self, weights: Array) -> Array:
        """Many give one atom. A weight that the law cannot have counts as the nearest one."""
        _, chance, mean, sd, beyond = (
            jnp.asarray(x, float).reshape(-1, *[1] * jnp.ndim(weights)) for x in _halves(self.law)
        )
        weights = jnp.asarray(weights, float)[None]
        tail = jnp.where(sd == 0, 0.25, ndtr((mean - weights) / jnp.where(sd == 0, 1, sd)))
        each = jnp.where(sd > 0, -1, 1) * ndtri(beyond + chance * tail.clip(1e-15, 0.5))
        misses = abs(self.weights(each) - weights) + 1e-6 * (sd != 0)
        return jnp.take_along_axis(each, misses.argmin(axis=0)[None], axis=0)[0]


class Half(NamedTuple):
    """Half of a component of a mixture. Each field is a number, or has an entry for each half."""

    low: Scalar
    """Where its interval of the coordinate begins."""
    chance: Scalar
    mean: Scalar
    sd: Scalar
    """Those three are the component's, but this has the sign of the half's side."""
    beyond: Scalar
    """The probability of the halves on that side of it; for an atom, of those below it."""


def _halves(law: WeightLaw) -> Half:
    rows = zip(law.chances, law.means, np.sqrt(law.variances), strict=True)
    halves = [(m + side * sd, side * sd, p, m) for p, m, sd in rows for side in (-1, 1)]
    _, sd, chance, mean = np.array(sorted(halves)).T
    below, above = (np.cumsum([0, *chance[::side] / 2])[::side] for side in (1, -1))
    edges = np.where(below < above, 1, -1) * special.ndtri(np.minimum(below, above))
    return Half(edges[:-1], chance, mean, sd, np.where(sd > 0, above[1:], below[:-1]))


def prior_with(law: WeightLaw) -> Prior:
    if law == GAUSSIAN:
        return Gaussian()
    _, chance, mean, sd, _ = _halves(law)
    symmetric = np.allclose([chance, mean, sd], [chance[::-1], -mean[::-1], -sd[::-1]], 0, 1e-12)
    return Mixture(law, bool(symmetric), has_gradient=np.count_nonzero(sd) == 2 and not mean.any())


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


def layers_of(config: ModelOptions, prior: Prior) -> tuple[Layer, ...]:
    """The hidden layers, which have this prior, and then the last."""
    if config.side_information:
        prior.require_gaussian("side information", "side_information")
        prior = Hinted((1 + config.side_information) ** -0.5)

    def build(shape: Shape, variance: float, bias_variance: float) -> Layer:
        own, scale = prior if len(shape) == 2 else Gaussian(), math.sqrt(variance)
        if bias_variance:
            return BiasedLayer((*shape[:-1], shape[-1] + 1), own, scale, math.sqrt(bias_variance))
        return Layer(shape, own) if set(variances) == {1} else ScaledLayer(shape, own, scale)

    widths, variances = config.widths, config.prior_variances
    shapes = *((width, fan_in) for fan_in, width in pairwise((config.d, *widths))), widths[-1:]
    return tuple(map(build, shapes, variances, config.bias_variances))


def layer_name(k: int) -> str:
    """Of hidden layer k, counted from 0."""
    return f"W{k + 1}" if k else "W"


def fixed_layer(kind: str, p: int) -> np.ndarray:
    """Give a last layer that is the same in every dataset, and has the mean square 1.

    The sizes of `known` are the quantiles of |Z| at (k + ½)/p, so that its entries follow the
    normal law with no luck of a draw. Its signs alternate, as those of `signs` do.
    """
    sizes = special.erfinv((np.arange(p) + 0.5) / p) if kind == "known" else np.ones(p)
    signs = 1 if kind == "ones" else (-1) ** np.arange(p)
    return signs * sizes / np.sqrt(np.mean(sizes**2))
