"""The surrogate: a Gaussian process, fitted to the labels by the TAP equations.

With R = (K + τI)⁻¹, where τ is the channel's equivalent Gaussian noise, each sweep updates the
pseudo-labels ỹ from what the other samples say of each pre-output (Opper and Winther 2000):

    V = 1/diag R − τ,     ω = ỹ − Rỹ/diag R,     ỹ ← ω + (V + τ) ∂_ω ln Z(y, ω, V).

R depends on the inputs alone, so one inverse serves many teachers. The sweeps also learn the
kernel's scale Q, which stands for |a|²/p. Whatever they return is a function of the data alone,
which is all that the estimates need to be unbiased.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from bnn_equiv.estimators.process import Process
from bnn_equiv.estimators.smoothing import Label, label, smoothed
from bnn_equiv.model.kernels import Moments
from bnn_equiv.model.network import Model

TINY = 1e-30
_LATTICE = ndtri((np.outer([1, 47, 85, 23], np.arange(128)) % 128 + 0.5) / 128)
"""Four rows of evenly spread normals."""


class Belief(NamedTuple):
    """The surrogate's N(ω, V) for each teacher (rows) and test input (columns)."""

    centre: Array
    spread: Array
    label: Label
    defensive: Array
    """The weight of a broad law in its defensive mixture, in case it is too sure."""
    dual: Array
    """Rỹ for each teacher, of which the kernel makes ω."""

    def broad(self, model: Model, y: Array) -> Array:
        """Give that law: uniform over finitely many labels, or else Student's t with 2 degrees."""
        if model.channel.outcomes:
            return jnp.full_like(y, 1 / len(model.channel.outcomes))
        scale = self.scale[None]
        return jax.lax.rsqrt(2 + ((y - self.label.mean[None]) / scale) ** 2) ** 3 / scale

    def broad_quantiles(self, u: Array) -> Array:
        return self.label.mean[None] + self.scale[None] * (2 * u - 1) / jnp.sqrt(2 * u * (1 - u))

    def first(self, count: int) -> "Belief":
        """Keep the first test inputs alone."""
        centre, spread, label = jax.tree.map(lambda x: x[:, :count], self[:3])
        return self._replace(centre=centre, spread=spread, label=label)

    @property
    def scale(self) -> Array:
        return jnp.sqrt(self.label.variance)

    def law(self, model: Model, nodes: int, y: Array) -> tuple[Array, Array]:
        """Give P_S(y) and its derivative in ω, for labels along a new first axis."""
        centre, spread = (jnp.broadcast_to(x, y.shape) for x in (self.centre, self.spread))
        Z = smoothed(model, nodes, y, centre, spread)
        mixture = (1 - self.defensive) * Z.value + self.defensive * self.broad(model, y)
        return mixture + TINY, Z.slope


