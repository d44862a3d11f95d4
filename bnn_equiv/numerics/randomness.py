"""The one source of random numbers on the device."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.numerics.arrays import Shape, split_vector


def normals(key: Array, *shapes: Shape) -> tuple[Array, ...]:
    """Standard normals, drawn in float32 so that a seed means the same in either precision."""
    vector = jax.random.normal(key, (sum(map(math.prod, shapes)),), jnp.float32)
    return split_vector(vector.astype(float), shapes)


def aside(key: Array, number: int = 0) -> Array:
    """A further key that no step, sweep or chain can have, as none of them counts this far."""
    return jax.random.fold_in(key, 2**32 - 1 - number)
