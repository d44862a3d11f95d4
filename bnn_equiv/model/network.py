"""The interpolating model: the network at t = 0 and its equivalent GLM at t = 1.

    s_t = √(1−t) aᵀφ(Wx/√d)/√p + √t (ρ v·x/√d + √ε ξ)

Throughout the package X is an array of shape (rows, d) whose rows are x/√d. A deep network
has further layers φ(W·)/√width before a.

Weights are measured in units of their prior's standard deviation, so that all are standard normal.
`Model.scaled` gives the weights that a user sees.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from scipy.special import erfinv

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.model.activations import Activation, constants, get_activation, layered_constants
from bnn_equiv.model.channels import IDENTITY, SIGN, Additive, Channel, Probit, gives_signs
from bnn_equiv.model.readouts import get_channel
from bnn_equiv.numerics.arrays import STATIC, Scalar, Shape, split_vector, traced
from bnn_equiv.numerics.precision import precise, precise_methods
from bnn_equiv.numerics.quadrature import trapezoid_rule
from bnn_equiv.numerics.shortcuts import shortcut

BLUR_NODES = 240
TALL = 8192
"""With more rows than this, XLA's products on a CPU are faster with the rows first."""


class Weights(NamedTuple):
    """All unknowns. Each learnt entry is standard normal a priori."""

    layers: tuple[Array, ...]
    """The hidden layers (width, fan-in), then the last layer (width,)."""
    v: Array
    """The GLM's weights (d,)."""
    xi: Array
    """The GLM's own noise on each training sample (n,)."""

    @property
    def W(self) -> Array:
        """The first hidden layer (width, d)."""
        return self.layers[0]

    @property
    def a(self) -> Array:
        """The last layer (p,)."""
        return self.layers[-1]

    @property
    @precise
    def linear_part(self) -> Array:
        """Wᵀa/|a|, which is to the network what v is to the GLM."""
        if len(self.layers) > 2:
            raise AttributeError("linear_part is defined for one hidden layer")
        return self.a @ self.W / jnp.linalg.norm(self.a)


def layer_name(k: int) -> str:
    """Of hidden layer k, counted from 0."""
    return f"W{k + 1}" if k else "W"


def fixed_layer(kind: str, p: int) -> np.ndarray:
    """Give a last layer that is the same in every dataset, and has the mean square 1.

    The sizes of `known` are the quantiles of |Z| at (k + ½)/p, so that its entries follow the
    normal law with no luck of a draw. Its signs alternate, as those of `signs` do.
    """
    sizes = erfinv((np.arange(p) + 0.5) / p) if kind == "known" else np.ones(p)
    signs = 1 if kind == "ones" else (-1) ** np.arange(p)
    return signs * sizes / np.sqrt(np.mean(sizes**2))


def own_fingerprints(activation: Activation, channel: Channel) -> dict[str, list[float]]:
    """Values of the user's own functions."""
    own = {"activation": activation, "readout": channel}
    return {k: list(x) for k, each in own.items() if (x := getattr(each, "fingerprint", ()))}


class _Derived(NamedTuple):
    """ρ and ε, with all that they were computed from."""

    rho: Scalar
    epsilon: Scalar
    source: tuple[Any, ...]


