"""The interpolating model: the network at t = 0 and its equivalent GLM at t = 1.

    s_t = √(1−t) aᵀφ(Wx/√d)/√p + √t (ρ v·x/√d + √ε ξ)

Throughout the package X is an array of shape (rows, d) whose rows are x/√d. A deep network
has further layers φ(W·)/√width before a.

The methods take the weights' standard normal coordinates. `Model.actual` gives the weights that a
user sees. Every number in a part is an argument of compiled programs, and may be traced.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import field, replace
from itertools import pairwise
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.model.activations import Activation, constants, get_activation, layered_constants
from bnn_equiv.model.channels import (
    IDENTITY,
    Additive,
    Channel,
    Flipped,
    Likelihood,
    get_channel,
    gives_signs,
)
from bnn_equiv.model.layers import Centred, Gaussian, Hinted, Layer, Prior, ScaledLayer, fixed_layer
from bnn_equiv.numerics.arrays import (
    STATIC,
    PrecisePytree,
    Scalar,
    Shape,
    Within,
    normals,
    precise,
    split_vector,
)
from bnn_equiv.numerics.linalg import add_to_diagonal


class Weights(NamedTuple):
    """All unknowns. Inside the samplers they are coordinates, and so standard normal a priori."""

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


def own_fingerprints(activation: Activation, channel: Channel) -> dict[str, list[float]]:
    """Values of the user's own functions."""
    own = {"activation": activation, "readout": channel}
    return {k: list(x) for k, each in own.items() if (x := getattr(each, "fingerprint", ()))}


class Network(PrecisePytree):
    """s = aᵀφ(Wx/√d)/√p, with any number of hidden layers."""

    layers: tuple[Layer, ...]
    """The hidden layers, whose priors are of one kind, and then the last."""
    second_layer: str = field(metadata=STATIC)
    """The last layer is gaussian and learnt, or else fixed: ones, signs or known."""
    activation: Activation = field(metadata=STATIC)
    gain: Scalar

    @classmethod
    def from_config(cls, config: ModelOptions, activation: Activation, prior: Prior) -> Self:
        if config.side_information:
            prior.require_gaussian("side information", "side_information")
            prior = Hinted((1 + config.side_information) ** -0.5)
        sizes = pairwise((config.d, *config.widths))
        hidden = (Layer((width, fan_in), prior) for fan_in, width in sizes)
        layers = *hidden, Layer(config.widths[-1:], Gaussian())
        network = cls(layers, config.second_layer, activation, config.gain)
        scales = tuple(map(math.sqrt, config.prior_variances))
        return network if set(scales) == {1} else network.with_scales(scales)

    def with_scales(self, scales: Iterable[Scalar]) -> Self:
        """With these standard deviations of the weights, one for each layer."""
        pairs = zip(self.layers, scales, strict=True)
        return replace(self, layers=tuple(ScaledLayer(x.shape, x.prior, sd) for x, sd in pairs))

    @property
    def hidden_shapes(self) -> tuple[Shape, ...]:
        return tuple(layer.shape for layer in self.layers[:-1])

    @property
    def gains(self) -> tuple[Scalar, ...]:
        """These multiply the activation's argument in each hidden layer, with the layer's scale."""
        return tuple(self.gain * layer.scale for layer in self.layers[:-1])

    @property
    def last_sd(self) -> Scalar:
        return self.layers[-1].scale

    @property
    def fixed_layer(self) -> np.ndarray:
        """The last layer (p,), if it is not learnt."""
        return fixed_layer(self.second_layer, *self.layers[-1].shape)

    @property
    def standard(self) -> bool:
        """Whether the student takes every learnt weight to be standard normal."""
        return all(layer == Layer(layer.shape, Gaussian()) for layer in self.layers)

    def features(self, hidden: tuple[Array, ...], X: Array) -> Array:
        """Φ = φ(XWᵀ)/√p, of shape (rows, p). It includes the scale of the last layer."""
        tall = len(X) > 8192  # From here on, XLA's products on a CPU are faster with rows first.
        for layer, coordinates, gain in zip(self.layers[:-1], hidden, self.gains, strict=True):
            # With the units first, chains that share X join into one product with no transposing.
            W = layer.prior.weights(coordinates)
            inputs = jnp.einsum("nd,pd->np", X, W) if tall else jnp.einsum("pd,nd->pn", W, X)
            values = self.activation.function(gain * inputs)
            X = (values if tall else values.T) / math.sqrt(len(W))
        return self.last_sd * X

    def response(self, weights: Weights, X: Array) -> Array:
        """Adding e to the linear part of a `simple` model moves s by this times e·x/√d."""
        slopes = self.activation.slope(self.gain * jnp.einsum("pd,nd->pn", weights.W, X))
        return self.gain * weights.a**2 @ slopes / jnp.sqrt(len(slopes) * weights.a @ weights.a)


