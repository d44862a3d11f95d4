"""What every form of the posterior offers, to the commands' kernels and to a user's sampler, and
the joint form, which suits any model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.model.inputs import input_rows
from bnn_equiv.model.network import Data, Model, Weights
from bnn_equiv.numerics.arrays import PrecisePytree, shortcut, split_vector


class Posterior(PrecisePytree, ABC):
    """The density N(q; 0, I) × exp ℓ(q) of one flat vector q, the position. It is a pytree."""

    model: Model
    data: Data
    equal_by_value = False

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of q. A standard normal vector of this length is a draw from the prior."""

    @abstractmethod
    def log_likelihood(self, q: Array) -> Array:
        """ℓ(q) = ln P(y | q, X)."""

    @abstractmethod
    def evaluate(self, q: Array) -> tuple[Array, Array]:
        """ℓ and its gradient, by the fastest route."""

    def pack(self, coordinates: Weights) -> Array:
        """The position of the weights with these coordinates."""
        return self.model.pack(coordinates)[: self.size]

    def unpack(self, q: Array, key: Array | None = None) -> Weights:
        """The coordinates of all weights at a position."""
        return self.model.unpack(q, len(self.data.y))

    def parts(self, coordinates: Weights) -> Array:
        """Those of s at the training inputs, as `Model.parts` gives them."""
        return self.model.parts(coordinates, self.data.X)

    def position(self, weights: Weights) -> Array:
        """Return the position q that stands for these weights.

        Parameters
        ----------
        weights : Weights
            Of the student's shapes, such as those of a matched teacher.

        Examples
        --------
        >>> q = posterior.position(teacher)
        """
        model = self.model
        layers = [(*layer.shape[:-1], layer.fan_in) for layer in model.network.layers]
        biases = [shape[:-1] for shape in layers] * model.network.biased
        expected = [*layers, (model.d,), self.data.y.shape, *biases]
        if (found := [jnp.shape(part) for part in jax.tree.leaves(weights[:4])]) != expected:
            raise ConfigError(f"the student's have the shapes {expected}, not {found}", "weights")
        return self.pack(model.coordinates(weights))

    def logdensity(self, q: Array) -> Array:
        """Return ℓ(q) − q·q/2, the log of the posterior's density up to a constant.

        Parameters
        ----------
        q : array of shape (size,)

        Examples
        --------
        >>> value, gradient = jax.value_and_grad(posterior.logdensity)(q)
        """
        q = self.checked(q)
        return self.log_likelihood(q) - q @ q / 2

    def weights(self, q: Array, key: Array | None = None) -> Weights:
        """Return the weights at a position: `W`, `a`, `layers`, any `biases`, and the GLM's `v`,
        `xi` and `b`.

        Parameters
        ----------
        q : array of shape (size,)
        key : PRNG key
            Draws the weights that the collapsed form integrates out. The joint form needs none.

        Examples
        --------
        >>> W = posterior.weights(q, key).W
        """
        return self.model.actual(self.unpack(self.checked(q), key))

    def predict(self, q: Array, x: ArrayLike | None = None) -> Array:
        """Return E[y | q] at new inputs. Its mean over the posterior is the Bayes predictor.

        The collapsed form fits the last layer to the training labels. So at the teacher's position
        this is not the teacher's output, which `Problem.teacher_prediction` gives.

        Parameters
        ----------
        q : array of shape (size,)
        x : array of shape (rows, d)
            Raw inputs, which this divides by √d. Leave it out for the dataset's `X_test`, which is
            divided already.

        Examples
        --------
        >>> predictions = posterior.predict(q, jnp.ones((5, posterior.model.d)))
        """
        d = self.model.d
        X = self.data.X_test if x is None else input_rows(x, d) / math.sqrt(d)
        return self.mean_labels(self.checked(q), X)

    def mean_labels(self, q: Array, X: Array) -> Array:
        """E[y | q] at the rows x/√d, each of which has its own unknown ξ."""
        model, weights = self.model, self.unpack(q)
        s = model.preoutput(weights._replace(xi=jnp.zeros(len(X))), X)
        return model.likelihood.blurred_mean(s, model.t * model.epsilon)

    def checked(self, q: ArrayLike) -> Array:
        """A user's position, in JAX's present precision."""
        q = jnp.asarray(q, float)
        if q.shape != (self.size,):
            raise ConfigError(f"expected shape ({self.size},), got {q.shape}", "q")
        return q

    def hidden(self, q: Array) -> tuple[Array, ...]:
        """The hidden layers, with which every position begins."""
        return split_vector(q, self.model.hidden_shapes)

    def features(self, q: Array, X: Array) -> Array:
        """F = √(1−t) Φ."""
        return jnp.sqrt(1 - self.model.t) * self.model.features(self.hidden(q), X)

    def shifted(self, weights: Weights, F: Array, r: Array) -> Weights:
        """b + Bᵀr, where given the hidden layers s = Bb is linear in the learnt b = (a, v, ξ)."""
        model, ((*hidden, a), v, xi, *_) = self.model, weights
        return Weights(
            (*hidden, a + r @ F if model.learns_last_layer else a),
            v + jnp.sqrt(model.t) * (r @ model.glm.design(self.data.X)),
            xi + jnp.sqrt(model.t * model.epsilon) * r,
        )


