"""The posterior over all weights, for any model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.model.network import Weights
from bnn_equiv.numerics.shortcuts import shortcut
from bnn_equiv.posteriors.posterior import Posterior

GRID = (-2.5, -1.5, -0.5, 0.5, 1.5, 2.5)
"""The nodes nearest to s. None lies at 0, where a sign jumps."""
GRID_SPACING = 1.5
"""In units of the blur."""


class Blocks(NamedTuple):
    """A position, cut up for Metropolis within Gibbs."""

    groups: tuple[Array, ...]
    """Each has one row a block."""
    own: Array
    """One entry for each sample μ, which enters s_μ alone."""


class Sum(NamedTuple):
    """ℓ = Σ_μ ℓ_μ(s_μ), where s is a sum of one term for each block."""

    terms: Callable[[tuple[Array, ...]], Array]
    """From the groups to each block's term of s, of shape (blocks, n)."""
    own_scale: Array
    pointwise: Callable[[Array], Array]
    """s ↦ (ℓ_μ(s_μ))."""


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
        (*first, W, a), v, xi = self.unpack(q)
        last = (W, -a) if self.model.learns_last_layer else (-W, a)
        return self.pack(Weights((*first, *last), -v, -xi))

    def evaluate_blurred(self, power: Array, blur: Array, q: Array) -> tuple[Array, Array]:
        """power × ℓ, and the gradient that it has once exp(power × ℓ) is blurred in each s.

        `blur` is relative to the spread of s. The likelihood is read on a fixed grid in s, and
        only the grid's Gaussian weights are differentiated.
        """
        model, (X, y, _) = self.model, self.data
        s, pull_back = jax.vjp(lambda q: model.preoutput(self.unpack(q), X), q)
        width = blur * jnp.sqrt(model.signal)
        spacing = GRID_SPACING * width
        nodes = spacing * (jnp.round(s / spacing)[None] + jnp.asarray(GRID, s.dtype)[:, None])
        z = (nodes - s[None]) / width
        fits = power * model.log_likelihood(jnp.broadcast_to(y, nodes.shape), nodes)
        force = jnp.sum(jax.nn.softmax(fits - z**2 / 2, axis=0) * z, axis=0) / width
        return power * model.log_likelihood(y, s).sum(), pull_back(force)[0]

    def cut(self, q: Array) -> Blocks:
        """With one hidden layer: a block is a unit with its weight in a, or an entry of v."""
        (W, a), v, xi = self.unpack(q)
        units = jnp.column_stack([W, a]) if self.model.learns_last_layer else W
        return Blocks((units, v[:, None]), xi)

    def join(self, blocks: Blocks) -> Array:
        units, v = blocks.groups
        return self.pack(Weights(self._layers(units), v[:, 0], blocks.own))

    def as_sum(self) -> Sum:
        model, (X, y, _) = self.model, self.data

        def terms(groups: tuple[Array, ...]) -> Array:
            (W, a), v = self._layers(groups[0]), groups[1]
            units = jnp.sqrt(1 - model.t) * a[:, None] * model.features((W,), X).T
            return jnp.concatenate([units, jnp.sqrt(model.t) * model.rho * v * X.T])

        return Sum(terms, jnp.sqrt(model.t * model.epsilon), partial(model.log_likelihood, y))

    def _layers(self, units: Array) -> tuple[Array, Array]:
        model = self.model
        a = units[:, -1] if model.learns_last_layer else jnp.asarray(model.fixed_layer, units.dtype)
        return units[:, : model.d], a
