"""The kernels of an infinitely wide network, at any depth.

Each layer maps a covariance K to E φ(u)φ(v), and the tangent kernel Θ to that plus Θ E φ′(u)φ′(v)
(Neal 1996; Lee et al. 2018; Jacot, Gabriel and Hongler 2018).
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.model.network import Model
from bnn_equiv.numerics.quadrature import rule_on_panels

TERMS = 64
"""Of Mehler's series, where there is no closed form. Each input's own entry is exact."""


class Kernels(NamedTuple):
    """Between all inputs and the n training inputs, which come first."""

    nngp: Array
    ntk: Array


def wide_kernels(model: Model, inputs: Array, n: int) -> Kernels:
    gain, activation = model.gain, model.activation
    own, K = jnp.sum(inputs**2, axis=1), inputs @ inputs[:n].T
    tangent = K

    def slope(x: Array) -> Array:
        return jax.jvp(activation.function, (x,), (jnp.ones_like(x),))[1]

    for _ in model.widths:
        before = gain**2 * own, gain**2 * K
        own, K = _moments(activation.function, activation.kernel, *before)
        tangent = gain**2 * tangent * _moments(slope, activation.slope_kernel, *before)[1]
        through_hidden, tangent = tangent, tangent + K
    return Kernels(K, tangent if model.learns_last_layer else through_hidden)


def _moments(
    g: Callable[[Array], Array], closed: Callable[..., Array] | None, own: Array, K: Array
) -> tuple[Array, Array]:
    """E g(u)² for each input and E g(u)g(v) for each pair, from the variances and covariances."""
    n = K.shape[1]
    if closed:
        squares, pairs = closed(own, own, own), closed(own[:, None], own[None, :n], K)
    else:
        z, weights, polynomials = (jnp.asarray(each, K.dtype) for each in _rule())
        values = g(jnp.sqrt(own)[:, None] * z)
        lengths = jnp.sqrt(jnp.outer(own, own[:n]))
        cosines = jnp.clip(K / jnp.where(lengths > 0, lengths, 1), -1, 1)

        def horner(total: Array, c: Array) -> tuple[Array, None]:
            return total * cosines + jnp.outer(c, c[:n]), None

        squares = values**2 @ weights
        pairs = jax.lax.scan(horner, jnp.zeros_like(K), polynomials @ values.T, reverse=True)[0]
    return squares, jnp.where(jnp.eye(len(K), n, dtype=bool), squares[:, None], pairs)


@cache
def _rule() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes, weights, and the weights times each normalised Hermite polynomial."""
    z, weights = rule_on_panels(np.linspace(-10, 10, 81), 8)
    norms = np.sqrt(np.cumprod(np.maximum(np.arange(float(TERMS)), 1)))
    return z, weights, (np.polynomial.hermite_e.hermevander(z, TERMS - 1) / norms).T * weights
