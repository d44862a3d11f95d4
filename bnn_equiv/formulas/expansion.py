"""The five terms of d × gap, for a given offset. docs/gaps.md derives them.

Each pairs a correction to the network's law with derivatives of a channel's score. The gap in a
loss follows from that in f. A few more samples with very noisy labels add η times the loss to the
score ln Z, so the gap in the loss is the derivative in η of the gap in f.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.hermite_e import hermevander

from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.scores import Score, Scorer
from bnn_equiv.model.activations import Activation, sampled_on_rule
from bnn_equiv.model.layers import fixed_layer
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.quadrature import Unresolved, rule_on_panels

LENGTH = Polynomial([1.0, 1.0])
"""This is s = |x|²/d. Functions of it are given in powers of s − 1."""
TERMS = "lengths", "cubic", "kurtosis", "scale", "quadratic"
IN_M, IN_K, IN_H = np.array([[1.0, 0, 0, 1, 0, 0], [0, 1, 1, -1, 0, 0], [0, 0, 0, 0, 1, 1]])
"""These move m, k or the offset in a score's arguments, and keep the student right."""


class Corrections(NamedTuple):
    """How the law of a finite network's pre-output differs from its GLM's. Shifts of the kernel are
    multiplied by d, and cumulants by p.

    A unit with the bias β computes c + μ₁Z + χ from a standard normal Z. Its Hermite coefficients
    μ_l, of which c is the first, depend on β. The network's offset is μ₀b. The scales are the
    factor on ρ² and the addition to ε that one draw of the weights has.
    """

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
    per_width: float = 1.0
    """d/p."""

    def on_path(self, t: float, glm: GLMLaw) -> "Corrections":
        """At t the network makes 1 − t of the pre-output's variance, so its kernel's shifts shrink
        by that factor, and its cumulants by the square."""
        share = 1 - t
        # The two linear parts grow differently with s. Only their weighted mean is learnt.
        unlearnt = t * share * (self.slope - LENGTH) ** 2 / 4
        return self._replace(
            slope=share * self.slope + t * LENGTH - unlearnt,
            square=share * self.square + t * (glm.rho**2 * LENGTH + glm.epsilon),
            linear_shift=share * self.linear_shift,
            diagonal_shift=share * self.diagonal_shift,
            even=share * self.even,
            drift=share * self.drift + t * self.drift(0),
            per_width=share**2 * self.per_width,
        )


def corrections(model: Model) -> Corrections:
    """A deep model must have an odd activation, equal widths and no biases."""
    network = model.network
    gains, last, gamma = tuple(map(float, network.gains)), float(network.last_sd), model.p / model.d
    if model.deep:
        return _deep(model.activation, gains, last, gamma)._replace(per_width=1 / gamma)
    bias, intercept = float(model.gain * network.layers[0].bias_sd), model.glm.intercept or 0.0
    found = _shallow(model.activation, *gains, bias, last, float(intercept))
    if not math.isclose(found.square(0), model.rho**2 + model.epsilon, rel_tol=1e-6):
        raise Unresolved("the quadrature over the biases has not converged")
    if not model.learns_last_layer:
        # `theory` takes any p, and a million entries are as good as more.
        a = fixed_layer(network.second_layer, min(model.p, 10**6))
        found = found._replace(scales=0 * found.scales, fourth=found.fourth * np.mean(a**4) / 3)
    return found._replace(per_width=1 / gamma)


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
        fourth=3 * (moments(4) - gaussian) @ chances,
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


