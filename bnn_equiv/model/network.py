"""The interpolating model: the network at t = 0 and its equivalent GLM at t = 1.

    s_t = √(1−t) aᵀφ(Wx/√d)/√p + √t (μ₀ b + ρ v·x/√d + √ε ξ)

Throughout the package X is an array of shape (rows, d) whose rows are x/√d. A deep network
has further layers φ(W·)/√width before a, and any layer may add biases. The intercept μ₀ b is there
only if the network has an offset, from those or from a mean of φ.

The methods take the weights' standard normal coordinates. `Model.actual` gives the weights that a
user sees. Every number in a part is an argument of compiled programs, and may be traced.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import field, replace
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.model import ModelOptions
from bnn_equiv.config.sampling import Given
from bnn_equiv.model.activations import Activation, WideKernel, get_activation, wide_kernel
from bnn_equiv.model.channels import (
    IDENTITY,
    Additive,
    Channel,
    Flipped,
    Likelihood,
    get_channel,
    gives_signs,
)
from bnn_equiv.model.layers import (
    BiasedLayer,
    Centred,
    Gaussian,
    Hinted,
    Layer,
    Mixture,
    Prior,
    WeightLaw,
    fixed_layer,
    get_weight_law,
    layers_of,
    prior_with,
)
from bnn_equiv.numerics.arrays import (
    STATIC,
    PrecisePytree,
    Scalar,
    Shape,
    Within,
    normals,
    precise,
    settled,
    split_vector,
)
from bnn_equiv.numerics.linalg import add_to_diagonal, unit_vectors
from bnn_equiv.numerics.quadrature import hermite_rule


class Weights(NamedTuple):
    """All unknowns. Inside the samplers they are coordinates, and so standard normal a priori.
    There the biases are each layer's last column and b is the last entry of v."""

    layers: tuple[Array, ...]
    """The hidden layers (width, fan-in), then the last layer (width,)."""
    v: Array
    """The GLM's weights (d,)."""
    xi: Array
    """The GLM's own noise on each training sample (n,)."""
    biases: tuple[Array, ...] = ()
    """If the network has any, those of each hidden layer (width,), then the output's ()."""
    b: Array | None = None
    """The standard normal factor of the GLM's intercept (), if it learns one."""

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


def own_fingerprints(
    activation: Activation, channel: Channel, law: WeightLaw | None
) -> dict[str, list[float]]:
    """Values of the user's own functions."""
    own = {"activation": activation, "readout": channel, "weights": law}
    return {k: list(x) for k, each in own.items() if (x := getattr(each, "fingerprint", ()))}


class Network(PrecisePytree):
    """s = aᵀφ(Wx/√d)/√p, with any number of hidden layers."""

    layers: tuple[Layer, ...]
    """The hidden layers, whose priors are of one kind, and then the last."""
    second_layer: str = field(metadata=STATIC)
    """The last layer is gaussian and learnt, or else fixed: ones, signs or known."""
    activation: Activation = field(metadata=STATIC)
    gain: Scalar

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

    @property
    def biased(self) -> bool:
        return any(isinstance(layer, BiasedLayer) for layer in self.layers)

    def wide_kernel(self, mean_square: float, intercept: bool = True) -> WideKernel:
        """That of the last hidden layer. Its quadratures need untraced scales."""
        biases = tuple(float(self.gain * x.bias_sd) ** 2 for x in self.layers[:-1])
        gains = tuple(map(float, self.gains))
        return wide_kernel(self.activation, gains, float(mean_square), biases, intercept)

    def activated(self, H: Array) -> Array:
        """φ(H). With atoms among the weights, H can lie exactly on a jump of φ."""
        tied = isinstance(self.layers[0].prior, Mixture) and not self.activation.has_gradient
        return self.activation.function(settled(H, self.gain) if tied else H)

    def features(self, hidden: tuple[Array, ...], X: Array) -> Array:
        """Φ = φ(XWᵀ)/√p, of shape (rows, p). It includes the scale of the last layer, and a
        further, constant column for an output's bias."""
        tall = len(X) > 8192  # From here on, XLA's products on a CPU are faster with rows first.
        for layer, coordinates, gain in zip(self.layers[:-1], hidden, self.gains, strict=True):
            # With the units first, chains that share X join into one product with no transposing.
            W, biases = layer.split(coordinates)
            if jnp.ndim(gain):  # Each input has a scale of its own.
                W, gain = W * gain[None], 1
            inputs = jnp.einsum("nd,pd->np", X, W) if tall else jnp.einsum("pd,nd->pn", W, X)
            inputs *= gain
            if biases is not None:
                inputs += self.gain * jnp.expand_dims(biases, 0 if tall else 1)
            values = self.activated(inputs)
            X = (values if tall else values.T) / math.sqrt(len(W))
        if isinstance(last := self.layers[-1], BiasedLayer):
            return jnp.column_stack([last.scale * X, jnp.full(len(X), last.bias_sd, X.dtype)])
        return self.last_sd * X

    def offset_direction(self, hidden: tuple[Array, ...]) -> Array:
        """A unit vector along which the last layer makes the network's offset. It is about the mean
        of Φ over the inputs, and does not depend on the first layer's weights, only its biases."""
        z, chances = (jnp.asarray(each, hidden[0].dtype) for each in hermite_rule(8))
        means, variance = jnp.zeros(self.layers[0].fan_in, z.dtype), jnp.ones((), z.dtype)
        for layer, coordinates, gain in zip(self.layers[:-1], hidden, self.gains, strict=True):
            W, biases = layer.split(coordinates)
            centres = gain * W @ means + (0 if biases is None else self.gain * biases)
            values = self.activation.function(centres[:, None] + gain * variance**0.5 * z[None])
            means, variance = values @ chances, jnp.mean(values**2 @ chances)
            means, variance = means / math.sqrt(len(W)), abs(variance - jnp.mean(means**2))
        if isinstance(last := self.layers[-1], BiasedLayer):
            means = jnp.append(last.scale * means, last.bias_sd)
        return unit_vectors(means)

    def response(self, weights: Weights, X: Array) -> Array:
        """Adding e to the linear part of a `simple` model moves s by this times e·x/√d."""
        slopes = self.activation.slope(self.gain * jnp.einsum("pd,nd->pn", weights.W, X))
        return self.gain * weights.a**2 @ slopes / jnp.sqrt(len(slopes) * weights.a @ weights.a)


