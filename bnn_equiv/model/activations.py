"""Elementwise functions: activations φ, the trial of one that the user wrote, and the constants of
the GLM that stands in for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import zip_longest
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import hermite_coefficients
from bnn_equiv.config.options import Function
from bnn_equiv.config.resolve import find, name_of
from bnn_equiv.numerics.host import blaming, evaluate, on_host
from bnn_equiv.numerics.quadrature import (
    FAR_REACH,
    Unresolved,
    adaptive_rule,
    fine_rule,
    rule_on_panels,
    unlike_polynomial,
)


@dataclass(frozen=True)
class Elementwise:
    """An activation or a readout, with what is known of it. Equal ones share compiled programs."""

    name: str
    function: Callable[[Array], Array] = field(compare=False)
    has_gradient: bool = True
    """It is False if the function jumps."""
    fingerprint: tuple[float, ...] = ()
    """These values of a user's function reveal an edit to its file or its globals."""
    origin: int = 0
    """It is the id() of a function that was passed as an object."""

    def slope(self, x: Array) -> Array:
        return jax.jvp(self.function, (x,), (jnp.ones_like(x),))[1]


def try_elementwise(spec: Function, own: Callable, option: str) -> tuple[Elementwise, bool]:
    """Call the user's function on sample arrays, or raise ConfigError. Return it with its
    properties, made to keep its argument's dtype, and say whether it is monotone."""
    name, origin = name_of(spec), 0 if isinstance(spec, str) else id(own)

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
    continuous = bool(np.all(abs(steps) <= reach + rounding))
    monotone = bool(np.all(steps >= -rounding) or np.all(steps <= rounding))
    # Gaussian means notice a change between the points of any coarse grid.
    z, w = fine_rule()
    wide = np.arcsinh(np.nan_to_num(evaluate(function, np.outer([0.1, 1, 10], z))))
    fingerprint = np.concatenate([values.ravel(), wide @ w, wide @ (w * z)])
    return Elementwise(name, function, continuous, tuple(fingerprint.tolist()), origin), monotone


@dataclass(frozen=True)
class Activation(Elementwise):
    smooth: bool | None = None
    """It says whether φ has three bounded derivatives, and is None if that is unknown."""
    polynomial: bool = False
    """Whether it is given as a finite Hermite series."""
    kernel: Callable[[Array, Array, Array], Array] | None = None
    """Where a closed form exists, it gives E φ(u)φ(v) from Var u, Var v and Cov(u, v)."""
    slope_kernel: Callable[[Array, Array, Array], Array] | None = None
    """It gives E φ′(u)φ′(v) in the same way."""


def identity(x: Array) -> Array:
    return x


def sign(x: Array) -> Array:
    """±1, and never 0."""
    return jnp.where(x < 0, -1, 1).astype(x.dtype)


def _linear_kernel(a: Array, b: Array, c: Array) -> Array:
    return c


def erf_kernel(a: Array, b: Array, c: Array) -> Array:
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
        Activation("erf", jax.lax.erf, smooth=True, kernel=erf_kernel, slope_kernel=_erf_slopes),
        Activation("linear", identity, smooth=True, kernel=_linear_kernel),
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
        function = partial(_hermite_series, series)
        return Activation(str(spec), function, smooth=len(series) <= 2, polynomial=True)
    tried, _ = try_elementwise(spec, find(spec, "activation"), "activation")
    return Activation(**vars(tried), smooth=None if tried.has_gradient else False)


class Constants(NamedTuple):
    size: float
    """The root of φ's mean square."""
    odd: bool
    even: bool


@lru_cache(maxsize=64)
def constants(activation: Activation, gain: float) -> Constants:
    """Describe φ(gain × Z), or refuse it if it has no mean square."""
    z, w = fine_rule()
    values, mirrored = evaluate(activation.function, np.outer([gain, -gain], z))
    with np.errstate(over="ignore", invalid="ignore"):
        mass = w * values**2
    if not 0 < mass.sum() < np.inf or mass[abs(z) > FAR_REACH - 1].sum() > 1e-12 * mass.sum():
        reason = f"{activation.name} needs a finite, non-zero mean square on Gaussian inputs"
        raise ConfigError(reason, "activation", "gain")
    odd, even = np.square([values + mirrored, values - mirrored]) @ w < 1e-20 * mass.sum()
    return Constants(math.sqrt(mass.sum()), bool(odd), bool(even))


def sampled_on_rule(activation: Activation, scale: float) -> tuple[np.ndarray, ...]:
    """Return the nodes and weights of a rule that follows φ(scale × Z), and φ's values there."""
    phi, tolerance = (
        partial(evaluate, activation.function),
        constants(activation, scale).size / 1e10,
    )
    try:
        z, w = adaptive_rule(lambda z: unlike_polynomial(phi(scale * z), tolerance))
    except Unresolved as error:
        raise ConfigError(f"{activation.name}: {error}", "activation", "gain") from None
    return z, w, phi(scale * z)