class GLM(PrecisePytree):
    """s = ρ v·x/√d + √ε ξ, for inputs with the mean square m₀ = E|x|²/d."""

    rho: Scalar
    epsilon: Scalar
    mean_square: Scalar

    @classmethod
    def equivalent_to(cls, network: Network, mean_square: float) -> Self:
        """The one that stands in for a wide network. Its quadratures need untraced scales."""
        gains, last = tuple(map(float, network.gains)), float(network.last_sd)
        rho, epsilon = constants(network.activation, gains[0])[:2]
        if len(gains) > 1 or mean_square != 1:
            rho, epsilon = layered_constants(network.activation, gains, mean_square)
        return cls(last * rho, last**2 * epsilon, mean_square)

    @property
    def signal(self) -> Scalar:
        """Eφ², the variance of s."""
        return self.rho**2 * self.mean_square + self.epsilon

    def parts(self, weights: Weights, X: Array) -> Array:
        """The two terms of s, stacked to shape (2, rows)."""
        return jnp.stack([self.rho * (X @ weights.v), jnp.sqrt(self.epsilon) * weights.xi])

    def kernel(self, X: Array) -> Array:
        """The covariance of s, ρ²XXᵀ + εI."""
        return add_to_diagonal(self.rho**2 * (X @ X.T), self.epsilon)


