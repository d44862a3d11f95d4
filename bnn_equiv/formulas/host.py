"""Calling an activation or a channel, which are written in JAX, on NumPy arrays in float64."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.numerics.gaussian import on_host

CHUNK = 2**13
"""Adaptive rules change size all the time, and JAX would compile anew for each size."""


@partial(jax.jit, static_argnums=(0, 1))
def _compiled(owner: Hashable, method: str, *arguments: Any) -> Array:
    return jnp.asarray(getattr(owner, method)(*arguments))


def call(owner: Hashable, method: str, *arrays: np.ndarray, noise: float | None = None) -> Any:
    """owner.method(*arrays[, noise]), elementwise. Several results are stacked on a first axis."""
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    size = int(np.prod(shape))
    chunks = [_chunked(np.broadcast_to(each, shape).ravel()) for each in arrays]
    last = () if noise is None else (float(noise),)
    with on_host():
        parts = [_compiled(owner, method, *each, *last) for each in zip(*chunks, strict=True)]
        values = np.concatenate(parts, axis=-1)
    return values[..., :size].reshape(values.shape[:-1] + shape)


def _chunked(x: np.ndarray) -> np.ndarray:
    return np.concatenate([x, np.zeros(CHUNK - len(x) % CHUNK)]).reshape(-1, CHUNK)