@dataclass(frozen=True)
class Expansion:
    """The expansion about the fixed point q at one offset, for independent inputs."""

    glm: GLMLaw
    network: Corrections
    alpha: float
    lengths_vary: bool
    b: float
    """The intercept's standard normal factor."""
    q: float
    scores: Scorer

    @property
    def log_Z(self) -> Score:
        return self.scores(self.q)["free_entropy"]

    def stability(self) -> float:
        """Give 1 less the slope of state evolution."""
        return -2 * (1 - self.q) ** 2 * self._curvature(self.log_Z).real

    def gaps(self, spacing: float) -> dict[str, np.ndarray]:
        """Give the TERMS of each score's gap. `spacing` is the relative step of a finite difference
        in q."""
        q, losses = self.q, dict(self.scores(self.q))
        log_Z, step = losses.pop("free_entropy"), spacing * min(q, 1 - q)
        found, in_q = {"free_entropy": self._terms(log_Z)}, np.zeros(len(TERMS))
        if step:
            below, above = (replace(self, q=x) for x in (q - step, q + step))
            in_q = (above._terms(above.log_Z) - below._terms(below.log_Z)) / (2 * step)
        for name, loss in losses.items():
            # An imaginary step gives a derivative as the imaginary part, with no cancellation.
            in_eta = self._terms(log_Z.plus(1e-30j, loss)).imag / 1e-30
            pull = self.alpha * self.glm.rho**2 * (loss.gradient @ IN_K)
            found[name] = in_eta - pull / self._curvature(log_Z) * in_q
        return found

    def on_path(self, t: float) -> float:
        """Give d × [f(t) − f(1)]."""
        mixed = replace(self, network=self.network.on_path(t, self.glm))
        return float(mixed._terms(self.log_Z).sum())

    def _terms(self, score: Score) -> np.ndarray:
        network, q = self.network, self.q
        cubic = score.gradient @ (q * network.linear_shift * IN_K + network.diagonal_shift * IN_M)
        # The quadratic part's trace adds to the offset. It is learnt together with the scales.
        covariance = np.zeros((2, 3, 3))
        covariance[:, :2, :2] = network.scales * network.per_width
        covariance[1, 2, 2] = network.even / 2
        scale, with_trace = self._learnt_scales(score, covariance)
        tilt = (self.b**2 - 1) * network.per_width * network.tilt @ self._moves[:2] @ score.gradient
        quadratic = self._quadratic(score) + with_trace - scale
        lengths, kurtosis = self._lengths(score), self._kurtosis(score)
        return np.array([lengths, cubic, kurtosis, scale + tilt, quadratic])

    def _curvature(self, score: Score) -> complex:
        """Give the second derivative in q of the potential whose extremum is αf."""
        return (
            self.alpha * self.glm.rho**4 * (IN_K @ score.hessian @ IN_K) - 0.5 / (1 - self.q) ** 2
        )

    @property
    def _free_drift(self) -> float:
        """This is the variance that b leaves in the offset's derivative in s."""
        slope = float(self.network.drift.deriv().coef[0])
        return (self.network.even / 4 - slope**2) * self.lengths_vary

    def _lengths(self, score: Score) -> complex:
        """s = |x|²/d has the variance 2/d, so a mean over s gains the second derivative over d."""

        def bend(slope: Polynomial, square: Polynomial, offset: Polynomial) -> complex:
            known, total, h = (
                np.append(x.coef, [0, 0])[1:3, None] for x in (slope, square, offset)
            )
            velocity, half = known * IN_K * (self.glm.rho**2 * self.q) + total * IN_M + h * IN_H
            return score.along(velocity, 2 * half)

        own = bend(self.network.slope, self.network.square, self.b * self.network.drift)
        own += 2 * self._free_drift * (score.gradient @ (IN_K + IN_M))
        return (own - bend(LENGTH, self.glm.rho**2 * LENGTH, 0 * LENGTH)) * self.lengths_vary

    def _kurtosis(self, score: Score) -> complex:
        """These are Edgeworth's corrections. A unit's linear part moves s by 1 and ω by q, and its
        nonlinear part moves s alone. Of the factors, j are nonlinear and i move ω."""
        network, q, b, rho2 = self.network, self.q, self.b, self.glm.rho**2

        def edgeworth(cumulants: np.ndarray, derivatives: np.ndarray) -> complex:
            k = len(cumulants) - 1
            return sum(
                math.comb(k, j) * math.comb(k - j, i) * cumulant * q**i * derivatives[i]
                for j, cumulant in enumerate(cumulants)
                for i in range(k + 1 - j)
            ) / math.factorial(k)

        total = edgeworth(network.fourth, score.fourth) + b * edgeworth(network.third, score.third)
        total += network.offset_kurtosis * (b**3 - 3 * b) / 24 * score.gradient @ IN_H
        A, fisher_slope = _asymmetries(score)
        responses = np.array([rho2 * (q * fisher_slope + (1 - q) * A), A])
        total += self.alpha * rho2 * (1 - q) / 2 * responses @ network.couplings @ responses
        return total * network.per_width

    def _quadratic(self, score: Score) -> complex:
        """The kernel's cos² correlates the samples in pairs. Its trace leaves the noise, and the
        offset's free drift has to be learnt."""
        even, in_k = self.network.even, score.gradient @ IN_K
        known, lacking = self.glm.rho**2 * self.q, self.glm.rho**2 * (1 - self.q)
        A, fisher_slope = _asymmetries(score)
        pairs = even * in_k**2 + known * lacking * fisher_slope**2
        pairs += lacking**2 * (3 * A**2 - (2 * A - fisher_slope) ** 2) / 2
        cost = np.log1p(4 * self.alpha * self._free_drift * in_k) / (2 * self.alpha)
        return even / 2 * (self.alpha * pairs - score.gradient @ IN_M) - cost

    @property
    def _moves(self) -> np.ndarray:
        """The moves of a score's arguments with ln ρ², with ε and with the offset."""
        return np.array([self.glm.rho**2 * (self.q * IN_K + IN_M), IN_M, IN_H])

    def _learnt_scales(self, score: Score, covariances: np.ndarray) -> np.ndarray:
        """The two scales and the offset vary between teachers, with these covariances over d. The
        mean of f over them is above the limit, but they have to be learnt."""
        moves = self._moves
        pulls = self.glm.rho**2 * moves @ score.hessian @ IN_K
        pulls[0] += self.glm.rho**2 * score.gradient @ IN_K
        bends = moves @ score.hessian @ moves.T
        bends -= self.alpha * np.outer(pulls, pulls) / self._curvature(score)
        cost = np.log(np.linalg.det(np.eye(3) + covariances @ self._information(score)))
        return np.sum(covariances * bends, axis=(1, 2)) / 2 - cost / (2 * self.alpha)

    def _information(self, score: Score) -> np.ndarray:
        """Give the data's Fisher information about the two scales and the offset, over d.

        A student who has them wrong has an overlap o with the teacher, an overlap q between two
        draws and a variance v. Its potential's Hessian is first taken in o, q, v and the three.
        The overlaps and v then follow the others, which leaves a Schur complement. So does the
        offset, if there is an intercept to take up any change in it.
        """
        rho2, q, v = self.glm.rho**2, self.q, 1 - self.q
        prior = np.zeros((6, 6))
        prior[0, 0], prior[2, 2], prior[3, 3] = -1 / v, (q - 0.5) / v**2, -0.5
        prior[0, 2], prior[1, 2], prior[1:3, 3] = q / v**2, -0.5 / v**2, 0.5
        moves = np.zeros((6, 6))
        moves[1, 0] = moves[2, 1] = moves[3, 2] = rho2
        moves[3, 4] = moves[5, 5] = 1
        H = prior + np.triu(prior, 1).T + self.alpha * moves.T @ score.hessian @ moves
        J = H[3:, :3] @ np.linalg.solve(H[:3, :3], H[:3, 3:]) - H[3:, 3:]
        taken_up = self.glm.intercept and abs(J[2, 2]) > 1e-100
        return J - np.outer(J[2], J[2]) / J[2, 2] if taken_up else J


