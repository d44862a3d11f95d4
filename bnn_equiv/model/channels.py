"""Channels P_out(y | s): how a pre-output s becomes a label."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr, ndtr
from jax.scipy.stats import norm
from jax.typing import ArrayLike


class Channel:
    """The law of a label given its pre-output. Each method acts elementwise, in `jax.numpy`.

    With finitely many labels, set `outcomes` and write `log_likelihood`. Otherwise write all
    three methods.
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
        values, chances = self._chances(s, noise)
        return values[jnp.sum(jnp.cumsum(chances, -1)[..., :-1] < ndtr(z)[..., None], -1)]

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
        values = jnp.asarray(self.outcomes, s.dtype)
        y, s = jnp.broadcast_arrays(values, s[..., None])
        return values, jnp.exp(self.log_likelihood(y, s, noise))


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
