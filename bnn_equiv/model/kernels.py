"""The covariance of a network's pre-outputs: with one hidden layer, or at infinite width.

Where E φ(u)φ(v) has no closed form it is Mehler's series Σ c_k(|x|) c_k(|x′|) cosᵏ(x, x′), with
c_k(r) = E[φ(rZ) He_k(Z)]/√k!. An input's entry with itself is computed without the series.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammainccinv, gammaincinv, gammaln, softmax

from bnn_equiv.model.activations import Activation
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.arrays import once
from bnn_equiv.numerics.host import evaluate
from bnn_equiv.numerics.quadrature import Rule, fine_rule, hermite_rule, rule_on_panels

TERMS, BLOCK, DEGREE = 256, 8, 64
"""A table has TERMS of Mehler's series, summed in blocks, each with DEGREE Chebyshev terms."""


class KernelTable(NamedTuple):
    """Functions of an input's length r, tabulated on the host as Chebyshev series in √r."""

    span: Array
    square: Array
    """Eφ(rZ)², of shape (DEGREE,)."""
    hermite: Array
    """c_k(r), of shape (TERMS / BLOCK, BLOCK, DEGREE)."""
    blocks: Array
    """This many blocks of terms are summed."""


class Moments(NamedTuple):
    """The mean and variance of s at each input, and its covariance with the training inputs."""

    mean: Array
    variance: Array
    covariance: Array


def glm_moments(model: Model, inputs: Array, n: int) -> Moments:
    """Return the GLM's moments at `inputs` (rows, d), whose first n rows are the training ones."""
    G, own = model.glm.design(inputs), model.epsilon * jnp.eye(len(inputs), n, dtype=inputs.dtype)
    variance = jnp.sum(G**2, axis=1) + model.epsilon
    return Moments(jnp.full_like(variance, model.glm.offset), variance, G @ G[:n].T + own)


def path_moments(model: Model, network: Moments, inputs: Array) -> Moments:
    """Return those of s_t, from the network's."""
    t, glm = model.t, glm_moments(model, inputs, network.covariance.shape[1])
    return Moments(
        jnp.sqrt(1 - t) * network.mean + jnp.sqrt(t) * glm.mean,
        (1 - t) * network.variance + t * glm.variance,
        (1 - t) * network.covariance + t * glm.covariance,
    )


def network_moments(model: Model, table: KernelTable | None, inputs: Array, n: int) -> Moments:
    """Return the network's moments, which are exact if there is a table."""
    if table is None:
        return _wide_moments(model, inputs, n)
    squares, (first, last) = jnp.sum(inputs**2, axis=1), model.network.layers
    low, high = table.span
    angles = jnp.arccos(jnp.clip((2 * squares**0.25 - low - high) / (high - low), -1, 1))
    basis = once(jnp.cos(jnp.outer(jnp.arange(DEGREE), angles)))  # T_k(cos θ) = cos kθ
    squares, products = (
        model.gain**2 * (first.scale**2 * x + first.bias_sd**2)
        for x in (squares, inputs @ inputs[:n].T)
    )

    if closed_form := model.activation.kernel:
        variance = closed_form(squares, squares, squares)
        kernel = closed_form(squares[:, None], squares[None, :n], products)
    else:
        variance = table.square @ basis
        cosines = _cosines(products, jnp.sqrt(squares))

        def add_block(step: Array, total: Array) -> Array:
            return _mehler(cosines, table.hermite[table.blocks - 1 - step] @ basis, total)

        kernel = jax.lax.fori_loop(0, table.blocks, add_block, jnp.zeros_like(cosines))
    kernel = _with_diagonal(kernel, variance)

    variance, kernel = (last.scale**2 * x + last.bias_sd**2 for x in (variance, kernel))
    if model.learns_last_layer:
        return Moments(jnp.zeros_like(variance), variance, kernel)
    mu = last.scale * table.hermite[0, 0] @ basis
    offset = model.p**0.5 * float(model.fixed_layer.mean())
    return Moments(offset * mu, variance - mu**2, kernel - jnp.outer(mu, mu[:n]))


def _mehler(cosines: Array, series: Array, later: Array) -> Array:
    """Return Σ_k c_k(x) c_k(x′) cosᵏ by Horner's rule, with one c_k in each row of `series`. The
    terms that follow those have the sum `later`."""
    for c in series[::-1]:
        later = later * cosines + jnp.outer(c, c[: cosines.shape[1]])
    return later


def _cosines(products: Array, sd: Array) -> Array:
    """Return the correlations, which are 0 where there is no variance."""
    lengths = jnp.outer(sd, sd[: products.shape[1]])
    return jnp.clip(products / jnp.where(lengths > 0, lengths, 1), -1, 1)


