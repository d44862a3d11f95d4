"""Channels whose Z(y, ω) is known in closed form."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import entr, erfcx, expit, log_ndtr, logit, ndtr

from bnn_equiv.formulas.law import GLMLaw, Integrals, Law, normal_entropy
from bnn_equiv.model.channels import CHANNELS, Additive
from bnn_equiv.numerics.host import call
from bnn_equiv.numerics.quadrature import (
    REACH,
    legendre_rule,
    piecewise_rule,
    refine,
    unlike_polynomial,
)

SIDES = np.array([1.0, -1.0])[:, None, None]
_NEAR_ZERO = np.arange(-10.0, 11.0)
_BELL = np.linspace(-REACH, REACH, 11)


def coin_entropy(chance: float) -> float:
    return float(entr(chance) + entr(1 - chance))


def flipped_normal(w: np.ndarray, flip: float, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the Fisher information about each w, and the entropy that the flips add, when
    y = w + Z is negated with the chance `flip`."""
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
    """That function adds this much to the labels' entropy."""

    @property
    def revealed(self) -> float:
        return float(self.glm.noise == 0)

    def integrals(self, known: float, lacking: float) -> Integrals:
        total = lacking + self.glm.noise
        fisher, entropy = 1 / total, normal_entropy(total) + self.shift
        if self.glm.flip:
            w, weights = self.glm.fields(known, total, _NEAR_ZERO, self.order)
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
        w, weights = self.glm.mirrored_fields(known, total, _NEAR_ZERO, self.order)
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


def relabelled(channel: Additive, glm: GLMLaw, order: int) -> Law | None:
    """Return the law of a noiseless readout that is one-to-one in s or in |s|, or else None.

    Such labels say as much as s or |s| does, and their entropy is larger by E ln |f′|.
    """
    if channel == CHANNELS["tanh"]:  # By hand, as float64 loses its slope beyond |s| = 19.
        s, weights = glm.fields(glm.signal, 1.0, np.arange(-20.0, 21.0), order)
        return Linear(glm, order, shift=2 * (math.log(2) - float(weights @ np.logaddexp(s, -s))))
    if not channel.has_gradient:
        return None

    def weighted_log_slope(s: np.ndarray) -> np.ndarray:
        slope = call(channel, "slope", s + glm.offset)
        return np.log(np.fmax(abs(slope), 1e-300)) * np.exp(-(s**2) / (2 * glm.signal))

    edges = refine(math.sqrt(glm.signal), lambda s: unlike_polynomial(weighted_log_slope(s), 1e-9))
    s, weights = glm.fields(glm.signal, 1.0, np.append(edges + glm.offset, 0), order)
    (f, mirrored), slope = call(channel, "function", np.stack([s, -s])), call(channel, "slope", s)
    even, odd = (np.allclose(f, sign * mirrored, rtol=1e-12, atol=0) for sign in (1, -1))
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


class Sides(NamedTuple):
    """The parts of s > 0 and of s < 0, which broadcast to the shape (2, ω, y)."""

    Z: np.ndarray
    slope: np.ndarray
    """The two sides' slopes add up to ∂_ω Z."""
    mean: np.ndarray
    """E[f(s) | y, ω, side]."""
    variance: np.ndarray | float


def _density(x: np.ndarray, variance: float) -> np.ndarray:
    return np.exp(-(x**2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)


class TwoSided(Law):
    """A noisy readout that is linear on either side of 0, so Z is a sum of two closed forms."""

    def label_edges(self, omega: np.ndarray, lacking: float) -> np.ndarray:
        """Return for each ω the edges on one side of y = 0. The other side mirrors them."""
        raise NotImplementedError

    def sides(self, y: np.ndarray, omega: np.ndarray, lacking: float) -> Sides:
        raise NotImplementedError

    def _on_rule(self, known: float, lacking: float) -> tuple[np.ndarray, Sides]:
        scales = np.sqrt([[lacking], [lacking + self.glm.noise]])
        omega, weights = self.glm.fields(known, 1.0, (scales * _BELL).ravel(), self.order)
        # Both readouts have a symmetry that makes −ω as informative as ω.
        if not self.glm.offset:
            omega, weights = omega[omega >= 0], (weights * (1 + (omega > 0)))[omega >= 0]
        omega = abs(omega)[:, None]
        edges = np.sort(self.label_edges(omega, lacking).clip(0))
        edges = np.hstack([-edges[:, ::-1], 0 * edges[:, :1], edges])
        y, y_weights = legendre_rule(edges, self.order)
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
