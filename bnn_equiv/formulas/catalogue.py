"""Which quadrature serves which channel."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from bnn_equiv.formulas.additive import AdditiveLaw
from bnn_equiv.formulas.closed_forms import Linear, Threshold, coin_entropy
from bnn_equiv.formulas.law import GLM, Law
from bnn_equiv.formulas.own_channel import OwnLaw
from bnn_equiv.formulas.two_sided import NoisyAbs, NoisySign
from bnn_equiv.model.channels import CHANNELS, IDENTITY, SIGN, Additive, Probit
from bnn_equiv.numerics.host import call
from bnn_equiv.numerics.quadrature import piecewise_rule, refine, unlike_polynomial


def law_of(glm: GLM, order: int) -> Law:
    # Negating every label tells the student nothing new.
    glm = glm._replace(flip=min(glm.flip, 1 - glm.flip))
    channel = glm.channel
    if channel == IDENTITY:
        return Linear(glm, order)
    if channel == Probit() or (channel == SIGN and glm.noise == 0):
        return Threshold(glm, order)
    if not isinstance(channel, Additive):
        return OwnLaw(glm, order)
    if glm.noise == 0:
        return _relabelled(channel, glm, order) or AdditiveLaw(glm, order)
    return {SIGN: NoisySign, CHANNELS["abs"]: NoisyAbs}.get(channel, AdditiveLaw)(glm, order)


class _Derivative(NamedTuple):
    channel: Additive

    def function(self, s: Array) -> Array:
        return jax.grad(lambda s: self.channel.function(s).sum())(s)


def _relabelled(channel: Additive, glm: GLM, order: int) -> Law | None:
    """Without noise, a one-to-one function of s or of |s| says as much as s or |s| does. Its
    labels' entropy is larger by E ln |f′|."""
    if channel == CHANNELS["tanh"]:  # By hand, as float64 loses its slope beyond |s| = 19.
        s, weights = piecewise_rule(glm.signal, np.arange(-20.0, 21.0), order)
        return Linear(glm, order, shift=2 * (math.log(2) - float(weights @ np.logaddexp(s, -s))))
    if not channel.has_gradient:
        return None

    def weighted_log_slope(s: np.ndarray) -> np.ndarray:
        slope = call(_Derivative(channel), "function", s)
        return np.log(np.fmax(abs(slope), 1e-300)) * np.exp(-(s**2) / (2 * glm.signal))

    edges = refine(math.sqrt(glm.signal), lambda s: unlike_polynomial(weighted_log_slope(s), 1e-9))
    s, weights = piecewise_rule(glm.signal, np.union1d(edges, -edges), order)
    f, slope = call(channel, "function", s), call(_Derivative(channel), "function", s)
    even, odd = (np.allclose(f, sign * f[::-1], rtol=1e-12, atol=0) for sign in (1, -1))
    if not _one_sign(slope * np.sign(s) if even else slope):
        return None
    shift = float(weights @ np.log(abs(slope)))
    if even and (not glm.flip or _one_sign(f)):
        # |s| says as much as s negated by a fair coin, less the coin's own entropy.
        shift += coin_entropy(glm.flip) - math.log(2)
        return Linear(glm._replace(flip=0.5), order, shift)
    return Linear(glm, order, shift) if odd or not glm.flip else None


def _one_sign(values: np.ndarray) -> bool:
    return bool(np.all(values > 0) or np.all(values < 0))
