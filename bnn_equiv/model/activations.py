"""Activations φ, and the constants of the GLM that stands in for them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.functions import find, name_of
from bnn_equiv.config.values import Function
from bnn_equiv.model.channels import sign
from bnn_equiv.model.elementwise import try_elementwise
from bnn_equiv.numerics.host import evaluate
from bnn_equiv.numerics.quadrature import (
    FAR_REACH,
    Rule,
    Unresolved,
    adaptive_rule,
    fine_rule,
    unlike_polynomial,
)


@dataclass(frozen=True)
class Activation:
    """An elementwise function, with what is known about it. Equal ones share compiled programs."""

    name: str
    function: Callable[[Array], Array] = field(compare=False)
    smooth: bool | None = None
    """Whether it has three bounded derivatives; None if unknown."""
    has_gradient: bool = True
    """False if it jumps."""
    kernel: Callable[[Array, Array, Array], Array] | None = None
    """E φ(u)φ(v) from Var u, Var v and Cov(u, v), where a closed form exists."""
    slope_kernel: Callable[[Array, Array, Array], Array] | None = None
    """The same for φ′."""
    fingerprint: tuple[float, ...] = ()
    """Values of a user's function, which an edit to its file or its globals can change."""
    origin: int = 0
    """The identity of a function that was passed as an object."""


class Constants(NamedTuple):
    """φ(gain × Z) = ρZ + a remainder with second moment ε, which includes the mean's square."""

    rho: float
    epsilon: float
    mean: float
    odd: bool


def _erf_kernel(a: Array, b: Array, c: Array) -> Array:
    return 2 / jnp.pi * jnp.arcsin(jnp.clip(2 * c / jnp.sqrt((1 + 2 * a) * (1 + 2 * b)), -1, 1))


def _relu_kernel(a: Array, b: Array, c: Array) -> Array:
    sine = jnp.sqrt(jnp.maximum(a * b - c**2, 0))
    return (sine + c * jnp.arctan2(sine, -c)) / (2 * jnp.pi)


def _erf_slopes(a: Array, b: Array, c: Array) -> Array:
    return 4 / jnp.pi / jnp.sqrt((1 + 2 * a) * (1 + 2 * b) - 4 * c**2)


def _relu_slopes(a: Array, b: Array, c: Array) -> Array:
    return jnp.arctan2(jnp.sqrt(jnp.maximum(a * b - c**2, 0)), -c) / (2 * jnp.pi)


def _sin_slopes(a: Array, b: Array, c: Array) -> Array:
    return (jnp.exp(c - (a + b) / 2) + jnp.exp(-c - (a + b) / 2)) / 2


def _sin_kernel(a: Array, b: Array, c: Array) -> Array:
    # exp(−(a + b)/2) sinh c, without overflow at a large gain or cancellation at a small one.
    return -jnp.sign(c) * jnp.exp(jnp.abs(c) - (a + b) / 2) * jnp.expm1(-2 * jnp.abs(c)) / 2


def _sign_kernel(a: Array, b: Array, c: Array) -> Array:
    # At parallel inputs its slope is infinite, and would blow up the rounding.
    gap = a * b - c**2
    sine = jnp.sqrt(jnp.where(gap > 8 * jnp.finfo(gap.dtype).eps * a * b, gap, 0))
    return 2 / jnp.pi * jnp.arctan2(c, sine)


BUILT_IN = {
    activation.name: activation
    for activation in (
        Activation("tanh", jnp.tanh, smooth=True),
        Activation("erf", jax.lax.erf, smooth=True, kernel=_erf_kernel, slope_kernel=_erf_slopes),
        Activation("linear", lambda x: x, smooth=True, kernel=lambda a, b, c: c),
        Activation(
            "relu", jax.nn.relu, smooth=False, kernel=_relu_kernel, slope_kernel=_relu_slopes
        ),
        Activation("sin", jnp.sin, smooth=True, kernel=_sin_kernel, slope_kernel=_sin_slopes),
        Activation("sign", sign, smooth=False, has_gradient=False, kernel=_sign_kernel),
    )
}


def get_activation(spec: Function) -> Activation:
    """A built-in activation, or the user's after a trial."""
    if isinstance(spec, str) and spec in BUILT_IN:
        return BUILT_IN[spec]
    name, function = name_of(spec), find(spec, "activation")
    tried = try_elementwise(name, function, "activation")
    return Activation(
        name,
        tried.function,
        smooth=None if tried.continuous else False,
        has_gradient=tried.continuous,
        fingerprint=tried.fingerprint,
        origin=id(function) if callable(spec) else 0,
    )


def _rule_for_jumps(activation: Activation, gain: float) -> Rule:
    def rough(z: np.ndarray) -> np.ndarray:
        values = np.arcsinh(evaluate(activation.function, gain * z))
        return unlike_polynomial(values, 1e-10 * abs(values).max())

    try:
        return adaptive_rule(rough)
    except Unresolved as error:
        raise ConfigError(f"{activation.name}: {error}", "activation", "gain") from None


@lru_cache(maxsize=64)
def constants(activation: Activation, gain: float) -> Constants:
    """ρ = E[Zφ] and ε = Eφ² − ρ², by quadrature."""
    if activation.has_gradient or activation.kernel:
        z, w = fine_rule()
    else:
        z, w = _rule_for_jumps(activation, gain)
    values = evaluate(activation.function, gain * z)
    with np.errstate(over="ignore", invalid="ignore"):
        mass = w * values**2
    if not 0 < mass.sum() < np.inf or mass[abs(z) > FAR_REACH - 1].sum() > 1e-12 * mass.sum():
        raise ConfigError(
            f"{activation.name} needs a finite, non-zero mean square on Gaussian inputs",
            "activation",
            "gain",
        )
    size = np.sqrt(mass.sum())
    rho, mean = (float(m) if abs(m) > 1e-13 * size else 0.0 for m in (w @ (z * values), w @ values))
    epsilon = float(w @ (values - rho * z) ** 2)
    odd = bool(w @ (values + evaluate(activation.function, -gain * z)) ** 2 < 1e-20 * size**2)
    return Constants(rho, epsilon if epsilon > 1e-24 * size**2 else 0.0, mean, odd)
