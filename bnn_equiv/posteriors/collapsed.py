"""The posterior over the hidden layers alone, for the identity readout.

Given the hidden layers the labels are Gaussian, so a, v and ξ integrate out. With F = √(1−t) Φ
and A = t K_GLM + ΔI, they are N(0, FFᵀ + A). If the last layer a is fixed they are N(Fa, A), once
the GLM's known offset is taken off. At a temperature T, Δ stands for TΔ.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.model.network import Data, Model, Weights
from bnn_equiv.numerics.arrays import Shape, normals, precise, shortcut, traced
from bnn_equiv.numerics.linalg import add_to_diagonal, symmetric_product, whitener
from bnn_equiv.posteriors.posterior import Posterior


def _design(model: Model, X: Array) -> Array:
    """G, for which the GLM adds G v to s at the samples that are shown."""
    return jnp.sqrt(model.t) * model.shown(model.glm.design(X).T).T


def _without_glm(model: Model, X: Array) -> "LowRankPrecision":
    """A⁻¹ = I/Δ, which holds at t = 0."""
    return LowRankPrecision(X[:, :0], model.tempered_noise, len(X) * jnp.log(model.tempered_noise))


class DensePrecision(NamedTuple):
    """A⁻¹ as a matrix."""

    matrix: Array
    log_det: Array
    """ln det A."""

    def solve(self, b: Array) -> Array:
        return self.matrix @ b


class LowRankPrecision(NamedTuple):
    """A⁻¹ = (I − BBᵀ)/σ² by Woodbury's identity. B has the shape (n, d), or no columns at t = 0."""

    B: Array
    variance: Array
    log_det: Array

    def solve(self, b: Array) -> Array:
        return (b - self.B @ (self.B.T @ b)) / self.variance


class Conditional(NamedTuple):
    """The Gaussian law of the labels given the hidden layers, with covariance C."""

    F: Array
    solve: Callable[[Array], Array]
    """b ↦ C⁻¹b."""
    residual: Array
    """r = C⁻¹(y − E y), the conditional mean of (y − s)/Δ."""
    last_layer: Array
    """ā, the conditional mean of a."""
    log_likelihood: Array
    gradient: Array
    """∂ℓ/∂F."""


