"""Channels P_out(y | s), the trial of one that the user wrote, and the likelihood of a label given
s, or given s up to Gaussian noise."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erf, logsumexp
from jax.scipy.stats import norm
from jax.typing import ArrayLike
from scipy.special import ndtri

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import Function
from bnn_equiv.config.resolve import find, name_of
from bnn_equiv.model.activations import Elementwise, identity, sign, try_elementwise
from bnn_equiv.numerics.arrays import (
    STATIC,
    PrecisePytree,
    Scalar,
    real_array,
    settled,
    shortcut,
    traced,
)
from bnn_equiv.numerics.host import blaming, on_host
from bnn_equiv.numerics.quadrature import trapezoid_rule
from bnn_equiv.numerics.special import log_ndtr, ndtr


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
class Additive(Elementwise, Channel):
    """y = f(s) + √Δ Z."""

    many_modes: bool = False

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
        mean = erf(s / jnp.sqrt(2 * noise))
        return mean, 1 - mean**2


IDENTITY = Additive("identity", identity)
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


class Likelihood(PrecisePytree):
    """A channel at one noise."""

    channel: Channel = field(metadata=STATIC)
    noise: Scalar
    unit: Scalar
    """A power of 2 near the standard deviation of s."""
    temperature: Scalar = field(default=1.0, kw_only=True)
    """A student weighs its training labels by P_out to the power 1/T. The law of a label, which the
    methods below give, stays P_out."""
    flip = 0.0
    """The chance η that a label is negated."""

    def _settled(self, s: Array) -> Array:
        """A sum of signs, or of ReLUs that are all off, can lie exactly on a channel's jump."""
        return s if self.channel.has_gradient else settled(s, self.unit)

    def labels(self, s: Array, z: Array, toss: Array | None = None) -> Array:
        """Labels from standard normals z and, for any flips, as many again."""
        return self.channel.labels(self._settled(s), z, self.noise)

    def with_flips(self, log_law: Callable[[Array], Array], y: Array) -> Array:
        """The log of the labels' law, from that before any flip."""
        return log_law(y)

    def log_density(self, y: Array, s: Array) -> Array:
        """ln P_out(y | s) for each sample."""
        s = self._settled(s)
        return self.with_flips(lambda y: self.channel.log_likelihood(y, s, self.noise), y)

    def moments(self, s: Array) -> tuple[Array, Array]:
        """E[y | s] and Var(y | s)."""
        return self.channel.moments(self._settled(s), self.noise)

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


@dataclass(frozen=True)
class OwnChannel(Channel):
    """The user's channel, in the run's precision. Each run traces it anew, as it may have
    changed."""

    inner: Channel = field(compare=False)
    fingerprint: tuple[float, ...]
    outcomes: tuple[float, ...] | None
    has_gradient: bool
    many_modes: bool
    token: object = field(default_factory=object)

    def log_likelihood(self, y: Array, s: Array, noise: ArrayLike) -> Array:
        # `read_labels` marks an impossible label as NaN, which the user's formula might hide.
        return jnp.where(jnp.isnan(y), jnp.nan, _like(s, self.inner.log_likelihood(y, s, noise)))

    def labels(self, s: Array, z: Array, noise: ArrayLike) -> Array:
        return _like(s, self.inner.labels(s, z, noise))

    def moments(self, s: Array, noise: ArrayLike) -> tuple[Array, Array]:
        mean, variance = self.inner.moments(s, noise)
        return _like(s, mean), _like(s, variance)


def _like(s: Array, value: ArrayLike) -> Array:
    return jnp.broadcast_to(jnp.asarray(value, s.dtype), s.shape)