def _with_diagonal(pairs: Array, own: Array) -> Array:
    return jnp.where(jnp.eye(len(pairs), pairs.shape[1], dtype=bool), own[:, None], pairs)


def _wide_moments(model: Model, inputs: Array, n: int, terms: int = 8) -> Moments:
    """Follow each layer's mean output, and the covariance about it, as if the layers were wide.
    Side information moves part of that covariance into the means. Mehler's series has `terms`."""
    rule = hermite_rule(4 * terms)
    z, projections = (
        jnp.asarray(each, inputs.dtype) for each in (rule[0], hermite_projections(rule, terms).T)
    )
    unknown = model.prior.spread**2
    means, variance = inputs, jnp.zeros(len(inputs), inputs.dtype)
    covariance = jnp.zeros((len(inputs), n), inputs.dtype)
    *hidden, last = model.network.layers
    for k, layer in enumerate(hidden):
        bias = (layer.bias_sd / layer.scale) ** 2
        sd = jnp.sqrt(variance + unknown * jnp.sum(means**2, axis=1) + bias)
        cosines = _cosines(covariance + unknown * means @ means[:n].T + bias, sd)
        # Without side information all units are alike, and one stands for them.
        known = means @ model.centres[k].T if model.centres else 0 * sd[:, None]
        pre = known[:, :, None] + jnp.outer(sd, z)[:, None]
        values = model.activation.function(model.network.gains[k] * pre)
        series = values @ projections
        variance = jnp.mean((values - series[:, :, :1]) ** 2 @ projections[:, 0], axis=1)
        means, sizes = series[:, :, 0] / math.sqrt(known.shape[1]), jnp.sqrt(jnp.mean(series**2, 1))
        covariance = cosines * _mehler(cosines, sizes.T[1:], jnp.zeros_like(cosines))
        covariance = _with_diagonal(covariance, variance)
    means *= last.scale
    variance, covariance = (last.scale**2 * x + last.bias_sd**2 for x in (variance, covariance))
    if not model.learns_last_layer:
        each = jnp.broadcast_to(means, (len(means), model.p)) * math.sqrt(means.shape[1] / model.p)
        return Moments(each @ jnp.asarray(model.fixed_layer, each.dtype), variance, covariance)
    return Moments(0 * variance, variance + jnp.sum(means**2, 1), covariance + means @ means[:n].T)


def kernel_table(
    model: Model, n: int, law: Inputs | None = None, tolerance: float = 1e-5
) -> KernelTable | None:
    """Return a table for n inputs, or None if there is none. The sum of a kernel's row is then
    wrong on average by less than `tolerance` × Δ."""
    law = law or Inputs()
    # The table spans the lengths of standard Gaussians. A closed form needs none of it, but that
    # of a jump is wrong at a row of zeros.
    closed = model.activation.kernel and model.learns_last_layer
    exact = model.prior.gaussian and not model.deep
    if not (exact and (law.isotropic or (closed and model.activation.has_gradient))):
        return None
    first, last = model.network.layers
    bias = float(first.bias_sd / first.scale) ** 2
    span, series, tails, misfit = _tabulate(model.activation, model.network.gains[0], bias, model.d)
    # By Cauchy–Schwarz, the terms from the K-th on add at most tail_K × |cos|^K to an entry.
    K = np.arange(BLOCK, TERMS + 1, BLOCK)
    error = n * tails[K - 1] * _cosine_moments(law, model.d, bias, K) + misfit
    enough = last.scale**2 * error < tolerance * model.noise
    if not (enough.any() or model.activation.kernel):
        return None
    hermite, blocks = series[2:].reshape(-1, BLOCK, DEGREE), np.int32(enough.argmax() + 1)
    return KernelTable(span, series[1], hermite, blocks)  # type: ignore[arg-type]


def _cosine_moments(law: Inputs, d: int, bias: float, powers: np.ndarray) -> np.ndarray:
    """Give E cosᵏ between two inputs, for even k. A `bias` adds to their product, and counts most
    where they are short: both are given the length that a thousandth of them fall below."""
    if law.kind == "rademacher" or d == 1:
        agreeing = np.arange(d + 1)
        cosines = 2 * agreeing / d - 1
        chances = softmax(-gammaln(agreeing + 1) - gammaln(d - agreeing + 1))
    else:
        angles = np.pi * (np.arange(4096) + 0.5) / 4096
        cosines, chances = np.cos(angles), softmax((d - 2) * np.log(np.sin(angles)))
    square = 1 if law.kind == "rademacher" else 2 * gammaincinv(d / 2, 1e-3) / d
    return ((square * cosines + bias) / (square + bias)) ** powers[:, None] @ chances


