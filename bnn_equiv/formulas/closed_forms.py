"""Channels whose Z(y, ω) is known in closed form."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit, log_ndtr, logit

from bnn_equiv.formulas.law import Integrals, Law, normal_entropy
from bnn_equiv.numerics.quadrature import piecewise_rule

_NEAR_ZERO = np.arange(-10.0, 11.0)


def coin_entropy(chance: float) -> float:
    return float(entr(chance) + entr(1 - chance))


def flipped_normal(w: np.ndarray, flip: float, order: int) -> tuple[np.ndarray, np.ndarray]:
    """For y = w + Z, negated with the chance `flip`: the Fisher information about each w, and
    the entropy that the flips add."""
    z, weights = piecewise_rule(1.0, _NEAR_ZERO, order)
    w = w[:, None]
    fisher, added = np.zeros((2, len(w)))
    for chance in flip, 1 - flip:
        # The odds, given y, that it has the sign that it was really given.
        log_odds = 2 * w * (w + z) + logit(chance)
        fisher += chance * (z - 2 * expit(-log_odds) * (w + z)) ** 2 @ weights
        added -= chance * (math.log(chance) + np.logaddexp(0, -log_odds) @ weights)
    return fisher, added


@dataclass
class Linear(Law):
    """y = ±(s + √Δ Z) and, at Δ = 0, any one-to-one function of it."""

    shift: float = 0.0
    """What that function adds to the entropy."""

    @property
    def revealed(self) -> float:
        return float(self.glm.noise == 0)

    def integrals(self, known: float, lacking: float) -> Integrals:
        total = lacking + self.glm.noise
        fisher, entropy = 1 / total, normal_entropy(total) + self.shift
        if self.glm.flip:
            w, weights = piecewise_rule(known / total, _NEAR_ZERO, self.order)
            kept, added = flipped_normal(w, self.glm.flip, self.order)
            return Integrals(fisher * float(weights @ kept), entropy + float(weights @ added))
        return Integrals(fisher, entropy)

    def noise_entropy(self) -> float:
        return self.integrals(self.glm.signal, 0.0).entropy

    def training_error(self, known: float, lacking: float) -> float:
        return lacking * self.glm.noise / (lacking + self.glm.noise)


class Threshold(Law):
    """y = ±sign(s + √Δ Z)."""

    def integrals(self, known: float, lacking: float) -> Integrals:
        total, flip = lacking + self.glm.noise, self.glm.flip
        w, weights = piecewise_rule(known / total, _NEAR_ZERO, self.order)
        # The rule is symmetric in w, so the label −1 adds as much as the label +1.
        log_Z = log_ndtr(w)
        if flip:
            log_Z = np.log(flip + (1 - 2 * flip) * np.exp(log_Z))
        fisher = (1 - 2 * flip) ** 2 / (math.pi * total) * weights @ np.exp(-(w**2) - log_Z)
        return Integrals(float(fisher), -2 * float(weights @ (np.exp(log_Z) * log_Z)))

    def noise_entropy(self) -> float:
        if self.glm.noise == 0:
            return coin_entropy(self.glm.flip)
        return self.integrals(self.glm.signal, 0.0).entropy