def get_channel(spec: Function, noise: float, *, flips: bool = False) -> Channel:
    """A function f of the user's means y = f(s) + √Δ Z. A Channel may be a class or an object."""
    if isinstance(spec, str) and spec in CHANNELS:
        return CHANNELS[spec]
    name, found = name_of(spec), find(spec, "readout")
    if isinstance(found, type) and issubclass(found, Channel):
        with blaming("readout", f"{name} must take no arguments, or be given as an object"):
            found = found()
    if isinstance(found, Channel):
        return _try_channel(name, found, noise, flips)
    if not callable(found) or isinstance(found, type):
        raise ConfigError(f"{name} must be a function or a bnn_equiv.Channel", "readout")
    tried, monotone = try_elementwise(spec, found, "readout")
    return Additive(**vars(tried), many_modes=not monotone)


def _try_channel(
    name: str, inner: Channel, noise: float, flips: bool, draws: int = 2**15, misfit: float = 0.01
) -> OwnChannel:
    """Its methods state one law three times, and a slip in one would bias every estimate. They must
    agree to the share `misfit`, on `draws` labels at each of a few pre-outputs."""
    quantiles = ndtri((np.arange(draws) + 0.5) / draws)
    s, z = np.meshgrid([-2.3, -0.9, -0.2, 0.1, 0.6, 1.7], quantiles, indexing="ij")
    with blaming("readout", f"{name} must act on JAX arrays, as bnn_equiv.Channel says"), on_host():
        outcomes = None if inner.outcomes is None else tuple(sorted(map(float, inner.outcomes)))
        channel = OwnChannel(inner, (), outcomes, bool(inner.has_gradient), bool(inner.many_modes))
        y = np.sort(jax.jit(channel.labels)(s, z, noise))
        mean, variance = map(np.asarray, jax.jit(channel.moments)(s[:, 0], noise))
        log_likelihood = jax.jit(channel.log_likelihood)
        own, crossed = (np.asarray(log_likelihood(y, each, noise)) for each in (s, 2 * s[::-1]))
        slopes = jax.jit(jax.grad(lambda s: log_likelihood(y, s, noise).sum()))(s)

    def refuse(reason: str) -> ConfigError:
        return ConfigError(f"{name}: {reason}", "readout")

    if not all(np.isfinite(each).all() for each in (y, mean, variance, own, crossed, slopes)):
        raise refuse("labels, moments, log_likelihood and its slope must be finite for every s")
    if outcomes and not np.isin(y, outcomes).all():
        raise refuse("labels gives a value that is not among its outcomes")
    if outcomes and flips and outcomes != tuple(-each for each in outcomes[::-1]):
        raise refuse("flip negates a label, so the outcomes must be symmetric about 0")
    if not outcomes and (np.diff(y) == 0).mean() > misfit:
        raise refuse("its labels repeat, so it needs outcomes")
    if abs(_excess_mass(y, np.exp(own), discrete=bool(outcomes))).max() > misfit:
        raise refuse("log_likelihood is not the normalised law of what labels draws")
    # Evenly spaced quantiles miss some of a heavy tail's variance, and a rare outcome's.
    slack = 1e-3 * variance.max()
    if np.any((y.mean(axis=1) - mean) ** 2 > misfit**2 * (variance + slack)) or not np.allclose(
        y.var(axis=1), variance, rtol=5 * misfit, atol=slack
    ):
        raise refuse("moments is not the mean and variance of what labels draws")
    fingerprint = np.concatenate([mean, variance, own.mean(axis=1), crossed.mean(axis=1)])
    return replace(channel, fingerprint=tuple(fingerprint.tolist()))


def _excess_mass(y: np.ndarray, density: np.ndarray, *, discrete: bool) -> np.ndarray:
    """The stated probability up to each of the sorted labels, less the share of labels there."""
    draws = y.shape[1]
    if discrete:
        first = np.diff(y, prepend=-np.inf) > 0
        last = np.diff(y, append=np.inf) > 0
        stated = np.cumsum(density * first, axis=1)
        return (stated - (np.arange(draws) + 1) / draws) * last
    # Each gap between labels should hold 1/draws. The cap spares a gap in the support.
    stated = np.diff(y) * np.minimum(density[:, 1:], density[:, :-1]) * draws
    return np.cumsum(np.minimum(stated, 10) - 1, axis=1) / draws
