"""What every form of the posterior offers, to the commands' kernels and to a user's sampler."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.model.inputs import input_rows
from bnn_equiv.model.network import Data, Model, Weights
from bnn_equiv.numerics.arrays import split_vector
from bnn_equiv.numerics.precision import precise_methods


@precise_methods
@dataclass_transform(frozen_default=True, eq_default=False)
@dataclass(frozen=True, eq=False)
class Posterior(ABC):
    """The density N(q; 0, I) × exp ℓ(q) of one flat vector q, the position. It is a pytree."""

    model: Model
    data: Data

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(precise_methods(cls)))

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
        self.model.check_shapes(weights, len(self.data.y))
        return self.pack(self.model.coordinates(weights))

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
        """Return the weights at a position: `W`, `a`, `layers`, and the GLM's `v` and `xi`.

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
