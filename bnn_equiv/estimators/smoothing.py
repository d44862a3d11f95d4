"""The law Z(y, ω, V) of a label whose pre-output is N(ω, V).

The identity, the sign and the probit have closed forms. Any other channel gets a mixture over
evenly spaced pre-outputs. That mixture sums to 1 over the labels exactly, however few its nodes
are, so a coarse one makes a worse surrogate and never a bias.

`Likelihood` has the same laws as logarithms, which are accurate far into the tails. Except for the
identity, they cost several times as much, and the surrogate spends most of its time here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erf
from jax.scipy.stats import norm

from bnn_equiv.model.channels import IDENTITY, SIGN, Probit
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.quadrature import with_normal_weights
from bnn_equiv.numerics.special import ndtr

REACH = 4.2
"""The nodes span this many standard deviations on either side."""


class Smoothed(NamedTuple):
    """Z, and its first two derivatives in ω."""

    value: Array
    slope: Array
    bend: Array


class Label(NamedTuple):
    """The mean and the variance of a label, and the mean's derivative in ω."""

    mean: Array
    variance: Array
    slope: Array


def count_nodes(model: Model, fewest: int = 14, most: int = 112) -> int:
    """Nodes at most 1.5 √Δ apart blend into a smooth law. The count doubles in steps, so that
    nearby noises share a compiled program."""
    if model.channel in (IDENTITY, SIGN, Probit()):
        return 0
    wanted = 2 * REACH * math.sqrt(model.signal / model.noise) / 1.5
    return min(fewest * 2 ** max(math.ceil(math.log2(wanted / fewest)), 0), most)


def smoothed(model: Model, nodes: int, y: Array, centre: Array, spread: Array) -> Smoothed:
    """The three arrays have one shape. `spread` is the variance V."""
    if model.channel == IDENTITY:
        ones = (jnp.ones_like(centre),)

        def law(omega: Array) -> Array:
            return jnp.exp(model.likelihood.blurred_log_density(y, omega, spread))

        first, second = jax.jvp(lambda omega: jax.jvp(law, (omega,), ones), (centre,), ones)
        return Smoothed(first[0], first[1], second[1])
    if not nodes:
        z, sd = _threshold(model, centre, spread)
        above, below = (_beyond_threshold(model, y, side) for side in (1, -1))
        tail, rise = ndtr(-abs(z)), (above - below) * norm.pdf(z) / sd
        near, far = jnp.where(z > 0, above, below), jnp.where(z > 0, below, above)
        return Smoothed(near + tail * (far - near), rise, -rise * z / sd)
    sd = jnp.sqrt(spread)

    def terms(z: Array) -> tuple[Array, ...]:
        chance = likelihood(model, y, centre + z * sd)
        return chance, z * chance, (z**2 - 1) * chance

    value, slope, bend = _gaussian_mean(terms, nodes, centre)
    return Smoothed(value, slope / sd, bend / spread)


def label(model: Model, nodes: int, centre: Array, spread: Array) -> Label:
    kept = 1 - 2 * model.likelihood.flip
    if model.channel == IDENTITY:
        variance = spread + model.noise + (1 - kept**2) * centre**2
        return Label(kept * centre, variance, kept * jnp.ones_like(centre))
    if not nodes:
        z, sd = _threshold(model, centre, spread)
        mean = kept * erf(z / math.sqrt(2))
        variance = 1 - mean**2 + (model.channel == SIGN) * model.noise
        return Label(mean, variance, 2 * kept * norm.pdf(z) / sd)
    sd, middle = jnp.sqrt(spread), model.moments(centre)[0]

    def terms(z: Array) -> tuple[Array, ...]:
        mean, variance = model.moments(centre + z * sd)
        return mean - middle, z * (mean - middle), variance + (mean - middle) ** 2

    shift, slope, square = _gaussian_mean(terms, nodes, centre)
    return Label(middle + shift, jnp.maximum(square - shift**2, 1e-6 * square), slope / sd)


def likelihood(model: Model, y: Array, s: Array) -> Array:
    """P_out(y | s). A user's channel need not be defined where no label falls."""
    chances = jnp.exp(model.log_likelihood(y, s))
    return chances if model.additive else jnp.where(jnp.isnan(chances), 0, chances)


def _threshold(model: Model, centre: Array, spread: Array) -> tuple[Array, Array]:
    """Give ω in units of the blur that the sign is taken through, and that blur."""
    sd = jnp.sqrt(spread if model.channel == SIGN else spread + model.noise)
    return centre / sd, sd


def _beyond_threshold(model: Model, y: Array, side: int) -> Array:
    if model.channel == SIGN:
        return likelihood(model, y, jnp.full_like(y, side))
    flip = model.likelihood.flip
    return jnp.where(y == side, 1 - flip, flip).astype(y.dtype)


def _gaussian_mean(
    terms: Callable[[Array], tuple[Array, ...]], nodes: int, like: Array
) -> tuple[Array, ...]:
    """Average three arrays over a standard normal. One node at a time keeps them in the cache."""
    rule = with_normal_weights((np.linspace(-REACH, REACH, nodes), np.ones(nodes)))

    def add(sums: tuple[Array, ...], node: Array) -> tuple[tuple[Array, ...], None]:
        return tuple(x + node[1] * y for x, y in zip(sums, terms(node[0]), strict=True)), None

    zeros: tuple[Array, ...] = (0 * like,) * 3
    return jax.lax.scan(add, zeros, jnp.asarray(np.column_stack(rule), like.dtype))[0]
