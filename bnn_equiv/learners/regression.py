"""Learners that solve one linear system."""

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.learners.learner import Choice, Fit, Settings
from bnn_equiv.model.kernels import wide_kernels
from bnn_equiv.model.network import Data
from bnn_equiv.numerics.arrays import normals
from bnn_equiv.numerics.linalg import add_to_diagonal, eigen, whitener

LOG_Q_RANGE, GRID, ZOOMS = 12.0, 65, 4
PROCESSES = "nngp", "renormalised_kernel"
"""These methods are Gaussian processes, and so have a posterior variance."""


def ridge(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Find the w that minimises |y − Xw|² + λ|w|²."""
    (X, y, X_new), penalty = data, choice["penalty"]
    if len(y) <= X.shape[1]:
        return _with_kernel(settings, jnp.concatenate([X, X_new]) @ X.T, y, penalty)
    w = whitener(add_to_diagonal(X.T @ X, penalty)).solve((y - settings.offset) @ X)
    return Fit(settings.offset + (X_new @ w)[None])


def random_features(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Fit ridge regression to the features of hidden layers that are drawn from the prior."""
    hidden = normals(key, *settings.model.hidden_shapes)
    seen, new = (settings.model.features(hidden, X) for X in (data.X, data.X_test))
    return ridge(settings, choice, key, Data(seen, data.y, new))


def nngp(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    return _with_kernel(settings, _kernels(settings, data)[0], data.y, choice["penalty"])


def ntk(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    return _with_kernel(settings, _kernels(settings, data)[1], data.y, choice["penalty"])


def renormalised_kernel(settings: Settings, choice: Choice, key: Array, data: Data) -> Fit:
    """Predict with the rescaled kernel Q K_GP (Li and Sompolinsky 2021; Ariosto et al. 2022).

    Q = ΠQ_l minimises Σ p_l (Q_l − ln Q_l) + ln det A + yᵀA⁻¹y, with A = Q K_GP + ΔI. There
    p_l (Q_l − 1) is the same in every layer, so one number is searched for, on ever finer grids.
    """
    K, y = _kernels(settings, data)[0], data.y
    values, vectors = eigen(K[: len(y)])
    squares = ((y - settings.offset) @ vectors / settings.scale) ** 2
    widths = jnp.asarray(settings.model.widths, y.dtype)
    centre, reach = jnp.zeros((), y.dtype), LOG_Q_RANGE
    for _ in range(ZOOMS):
        grid = centre + reach * jnp.linspace(-1, 1, GRID, dtype=y.dtype)
        layers = 1 + jnp.expm1(grid)[:, None] * widths.min() / widths[None]
        variances = jnp.outer(layers.prod(axis=1), values) + settings.noise
        action = (layers - jnp.log(layers)) @ widths
        best = jnp.argmin(action + jnp.sum(jnp.log(variances) + squares[None] / variances, axis=1))
        centre, reach, Q = grid[best], reach * 2 / (GRID - 1), layers[best].prod()
    return _with_kernel(settings, K, y, settings.noise / Q)._replace(found={"Q": Q})


def variances(settings: Settings, choice: Choice, data: Data) -> Array:
    """Give the posterior variance of s at each new input, for one of the PROCESSES. `choice` holds
    what that method found."""
    K, n, Q = _kernels(settings, data)[0], len(data.y), choice.get("Q", 1.0)
    own = jax.vmap(lambda x: wide_kernels(settings.model, x[None], 1)[0][0, 0])(data.X_test)
    factor = whitener(add_to_diagonal(K[:n], choice.get("penalty", settings.noise / Q)))
    return Q * (own - jnp.sum((K[n:] @ factor.matrix.T) ** 2, axis=1))


def _kernels(settings: Settings, data: Data) -> tuple[Array, Array]:
    return wide_kernels(settings.model, jnp.concatenate([data.X, data.X_test]), len(data.y))


def _with_kernel(settings: Settings, K: Array, y: Array, penalty: Array) -> Fit:
    """Do kernel ridge regression. K has a row for each training input, then for each new one."""
    weights = whitener(add_to_diagonal(K[: len(y)], penalty)).solve(y - settings.offset)
    return Fit(settings.offset + (K[len(y) :] @ weights)[None])
