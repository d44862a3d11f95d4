"""The GLM as the replica formula sees it, and the channels that are solved in closed form.

A student knows the part ω of a pre-output s, of variance `known`, and lacks a part of variance
V = `lacking`. To that student a label has the law Z(y, ω) = E P_out(y | c + ω + √V Z′), where c
is the known `offset`. The channel is shifted by c, so that s and ω keep the mean 0.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import entr, erfcx, expit, logit, ndtr, owens_t

from bnn_equiv.model.channels import CHANNELS, IDENTITY, Additive, Channel, Probit
from bnn_equiv.numerics import quadrature
from bnn_equiv.numerics.host import call
from bnn_equiv.numerics.quadrature import REACH, Rule, legendre_rule, piecewise_rule

SIDES = np.array([1.0, -1.0])[:, None, None]
_NEAR_ZERO = np.arange(-10.0, 11.0)
_BELL = np.linspace(-REACH, REACH, 11)

Errors = dict[str, float]
"""It holds `error` = E Var(y | ω) and, for sign labels, `misclassification`."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of the inputs' covariance, and the share of the d directions of each."""

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, eigenvalues: np.ndarray) -> "Spectrum":
        """Give all eigenvalues the same share. Those that are 0 up to rounding become 0."""
        values = eigenvalues * (eigenvalues > 1e-14 * eigenvalues.max())
        return cls(values, np.full(len(values), 1 / len(values)))

    @classmethod
    def marchenko_pastur(cls, ratio: float, nodes: int = 4000) -> "Spectrum":
        """Return the limit for WWᵀ/d, where W has ratio × d rows of d standard normals."""
        # This is the midpoint rule, in the angle that removes the density's edges.
        angles = math.pi * (np.arange(nodes) + 0.5) / nodes
        values = 1 + ratio + 2 * math.sqrt(ratio) * np.cos(angles)
        weights, rank = np.sin(angles) ** 2 / values, min(1, 1 / ratio)
        return cls(np.append(values, 0), np.append(rank * weights / weights.sum(), 1 - rank))

    @property
    def rank(self) -> float:
        """The covariance's rank, divided by d."""
        return float(self.weights @ (self.values > 0))


class GLMLaw(NamedTuple):
    """y ~ P_out(· | offset + μ₀ b + ρ v·x/√d + √ε ξ), negated with the chance `flip`.

    A student learns the one number b long before v. So laws and errors are those at a known offset,
    and a limit is their mean over `offsets`.
    """

    channel: Channel
    rho: float
    epsilon: float
    noise: float
    flip: float = 0.0
    spectrum: Spectrum = Spectrum.of(np.ones(1))
    orthogonal: bool = False
    """Whether the training inputs are exactly orthogonal."""
    offset: float = 0.0
    intercept: float = 0.0
    """μ₀."""

    @property
    def mean_square(self) -> float:
        """m₀ = E|x|²/d."""
        return float(self.spectrum.weights @ self.spectrum.values)

    @property
    def signal(self) -> float:
        """The variance of s, given b."""
        return self.rho**2 * self.mean_square + self.epsilon

    def given(self, offset: float) -> "GLMLaw":
        """Return the GLM whose whole offset is known to be this."""
        return self._replace(offset=offset, intercept=0.0)

    def offsets(self, step: float, reach: float = 6.5) -> dict[float, float]:
        """Return a rule for the whole offset c, out to |b| = `reach`: its values and their chances.

        It is the trapezoid rule in t = c/μ₀ + arsinh(64c/sd(s)), and halving the `step` keeps every
        value. It closes in on 0, where the best guess of a sign changes, and where the overlap for
        an even channel nearly has a cusp.
        """
        if self.channel == IDENTITY and not self.flip:
            return {0.0: 1.0}
        if not self.intercept:
            return {self.offset: 1.0}
        mu, sd = self.intercept, math.sqrt(self.signal) / 64

        def t(c: float, less: float = 0.0) -> float:
            return c / mu + math.asinh(c / sd) - less

        low, high = (t(self.offset + side * reach * mu) / step for side in (-1, 1))
        rule: dict[float, float] = {}
        for at in step * np.arange(math.ceil(low), math.floor(high) + 1):
            size = at and brentq(t, 0, 2 * mu * abs(at), args=(abs(at),), xtol=1e-13 * min(mu, sd))
            c = math.copysign(size, at)
            chance = math.exp(-(((c - self.offset) / mu) ** 2) / 2) / (1 + mu / math.hypot(c, sd))
            # A built-in channel is odd or even, so that −c has the limit of c.
            c = abs(c) if self.channel in CHANNELS.values() else c
            rule[c] = rule.get(c, 0.0) + chance
        total = sum(rule.values())
        return {c: chance / total for c, chance in rule.items()}

    def fields(self, variance: float, unit: float, breaks: np.ndarray, order: int) -> Rule:
        """Return a rule for (offset + ω)/√unit, where ω has this variance. Its panels also end at
        the `breaks`."""
        mean = self.offset / math.sqrt(unit)
        w, weights = piecewise_rule(variance / unit, breaks - mean, order)
        return mean + w, weights


class Integrals(NamedTuple):
    fisher: float
    """E∫dy Z (∂_ω ln Z)², which never falls as more of s is known."""
    entropy: float
    """−E∫dy Z ln Z."""


