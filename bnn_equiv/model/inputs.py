"""The law of the inputs."""

import math
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.numerics.arrays import STATIC, PrecisePytree, Scalar, aside, normals, real_array
from bnn_equiv.numerics.linalg import orthonormal_rows
from bnn_equiv.numerics.special import ndtr


class Inputs(PrecisePytree):
    equal_by_value = False
    kind: str = field(default="gaussian", metadata=STATIC)
    """gaussian, rademacher, orthogonal, mixture or rows."""
    root: Any = None
    """The covariance's symmetric root (d, d), or its diagonal (d,); None for the identity."""
    rows: Any = None
    """The user's, of shape (count, d)."""
    components: int = field(default=1, metadata=STATIC)
    separation: Scalar | None = None
    """A cluster's mean is N(0, separation²/d) in each entry, and is drawn anew for each dataset."""
    digests: tuple[tuple[str, tuple[float, ...]], ...] = field(default=(), metadata=STATIC)
    """Of the user's tables, by option."""
    notes: tuple[str, ...] = field(default=(), metadata=STATIC)
    """What the user should know of how a table was read."""

    @property
    def standard(self) -> bool:
        return self.kind == "gaussian" and self.root is None

    @property
    def isotropic(self) -> bool:
        return self.root is None and self.kind in ("gaussian", "rademacher", "orthogonal")

    @property
    def fingerprints(self) -> dict[str, list[float]]:
        return {option: list(values) for option, values in self.digests}

    @property
    def spectrum(self) -> np.ndarray | None:
        """The covariance's eigenvalues, if one was given. Like the next two, on the host only."""
        if self.root is None:
            return None
        return (self.root if self.root.ndim == 1 else np.linalg.eigvalsh(self.root)) ** 2

    def mean_square(self, d: int) -> float:
        """m₀ = E|x|²/d."""
        if self.rows is not None:
            return float(np.mean(self.rows**2))
        within = 1.0 if self.root is None else float(np.sum(self.root**2)) / d
        return (1.0 if math.isclose(within, 1) else within) + (self.separation or 0) ** 2 / d

    def largest_variance(self) -> float:
        """About the top eigenvalue of E xxᵀ."""
        if self.rows is not None:
            sample = self.rows[:: -(-len(self.rows) // 1000)]
            return float(np.linalg.norm(sample, 2) ** 2 / len(sample))
        within = 1.0 if (spectrum := self.spectrum) is None else float(spectrum.max())
        return within + (self.separation or 0) ** 2 / self.components

    def draw(
        self, key: Array, d: int, n: int, test_points: int, filled: Scalar | None = None
    ) -> tuple[Array, Array]:
        """X and X_test, with the rows x/√d. The user's rows are drawn without replacement, so the
        test rows are held out. Orthogonal inputs are tested on the sphere that they lie on. If
        only some rows of X are `filled`, the others are padding, and no orthogonal inputs."""
        if self.rows is not None:
            chosen = jax.random.permutation(key, len(self.rows))[: n + test_points]
            x = jnp.asarray(self.rows)[chosen]
        else:
            (x,) = normals(key, (n + test_points, d))
        if self.kind == "orthogonal":
            return orthonormal_rows(x[:n]), x[n:] / jnp.linalg.norm(x[n:], axis=1, keepdims=True)
        if self.kind == "rademacher":
            x = jnp.copysign(1, x).astype(x.dtype)
        if self.root is not None:
            x = x * self.root[None] if self.root.ndim == 1 else x @ self.root
        if self.separation is not None:
            means, tosses = normals(aside(key), (self.components, d), (len(x),))
            cluster = (self.components * ndtr(tosses)).astype(int)
            x += self.separation / math.sqrt(d) * means[jnp.minimum(cluster, self.components - 1)]
        tested = jax.lax.dynamic_slice_in_dim(x, n if filled is None else filled, test_points)
        return x[:n] / math.sqrt(d), tested / math.sqrt(d)

    def following(self, X: Array, X_test: Array) -> Array:
        """Give the test rows the law of the training row that follows those of X, in which rows of
        zeros do not count. All but orthogonal inputs have that law already."""
        if self.kind != "orthogonal":
            return X_test
        for _ in range(2):  # The second pass removes the rounding of the first.
            X_test = X_test - X_test @ X.T @ X
        return X_test / jnp.linalg.norm(X_test, axis=1, keepdims=True)


def input_rows(x: Any, d: int | None = None) -> Array:
    """A user's inputs, of shape (rows, d)."""
    x = real_array(x, "x")
    if x.ndim != 2 or d not in (None, x.shape[1]):
        raise ConfigError(f"expected shape (rows, {d or 'd'}), got {x.shape}", "x")
    return jnp.asarray(x, float)