class Joint(Posterior):
    """Its position is every learnt weight."""

    @property
    def size(self) -> int:
        return self.model.unknowns(len(self.data.y))

    def log_likelihood(self, q: Array) -> Array:
        model, (X, y, _) = self.model, self.data
        return model.log_likelihood(y, model.preoutput(self.unpack(q), X)).sum()

    def evaluate(self, q: Array) -> tuple[Array, Array]:
        model, (X, y, _) = self.model, self.data

        def through(preoutput: Callable[[Weights], Array]) -> tuple[Array, Array]:
            """Packing the layers' gradients is quicker than differentiating the unpacking."""
            value, gradient = jax.value_and_grad(
                lambda weights: model.log_likelihood(y, preoutput(weights)).sum()
            )(self.unpack(q))
            return value, model.pack(gradient)

        glm = partial(through, lambda weights: model.glm.parts(weights, X).sum(axis=0))
        return shortcut(model.t == 1, glm, partial(through, partial(model.preoutput, X=X)))

    def mirrored(self, q: Array) -> Array:
        """The weights that give −s. With a fixed last layer, that needs an odd activation
        and a symmetric prior."""
        (*first, W, a), v, xi, *_ = self.unpack(q)
        last = (W, -a) if self.model.learns_last_layer else (-W, a)
        return self.pack(Weights((*first, *last), -v, -xi))

    def evaluate_blurred(self, power: Array, blur: Array, q: Array) -> tuple[Array, Array]:
        """power × ℓ, and the gradient that it has once exp(power × ℓ) is blurred in each s.

        `blur` is relative to the spread of s. The likelihood is read on a fixed grid in s, and
        only the grid's Gaussian weights are differentiated. Its nodes are 1.5 blurs apart, and none
        lies at 0, where a sign jumps.
        """
        model, (X, y, _) = self.model, self.data
        s, pull_back = jax.vjp(lambda q: model.preoutput(self.unpack(q), X), q)
        width = blur * jnp.sqrt(model.signal)
        spacing, nearest = 1.5 * width, jnp.arange(-2.5, 3, dtype=s.dtype)
        nodes = spacing * (jnp.round(s / spacing)[None] + nearest[:, None])
        z = (nodes - s[None]) / width
        fits = power * model.log_likelihood(jnp.broadcast_to(y, nodes.shape), nodes)
        force = jnp.sum(jax.nn.softmax(fits - z**2 / 2, axis=0) * z, axis=0) / width
        return power * model.log_likelihood(y, s).sum(), pull_back(model.shown(force))[0]