class Collapsed(Posterior):
    """Its position is the hidden layers."""

    glm: DensePrecision | LowRankPrecision | Array
    """A itself if the n×n system is the one to factor, otherwise A⁻¹."""

    @classmethod
    def build(cls, model: Model, data: Data) -> "Collapsed":
        """A = GGᵀ + σ²I is kept in whichever form is cheapest to use."""
        data = data._replace(X=model.shown(data.X.T).T, y=model.shown(data.y))
        (n, d), G = data.X.shape, _design(model, data.X)
        variance = model.t * model.epsilon + model.tempered_noise
        if model.learns_last_layer and n <= model.p:
            return cls(model, data, add_to_diagonal(G @ G.T, variance))
        if not traced(model.t) and float(model.t) == 0:
            return cls(model, data, _without_glm(model, data.X))
        if n <= 2 * d:
            factor = whitener(add_to_diagonal(G @ G.T, variance))
            return cls(model, data, DensePrecision(factor.inverse, factor.log_det))
        factor = whitener(add_to_diagonal(G.T @ G / variance, 1))
        B, log_det = (
            G @ factor.matrix.T / jnp.sqrt(variance),
            factor.log_det + n * jnp.log(variance),
        )
        return cls(model, data, LowRankPrecision(B, variance, log_det))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.model.hidden_shapes))

    def unpack(self, q: Array, key: Array | None = None) -> Weights:
        if key is None:
            raise ConfigError("the collapsed form needs one, to draw the last layer", "key")
        return self.complete(q, self.given(q), normals(key, *self.completion_shapes))

    def log_likelihood(self, q: Array) -> Array:
        return _log_likelihood(self, self.features(q, self.data.X))

    def evaluate(self, q: Array) -> tuple[Array, Array]:
        F, pull_back = jax.vjp(lambda q: self.features(q, self.data.X), q)

        def slope(posterior: "Collapsed") -> tuple[Array, Array]:
            given = posterior.condition(F)
            return given.log_likelihood, given.gradient

        if isinstance(self.glm, Array):
            value, gradient = slope(self)
        else:
            network = replace(self, glm=_without_glm(self.model, self.data.X))
            value, gradient = shortcut(
                self.model.t == 0, partial(slope, network), partial(slope, self)
            )
        return value, pull_back(gradient)[0]

    def given(self, q: Array) -> Conditional:
        return self.condition(self.features(q, self.data.X))

    def condition(self, F: Array) -> Conditional:
        """ℓ = ln N(y; E y, C), and ∂ℓ/∂F = r āᵀ − C⁻¹F, whose second term comes from ln det C."""
        model, glm = self.model, self.glm
        y, F = model.shown(self.data.y - jnp.sqrt(model.t) * model.glm.offset), model.shown(F.T).T
        solve: Callable[[Array], Array]
        if isinstance(glm, Array):
            factor = whitener(F @ F.T + glm)
            solve, log_det = factor.solve, factor.log_det
            r, pull = solve(y), factor.inverse @ F
            a = F.T @ r
            quadratic = y @ r
        elif model.learns_last_layer:
            # C⁻¹F = A⁻¹F M⁻¹ with the p×p matrix M = I + FᵀA⁻¹F.
            solved = glm.solve(F)
            factor = whitener(add_to_diagonal(symmetric_product(F, solved), 1))
            pull, log_det = solved @ factor.inverse, glm.log_det + factor.log_det
            a = factor.solve(y @ solved)
            left = y - F @ a
            r = glm.solve(left)
            # Equal to yᵀr, but stationary in ā, so that rounding in ā enters only squared.
            quadratic = left @ r + a @ a

            def solve(b: Array) -> Array:
                return glm.solve(b - F @ factor.solve(b @ solved))
        else:
            solve, log_det, pull = glm.solve, glm.log_det, jnp.zeros_like(F)
            a = jnp.asarray(model.fixed_layer, F.dtype)
            r = solve(y - F @ a)
            quadratic = (y - F @ a) @ r
        log_likelihood = -(quadratic + log_det + len(y) * math.log(2 * math.pi)) / 2
        log_likelihood += model.log_tempered_factor(len(y))
        return Conditional(F, solve, r, a, log_likelihood, jnp.outer(r, a) - pull)

    def mean_labels(self, q: Array, X: Array, given: Conditional | None = None) -> Array:
        """E[y | hidden layers, data], from `self.given(q)` if that is at hand."""
        model, given = self.model, given or self.given(q)
        affine = model.glm.design(X) @ (given.residual @ _design(model, self.data.X))
        glm = jnp.sqrt(model.t) * (affine + model.glm.offset)
        return self.features(q, X) @ given.last_layer + glm

    @property
    def completion_shapes(self) -> tuple[Shape, ...]:
        """Of a, v, and each sample's ξ and label noise."""
        return self.model.last_shape, self.model.glm_shape, (len(self.data.y), 2)

    def complete(self, q: Array, given: Conditional, prior: Sequence[Array]) -> Weights:
        """Turn standard normals of `completion_shapes` into a draw of a, v and ξ given the
        hidden layers, by Matheron's rule."""
        model, (X, y, _), (a, v, own) = self.model, self.data, prior
        a = a if model.learns_last_layer else given.last_layer
        weights = Weights((*self.hidden(q), a), v, own[:, 0])
        s = given.F @ a + jnp.sqrt(model.t) * model.glm.parts(weights, X).sum(axis=0)
        r = given.solve(y - s - jnp.sqrt(model.tempered_noise) * own[:, 1])
        return self.shifted(weights, given.F, model.shown(r))


@jax.custom_jvp
def _log_likelihood(posterior: Collapsed, F: Array) -> Array:
    return posterior.condition(F).log_likelihood


@partial(_log_likelihood.defjvp, symbolic_zeros=True)
@precise
def _log_likelihood_change(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Where only the weights move, ∂ℓ/∂F is at hand and cheaper than automatic differentiation."""
    moves = jax.tree.map(
        lambda x: jnp.zeros(x.shape, x.dtype) if isinstance(x, SymbolicZero) else x, tangents
    )
    if all(isinstance(x, SymbolicZero) for x in jax.tree.leaves(tangents[0])):
        given = Collapsed.condition(*primals)
        return given.log_likelihood, jnp.vdot(given.gradient, moves[1])
    return jax.jvp(_log_likelihood.fun, primals, moves)