class Model(PrecisePytree):
    """The interpolation between a network and a GLM, with the likelihood that they share."""

    network: Network
    glm: GLM
    likelihood: Likelihood
    t: Scalar
    observed = None
    """Which training samples the student is shown, unless it is all of them."""

    activation = Within[Activation]("network")
    gain = Within[Scalar]("network")
    hidden_shapes = Within[tuple[Shape, ...]]("network")
    fixed_layer = Within[np.ndarray]("network")
    features = Within[Callable[..., Array]]("network")
    rho = Within[Scalar]("glm")
    epsilon = Within[Scalar]("glm")
    signal = Within[Scalar]("glm")
    channel = Within[Channel]("likelihood")
    noise = Within[Scalar]("likelihood")
    labels = Within[Callable[..., Array]]("likelihood")
    moments = Within[Callable[[Array], tuple[Array, Array]]]("likelihood")

    @classmethod
    def from_config(
        cls,
        config: ModelOptions,
        get_activation: Callable[..., Activation] = get_activation,
        get_channel: Callable[..., Channel] = get_channel,
        mean_square: float = 1.0,
        prior: Prior = Gaussian(),  # noqa: B008
    ) -> Self:
        """The network, whose hidden weights have this prior, with its equivalent GLM."""
        network = Network.from_config(config, get_activation(config.activation), prior)
        glm = GLM.equivalent_to(network, mean_square)
        channel = get_channel(config.readout, config.noise, flips=config.flip > 0)
        noisy = channel, config.noise, 2.0 ** round(math.log2(glm.signal) / 2)
        likelihood = Flipped(*noisy, config.flip) if config.flip else Likelihood(*noisy)
        return cls(network, glm, likelihood, t=0.0)

    def with_noise(self, noise: Scalar) -> Self:
        return replace(self, likelihood=replace(self.likelihood, noise=noise))

    def with_layers(self, layers: Iterable[Layer]) -> Self:
        """The GLM stays as it is."""
        return replace(self, network=replace(self.network, layers=tuple(layers)))

    @property
    def d(self) -> int:
        return self.hidden_shapes[0][1]

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(shape[0] for shape in self.hidden_shapes)

    @property
    def p(self) -> int:
        """The width of the last hidden layer."""
        return self.widths[-1]

    @property
    def deep(self) -> bool:
        return len(self.widths) > 1

    @property
    def learns_last_layer(self) -> bool:
        return self.network.second_layer == "gaussian"

    @property
    def prior(self) -> Prior:
        """That of the first layer, which a shortcut asks whether it may apply."""
        return self.network.layers[0].prior

    @property
    def hinted(self) -> bool:
        """Whether the student has side information."""
        return isinstance(self.prior, Hinted)

    @property
    def simple(self) -> bool:
        """Whether it has one hidden layer, the standard prior and no side information, as control
        variates and most formulas need."""
        return not self.deep and self.network.standard

    @property
    def flips(self) -> bool:
        return isinstance(self.likelihood, Flipped)

    @property
    def additive(self) -> bool:
        """Whether y = f(s) + √Δ Z."""
        return isinstance(self.channel, Additive) and not self.flips

    @property
    def linear(self) -> bool:
        """Whether y = s + √Δ Z."""
        return self.channel == IDENTITY and not self.flips

    @property
    def has_gradient(self) -> bool:
        return self.activation.has_gradient and self.channel.has_gradient

    @property
    def many_modes(self) -> bool:
        return self.channel.many_modes or self.flips

    @property
    def classifies(self) -> bool:
        return gives_signs(self.channel)

    @property
    def fingerprints(self) -> dict[str, list[float]]:
        return own_fingerprints(self.activation, self.channel)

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

    def draw(self, key: Array, n: int) -> Weights:
        """Coordinates from the prior."""
        return self.unpack(normals(key, (self.unknowns(n),))[0], n)

    def actual(self, coordinates: Weights) -> Weights:
        """The weights that these coordinates stand for."""
        pairs = zip(self.network.layers, coordinates.layers, strict=True)
        return coordinates._replace(layers=tuple(x.scale * x.prior.weights(U) for x, U in pairs))

    def coordinates(self, actual: Weights) -> Weights:
        """The inverse of `actual`."""
        pairs = zip(self.network.layers, actual.layers, strict=True)
        return actual._replace(layers=tuple(x.prior.coordinates(W / x.scale) for x, W in pairs))

    def starting_at(self, layers: tuple[Array, ...], drawn: Weights) -> Weights:
        """Put these actual layers into drawn coordinates. A fixed last layer stays as it is."""
        *hidden, a = self.coordinates(drawn._replace(layers=layers)).layers
        return drawn._replace(layers=(*hidden, a if self.learns_last_layer else drawn.a))

    @property
    def for_actual_weights(self) -> Self:
        """This model gives the same outputs from `actual` weights."""
        return self.with_layers(Layer(layer.shape, Gaussian()) for layer in self.network.layers)

    def centred(self, centres: Iterable[Array]) -> Self:
        """The student whose side information gives the hidden layers these means."""
        *hidden, last = self.network.layers
        pairs = zip(hidden, centres, strict=True)
        told = (replace(x, prior=Centred(x.prior.spread, centre=centre)) for x, centre in pairs)
        return self.with_layers([*told, last])

    def informed(self, teacher: Weights, hints: tuple[Array, ...]) -> tuple[Self, Weights]:
        """The student who has seen √σ W + hint for each of the teacher's hidden layers, and the
        teacher in that student's coordinates."""
        if not self.hinted:
            return self, teacher
        sd, pairs = self.prior.spread, list(zip(teacher.layers, hints, strict=False))
        trust = jnp.sqrt(1 - sd**2)
        student = self.centred(trust * (trust * W + sd * Z) for W, Z in pairs)
        layers = *(sd * W - trust * Z for W, Z in pairs), teacher.a
        return student, teacher._replace(layers=layers)

    @property
    def centres(self) -> tuple[Array, ...]:
        """The hidden layers' means, once the student has seen any side information."""
        return tuple(x.prior.centre for x in self.network.layers if isinstance(x.prior, Centred))

    def parts(self, weights: Weights, X: Array) -> Array:
        """The network's pre-output, ρ v·x/√d and √ε ξ, stacked to shape (3, rows)."""
        network = self.features(weights.layers[:-1], X) @ weights.a
        return jnp.concatenate([network[None], self.glm.parts(weights, X)])

    def mix(self, parts: Array) -> Array:
        """s_t from its three parts."""
        return jnp.sqrt(1 - self.t) * parts[0] + jnp.sqrt(self.t) * (parts[1] + parts[2])

    def preoutput(self, weights: Weights, X: Array) -> Array:
        return self.mix(self.parts(weights, X))

    def log_likelihood(self, y: Array, s: Array) -> Array:
        """ln P_out(y | s) for each training sample that the student is shown."""
        return self.shown(self.likelihood.log_density(y, s))

    def shown(self, values: Array) -> Array:
        """Put 0 for any samples that are not observed, which lie along the last axis."""
        return values

    def count(self, n: int) -> Scalar:
        """Count the samples that are observed, of n. It is at least 1, to be divided by."""
        return n if self.observed is None else jnp.maximum(self.observed.sum(dtype=float), 1)

    @property
    def shown_all(self) -> "Model":
        """The same without a mask, for arrays that do not lie along the training samples."""
        return Model(self.network, self.glm, self.likelihood, self.t)


class Masked(Model):
    """A student who is shown only some of the n training samples."""

    observed: Array = field()  # type: ignore[assignment]

    def shown(self, values: Array) -> Array:
        return jnp.where(jnp.broadcast_to(self.observed, values.shape), values, 0)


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