class WideKernel(NamedTuple):
    """A wide layer's outputs at two inputs have the mean product `mean`² + `scatter` + ρ² x·x′/d,
    to first order in x·x′/d. At one input, ε is added."""

    rho: float
    epsilon: float
    mean: float
    scatter: float
    """The variance between the units of their means over the inputs."""


@lru_cache(maxsize=256)
def wide_kernel(
    activation: Activation,
    gains: tuple[float, ...],
    mean_square: float,
    biases: tuple[float, ...] = (),
    intercept: bool = True,
) -> WideKernel:
    """Follow the kernel through the hidden layers, from inputs with the mean square m₀. A layer's
    `biases` have that variance once they are multiplied by the gain.

    Without an `intercept`, all that the inputs share counts in ε. Layer l then has
    m_l = Eφ(√m_{l−1} Z)² and ρ_l = E[Zφ(√m_{l−1} Z)]/√m_{l−1}, with ρ = Πρ_l and ε = m_L − ρ²m₀
    (Cui, Krzakala, Zdeborová 2023; Camilli, Tieplova, Bergamin, Barbier, COLT 2025).
    """
    rho, epsilon, shared = math.sqrt(mean_square), 0.0, 0.0
    for layer, (gain, bias) in enumerate(zip_longest(gains, biases, fillvalue=0.0), start=1):
        rho, epsilon, shared = gain * rho, gain**2 * epsilon, gain**2 * shared + bias
        if not intercept:
            epsilon, shared = epsilon + shared, 0.0
        # Deep in a network, all inputs may give one output.
        sd = math.sqrt(max(rho**2 + epsilon, 1e-18 * shared))
        slope, remainder, mean, scatter = _layer(activation, sd, shared)
        # Adding up the remainders spares ε the cancellation in m_L − ρ².
        rho, epsilon = rho * slope / sd, epsilon * (slope / sd) ** 2 + remainder
        shared = mean**2 + scatter
        if not 1e-30 < (square := rho**2 + epsilon + shared) < 1e30:
            reason = f"the signal's variance is {square:.0e} after layer {layer}"
            raise ConfigError(f"{reason}, too far from 1 to compute with", "gain", "depth")
    rest = (epsilon, mean, scatter) if intercept else (epsilon + shared, 0.0, 0.0)
    return WideKernel(rho / math.sqrt(mean_square), *rest)


def _layer(activation: Activation, sd: float, shared: float) -> WideKernel:
    """Project φ(c + sd × Z) on 1 and Z for each c, and average over c ~ N(0, `shared`). A part of φ
    that is only rounding becomes 0."""
    if shared:
        chances, z, w, values = _sampled_on_shifts(activation, sd, shared)
    else:
        chances, (z, w, values) = np.ones(1), np.atleast_2d(*sampled_on_rule(activation, sd))
    rounding = 1e-12 * constants(activation, math.sqrt(sd**2 + shared)).size
    means, slopes = (np.sum(w * values * each, axis=1) for each in (1, z))
    left = np.sum(w * (values - means[:, None] - slopes[:, None] * z) ** 2, axis=1)
    slope, mean = np.sqrt(chances @ slopes**2) if shared else slopes[0], chances @ means
    parts = slope, np.sqrt(chances @ left), mean, np.sqrt(chances @ (means - mean) ** 2)
    slope, remainder, mean, scatter = (float(x) if abs(x) > rounding else 0.0 for x in parts)
    return WideKernel(slope, remainder**2, mean, scatter**2)


def _sampled_on_shifts(activation: Activation, sd: float, shared: float) -> tuple[np.ndarray, ...]:
    """Return the weights of a rule for c, and for each c a rule in Z with the values φ(c + sd × Z).
    Its panels close in on the point where φ's argument is 0, and end at any other kink or jump."""
    even, close = np.linspace(-10, 10, 81), np.outer([-1, 1], 0.5 ** np.arange(3, 14)).ravel()
    marks, total = np.append(close, 0), math.sqrt(sd**2 + shared)
    if activation.fingerprint:  # The user's may have such points, and the nodes crowd there.
        nodes = sampled_on_rule(activation, total)[0]
        marks = np.union1d(marks, total / sd * nodes[1:][np.diff(nodes) < 1e-8].round(6))
    c, chances = rule_on_panels(np.union1d(even, close), 8)
    zero = -math.sqrt(shared) / sd * c[:, None]
    edges = np.hstack([np.tile(even, (len(c), 1)), (zero + marks).clip(-10, 10)])
    z, w = rule_on_panels(np.sort(edges), 8)
    return chances, z, w, evaluate(activation.function, sd * (z - zero))
