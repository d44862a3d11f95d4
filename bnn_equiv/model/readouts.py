"""From the option `readout` to a channel: a built-in one, or the user's after a trial."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.special import ndtri

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import Function
from bnn_equiv.config.resolve import find, name_of
from bnn_equiv.model.channels import CHANNELS, Additive, Channel
from bnn_equiv.model.elementwise import blaming, try_elementwise
from bnn_equiv.numerics.host import on_host

TRIAL_LABELS = 2**15
TRIAL_PREOUTPUTS = (-2.3, -0.9, -0.2, 0.1, 0.6, 1.7)
TOLERANCE = 0.01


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
        return _try_channel(name, found, noise, flips=flips)
    if not callable(found) or isinstance(found, type):
        raise ConfigError(f"{name} must be a function or a bnn_equiv.Channel", "readout")
    tried = try_elementwise(name, found, "readout")
    return Additive(
        name,
        tried.function,
        has_gradient=tried.continuous,
        many_modes=not tried.monotone,
        fingerprint=tried.fingerprint,
        origin=0 if isinstance(spec, str) else id(found),
    )


def _try_channel(name: str, inner: Channel, noise: float, *, flips: bool) -> OwnChannel:
    """Its methods state one law three times, and a slip in one would bias every estimate."""
    quantiles = ndtri((np.arange(TRIAL_LABELS) + 0.5) / TRIAL_LABELS)
    s, z = np.meshgrid(TRIAL_PREOUTPUTS, quantiles, indexing="ij")
    with blaming("readout", f"{name} must act on JAX arrays, as bnn_equiv.Channel says"), on_host():
        outcomes = None if inner.outcomes is None else tuple(sorted(map(float, inner.outcomes)))
        traits = outcomes, bool(inner.has_gradient), bool(inner.many_modes)
        channel = OwnChannel(inner, (), *traits)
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
    if not outcomes and (np.diff(y) == 0).mean() > TOLERANCE:
        raise refuse("its labels repeat, so it needs outcomes")
    if abs(_misfit(y, np.exp(own), discrete=bool(outcomes))).max() > TOLERANCE:
        raise refuse("log_likelihood is not the normalised law of what labels draws")
    # Evenly spaced quantiles miss some of a heavy tail's variance, and a rare outcome's.
    slack = 1e-3 * variance.max()
    if np.any((y.mean(axis=1) - mean) ** 2 > TOLERANCE**2 * (variance + slack)) or not np.allclose(
        y.var(axis=1), variance, rtol=5 * TOLERANCE, atol=slack
    ):
        raise refuse("moments is not the mean and variance of what labels draws")
    fingerprint = np.concatenate([mean, variance, own.mean(axis=1), crossed.mean(axis=1)])
    return OwnChannel(inner, tuple(fingerprint.tolist()), *traits)


def _misfit(y: np.ndarray, density: np.ndarray, *, discrete: bool) -> np.ndarray:
    """The stated probability up to each of the sorted labels, less the share of labels there."""
    if discrete:
        first = np.diff(y, prepend=-np.inf) > 0
        last = np.diff(y, append=np.inf) > 0
        stated = np.cumsum(density * first, axis=1)
        return (stated - (np.arange(TRIAL_LABELS) + 1) / TRIAL_LABELS) * last
    # Each gap between labels should hold 1/TRIAL_LABELS. The cap spares a gap in the support.
    stated = np.diff(y) * np.minimum(density[:, 1:], density[:, :-1]) * TRIAL_LABELS
    return np.cumsum(np.minimum(stated, 10) - 1, axis=1) / TRIAL_LABELS