class Predictor(NamedTuple):
    """All that depends on the inputs alone. Samples that are not observed have zeros in R."""

    model: Model
    prior: Moments
    observed: Array
    tau: Array
    R: Array
    gains: Array
    """H = K_test R, which turns pseudo-labels into predictions."""
    spread: Array
    """V at Q = 1, at the training inputs and then at the test inputs."""
    exponent: Array
    """∂ ln V/∂ ln Q there."""

    @classmethod
    def build(cls, model: Model, prior: Moments, observed: Array, tau: Array) -> "Predictor":
        _, factor, R, gains, at_test = Process.build(prior, tau, observed)
        inverse = factor.inverse
        diagonal = jnp.diagonal(inverse)
        at_training = jnp.where(observed, 1 / diagonal - tau, model.signal)
        spread = jnp.maximum(jnp.concatenate([at_training, at_test]), 1e-7 * tau)
        from_noise = [jnp.sum(inverse**2, axis=1) / diagonal**2 - 1, jnp.sum(gains**2, axis=1)]
        exponent = jnp.clip(1 - tau * jnp.concatenate(from_noise) / spread, 0, 1)
        return cls(model, prior, observed, tau, R, gains, spread, exponent)

    def fit(self, nodes: int, y: Array, sweeps: int = 6) -> tuple[Belief, Array]:
        """From labels of shape (teachers, n). Also gives each label's precision, as a Gaussian."""
        model, tau, n = self.model, self.tau, len(self.observed)
        mean, variance, seen = self.prior.mean[None], self.prior.variance[None], self.observed[None]
        limit, shrink = 8 * jnp.sqrt(variance[:, :n] + tau), _scale_variance(model)
        # This is the Fisher information of ln Q, ½ tr(KR)².
        information = jnp.sum((jnp.diag(self.observed) - tau * self.R) ** 2) / 2

        def sweep(count: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            pseudo, log_scale = state[:2]
            Q, r = jnp.exp(log_scale), pseudo @ self.R
            V = self.spread[None, :n] * jnp.exp(log_scale * self.exponent[None, :n])
            omega = pseudo - (tau + V / Q) * r
            V = jnp.where(count == 0, jnp.maximum(variance[:, :n], V), V)
            Z = smoothed(model, nodes, y, mean[:, :n] + omega, V)
            g = jnp.where(seen, Z.slope / (Z.value + TINY), 0)
            bend = jnp.where(seen, Z.bend / (Z.value + TINY), 0)
            score = jnp.sum(omega * g + V * bend, axis=1, keepdims=True) / 2
            step = (shrink * score - log_scale) / (1 + shrink * information)
            new = jnp.clip(omega + (V + Q * tau) * g, -limit, limit)
            # Undamped, the sweeps oscillate where a label can be much sharper than τ says, and
            # they are stable only for a range of ln Q.
            pseudo += jnp.where(count == 0, 1, 0.85) * (new - pseudo)
            return pseudo, jnp.clip(log_scale + (count > 0) * step, -1.5, 0.7), g**2 - bend, V

        zeros = jnp.zeros_like(y)
        first = zeros, zeros[:, :1], zeros, zeros
        pseudo, log_scale, stiffness, V = jax.lax.fori_loop(0, sweeps, sweep, first)

        # To first order, a label that is sharper than τ says lowers V at the test inputs.
        sharper = jnp.clip(stiffness * (V + tau) - 1, -3, 3) * (V + tau)
        spread = self.spread[None, n:] * jnp.exp(log_scale * self.exponent[None, n:])
        spread *= jnp.exp(jnp.clip(-(sharper @ self.gains.T**2) / spread, -1, 1))
        centre = mean[:, n:] + pseudo @ self.gains.T
        guess = label(model, nodes, centre, spread)
        belief = Belief(centre, spread, guess, _defensive(model), pseudo @ self.R)
        return belief, jnp.maximum(stiffness, 0) / jnp.maximum(1 - V * stiffness, 0.05)


def equivalent_noise(model: Model, nodes: int, samples: Array, weakest: float = 30) -> Array:
    """Give τ, with 1/(V + τ) = E(∂_ω ln Z)², after a few steps of the GLM's state evolution. It is
    at most `weakest` times the variance of s."""
    if model.linear:
        return jnp.asarray(model.noise)
    known, lacking, z, toss = jnp.asarray(_LATTICE, float)
    linear = model.rho**2 * model.glm.mean_square

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        V = state[0]
        omega = model.glm.offset + jnp.sqrt(jnp.maximum(model.signal - V, 0)) * known
        y = model.labels(omega + jnp.sqrt(V) * lacking, z, toss)
        Z = smoothed(model, nodes, y, omega, jnp.full_like(omega, V))
        fisher = jnp.mean((Z.slope / (Z.value + TINY)) ** 2) + TINY
        tau = jnp.clip(1 / fisher - V, jnp.minimum(model.noise, V) / 4, weakest * model.signal)
        return model.epsilon + linear / (1 + samples / model.d * linear * fisher), tau

    return jax.lax.fori_loop(0, 5, step, (jnp.asarray(model.signal),) * 2)[1]


def _scale_variance(model: Model) -> Array:
    """Give the prior variance of ln Q, to which each learnt layer after the first adds."""
    widths = model.widths if model.learns_last_layer else model.widths[:-1]
    return (1 - model.t) ** 2 * sum(2 / width for width in widths)


def _defensive(model: Model) -> Array:
    """With the identity readout the GLM's surrogate is exact, and gets none."""
    share = min(0.25 / min(model.d, *model.widths) ** 2, 0.05)
    return share * (1 - model.t if model.linear else jnp.ones_like(model.t))