def _asymmetries(score: Score) -> tuple[complex, complex]:
    """Give A = E∫dy Z′Z″/Z, and the derivative of the Fisher information in the offset. Both vanish
    for a symmetric channel."""
    return score.third[1], 2 * IN_K @ score.hessian @ IN_H


class OrthogonalExpansion(Expansion):
    """This is for orthogonal inputs, one layer of odd units and the identity readout.

    Given Q the labels are independent Gaussians, so f has only a scale term. A test input is
    orthogonal to none of them, and the cubic term raises its covariance with each.
    """

    def stability(self) -> float:
        return 1.0

    def gaps(self, spacing: float) -> dict[str, np.ndarray]:
        glm, network, q, x = self.glm, self.network, self.q, self._learnt
        share = glm.noise / (glm.signal + glm.noise)
        scale = -2 * glm.rho**2 * q * share**2 * network.per_width * x / (1 + x)
        error = np.array([0, -2 * q * network.linear_shift, 0, scale, 0])
        return {"free_entropy": self._terms(self.log_Z), "error": error}

    def _terms(self, score: Score) -> np.ndarray:
        return np.array([0, 0, 0, self._learnt - math.log1p(self._learnt), 0]) / (2 * self.alpha)

    @property
    def _learnt(self) -> float:
        """This is 2J/γ, the data's precision about Q over that of its prior."""
        share = self.glm.signal / (self.glm.signal + self.glm.noise)
        return self.alpha * share**2 * self.network.per_width * self.network.scales[0, 0] / 2