class GLM(PrecisePytree):
    """s = μ₀ b + ρ v·x/√d + √ε ξ, for inputs with the mean square m₀ = E|x|²/d."""

    rho: Scalar
    epsilon: Scalar
    mean_square: Scalar
    intercept: Scalar | None = None
    """μ₀, the standard deviation of the offset that it learns, if there is one."""
    offset: Scalar = 0.0
    """A known offset is added too, if the network's last layer is fixed."""

    @classmethod
    def equivalent_to(cls, network: Network, mean_square: float, intercept: bool = True) -> Self:
        """The one that stands in for a wide network. Without an `intercept` it counts the network's
        offset as noise, and is equivalent only if there is none."""
        rho, epsilon, mean, scatter = network.wide_kernel(mean_square, intercept)
        last, bias, offset = float(network.last_sd), float(network.layers[-1].bias_sd), 0.0
        if not intercept:
            return cls(last * rho, last**2 * epsilon + bias**2, mean_square)
        if mean and network.second_layer != "gaussian":
            a = network.fixed_layer
            offset, mean = float(last * mean * a.sum() / math.sqrt(len(a))), 0.0
        learnt = math.sqrt(last**2 * (mean**2 + scatter) + bias**2) or None
        return cls(last * rho, last**2 * epsilon, mean_square, learnt, offset)

    @property
    def intercept_variance(self) -> Scalar:
        return 0.0 if self.intercept is None else self.intercept**2

    @property
    def signal(self) -> Scalar:
        """The variance of s under the prior, which is Eφ² if the last layer is learnt."""
        return self.rho**2 * self.mean_square + self.epsilon + self.intercept_variance

    def design(self, X: Array) -> Array:
        """The rows that multiply the coordinates v: ρX, and a column of μ₀ for an intercept."""
        if self.intercept is None:
            return self.rho * X
        return jnp.column_stack([self.rho * X, jnp.full(len(X), self.intercept, X.dtype)])

    def parts(self, weights: Weights, X: Array) -> Array:
        """The affine part of s and its noise, stacked to shape (2, rows)."""
        affine = self.rho * (X @ weights.v[: X.shape[1]]) + self.offset
        if self.intercept is not None:
            affine += self.intercept * weights.v[-1]
        return jnp.stack([affine, jnp.sqrt(self.epsilon) * weights.xi])

    def kernel(self, X: Array) -> Array:
        """The covariance of s, μ₀² + ρ²XXᵀ + εI."""
        return add_to_diagonal(self.rho**2 * (X @ X.T) + self.intercept_variance, self.epsilon)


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
    temperature = Within[Scalar]("likelihood")
    labels = Within[Callable[..., Array]]("likelihood")
    moments = Within[Callable[[Array], tuple[Array, Array]]]("likelihood")

    @classmethod
    def from_config(
        cls,
        config: ModelOptions,
        get_activation: Callable[..., Activation] = get_activation,
        get_channel: Callable[..., Channel] = get_channel,
        mean_square: float = 1.0,
        prior: Prior | None = None,
    ) -> Self:
        """The network with its equivalent GLM. A `prior` takes the place of the config's law."""
        layers = layers_of(config, prior or prior_with(get_weight_law(config.weights)))
        network = Network(
            layers, config.second_layer, get_activation(config.activation), config.gain
        )
        glm = GLM.equivalent_to(network, mean_square, config.intercept)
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
        return self.network.layers[0].fan_in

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
    def mixture(self) -> bool:
        """Whether the hidden weights are binary, sparse or of the user's law."""
        return isinstance(self.prior, Mixture)

    @property
    def simple(self) -> bool:
        """Whether it has one hidden layer, the standard prior, no biases and no side information,
        as control variates and most formulas need."""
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
        return all(x.has_gradient for x in (self.prior, self.activation, self.channel))

    @property
    def ambiguous_labels(self) -> bool:
        """Whether one label can point to separate ranges of s."""
        return self.channel.many_modes or self.flips

    @property
    def many_modes(self) -> bool:
        """Those labels make them. So does a mixture for the weights, unless the network is so wide
        that other units can make up for a change in one."""
        return self.ambiguous_labels or (self.mixture and min(self.widths) < 8)

    @property
    def classifies(self) -> bool:
        return gives_signs(self.channel)

    @property
    def fingerprints(self) -> dict[str, list[float]]:
        return own_fingerprints(self.activation, self.channel, self.prior.law)

    def learnt_shapes(self, n: int) -> tuple[Shape, ...]:
        last = [self.last_shape] if self.learns_last_layer else []
        return (*self.hidden_shapes, *last, self.glm_shape, (n,))

    @property
    def last_shape(self) -> Shape:
        return self.network.layers[-1].shape

    @property
    def glm_shape(self) -> Shape:
        """Of the coordinates v."""
        return (self.d + (self.glm.intercept is not None),)

    def unknowns(self, n: int) -> int:
        return sum(map(math.prod, self.learnt_shapes(n)))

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
        own, (layers, v, xi, *_) = self.network.layers, coordinates
        pairs = [x.split(U) for x, U in zip(own, layers, strict=True)]
        layers = tuple(x.scaled(W) for x, (W, _) in zip(own, pairs, strict=True))
        biases = tuple(0 * W[..., 0] if b is None else b for W, b in pairs) * self.network.biased
        if self.glm.intercept is None:
            return Weights(layers, v, xi, biases)
        return Weights(layers, v[..., :-1], xi, biases, v[..., -1])

    def coordinates(self, actual: Weights) -> Weights:
        """The inverse of `actual`. Biases or a b that are not given count as 0."""
        own, v = self.network.layers, actual.v
        each = zip(own, actual.layers, actual.biases or (None,) * len(own), strict=True)
        if self.glm.intercept is not None:
            b = 0 * v[..., 0] if actual.b is None else jnp.asarray(actual.b)
            v = jnp.concatenate([v, b[..., None]], axis=-1)
        return Weights(tuple(x.join(W / x.scale, biases) for x, W, biases in each), v, actual.xi)

    def starting_at(self, given: Given | Weights, drawn: Weights) -> Weights:
        """Put actual layers and biases into drawn coordinates. A fixed last layer stays."""
        actual = self.actual(drawn)._replace(layers=given.layers, biases=given.biases)
        *hidden, a = self.coordinates(actual).layers
        return drawn._replace(layers=(*hidden, a if self.learns_last_layer else drawn.a))

    @property
    def for_actual_weights(self) -> Self:
        """In this model, coordinates are `actual` weights, with any biases as last columns."""
        return self.with_layers(
            BiasedLayer(x.shape, Gaussian(), 1.0, 1.0)
            if isinstance(x, BiasedLayer)
            else Layer(x.shape, Gaussian())
            for x in self.network.layers
        )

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
        """The network's pre-output, μ₀ b + ρ v·x/√d and √ε ξ, stacked to shape (3, rows)."""
        network = self.features(weights.layers[:-1], X) @ weights.a
        return jnp.concatenate([network[None], self.glm.parts(weights, X)])

    def mix(self, parts: Array) -> Array:
        """s_t from its three parts."""
        return jnp.sqrt(1 - self.t) * parts[0] + jnp.sqrt(self.t) * (parts[1] + parts[2])

    def preoutput(self, weights: Weights, X: Array) -> Array:
        return self.mix(self.parts(weights, X))

    def log_likelihood(self, y: Array, s: Array) -> Array:
        """ln P_out(y | s), over any temperature, for each sample that the student is shown."""
        return self.shown(self.likelihood.log_density(y, s)) * (1 / self.temperature)

    @property
    def tempered_noise(self) -> Scalar:
        """TΔ. With additive noise, P_out to the power 1/T is c N(y; f(s), TΔ)."""
        return self.temperature * self.noise

    def log_tempered_factor(self, n: int) -> Scalar:
        """That ln c, summed over the samples."""
        T = self.temperature
        return self.count(n) * (jnp.log(T) + (1 - 1 / T) * jnp.log(2 * jnp.pi * self.noise)) / 2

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
