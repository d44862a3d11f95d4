"""Channels P_out(y | s), and the likelihood of a label given s, or given s up to Gaussian noise."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr, logsumexp, ndtr
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.numerics.arrays import STATIC, Scalar, real_array, traced
from bnn_equiv.numerics.precision import Part
from bnn_equiv.numerics.quadrature import trapezoid_rule
from bnn_equiv.numerics.shortcuts import shortcut


class Channel:
    """The law of a label given its pre-output. Each method acts elementwise, in `jax.numpy`.

    With finitely many labels, set `outcomes` and write `log_likelihood`. Otherwise write all
    three methods, and pass the class or an object of it as the option `readout`.

    Parameters
    ----------
    y, s, z : arrays of one shape
        What the methods take: the labels, the pre-outputs, and standard normals.
    noise : float
        The option `noise`, for the channel to use as it likes.

    Examples
    --------
    >>> class Logistic(Channel):
    ...     outcomes, many_modes = (-1, 1), False
    ...     def log_likelihood(self, y, s, noise):
    ...         return jax.nn.log_sigmoid(y * s / jnp.sqrt(noise))
    >>> logistic = bnn_equiv.problem(d=8, readout=Logistic)
    """

    outcomes: tuple[float, ...] | None = None
    """All possible labels, or None if they have a density."""
    has_gradient: bool = True
    """Whether `log_likelihood` is continuous in s, and JAX can differentiate it."""
    many_modes: bool = True
    """Whether one label can point to separate ranges of s."""

    def log_likelihood(self, y: Array, s: Array, noise: ArrayLike) -> Array:
        """ln P_out(y | s), normalised over y."""
        raise NotImplementedError("a channel needs log_likelihood(y, s, noise)")

    def labels(self, s: Array, z: Array, noise: ArrayLike) -> Array:
        """Labels, made from one standard normal z each."""
        chances = self._chances(s, noise)[1]
        passed = jnp.sum(jnp.cumsum(chances, -1)[..., :-1] < ndtr(z)[..., None], -1)
        return jnp.asarray(self.outcomes, s.dtype)[passed]

    def moments(self, s: Array, noise: ArrayLike) -> tuple[Array, Array]:
        """E[y | s] and Var(y | s)."""
        values, chances = self._chances(s, noise)
        mean = jnp.sum(chances * values, -1)
        return mean, jnp.sum(chances * (values - mean[..., None]) ** 2, -1)

    def _chances(self, s: Array, noise: ArrayLike) -> tuple[Array, Array]:
        if self.outcomes is None:
            raise NotImplementedError(
                "a channel without outcomes needs labels(s, z, noise) and moments(s, noise)"
            )
        y, s = jnp.broadcast_arrays(jnp.asarray(self.outcomes, s.dtype), s[..., None])
        return y, jnp.exp(self.log_likelihood(y, s, noise))


@dataclass(frozen=True)
class Additive(Channel):
    """y = f(s) + √Δ Z. Equal ones share compiled programs."""

    name: str
    function: Callable[[Array], Array] = field(compare=False)
    has_gradient: bool = True
    many_modes: bool = False
    fingerprint: tuple[float, ...] = ()
    """Values of a user's function."""
    origin: int = 0
    """The identity of a function that was passed as an object."""

    def log_likelihood(self, y: Array, s: Array, noise: ArrayLike) -> Array:
        return norm.logpdf(y, self.function(s), jnp.sqrt(noise))

    def labels(self, s: Array, z: Array, noise: ArrayLike) -> Array:
        return self.function(s) + jnp.sqrt(noise) * z

    def moments(self, s: Array, noise: ArrayLike) -> tuple[Array, Array]:
        return self.function(s), jnp.full_like(s, noise)


@dataclass(frozen=True)
class Probit(Channel):
    """y = sign(s + √Δ Z)."""

    outcomes = (-1.0, 1.0)
    many_modes = False

    def log_likelihood(self, y: Array, s: Array, noise: ArrayLike) -> Array:
        return log_ndtr(y * s / jnp.sqrt(noise))

    def labels(self, s: Array, z: Array, noise: ArrayLike) -> Array:
        return sign(s + jnp.sqrt(noise) * z)

    def moments(self, s: Array, noise: ArrayLike) -> tuple[Array, Array]:
        mean = 2 * ndtr(s / jnp.sqrt(noise)) - 1
        return mean, 1 - mean**2


def sign(x: Array) -> Array:
    """±1, and never 0."""
    return jnp.where(x < 0, -1, 1).astype(x.dtype)


IDENTITY = Additive("identity", lambda s: s)
SIGN = Additive("sign", sign, has_gradient=False)
CHANNELS: dict[str, Channel] = {
    "identity": IDENTITY,
    "tanh": Additive("tanh", jnp.tanh),
    "abs": Additive("abs", jnp.abs, many_modes=True),
    "sign": SIGN,
    "probit": Probit(),
}


def gives_signs(channel: Channel) -> bool:
    """Whether the labels are signs, possibly with noise added."""
    return channel == SIGN or channel.outcomes == (-1, 1)


def coded_with_zero(y: Any, *, discrete: bool) -> Any:
    """Whether 0 and 1 stand for −1 and 1. A stray value among discrete labels does not change
    that, so that it is the one to be refused."""
    if discrete:
        return (y == 0).sum() > (y == -1).sum()
    return ((y == 0) | (y == 1)).all() & (y == 0).any()


def read_labels(channel: Channel, y: Any, n: int, *, recode: bool = True) -> Array:
    """A user's n labels, with 0 and 1 read as −1 and 1 where the channel gives signs.

    A label that the channel cannot give is refused. A traced one cannot be, and becomes NaN.
    """
    given = y = real_array(y, "y")
    if y.shape != (n,):
        raise ConfigError(f"expected shape ({n},), got {y.shape}", "y")
    if recode and gives_signs(channel):
        y = y + coded_with_zero(y, discrete=bool(channel.outcomes)) * (y - 1)
    if channel.outcomes is None:
        return jnp.asarray(y, float)
    outcomes = np.array([channel.outcomes], np.float32)
    possible = (y.astype(np.float32)[:, None] == outcomes).any(axis=1)
    if not traced(y) and not possible.all():
        valid, row = ", ".join(f"{x:g}" for x in channel.outcomes), np.argmin(possible)
        valid += ", or 0, 1" if recode and gives_signs(channel) else ""
        raise ConfigError(f"this readout gives {valid}; y[{row}] is {given[row]:g}", "y")
    return jnp.where(possible, y, jnp.nan)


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
