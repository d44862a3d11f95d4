"""How the law of a finite network's pre-output differs from that of its GLM, at order 1/d.

A hidden unit with the bias β computes c + μ₁Z + χ from a standard normal Z. Its Hermite
coefficients μ_l, of which c is the first, depend on β. The network's offset is μ₀b.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.hermite_e import hermevander

from bnn_equiv.model.activations import Activation, sampled_on_rule
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.quadrature import Unresolved, rule_on_panels

LENGTH = Polynomial([1.0, 1.0])
"""This is s = |x|²/d. Functions of it are given in powers of s − 1."""


class Corrections(NamedTuple):
    """These hold at widths of γd. Shifts of the kernel are multiplied by d, and cumulants by p.
    The scales are the factor on ρ² and the addition to ε that one draw of the weights has."""

    slope: Polynomial
    """This is μ(s)²/ρ², where μ(s)² is the variance of the pre-output's linear part."""
    square: Polynomial
    """This is the pre-output's variance at the length s, less that of its offset."""
    linear_shift: float
    """The kernel's linear part exceeds ρ² by this."""
    scales: np.ndarray
    """This is the covariance of the two scales."""
    diagonal_shift: float = 0.0
    """The kernel's diagonal exceeds its limit by this."""
    fourth: np.ndarray = np.zeros(5)
    """Entry j is the joint cumulant of j copies of χ and 4 − j of μ₁Z."""
    even: float = 0.0
    """E μ₂²."""
    couplings: np.ndarray = np.zeros((2, 2))
    """Along one direction of the inputs, the linear part grows and so does the variance of the
    rest. This is the covariance of the first rate and half of the second."""
    drift: Polynomial = Polynomial([0.0])
    """Given b, the offset at the length s has the mean b times this."""
    third: np.ndarray = np.zeros(4)
    """Given b, the third cumulants are b times these, which are ordered as the `fourth`."""
    tilt: np.ndarray = np.zeros(2)
    """Given b, the scales' means move by (b² − 1)/p times these."""
    offset_kurtosis: float = 0.0
    """This is the fourth cumulant of b itself, times μ₀."""

    def on_path(self, t: float, rho: float, epsilon: float) -> "Corrections":
        """At t the network makes 1 − t of the pre-output's variance, so its kernel's shifts shrink
        by that factor. Its cumulants shrink by the square, which is left to γ."""
        share = 1 - t
        # The two linear parts grow differently with s. Only their weighted mean is learnt.
        unlearnt = t * share * (self.slope - LENGTH) ** 2 / 4
        return self._replace(
            slope=share * self.slope + t * LENGTH - unlearnt,
            square=share * self.square + t * (rho**2 * LENGTH + epsilon),
            linear_shift=share * self.linear_shift,
            diagonal_shift=share * self.diagonal_shift,
            even=share * self.even,
            drift=share * self.drift + t * self.drift(0),
        )


def corrections(model: Model) -> Corrections:
    """A deep model must have an odd activation, equal widths and no biases."""
    network = model.network
    gains, last = tuple(map(float, network.gains)), float(network.last_sd)
    if model.deep:
        return _deep(model.activation, gains, last, model.p / model.d)
    bias, intercept = float(model.gain * network.layers[0].bias_sd), model.glm.intercept or 0.0
    found = _shallow(model.activation, *gains, bias, last, float(intercept))
    if not math.isclose(found.square(0), model.rho**2 + model.epsilon, rel_tol=1e-6):
        raise Unresolved("the quadrature over the biases has not converged")
    return found


def _units(activation: Activation, gain: float, bias: float) -> tuple[np.ndarray, ...]:
    """Give the chances of the biases β, and for each a rule in Z with φ(β + gain × Z) on it. All
    rules come from one in φ's argument, which has found any kinks."""
    sd = math.hypot(gain, bias)
    u, weights, values = sampled_on_rule(activation, sd)
    beta, chances = (
        rule_on_panels(np.arange(-8, 8.1, 0.5), 8) if bias else (np.zeros(1), np.ones(1))
    )
    z = (sd * u - bias * beta[:, None]) / gain
    return chances, z, weights * np.exp((u**2 - z**2) / 2) * sd / gain, values


def _in_variance(hermite: np.ndarray) -> np.ndarray:
    """Give the Taylor coefficients of E F(√s Z) from E He_l(Z) F(Z) at l = 0, 2 and 4. Each
    derivative in s inserts two more degrees, so F need have none."""
    return hermite / [1, 2, 8]


