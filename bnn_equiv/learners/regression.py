"""Learners that solve one linear system."""

import jax.numpy as jnp
from jax import Array

from bnn_equiv.learners.infinite import wide_kernels
from bnn_equiv.learners.lesson import Choice, Fit, Lesson
from bnn_equiv.model.linalg import add_to_diagonal, eigen, whitener
from bnn_equiv.model.problem import Data
from bnn_equiv.model.randomness import normals

LOG_Q_RANGE, GRID, ZOOMS = 12.0, 65, 4


def ridge(lesson: Lesson, choice: Choice, key: Array, data: Data) -> Fit:
    """Minimises |y − Xw|² + λ|w|²."""
    (X, y, X_new), penalty = data, choice["penalty"]
    if len(y) <= X.shape[1]:
        return _with_kernel(lesson, jnp.concatenate([X, X_new]) @ X.T, y, penalty)
    w = whitener(add_to_diagonal(X.T @ X, penalty)).solve((y - lesson.offset) @ X)
    return Fit(lesson.offset + (X_new @ w)[None])


def random_features(lesson: Lesson, choice: Choice, key: Array, data: Data) -> Fit:
    """Ridge on the features of hidden layers that are drawn from the prior."""
    hidden = normals(key, *lesson.model.hidden_shapes)
    seen, new = (lesson.model.features(hidden, X) for X in (data.X, data.X_test))
    return ridge(lesson, choice, key, Data(seen, data.y, new))


def nngp(lesson: Lesson, choice: Choice, key: Array, data: Data) -> Fit:
    return _with_kernel(lesson, _kernels(lesson, data)[0], data.y, choice["penalty"])


def ntk(lesson: Lesson, choice: Choice, key: Array, data: Data) -> Fit:
    return _with_kernel(lesson, _kernels(lesson, data)[1], data.y, choice["penalty"])


def renormalised_kernel(lesson: Lesson, choice: Choice, key: Array, data: Data) -> Fit:
    """The Gaussian process of Q K_GP (Li and Sompolinsky 2021; Ariosto et al. 2022).

    Q = ΠQ_l minimises Σ p_l (Q_l − ln Q_l) + ln det A + yᵀA⁻¹y, with A = Q K_GP + ΔI. There
    p_l (Q_l − 1) is the same in every layer, so one number is searched for, on ever finer grids.
    """
    K, y = _kernels(lesson, data)[0], data.y
    values, vectors = eigen(K[: len(y)])
    squares = ((y - lesson.offset) @ vectors / lesson.scale) ** 2
    widths = jnp.asarray(lesson.model.widths, y.dtype)
    centre, reach = jnp.zeros((), y.dtype), LOG_Q_RANGE
    for _ in range(ZOOMS):
        grid = centre + reach * jnp.linspace(-1, 1, GRID, dtype=y.dtype)
        layers = 1 + jnp.expm1(grid)[:, None] * widths.min() / widths
        variances = layers.prod(axis=1)[:, None] * values + lesson.noise
        action = (layers - jnp.log(layers)) @ widths
        best = jnp.argmin(action + jnp.sum(jnp.log(variances) + squares / variances, axis=1))
        centre, reach, Q = grid[best], reach * 2 / (GRID - 1), layers[best].prod()
    return _with_kernel(lesson, K, y, lesson.noise / Q)._replace(found={"Q": Q})


def _kernels(lesson: Lesson, data: Data) -> tuple[Array, Array]:
    return wide_kernels(lesson.model, jnp.concatenate([data.X, data.X_test]), len(data.y))


def _with_kernel(lesson: Lesson, K: Array, y: Array, penalty: Array) -> Fit:
    """K has a row for each training input, and then for each new one."""
    weights = whitener(add_to_diagonal(K[: len(y)], penalty)).solve(y - lesson.offset)
    return Fit(lesson.offset + (K[len(y) :] @ weights)[None])
