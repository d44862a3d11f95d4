"""The normal distribution function on the device.

JAX's own forms evaluate two or three approximations and then select one. These take one, which
makes them quicker to compile and to run.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.numerics.arrays import once


def ndtr(z: Array) -> Array:
    """Φ(z)."""
    return once(jax.lax.erfc(-z / math.sqrt(2)) / 2)


@jax.custom_jvp
def log_ndtr(z: Array) -> Array:
    """ln Φ(z), to within rounding of the larger of 1 and itself. Before Φ can underflow, its
    asymptotic series takes over."""
    edge = -30 if z.dtype == jnp.float64 else -10
    far, u = z < edge, 1 / jnp.minimum(z, edge)
    series = -u * (1 - u**2 * (1 - 3 * u**2 * (1 - 5 * u**2 * (1 - 7 * u**2))))
    scaled = jnp.where(far, series / math.sqrt(2 * math.pi), jax.lax.erfc(-z / math.sqrt(2)) / 2)
    return once(jnp.log(scaled) - jnp.where(far, z**2 / 2, 0))


@log_ndtr.defjvp
def _log_ndtr_change(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), value = primals, log_ndtr(*primals)
    return value, tangents[0] * jnp.exp(-(z**2 + math.log(2 * math.pi)) / 2 - value)