@lru_cache(maxsize=64)
def _shallow(
    activation: Activation, gain: float, bias: float, last: float, intercept: float
) -> Corrections:
    """`bias` and `last` are the standard deviations of β and of the last layer. The factors of 3
    are E a⁴."""
    chances, z, weights, values = _units(activation, gain, bias)
    hermite, values = weights[..., None] * hermevander(z, 5), last * values
    mu, means = values @ hermite, _in_variance(values @ hermite[..., ::2])
    c, linear = mu[:, 0], mu[:, 1:2] * z
    rest = values - c[:, None] - linear

    def moments(degree: int) -> np.ndarray:
        powers = (rest**j * linear ** (degree - j) for j in range(degree + 1))
        return np.array([np.sum(weights * each, axis=1) for each in powers])

    def mean(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first * chances) @ second.T

    known, _, noise = moments(2)
    rho2, zero = chances @ known, 0 * known
    gaussian = np.array([3 * known**2, zero, known * noise, zero, 3 * noise**2])
    slope = Polynomial(mean(_in_variance(mu[:, 1::2]).T, mu[:, 1]) / rho2)
    squares = Polynomial(_in_variance(chances @ (values**2 @ hermite[..., ::2])))
    offsets = sum(w * Polynomial(each) ** 2 for w, each in zip(chances, means, strict=True))
    scales = np.array([known / rho2, noise])
    rates = np.array([mu[:, 1] * mu[:, 2] / rho2, np.sum(weights * rest**2 * z, axis=1) / 2])
    found = Corrections(
        slope=(LENGTH * slope**2).cutdeg(2),
        square=(squares - offsets).cutdeg(2),
        linear_shift=chances @ mu[:, 3] ** 2 / 2,
        scales=3 * mean(scales, scales) - np.outer(scales @ chances, scales @ chances),
        fourth=(moments(4) - gaussian) @ chances,
        even=chances @ mu[:, 2] ** 2,
        couplings=3 * mean(rates, rates),
    )
    if not intercept:
        return found
    shared = chances @ c**2
    return found._replace(
        drift=Polynomial([intercept, *mean(means.T[1:], c) / intercept]),
        third=3 * mean(moments(3), c) / intercept,
        tilt=(3 * mean(scales, c**2) - scales @ chances * shared) / (2 * intercept**2),
        offset_kurtosis=3 * (chances @ c**4 - shared**2) / intercept**3,
    )


@lru_cache(maxsize=64)
def _deep(
    activation: Activation, gains: tuple[float, ...], last: float, gamma: float
) -> Corrections:
    """Follow the kernel's fluctuations through the layers.

    g is the kernel's linear part and m its diagonal, and c and b are their mean shifts. v is the
    diagonal's variance, u its covariance with the linear part, and w the variance of an entry off
    the diagonal. All but g and m are multiplied by d. A layer's units h = φ(√m Z) have the mean
    slope r and the mean square M, and a digit marks a derivative in m.
    """
    m = g = w = 1.0
    b = c = u = v = 0.0
    slope = square = LENGTH
    excess = []
    for gain in gains:
        z, weights, h = sampled_on_rule(activation, gain * math.sqrt(m))
        hermite, per = weights * hermevander(z, 5).T, m ** -np.arange(3.0)
        slopes = per * _in_variance(hermite[1::2] @ h) / math.sqrt(m)
        squares = per * _in_variance(hermite[::2] @ h**2)
        (r, r1, r2), (M, M1, M2) = slopes * [1, 1, 2], squares * [1, 1, 2]
        third = hermite[1] @ h**3 / math.sqrt(m)
        slope = (slope * (Polynomial(slopes)(square - m) / r) ** 2).cutdeg(2)
        square = Polynomial(squares)(square - m).cutdeg(2)
        c = r**2 * c + 2 * r * r1 * (g * b + u) + g * (r * r2 * v + 2 * r1**2 * w)
        u = M1 * r * (r * u + r1 * g * v) + g * r * (third - M * r) / gamma
        b = M1 * b + M2 * v / 2
        v = M1**2 * v + (weights @ h**4 - M**2) / gamma
        w, g, m = r**4 * w + M**2 / gamma, r**2 * g, M
        excess.append(m / g - 1)
    # Each layer above the first scales all of ρ², and the part of ε that was made below it.
    scales = np.array([np.ones(len(gains)), last**2 * g * np.array(excess)])
    return Corrections(slope, last**2 * square, last**2 * c, 2 * scales @ scales.T, last**2 * b)