@jax.tree_util.register_pytree_node_class
@precise_methods
@dataclass(frozen=True)
class Model:
    """ρ and ε are no fields: they follow the activation, depth, gain, prior and mean square, also
    through `dataclasses.replace`. Like every number here, they are arguments of compiled programs.
    """

    d: int = field(metadata=STATIC)
    widths: tuple[int, ...] = field(metadata=STATIC)
    learns_last_layer: bool = field(metadata=STATIC)
    activation: Activation = field(metadata=STATIC)
    channel: Channel = field(metadata=STATIC)
    gain: Scalar
    noise: Scalar
    flip: Scalar | None
    """The chance η that a label is negated; None in place of 0."""
    t: Scalar
    mean_square: Scalar | None = None
    """m₀ = E|x|²/d; None in place of 1."""
    posterior_sd: Scalar | None = None
    """1/√(1+σ), the spread that side information leaves in a hidden weight; None in place of 1."""
    centres: tuple[Array, ...] | None = None
    """The hidden weights' means, given the side information. A position then holds
    (W − centre)/posterior_sd, which is standard normal like every other unknown."""
    observed: Array | None = None
    """Which of the n training samples the student is shown; None in place of all."""
    fixed_kind: str = field(default="ones", metadata=STATIC)
    """What the last layer is if it is not learnt: ones, signs or known."""
    prior_sd: tuple[Scalar, ...] | None = None
    """That of the weights in each hidden layer, and then in the last; None in place of all 1."""
    _derived: _Derived = field(default=_Derived(None, None, (None,) * 5), repr=False)

    def __post_init__(self) -> None:
        pairs = zip(self._source, self._derived.source, strict=True)
        if all(a is b or (type(a) is type(b) is float and a == b) for a, b in pairs):
            return
        if traced((self.gain, self.mean_square, self.prior_sd)):
            raise ConfigError("ρ and ε cannot follow it inside jit; make the model outside", "gain")
        gains, last = tuple(map(float, self.gains)), float(self.last_sd)
        rho, epsilon = constants(self.activation, gains[0])[:2]
        if self.deep or self.mean_square is not None:
            rho, epsilon = layered_constants(self.activation, gains, float(self.mean_square or 1))
        vars(self)["_derived"] = _Derived(last * rho, last**2 * epsilon, self._source)

    @property
    def _source(self) -> tuple[Any, ...]:
        return self.activation, float(len(self.widths)), self.gain, self.mean_square, self.prior_sd

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        arguments = (getattr(self, name) for name in _ARGUMENTS)
        return (self.rho, self.epsilon, *arguments), tuple(getattr(self, name) for name in _STATICS)

    @classmethod
    def tree_unflatten(cls, statics: tuple[Any, ...], leaves: tuple[Any, ...]) -> "Model":
        """The leaves may be tracers, so ρ and ε are taken as they come."""
        model, (rho, epsilon, *arguments) = object.__new__(cls), leaves
        vars(model).update(zip(_STATICS + _ARGUMENTS, (*statics, *arguments), strict=True))
        vars(model)["_derived"] = _Derived(rho, epsilon, model._source)
        return model

    def with_constants(self, rho: float, epsilon: float) -> "Model":
        """With this model's ρ and ε as a finer quadrature or a stored run gives them."""
        return replace(self, _derived=_Derived(rho, epsilon, self._source))

    @classmethod
    def from_config(
        cls,
        config: ModelOptions,
        get_activation: Callable[..., Activation] = get_activation,
        get_channel: Callable[..., Channel] = get_channel,
        mean_square: float = 1.0,
    ) -> "Model":
        prior_sd = tuple(map(math.sqrt, config.prior_variances))
        return cls(
            d=config.d,
            widths=config.widths,
            learns_last_layer=config.second_layer == "gaussian",
            activation=get_activation(config.activation),
            channel=get_channel(config.readout, config.noise, flips=config.flip > 0),
            gain=config.gain,
            noise=config.noise,
            flip=config.flip or None,
            t=0.0,
            mean_square=None if mean_square == 1 else mean_square,
            posterior_sd=(1 + config.side_information) ** -0.5 if config.side_information else None,
            fixed_kind=config.second_layer.replace("gaussian", "ones"),
            prior_sd=None if set(prior_sd) == {1} else prior_sd,
        )

    @property
    def rho(self) -> Scalar:
        """ρ, the slope of the GLM that stands in for the network."""
        return self._derived.rho

    @property
    def epsilon(self) -> Scalar:
        """ε, the variance of that GLM's own noise."""
        return self._derived.epsilon

    @property
    def gains(self) -> tuple[Scalar, ...]:
        """These multiply the activation's argument in each hidden layer, with the prior's scale."""
        if self.prior_sd is None:
            return (self.gain,) * len(self.widths)
        return tuple(self.gain * sd for sd in self.prior_sd[:-1])

    @property
    def last_sd(self) -> Scalar:
        """The prior's scale in the last layer."""
        return 1.0 if self.prior_sd is None else self.prior_sd[-1]

    def scaled(self, weights: Weights) -> Weights:
        """Multiply each layer by its prior's standard deviation."""
        if self.prior_sd is None:
            return weights
        pairs = zip(self.prior_sd, weights.layers, strict=True)
        return weights._replace(layers=tuple(sd * each for sd, each in pairs))

    @property
    def for_scaled_weights(self) -> "Model":
        """This model gives the same outputs from `scaled` weights."""
        source = *self._source[:-1], None
        return replace(self, prior_sd=None, _derived=_Derived(self.rho, self.epsilon, source))

    @property
    def p(self) -> int:
        """The width of the last hidden layer."""
        return self.widths[-1]

    @property
    def fixed_layer(self) -> np.ndarray:
        """The last layer (p,), if it is not learnt."""
        return fixed_layer(self.fixed_kind, self.p)

    @property
    def signal(self) -> Scalar:
        """Eφ², the variance of the GLM's pre-output."""
        linear = self.rho**2 if self.mean_square is None else self.rho**2 * self.mean_square
        return linear + self.epsilon

    @property
    def deep(self) -> bool:
        return len(self.widths) > 1

    @property
    def simple(self) -> bool:
        """Whether it has one hidden layer, the standard prior and no side information, as control
        variates and most formulas need."""
        return not self.deep and self.posterior_sd is None and self.prior_sd is None

    @property
    def additive(self) -> bool:
        """Whether y = f(s) + √Δ Z."""
        return isinstance(self.channel, Additive) and self.flip is None

    @property
    def linear(self) -> bool:
        """Whether y = s + √Δ Z."""
        return self.channel == IDENTITY and self.flip is None

    @property
    def has_gradient(self) -> bool:
        return self.activation.has_gradient and self.channel.has_gradient

    @property
    def many_modes(self) -> bool:
        return self.channel.many_modes or self.flip is not None

    @property
    def classifies(self) -> bool:
        return gives_signs(self.channel)

    @property
    def fingerprints(self) -> dict[str, list[float]]:
        return own_fingerprints(self.activation, self.channel)

    @property
    def hidden_shapes(self) -> tuple[Shape, ...]:
        return tuple((width, fan_in) for fan_in, width in pairwise((self.d, *self.widths)))

    def learnt_shapes(self, n: int) -> tuple[Shape, ...]:
        last = [(self.p,)] if self.learns_last_layer else []
        return (*self.hidden_shapes, *last, (self.d,), (n,))

    def unknowns(self, n: int) -> int:
        return sum(map(math.prod, self.learnt_shapes(n)))

    def check_shapes(self, weights: Weights, n: int) -> None:
        expected = [*self.hidden_shapes, (self.p,), (self.d,), (n,)]
        if (found := [jnp.shape(part) for part in jax.tree.leaves(weights)]) != expected:
            raise ConfigError(f"the student's have the shapes {expected}, not {found}", "weights")

    def pack(self, weights: Weights) -> Array:
        """The learnt weights as one vector, hidden layers first."""
        layers = weights.layers if self.learns_last_layer else weights.layers[:-1]
        return jnp.concatenate([part.ravel() for part in (*layers, weights.v, weights.xi)])

    def unpack(self, vector: Array, n: int) -> Weights:
        *layers, v, xi = split_vector(vector, self.learnt_shapes(n))
        fixed = [] if self.learns_last_layer else [jnp.asarray(self.fixed_layer, vector.dtype)]
        return Weights((*layers, *fixed), v, xi)

    def informed(self, teacher: Weights, hints: tuple[Array, ...]) -> tuple["Model", Weights]:
        """The student who has seen √σ W + hint for each of the teacher's hidden layers, and the
        teacher in that student's coordinates."""
        if self.posterior_sd is None:
            return self, teacher
        trust, pairs = (
            jnp.sqrt(1 - self.posterior_sd**2),
            list(zip(teacher.layers, hints, strict=False)),
        )
        centres = tuple(trust * (trust * W + self.posterior_sd * Z) for W, Z in pairs)
        layers = *(self.posterior_sd * W - trust * Z for W, Z in pairs), teacher.a
        return replace(self, centres=centres), teacher._replace(layers=layers)

    def actual(self, hidden: tuple[Array, ...]) -> tuple[Array, ...]:
        """The hidden layers that a position stands for."""
        if self.centres is None or self.posterior_sd is None:
            return hidden
        return tuple(
            mean + self.posterior_sd * U for mean, U in zip(self.centres, hidden, strict=True)
        )

    def features(self, hidden: tuple[Array, ...], X: Array) -> Array:
        """Φ = φ(XWᵀ)/√p, of shape (rows, p). It includes the prior's scale of the last layer."""
        for W, gain in zip(self.actual(hidden), self.gains, strict=True):
            # With the units first, chains that share X join into one product with no transposing.
            tall = len(X) > TALL
            inputs = jnp.einsum("nd,pd->np", X, W) if tall else jnp.einsum("pd,nd->pn", W, X)
            values = self.activation.function(gain * inputs)
            X = (values if tall else values.T) / math.sqrt(len(W))
        return X if self.prior_sd is None else self.last_sd * X

    def parts(self, weights: Weights, X: Array) -> Array:
        """The network's pre-output, ρ v·x/√d and √ε ξ, stacked to shape (3, rows)."""
        network = self.features(weights.layers[:-1], X) @ weights.a
        return jnp.concatenate([network[None], self.glm_parts(weights, X)])

    def glm_parts(self, weights: Weights, X: Array) -> Array:
        return jnp.stack([self.rho * (X @ weights.v), jnp.sqrt(self.epsilon) * weights.xi])

    def response(self, weights: Weights, X: Array) -> Array:
        """Adding e to the linear part moves the network's pre-output by this times e·x/√d."""
        inputs = self.gain * jnp.einsum("pd,nd->pn", weights.W, X)
        slopes = jax.jvp(self.activation.function, (inputs,), (jnp.ones_like(inputs),))[1]
        return self.gain * weights.a**2 @ slopes / jnp.sqrt(self.p * weights.a @ weights.a)

    def mix(self, parts: Array) -> Array:
        """s_t from its three parts."""
        return jnp.sqrt(1 - self.t) * parts[0] + jnp.sqrt(self.t) * (parts[1] + parts[2])

    def preoutput(self, weights: Weights, X: Array) -> Array:
        return self.mix(self.parts(weights, X))

    def labels(self, s: Array, z: Array, toss: Array | None = None) -> Array:
        """Labels from standard normals z and, for the flips, as many again."""
        y = self.channel.labels(s, z, self.noise)
        return y if toss is None or self.flip is None else jnp.where(ndtr(toss) < self.flip, -y, y)

    def log_likelihood(self, y: Array, s: Array) -> Array:
        """ln P_out(y | s) for each sample, flips included."""
        each = self.with_flips(lambda y: self.channel.log_likelihood(y, s, self.noise), y)
        return self.shown(each)

    @property
    def shown_all(self) -> "Model":
        """The same without its mask, for arrays that do not lie along the training samples."""
        return replace(self, observed=None)

    def shown(self, values: Array) -> Array:
        """Put 0 for the samples that are not observed, which lie along the last axis."""
        if self.observed is None:
            return values
        return jnp.where(jnp.broadcast_to(self.observed, values.shape), values, 0)

    def with_flips(self, log_law: Callable[[Array], Array], y: Array) -> Array:
        """The log of the labels' law, from that before any flip."""
        if self.flip is None:
            return log_law(y)
        return jnp.logaddexp(jnp.log1p(-self.flip) + log_law(y), jnp.log(self.flip) + log_law(-y))

    def moments(self, s: Array) -> tuple[Array, Array]:
        """E[y | s] and Var(y | s), flips included."""
        mean, variance = self.channel.moments(s, self.noise)
        if self.flip is None:
            return mean, variance
        return (1 - 2 * self.flip) * mean, variance + 4 * self.flip * (1 - self.flip) * mean**2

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


_STATICS = tuple(each.name for each in fields(Model) if each.metadata)
_ARGUMENTS = tuple(each.name for each in fields(Model)[:-1] if not each.metadata)


class Data(NamedTuple):
    """What a student sees. The rows of X and X_test are x/√d."""

    X: Array
    y: Array
    X_test: Array


class InformedData(NamedTuple):
    """The same with side information, which is all in the hidden layers' means given it."""

    X: Array
    y: Array
    X_test: Array
    centres: tuple[Array, ...]
