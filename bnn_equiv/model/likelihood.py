"""The law of a label given its pre-output s, or given s up to Gaussian noise."""

from collections.abc import Callable
from dataclasses import field, replace

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr, logsumexp, ndtr
from jax.scipy.stats import norm

from bnn_equiv.model.channels import CHANNELS, IDENTITY, SIGN, Channel, Probit
from bnn_equiv.numerics.arrays import STATIC, Scalar
from bnn_equiv.numerics.precision import Part
from bnn_equiv.numerics.quadrature import trapezoid_rule
from bnn_equiv.numerics.shortcuts import shortcut

BLUR_NODES = 240
CLOSED_FORMS = IDENTITY, Probit(), SIGN, CHANNELS["abs"]


class Likelihood(Part):
    """A channel at one noise."""

    channel: Channel = field(metadata=STATIC)
    noise: Scalar
    flip = 0.0
    """The chance η that a label is negated."""

    def labels(self, s: Array, z: Array, toss: Array | None = None) -> Array:
        """Labels from standard normals z and, for any flips, as many again."""
        return self.channel.labels(s, z, self.noise)

    def with_flips(self, log_law: Callable[[Array], Array], y: Array) -> Array:
        """The log of the labels' law, from that before any flip."""
        return log_law(y)

    def log_density(self, y: Array, s: Array) -> Array:
        """ln P_out(y | s) for each sample."""
        return self.with_flips(lambda y: self.channel.log_likelihood(y, s, self.noise), y)

    def moments(self, s: Array) -> tuple[Array, Array]:
        """E[y | s] and Var(y | s)."""
        return self.channel.moments(s, self.noise)

    def blurred_moments(self, centre: Array, spread: Scalar) -> tuple[Array, Array]:
        """E y and Var y, if s is normal with this mean and variance."""
        z, weights = (jnp.asarray(each, centre.dtype) for each in trapezoid_rule(BLUR_NODES))
        mean, variance = self.moments(centre[None] + jnp.atleast_2d(jnp.sqrt(spread)) * z[:, None])
        return weights @ mean, weights @ (variance + jnp.square(mean - (weights @ mean)[None]))

    def blurred_mean(self, centre: Array, spread: Scalar) -> Array:
        """E y alone. A grid would resolve a step badly, so sign and probit use a closed form."""

        def blurred() -> Array:
            if self.channel not in (SIGN, Probit()):
                return self.blurred_moments(centre, spread)[0]
            blur = spread + (0 if self.channel == SIGN else self.noise)
            return replace(self, channel=Probit(), noise=blur).moments(centre)[0]

        sharp = self.moments(centre)[0]
        if self.channel == IDENTITY:
            return sharp
        return shortcut(spread == 0, lambda: sharp, lambda: jnp.where(spread > 0, blurred(), sharp))

    def blurred_log_density(self, y: Array, omega: Array, V: Array) -> Array:
        """ln E P_out(y | ω + √V Z). All three arrays have the shape (rows,)."""
        if self.channel in CLOSED_FORMS:
            return self.with_flips(lambda y: self._closed_form(y, omega, V), y)
        z, weights = (jnp.asarray(x, omega.dtype)[:, None] for x in trapezoid_rule(BLUR_NODES))
        s = omega[None] + jnp.sqrt(V)[None] * z
        return logsumexp(self.log_density(jnp.broadcast_to(y, s.shape), s), axis=0, b=weights)

    def _closed_form(self, y: Array, omega: Array, V: Array) -> Array:
        """It leaves out the flips. Where f has two branches, it is a sum over the sign of s."""
        noise, sides = self.noise, jnp.array([[1.0], [-1.0]], omega.dtype)
        if self.channel in (IDENTITY, Probit()):
            return self.channel.log_likelihood(y, omega, noise + V)
        y, omega, V = y[None], omega[None], V[None]
        if self.channel == SIGN:
            terms = norm.logpdf(y, sides, jnp.sqrt(noise)) + log_ndtr(sides * omega / V**0.5)
        else:
            inside = (y * V + sides * omega * noise) / jnp.sqrt(V * noise * (V + noise))
            terms = norm.logpdf(y, sides * omega, jnp.sqrt(V + noise)) + log_ndtr(inside)
        return jnp.logaddexp(*terms)


class Flipped(Likelihood):
    """The same, after which each label is negated with some chance."""

    flip: Scalar

    def labels(self, s: Array, z: Array, toss: Array | None = None) -> Array:
        y = super().labels(s, z)
        return y if toss is None else jnp.where(ndtr(toss) < self.flip, -y, y)

    def with_flips(self, log_law: Callable[[Array], Array], y: Array) -> Array:
        return jnp.logaddexp(jnp.log1p(-self.flip) + log_law(y), jnp.log(self.flip) + log_law(-y))

    def moments(self, s: Array) -> tuple[Array, Array]:
        mean, variance = super().moments(s)
        return (1 - 2 * self.flip) * mean, variance + 4 * self.flip * (1 - self.flip) * mean**2