class Pairs(NamedTuple):
    """A quadrature rule for pairs (ω, y), along the last axis of each array."""

    row: np.ndarray
    """It numbers the values of ω."""
    weights: np.ndarray
    """Those of ω."""
    y: np.ndarray
    dy: np.ndarray | float
    Z: np.ndarray
    """Row k is Z's k-th derivative in ω, times dy."""


@dataclass
class Law:
    """The integrals of Z for one kind of channel, with `order` quadrature nodes on each panel."""

    glm: GLMLaw
    order: int

    finest = 1e-80
    """It resolves V down to this fraction of the variance of s."""

    @property
    def revealed(self) -> float:
        """The chance that a label fixes s exactly, up to a choice among separate values."""
        return 0.0

    def pairs(self, known: float, lacking: float, degree: int) -> Pairs:
        """Return Z and `degree` derivatives. A law without them has its own `integrals`."""
        raise NotImplementedError

    def integrals(self, known: float, lacking: float) -> Integrals:
        _, weights, _, dy, (Z, slope) = self.pairs(known, lacking, 1)
        return Integrals(float(weights @ (slope**2 / Z)), -float(weights @ (Z * np.log(Z / dy))))

    def noise_entropy(self) -> float:
        """Return −E ln P_out(y | s). It is asked for only if nothing is revealed."""
        return self.integrals(self.glm.signal, 0.0).entropy

    def training_error(self, known: float, lacking: float) -> float:
        """Return E Var(f(s) | y, ω). It is asked for only with additive noise and no flips."""
        raise NotImplementedError


def normal_entropy(variance: float) -> float:
    return math.log(2 * math.pi * math.e * variance) / 2


def normal_density(x: np.ndarray, variance: float) -> np.ndarray:
    return np.exp(-(x**2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)


def in_mean(density: np.ndarray, z: np.ndarray, sd: float, degree: int) -> list[np.ndarray]:
    """Return a normal density at z standard deviations, and `degree` derivatives in its mean. The
    k-th has the factor He_k(z)/sd^k."""
    found = [density, density * z / sd]
    for k in range(1, degree):
        found.append((z * found[k] - k * found[k - 1] / sd) / sd)
    return found[: degree + 1]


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

    def training_error(self, known: float, lacking: float) -> float:
        return lacking * self.glm.noise / (lacking + self.glm.noise)


class Threshold(Law):
    """y = ±sign(s + √Δ Z)."""

    def pairs(self, known: float, lacking: float, degree: int) -> Pairs:
        total, flip = lacking + self.glm.noise, self.glm.flip
        w, weights = self.glm.fields(known, total, _NEAR_ZERO, self.order)
        row, y = np.tile(np.arange(len(w)), 2), np.repeat([1.0, -1.0], len(w))
        w, kept, sd = w[row], 1 - 2 * flip, math.sqrt(total)
        slopes = in_mean(y * kept * normal_density(w, 1) / sd, -w, sd, degree - 1)
        return Pairs(
            row, weights[row], y, 1.0, np.array([flip + kept * ndtr(y * w) + 1e-100, *slopes])
        )

    def noise_entropy(self) -> float:
        return super().noise_entropy() if self.glm.noise else coin_entropy(self.glm.flip)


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

    edges = quadrature.refine(
        math.sqrt(glm.signal), lambda s: quadrature.unlike_polynomial(weighted_log_slope(s), 1e-9)
    )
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
        noise = normal_density(y - SIDES, self.glm.noise)
        chance = ndtr(SIDES * omega / math.sqrt(lacking))
        return Sides(chance * noise, SIDES * normal_density(omega, lacking) * noise, SIDES, 0.0)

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
        Z = normal_density(residual, total) * ndtr(cut)
        mills = math.sqrt(2 / math.pi) / erfcx(-cut / math.sqrt(2))
        variance = sd**2 * np.clip(1 - mills * (mills + cut), 0, 1)
        # The slopes of the two cut-offs cancel.
        return Sides(Z, SIDES * residual / total * Z, sd * (cut + mills), variance)

    def noise_entropy(self) -> float:
        return Linear(self.glm, self.order).noise_entropy()


def identity_errors(glm: GLMLaw, known: float, lacking: float) -> Errors:
    """Flips add the share 4η(1 − η) of the square of a label's mean to its variance."""
    return {"error": glm.noise + lacking + 4 * glm.flip * (1 - glm.flip) * (known + glm.offset**2)}


def sign_noises(glm: GLMLaw) -> tuple[float, float]:
    """For the sign or probit readout: the noise that s gets before its sign is taken, and the mean
    of that sign times the label's."""
    if glm.channel == Probit() or glm.noise == 0:
        return glm.noise, abs(1 - 2 * glm.flip)
    return 0.0, abs(1 - 2 * glm.flip) * math.erf(1 / math.sqrt(2 * glm.noise))


def sign_errors(glm: GLMLaw, known: float, lacking: float) -> Errors:
    (before, faithful), lost = sign_noises(glm), 4 * glm.flip * (1 - glm.flip)
    unknown = lacking + before
    # The chances that two students' draws differ in sign, and that a student's mean differs from
    # the teacher (Owen 1956).
    height = glm.offset / math.sqrt(known + unknown)
    apart = 4 * float(owens_t(height, math.sqrt(unknown / (2 * known + unknown))))
    astray = 2 * float(owens_t(height, math.sqrt(unknown / known) if known else math.inf))
    return {
        "error": glm.noise - before + lost + (1 - lost) * 2 * apart,
        "misclassification": (1 - faithful) / 2 + faithful * astray,
    }
