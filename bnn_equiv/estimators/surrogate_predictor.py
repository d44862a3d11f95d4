"""The surrogate: a Gaussian process, fitted to the labels by the TAP equations.

With R = (K + τI)⁻¹, where τ is the channel's equivalent Gaussian noise, each sweep updates the
pseudo-labels ỹ from what the other samples say of each pre-output (Opper and Winther 2000):

    V = 1/diag R − τ,     ω = ỹ − Rỹ/diag R,     ỹ ← ω + (V + τ) ∂_ω ln Z(y, ω, V).

R depends on the inputs alone, so one inverse serves many teachers. The sweeps also learn the
kernel's scale Q, which stands for |a|²/p. Whatever they return is a function of the data alone,
which is all that the estimates need to be unbiased.

Z(y, ω, V) is the law of a label whose pre-output is N(ω, V). The identity, the sign and the probit
have closed forms. Any other channel gets a mixture over evenly spaced pre-outputs, which sums to 1
over the labels exactly, so a coarse one makes a worse surrogate and never a bias. `Likelihood` has
the same laws as logarithms, which are accurate far into the tails. Except for the identity, they
cost several times as much, and the surrogate spends most of its time here.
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
from scipy.special import ndtri

from bnn_equiv.estimators.process import Process
from bnn_equiv.model.channels import IDENTITY, SIGN, Probit
from bnn_equiv.model.kernels import Moments
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.quadrature import with_normal_weights
from bnn_equiv.numerics.special import ndtr

TINY = 1e-30
REACH = 4.2
"""The mixture's nodes span this many standard deviations on either side."""
_LATTICE = ndtri((np.outer([1, 47, 85, 23], np.arange(128)) % 128 + 0.5) / 128)
"""Four rows of evenly spread normals."""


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
        if model.channel == SIGN:
            above, below = (likelihood(model, y, jnp.full_like(y, side)) for side in (1, -1))
        else:
            flip = model.likelihood.flip
            above, below = (jnp.where(y == x, 1 - flip, flip).astype(y.dtype) for x in (1, -1))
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


def _gaussian_mean(
    terms: Callable[[Array], tuple[Array, ...]], nodes: int, like: Array
) -> tuple[Array, ...]:
    """Average three arrays over a standard normal. One node at a time keeps them in the cache."""
    rule = with_normal_weights((np.linspace(-REACH, REACH, nodes), np.ones(nodes)))

    def add(sums: tuple[Array, ...], node: Array) -> tuple[tuple[Array, ...], None]:
        return tuple(x + node[1] * y for x, y in zip(sums, terms(node[0]), strict=True)), None

    zeros: tuple[Array, ...] = (0 * like,) * 3
    return jax.lax.scan(add, zeros, jnp.asarray(np.column_stack(rule), like.dtype))[0]


class Belief(NamedTuple):
    """The surrogate's N(ω, V) for each teacher (rows) and test input (columns)."""

    centre: Array
    spread: Array
    label: Label
    dual: Array
    """Rỹ for each teacher, of which the kernel makes ω."""

    def broad(self, model: Model, y: Array) -> Array:
        """Give a broad law: uniform over finitely many labels, or Student's t with 2 degrees."""
        if model.channel.outcomes:
            return jnp.full_like(y, 1 / len(model.channel.outcomes))
        scale = jnp.sqrt(self.label.variance)[None]
        return jax.lax.rsqrt(2 + ((y - self.label.mean[None]) / scale) ** 2) ** 3 / scale

    def law(self, model: Model, nodes: int, y: Array) -> tuple[Array, Array]:
        """Give P_S(y) and its derivative in ω, for labels along a new first axis. It is a defensive
        mixture with the broad law, except for the identity readout's GLM, where it is exact."""
        share = min(0.25 / min(model.d, *model.widths) ** 2, 0.05)
        share *= 1 - model.t if model.linear else 1
        centre, spread = (jnp.broadcast_to(x, y.shape) for x in (self.centre, self.spread))
        Z = smoothed(model, nodes, y, centre, spread)
        return (1 - share) * Z.value + share * self.broad(model, y) + TINY, Z.slope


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
        limit = 8 * jnp.sqrt(variance[:, :n] + tau)
        # Each learnt layer after the first adds to the prior variance of ln Q, whose Fisher
        # information is ½ tr(KR)².
        widths = model.widths if model.learns_last_layer else model.widths[:-1]
        shrink = (1 - model.t) ** 2 * sum(2 / width for width in widths)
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
        belief = Belief(centre, spread, label(model, nodes, centre, spread), pseudo @ self.R)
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
