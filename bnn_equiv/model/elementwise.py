"""Checks of an elementwise function that the user wrote, as an activation or a readout."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.numerics.host import evaluate, on_host
from bnn_equiv.numerics.quadrature import fine_rule


class Elementwise(NamedTuple):
    function: Callable[[Array], Array]
    """It is the user's function, made to return its argument's dtype."""
    fingerprint: tuple[float, ...]
    continuous: bool
    monotone: bool


@contextmanager
def blaming(option: str, demand: str) -> Iterator[None]:
    """Turn whatever the user's code raises into a ConfigError that says what is asked of it."""
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(
            f"{demand}, but raised {type(error).__name__}: {cause}", option
        ) from error


def try_elementwise(name: str, own: Callable[[Array], Array], option: str) -> Elementwise:
    """Call the function on sample arrays to learn its properties, or raise ConfigError."""

    def function(x: Array) -> Array:
        return jnp.asarray(own(x), x.dtype)

    x, fine = np.sinh(np.linspace(-3, 3.1, 32)).reshape(4, 8), np.linspace(-10, 10.1, 2**16)
    demand = "must map a JAX array to one that JAX can differentiate (write it with jax.numpy)"
    with blaming(option, f"{name} {demand}"):
        values, alone = evaluate(function, x), evaluate(function, x[1:2, 2:3])
        curve = evaluate(function, fine)
        with on_host():
            slopes = np.asarray(jax.jit(jax.grad(lambda x: function(x).sum()))(fine))
    if not (np.isfinite(curve).all() and np.isfinite(slopes).all()):
        raise ConfigError(f"{name} or its derivative is not finite on [-10, 10]", option)
    if values.shape != x.shape or not np.allclose(alone, values[1, 2]):
        raise ConfigError(f"{name} must act on each element of an array alone", option)

    # A jump is a step between neighbours that the slopes beside it cannot account for.
    steps, rounding = np.diff(curve), 1e-9 * np.maximum(abs(curve[1:]), 1e-3)
    reach = 4 * (fine[1] - fine[0]) * np.maximum(abs(slopes[1:]), abs(slopes[:-1]))
    return Elementwise(
        function,
        fingerprint=(*values.ravel().tolist(), *_integrals(function)),
        continuous=bool(np.all(abs(steps) <= reach + rounding)),
        monotone=bool(np.all(steps >= -rounding) or np.all(steps <= rounding)),
    )


def _integrals(function: Callable[[Array], Array]) -> list[float]:
    """Return Gaussian means, which notice a change between the points of any coarse grid."""
    z, w = fine_rule()
    values = np.arcsinh(np.nan_to_num(evaluate(function, np.outer([0.1, 1, 10], z))))
    return [*(values @ w).tolist(), *(values @ (w * z)).tolist()]
