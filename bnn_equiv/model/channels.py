"""Channels P_out(y | s): how a pre-output s becomes a label."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr, ndtr
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.numerics.arrays import real_array, traced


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
