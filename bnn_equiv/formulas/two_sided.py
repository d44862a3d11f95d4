"""The readouts sign and abs with noise. Each is linear on either side of 0, so Z(y, ω) is a sum
of two closed forms."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, ndtr

from bnn_equiv.formulas.closed_forms import Linear, flipped_normal
from bnn_equiv.formulas.law import Integrals, Law, normal_entropy
from bnn_equiv.numerics.quadrature import REACH, legendre_rule, piecewise_rule

SIDES = np.array([1.0, -1.0])[:, None, None]
_BELL = np.linspace(-REACH, REACH, 11)


class Sides(NamedTuple):
    """The parts of s > 0 and of s < 0, which broadcast to the shape (2, ω, y)."""

    Z: np.ndarray
    slope: np.ndarray
    """Terms that add up to ∂_ω Z."""
    mean: np.ndarray
    """E[f(s) | y, ω, side]."""
    variance: np.ndarray | float


def _density(x: np.ndarray, variance: float) -> np.ndarray:
    return np.exp(-(x**2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)


class TwoSided(Law):
    def label_edges(self, omega: np.ndarray, lacking: float) -> np.ndarray:
        """For each ω, edges on one side of y = 0. Their mirror image serves the other."""
        raise NotImplementedError

    def sides(self, y: np.ndarray, omega: np.ndarray, lacking: float) -> Sides:
        raise NotImplementedError

    def _on_rule(self, known: float, lacking: float) -> tuple[np.ndarray, Sides]:
        scales = np.sqrt([[lacking], [lacking + self.glm.noise]])
        omega, weights = piecewise_rule(known, (scales * _BELL).ravel(), self.order)
        # Both readouts have a symmetry that makes −ω as informative as ω.
        omega, weights = omega[omega >= 0, None], (weights * (1 + (omega > 0)))[omega >= 0]
        edges = np.sort(self.label_edges(omega, lacking).clip(0))
        y, y_weights = legendre_rule(
            np.hstack([-edges[:, ::-1], 0 * edges[:, :1], edges]), self.order
        )
        return weights[:, None] * y_weights, self.sides(y, omega, lacking)

    def integrals(self, known: float, lacking: float) -> Integrals:
        weights, sides = self._on_rule(known, lacking)
        both, flip = np.stack([sides.Z.sum(axis=0), sides.slope.sum(axis=0)]), self.glm.flip
        Z, slope = (1 - flip) * both + flip * both[..., ::-1]
        Z += 1e-300
        return Integrals(
            float(np.sum(weights * slope**2 / Z)), -float(np.sum(weights * Z * np.log(Z)))
        )

    def training_error(self, known: float, lacking: float) -> float:
        weights, (Z, _, mean, variance) = self._on_rule(known, lacking)
        between = Z[0] * Z[1] / (Z.sum(axis=0) + 1e-300) * (mean[0] - mean[1]) ** 2
        return float(np.sum(weights * (between + np.sum(Z * variance, axis=0))))


class NoisySign(TwoSided):
    def label_edges(self, omega: np.ndarray, lacking: float) -> np.ndarray:
        return 1 + math.sqrt(self.glm.noise) * _BELL[None]

    def sides(self, y: np.ndarray, omega: np.ndarray, lacking: float) -> Sides:
        noise = _density(y - SIDES, self.glm.noise)
        chance = ndtr(SIDES * omega / math.sqrt(lacking))
        return Sides(chance * noise, SIDES * _density(omega, lacking) * noise, SIDES, 0.0)

    def noise_entropy(self) -> float:
        noise, flip = self.glm.noise, self.glm.flip
        added = flipped_normal(np.array([noise**-0.5]), flip, self.order)[1][0] if flip else 0.0
        return normal_entropy(noise) + float(added)


class NoisyAbs(TwoSided):
    def label_edges(self, omega: np.ndarray, lacking: float) -> np.ndarray:
        near_zero = np.tile(math.sqrt(self.glm.noise) * _BELL[6:], (len(omega), 1))
        return np.hstack([near_zero, omega + math.sqrt(lacking + self.glm.noise) * _BELL])

    def sides(self, y: np.ndarray, omega: np.ndarray, lacking: float) -> Sides:
        # Given y and its side, |s| is a Gaussian that is cut off `cut` deviations below its mean.
        noise, total = self.glm.noise, lacking + self.glm.noise
        sd, residual = math.sqrt(lacking * noise / total), y - SIDES * omega
        cut = (y * lacking + SIDES * omega * noise) / (total * sd)
        Z = _density(residual, total) * ndtr(cut)
        mills = math.sqrt(2 / math.pi) / erfcx(-cut / math.sqrt(2))
        variance = sd**2 * np.clip(1 - mills * (mills + cut), 0, 1)
        # The slopes of the two cut-offs cancel.
        return Sides(Z, SIDES * residual / total * Z, sd * (cut + mills), variance)

    def noise_entropy(self) -> float:
        return Linear(self.glm, self.order).noise_entropy()
