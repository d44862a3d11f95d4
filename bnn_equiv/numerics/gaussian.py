"""Gaussian expectations of JAX functions, on the host in float64."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

REACH = 12.0
"""The rule spans this many standard deviations on either side."""


@cache
def normal_rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes z and weights w with Σ w g(z) = E g(Z).

    Gauss–Legendre on thousands of panels that meet at 0 and are finest there: exact to rounding
    for a smooth g or a kink at 0, also at a large gain, and good to about 1e-7 for other kinks.
    """
    right = np.concatenate([np.geomspace(1e-7, 0.05, 100)[:-1], np.linspace(0.05, REACH, 2400)])
    edges = np.concatenate([-right[::-1], [0.0], right])
    x, w = np.polynomial.legendre.leggauss(4)
    half = np.diff(edges)[:, None] / 2
    z = (edges[:-1, None] + half * (1 + x)).ravel()
    return z, (half * w).ravel() * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


@contextmanager
def on_host() -> Iterator[None]:
    """Run JAX code on the CPU in float64."""
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS hides the CPU.
        device = None
    with jax.enable_x64(True), jax.default_device(device):
        yield


def evaluate(function: Callable[[Array], Array], x: np.ndarray) -> np.ndarray:
    with on_host():
        return np.asarray(function(jnp.asarray(x, float)), np.float64)
