"""The law of one weight, the prior that a sampler sees, and a layer of weights.

The scalar channel shows u = √r w + z, for a weight w and a standard normal z. It is all that the
replica formula and message passing need of a law.

A sampler moves *coordinates*, which are standard normal. The prior turns them into weights, and
declares what a shortcut may assume of those.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from scipy import special

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import LAWS, ModelOptions, sparse_density
from bnn_equiv.config.options import Function
from bnn_equiv.config.resolve import find, name_of
from bnn_equiv.numerics.arrays import STATIC, PrecisePytree, Scalar, Shape
from bnn_equiv.numerics.host import blaming
from bnn_equiv.numerics.quadrature import legendre_rule
from bnn_equiv.numerics.special import ndtr

_EDGES = np.linspace(-14, 14, 81)
"""In standard deviations. The mmse of atoms comes from far in the tails."""


class Denoised(NamedTuple):
    """The density of u, and the moments of w given u."""

    log_density: Any
    mean: Any
    variance: Any


class ScalarChannel(NamedTuple):
    overlap: float
    """q = E⟨w⟩²."""
    mmse: float
    """1 − q, with all of its digits."""
    cost: float
    """rq/2 − ψ₀(r), where ψ₀ is the channel's free entropy."""


@dataclass(frozen=True)
class WeightLaw:
    """The law of one hidden weight: a mixture of Gaussians, with the mean 0 and the variance 1.

    Pass an object of it, or a subclass that sets these three, as the option `weights`.

    Parameters
    ----------
    chances, means : sequences of floats
        One for each component.
    variances : sequence of floats
        A component with the variance 0 is an atom. If they are left out, all are atoms.

    Examples
    --------
    >>> class Ternary(WeightLaw):
    ...     chances, means = (0.25, 0.5, 0.25), (-(2**0.5), 0, 2**0.5)
    >>> ternary = bnn_equiv.problem(d=8, weights=Ternary)
    """

    chances: tuple[float, ...]
    means: tuple[float, ...]
    variances: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        with blaming("weights", "a law needs as many means and variances as chances, all numbers"):
            variances = self.variances if len(self.variances) else np.zeros(len(self.chances))
            p, m, v = table = np.array([self.chances, self.means, variances], float)
            total, mean, square = moments = p.sum(), p @ m, p @ (m**2 + v)
        if not (np.allclose(moments, (1, 0, 1), 0, 1e-9) and p.min() > 0 and v.min() >= 0):
            raise ConfigError(
                "a law needs positive chances that add up to 1, the mean 0 and the variance 1; "
                f"this has {total:.10g}, {mean:.10g} and {square - mean**2:.10g}",
                "weights",
            )
        for name, values in zip(("chances", "means", "variances"), table.tolist(), strict=True):
            object.__setattr__(self, name, tuple(values))

    @property
    def continuous(self) -> float:
        """The chance that a weight is no atom."""
        return sum(p for p, v in zip(self.chances, self.variances, strict=True) if v)

    def denoise(self, u: Any, r: Any) -> Denoised:
        """u is an array of NumPy or of JAX, and r is a number or has the shape of u."""
        xp = u.__array_namespace__()
        parts = self.chances, self.means, self.variances
        p, m, v = (xp.asarray(each, dtype=u.dtype).reshape(-1, *[1] * u.ndim) for each in parts)
        r, u = xp.broadcast_to(r, u.shape)[None], u[None]
        residual, spread = u - r**0.5 * m, 1 + r * v
        logs = xp.log(p) - (xp.log(2 * math.pi * spread) + residual**2 / spread) / 2
        total = (odds := xp.exp(logs - (top := logs.max(axis=0))[None])).sum(axis=0)
        means = m + r**0.5 * v * residual / spread
        mean = (odds * means).sum(axis=0) / total
        variance = (odds * (v / spread + (means - mean[None]) ** 2)).sum(axis=0) / total
        return Denoised(top + xp.log(total), mean, variance)

    def channel(self, r: float, order: int) -> ScalarChannel:
        """Average over u, with `order` nodes on each panel. r may be infinite."""
        if r == 0:
            return ScalarChannel(0.0, 1.0, 0.0)
        if r == math.inf:
            return ScalarChannel(
                1.0, 0.0, r if self.continuous else float(special.entr(self.chances).sum())
            )
        m, v = np.array([self.means, self.variances])[..., None]
        u, du = legendre_rule(np.unique(math.sqrt(r) * m + np.sqrt(1 + r * v) * _EDGES), order)
        log_density, mean, variance = self.denoise(u, r)
        chances = du * np.exp(log_density)
        q, mmse, entropy = (np.array([mean**2, variance, -log_density]) @ chances).tolist()
        return ScalarChannel(q, mmse, entropy - (math.log(2 * math.pi * math.e) + r * mmse) / 2)

    def ladder(self, top: float, spacing: float) -> tuple[list[float], list[float]]:
        """Return values of ln r, and the log-odds of q at each, which rise from −18 to `top`. Those
        are about `spacing` apart near 0, and further apart in proportion beyond ±2."""
        log_r, odds, slope = [-18.0], [-18.0], 1.0
        while odds[-1] < top:
            step = min(spacing * max(1, abs(odds[-1]) / 2), top + 0.1 - odds[-1]) / max(slope, 1)
            log_r.append(log_r[-1] + min(step, 8 * spacing))
            q, mmse, _ = self.channel(math.exp(log_r[-1]), 12)
            odds.append(math.log(q / mmse))
            slope = (odds[-1] - odds[-2]) / (log_r[-1] - log_r[-2])
        return log_r, odds


class OwnLaw(WeightLaw):
    """The user's, which a result stores beside its name."""

    @property
    def fingerprint(self) -> tuple[float, ...]:
        return *self.chances, *self.means, *self.variances


GAUSSIAN = WeightLaw((1.0,), (0.0,), (1.0,))
RADEMACHER = WeightLaw((0.5, 0.5), (-1.0, 1.0))


def get_weight_law(spec: Function) -> WeightLaw:
    """`spec` is a value of the option `weights`."""
    if density := sparse_density(spec):
        return WeightLaw((1 - density, density), (0.0, 0.0), (0.0, 1 / density))
    if spec in LAWS:
        return RADEMACHER if spec == "rademacher" else GAUSSIAN
    found = find(spec, "weights")
    with blaming("weights", f"{name_of(spec)} must be a bnn_equiv.WeightLaw"):
        parts = found.chances, found.means, found.variances
    return OwnLaw(*parts)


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

    def with_sds(self, scale: Scalar, bias_sd: Scalar) -> "Layer":
        """With these standard deviations of its weights and of any biases that it has."""
        return ScaledLayer(self.shape, self.prior, scale)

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

    def with_sds(self, scale: Scalar, bias_sd: Scalar) -> Layer:
        return BiasedLayer(self.shape, self.prior, scale, bias_sd)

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
