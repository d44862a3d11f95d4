"""What every form of the posterior offers, to the commands' kernels and to a user's sampler."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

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
@dataclass(frozen=True, eq=False)
class Posterior(ABC):
    """The density N(q; 0, I) × exp ℓ(q) of one flat vector q, the position. It is a pytree."""

    model: Model
    data: Data

    def __init_subclass__(cls) -> None:
        precise_methods(cls)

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
        return self.model.pack(weights)[: self.size]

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
        return self.model.unpack(self.checked(q), len(self.data.y))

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
        model, weights = self.model, self.weights(q)
        s = model.preoutput(weights._replace(xi=jnp.zeros(len(X))), X)
        return model.blurred_mean(s, model.t * model.epsilon)

    def checked(self, q: ArrayLike) -> Array:
        """A user's position, in JAX's present precision."""
        q = jnp.asarray(q, float)
        if q.shape != (self.size,):
            raise ConfigError(f"expected shape ({self.size},), got {q.shape}", "q")
        return q

    def hidden(self, q: Array) -> tuple[Array, ...]:
        """The hidden layers, with which every position begins."""
        return split_vector(q, self.model.hidden_shapes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Informed(Posterior):
    """A posterior with side information. The `inner` one takes and gives (W − centre)/sd for each
    hidden layer, and this one W itself."""

    inner: Posterior

    @property
    def size(self) -> int:
        return self.inner.size

    def log_likelihood(self, q: Array) -> Array:
        return self.inner.log_likelihood(q)

    def evaluate(self, q: Array) -> tuple[Array, Array]:
        return self.inner.evaluate(q)

    def mean_labels(self, q: Array, X: Array) -> Array:
        return self.inner.mean_labels(q, X)

    def position(self, weights: Weights) -> Array:
        q, sd = self.inner.position(weights), jnp.asarray(self.model.posterior_sd)
        centre = jnp.concatenate([mean.ravel() for mean in self.model.centres or ()])
        # Where the hidden layers are known exactly, their part of q does not matter.
        return q.at[: len(centre)].set((q[: len(centre)] - centre) / jnp.where(sd > 0, sd, 1))

    def weights(self, q: Array, key: Array | None = None) -> Weights:
        weights = self.inner.weights(q, key)
        return weights._replace(layers=(*self.model.actual(weights.layers[:-1]), weights.a))
