"""Activations φ, and the constants of the GLM that stands in for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import hermite_coefficients
from bnn_equiv.config.options import Function
from bnn_equiv.config.resolve import find, name_of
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

SIGNAL_RANGE = 1e-30, 1e30


@dataclass(frozen=True)
class Activation:
    """An elementwise function, with what is known about it. Equal ones share compiled programs."""

    name: str
    function: Callable[[Array], Array] = field(compare=False)
    smooth: bool | None = None
    """It says whether φ has three bounded derivatives, and is None if that is unknown."""
    has_gradient: bool = True
    """It is False if the function jumps."""
    kernel: Callable[[Array, Array, Array], Array] | None = None
    """Where a closed form exists, it gives E φ(u)φ(v) from Var u, Var v and Cov(u, v)."""
    slope_kernel: Callable[[Array, Array, Array], Array] | None = None
    """It gives E φ′(u)φ′(v) in the same way."""
    fingerprint: tuple[float, ...] = ()
    """These values of a user's function reveal an edit to its file or its globals."""
    origin: int = 0
    """It is the id() of a function that was passed as an object."""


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


def _hermite_series(coefficients: tuple[float, ...], x: Array) -> Array:
    """Sum C_l He_l(x) by Clenshaw's recurrence, from He_{l+1} = x He_l − l He_{l−1}."""
    total, last = jnp.zeros_like(x), jnp.zeros_like(x)
    for degree, coefficient in reversed(list(enumerate(coefficients))):
        total, last = coefficient + x * total - (degree + 1) * last, total
    return total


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
    """Look up a built-in activation by its name, or load and check the user's own."""
    if isinstance(spec, str) and spec in BUILT_IN:
        return BUILT_IN[spec]
    if series := hermite_coefficients(spec):
        return Activation(str(spec), partial(_hermite_series, series), smooth=len(series) <= 2)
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


@lru_cache(maxsize=64)
def constants(activation: Activation, gain: float) -> Constants:
    """Compute ρ = E[Zφ] and ε = Eφ² − ρ² by quadrature."""

    def jumps(values: np.ndarray) -> np.ndarray:
        values = np.arcsinh(values)
        return unlike_polynomial(values, 1e-10 * abs(values).max())

    may_jump_anywhere = not (activation.has_gradient or activation.kernel)
    z, w = _adapted(activation, gain, jumps) if may_jump_anywhere else fine_rule()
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


@lru_cache(maxsize=256)
def layered_constants(
    activation: Activation, gains: tuple[float, ...], mean_square: float
) -> tuple[float, float]:
    """Return ρ and ε for a network of any depth, whose inputs have the mean square m₀.

    Layer l has m_l = Eφ(√m_{l−1} Z)² and ρ_l = E[Zφ(√m_{l−1} Z)]/√m_{l−1}. Then ρ = Πρ_l and
    ε = m_L − ρ²m₀ (Cui, Krzakala, Zdeborová 2023; Camilli, Tieplova, Bergamin, Barbier, COLT 2025).
    """
    rho, epsilon = math.sqrt(mean_square), 0.0
    for layer, gain in enumerate(gains):
        sd = math.sqrt(rho**2 + epsilon)
        slope, remainder = _layer(activation, gain * sd)
        # Adding up the remainders spares ε the cancellation in m_L − ρ².
        rho, epsilon = rho * slope / sd, epsilon * (slope / sd) ** 2 + remainder
        if not SIGNAL_RANGE[0] < rho**2 + epsilon < SIGNAL_RANGE[1]:
            reason = f"the signal's variance is {rho**2 + epsilon:.0e} after layer {layer + 1}"
            raise ConfigError(f"{reason}, too far from 1 to compute with", "gain", "depth")
    return rho / math.sqrt(mean_square), epsilon


def sampled_on_rule(activation: Activation, scale: float) -> tuple[np.ndarray, ...]:
    """Return the nodes and weights of a rule that follows φ(scale × Z), and φ's values there."""
    size = _size(activation, scale)
    z, w = _adapted(activation, scale, lambda values: unlike_polynomial(values, 1e-10 * size))
    return z, w, evaluate(activation.function, scale * z)


def _size(activation: Activation, scale: float) -> float:
    rough = constants(activation, scale)  # It refuses a φ that has no mean square.
    return math.sqrt(rough.rho**2 + rough.epsilon)


def _layer(activation: Activation, scale: float) -> tuple[float, float]:
    """Return E[Zφ(scale × Z)], and the mean square of what this linear part leaves of φ."""
    size, (z, w, values) = _size(activation, scale), sampled_on_rule(activation, scale)
    slope = float(w @ (z * values))
    remainder = float(w @ (values - slope * z) ** 2)
    return slope if abs(slope) > 1e-12 * size else 0.0, remainder * (remainder > 1e-24 * size**2)


def _adapted(activation: Activation, gain: float, rough: Callable[..., np.ndarray]) -> Rule:
    """Return an adaptive rule for φ(gain × Z). `rough` judges φ's values on each panel."""
    try:
        return adaptive_rule(lambda z: rough(evaluate(activation.function, gain * z)))
    except Unresolved as error:
        raise ConfigError(f"{activation.name}: {error}", "activation", "gain") from None