@lru_cache(maxsize=16)
def _tabulate(
    activation: Activation, gain: float, bias: float, d: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Return the span of √r, the series of `hermite_moments`, and two errors: what Mehler's
    series lacks after each term, and the misfit of the Chebyshev series. A `bias` adds to r²."""
    # d r² is χ²_d. The span leaves out a probability of 1e-15 on either side.
    span = (2 * np.array([gammaincinv(d / 2, 1e-15), gammainccinv(d / 2, 1e-15)]) / d) ** 0.25
    nodes = np.polynomial.chebyshev.chebpts1(DEGREE)
    # Lengths at evenly spaced quantiles judge the table where the inputs really are.
    typical = (2 * gammaincinv(d / 2, (np.arange(32) + 0.5) / 32) / d) ** 0.25
    roots = np.concatenate([span.mean() + nodes * np.ptp(span) / 2, typical])

    exact = hermite_moments(activation, gain * np.sqrt(roots**4 + bias))

    series = np.polynomial.chebyshev.chebfit(nodes, exact[:DEGREE], DEGREE - 1)
    exact = exact[DEGREE:].T
    fitted = np.polynomial.chebyshev.chebval(2 * (typical - span.mean()) / np.ptp(span), series)
    tails = np.maximum(exact[1] - np.cumsum(exact[2:] ** 2, axis=0), 0).mean(axis=1)
    return span, series.T, tails, float(np.abs(fitted - exact)[1].mean())


def hermite_moments(activation: Activation, scales: np.ndarray) -> np.ndarray:
    """Return for each scale r the row Eφ(rZ), Eφ(rZ)², c_0(r), c_1(r), ..."""
    z, w = fine_rule()
    values = evaluate(activation.function, np.outer(scales, z))
    return np.column_stack([values @ w, values**2 @ w, values @ _fine_projections().T])


def hermite_projections(rule: Rule, terms: int) -> np.ndarray:
    """Return the matrix that maps g's values at the nodes to E[g(Z) He_k(Z)]/√k! for each k."""
    (z, w), rows = rule, np.empty((terms, len(rule[0])))
    rows[0], rows[1] = w, w * z
    for k in range(2, terms):
        rows[k] = (z * rows[k - 1] - np.sqrt(k - 1) * rows[k - 2]) / np.sqrt(k)
    return rows


_fine_projections = cache(lambda: hermite_projections(fine_rule(), TERMS))


def wide_kernels(model: Model, inputs: Array, n: int) -> tuple[Array, Array]:
    """Return an infinitely wide network's NNGP and tangent kernels, each of shape (rows, n).

    The first n rows of `inputs` are the training inputs. Each layer maps a covariance K to
    E φ(u)φ(v), and the tangent kernel Θ to that plus Θ E φ′(u)φ′(v) (Neal 1996; Lee et al. 2018;
    Jacot, Gabriel and Hongler 2018).
    """
    activation = model.activation
    own, K = jnp.sum(inputs**2, axis=1), inputs @ inputs[:n].T
    tangent = K
    *hidden, output = model.network.layers
    for layer, gain in zip(hidden, model.network.gains, strict=True):
        bias = (model.gain * layer.bias_sd) ** 2
        before = gain**2 * own + bias, gain**2 * K + bias
        own, K = _layer_means(activation.function, activation.kernel, *before)
        _, slopes = _layer_means(activation.slope, activation.slope_kernel, *before)
        tangent = (gain**2 * tangent + bias) * slopes
        through_hidden, tangent = tangent, tangent + K
    tangent = tangent if model.learns_last_layer else through_hidden
    return output.scale**2 * K + output.bias_sd**2, output.scale**2 * tangent + output.bias_sd**2


def _layer_means(
    g: Callable[[Array], Array], closed: Callable[..., Array] | None, own: Array, K: Array
) -> tuple[Array, Array]:
    """Return E g(u)² for each input and E g(u)g(v) for each pair, from variances `own` and K.
    Without a closed form, Mehler's series is cut after 64 terms."""
    if closed:
        squares, pairs = closed(own, own, own), closed(own[:, None], own[None, : K.shape[1]], K)
    else:
        rule = rule_on_panels(np.linspace(-10, 10, 81), 8)
        z, weights, polynomials = (
            jnp.asarray(each, K.dtype) for each in (*rule, hermite_projections(rule, 64))
        )
        values, cosines = g(jnp.outer(jnp.sqrt(own), z)), _cosines(K, jnp.sqrt(own))

        def add_term(total: Array, c: Array) -> tuple[Array, None]:
            return _mehler(cosines, c[None], total), None

        squares = values**2 @ weights
        pairs = jax.lax.scan(add_term, jnp.zeros_like(K), polynomials @ values.T, reverse=True)[0]
    return squares, _with_diagonal(pairs, squares)
