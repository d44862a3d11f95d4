"""The five terms of d × gap, for a given offset. docs/gaps.md derives them.

Each pairs a correction to the network's law with derivatives of a channel's score. The gap in a
loss follows from that in f. A few more samples with very noisy labels add η times the loss to the
score ln Z, so the gap in the loss is the derivative in η of the gap in f.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Polynomial

from bnn_equiv.formulas.corrections import LENGTH, Corrections
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.scores import Score, Scorer

TERMS = "lengths", "cubic", "kurtosis", "scale", "quadratic"
IN_M, IN_K, IN_H = np.array([[1.0, 0, 0, 1, 0, 0], [0, 1, 1, -1, 0, 0], [0, 0, 0, 0, 1, 1]])
"""These move m, k or the offset in a score's arguments, and keep the student right."""


@dataclass(frozen=True)
class Expansion:
    """This is the expansion for independent inputs, of a fixed length or not."""

    glm: GLMLaw
    network: Corrections
    alpha: float
    gamma: float
    learns_last_layer: bool
    lengths_vary: bool
    fourth_moment: float
    """It is the mean of a⁴ over the last layer."""
    b: float
    """The intercept's standard normal factor."""

    def stability(self, q: float, scores: Scorer) -> float:
        """Give 1 less the slope of state evolution at the fixed point q."""
        return -2 * (1 - q) ** 2 * self._curvature(q, scores(q)["free_entropy"]).real

    def gaps(self, q: float, scores: Scorer, spacing: float) -> dict[str, np.ndarray]:
        """Give the TERMS of each score's gap, at the fixed point q. `spacing` is the relative step
        of a finite difference in q."""
        rho2, losses, step = self.glm.rho**2, dict(scores(q)), spacing * min(q, 1 - q)
        log_Z = losses.pop("free_entropy")
        found, in_q = {"free_entropy": self._terms(q, log_Z)}, np.zeros(len(TERMS))
        if step:
            below, above = (self._terms(x, scores(x)["free_entropy"]) for x in (q - step, q + step))
            in_q = (above - below) / (2 * step)
        for name, loss in losses.items():
            # An imaginary step gives a derivative as the imaginary part, with no cancellation.
            in_eta = self._terms(q, log_Z.plus(1e-30j, loss)).imag / 1e-30
            q_moves = -self.alpha * rho2 * (loss.gradient @ IN_K) / self._curvature(q, log_Z)
            found[name] = in_eta + q_moves * in_q
        return found

    def on_path(self, t: float, q: float, scores: Scorer) -> float:
        """Give d × [f(t) − f(1)]."""
        network = self.network.on_path(t, self.glm.rho, self.glm.epsilon)
        mixed = replace(self, network=network, gamma=self.gamma / (1 - t) ** 2 if t < 1 else np.inf)
        return float(mixed._terms(q, scores(q)["free_entropy"]).sum())

    def _terms(self, q: float, score: Score) -> np.ndarray:
        network = self.network
        cubic = score.gradient @ (q * network.linear_shift * IN_K + network.diagonal_shift * IN_M)
        # The quadratic part's trace adds to the offset. It is learnt together with the scales.
        covariance = np.zeros((2, 3, 3))
        covariance[:, :2, :2] = network.scales / self.gamma * self.learns_last_layer
        covariance[1, 2, 2] = network.even / 2
        scale, with_trace = self._learnt_scales(q, score, covariance)
        tilt = (self.b**2 - 1) / self.gamma * network.tilt @ self._moves(q)[:2] @ score.gradient
        quadratic = self._quadratic(q, score) + with_trace - scale
        lengths, kurtosis = self._lengths(q, score), self._kurtosis(q, score)
        return np.array([lengths, cubic, kurtosis, scale + tilt, quadratic])

    def _curvature(self, q: float, score: Score) -> complex:
        """Give the second derivative in q of the potential whose extremum is αf."""
        return -0.5 / (1 - q) ** 2 + self.alpha * self.glm.rho**4 * (IN_K @ score.hessian @ IN_K)

    @property
    def _free_drift(self) -> float:
        """This is the variance that b leaves in the offset's derivative in s."""
        slope = float(self.network.drift.deriv().coef[0])
        return (self.network.even / 4 - slope**2) * self.lengths_vary

    def _lengths(self, q: float, score: Score) -> complex:
        """s = |x|²/d has the variance 2/d, so a mean over s gains the second derivative over d."""

        def bend(slope: Polynomial, square: Polynomial, offset: Polynomial) -> complex:
            known, total, h = (
                np.append(x.coef, [0, 0])[1:3, None] for x in (slope, square, offset)
            )
            velocity, half = known * IN_K * (self.glm.rho**2 * q) + total * IN_M + h * IN_H
            return score.along(velocity, 2 * half)

        own = bend(self.network.slope, self.network.square, self.b * self.network.drift)
        own += 2 * self._free_drift * (score.gradient @ (IN_K + IN_M))
        return (own - bend(LENGTH, self.glm.rho**2 * LENGTH, 0 * LENGTH)) * self.lengths_vary

    def _kurtosis(self, q: float, score: Score) -> complex:
        """These are Edgeworth's corrections. A unit's linear part moves s by 1 and ω by q, and its
        nonlinear part moves s alone. Of the factors, j are nonlinear and i move ω."""

        def edgeworth(cumulants: np.ndarray, derivatives: np.ndarray) -> complex:
            k = len(cumulants) - 1
            return sum(
                math.comb(k, j) * math.comb(k - j, i) * cumulant * q**i * derivatives[i]
                for j, cumulant in enumerate(cumulants)
                for i in range(k + 1 - j)
            ) / math.factorial(k)

        network, b, rho2 = self.network, self.b, self.glm.rho**2
        total = self.fourth_moment * edgeworth(network.fourth, score.fourth)
        total += b * edgeworth(network.third, score.third)
        total += network.offset_kurtosis * (b**3 - 3 * b) / 24 * score.gradient @ IN_H
        A, fisher_slope = _asymmetries(score)
        responses = np.array([rho2 * (q * fisher_slope + (1 - q) * A), A])
        total += self.alpha * rho2 * (1 - q) / 2 * responses @ network.couplings @ responses
        return total / self.gamma

    def _quadratic(self, q: float, score: Score) -> complex:
        """The kernel's cos² correlates the samples in pairs. Its trace leaves the noise, and the
        offset's free drift has to be learnt."""
        even, in_k = self.network.even, score.gradient @ IN_K
        known, lacking = self.glm.rho**2 * q, self.glm.rho**2 * (1 - q)
        A, fisher_slope = _asymmetries(score)
        pairs = even * in_k**2 + known * lacking * fisher_slope**2
        pairs += lacking**2 * (3 * A**2 - (2 * A - fisher_slope) ** 2) / 2
        cost = np.log1p(4 * self.alpha * self._free_drift * in_k) / (2 * self.alpha)
        return even / 2 * (self.alpha * pairs - score.gradient @ IN_M) - cost

    def _moves(self, q: float) -> np.ndarray:
        """Give the moves of a score's arguments with ln ρ², with ε and with the offset."""
        return np.array([self.glm.rho**2 * (q * IN_K + IN_M), IN_M, IN_H])

    def _learnt_scales(self, q: float, score: Score, covariances: np.ndarray) -> np.ndarray:
        """The two scales and the offset vary between teachers, with these covariances over d. The
        mean of f over them is above the limit, but they have to be learnt."""
        moves = self._moves(q)
        pulls = self.glm.rho**2 * moves @ score.hessian @ IN_K
        pulls[0] += self.glm.rho**2 * score.gradient @ IN_K
        bends = moves @ score.hessian @ moves.T
        bends -= self.alpha * np.outer(pulls, pulls) / self._curvature(q, score)
        cost = np.log(np.linalg.det(np.eye(3) + covariances @ self._information(q, score)))
        return np.sum(covariances * bends, axis=(1, 2)) / 2 - cost / (2 * self.alpha)

    def _information(self, q: float, score: Score) -> np.ndarray:
        """Give the data's Fisher information about the two scales and the offset, over d.

        A student who has them wrong has an overlap o with the teacher, an overlap q between two
        draws and a variance v. Its potential's Hessian is first taken in o, q, v and the three.
        The overlaps and v then follow the others, which leaves a Schur complement. So does the
        offset, if there is an intercept to take up any change in it.
        """
        rho2, v = self.glm.rho**2, 1 - q
        prior = np.zeros((6, 6))
        prior[0, 0], prior[2, 2], prior[3, 3] = -1 / v, (q - 0.5) / v**2, -0.5
        prior[0, 2], prior[1, 2], prior[1:3, 3] = q / v**2, -0.5 / v**2, 0.5
        moves = np.zeros((6, 6))
        moves[1, 0] = moves[2, 1] = moves[3, 2] = rho2
        moves[3, 4] = moves[5, 5] = 1
        H = prior + np.triu(prior, 1).T + self.alpha * moves.T @ score.hessian @ moves
        J = H[3:, :3] @ np.linalg.solve(H[:3, :3], H[:3, 3:]) - H[3:, 3:]
        return (
            J - np.outer(J[2], J[2]) / J[2, 2]
            if self.glm.intercept and abs(J[2, 2]) > 1e-100
            else J
        )


def _asymmetries(score: Score) -> tuple[complex, complex]:
    """Give A = E∫dy Z′Z″/Z, and the derivative of the Fisher information in the offset. Both vanish
    for a symmetric channel."""
    return score.third[1], 2 * IN_K @ score.hessian @ IN_H


class OrthogonalExpansion(Expansion):
    """This is for orthogonal inputs, one layer of odd units and the identity readout.

    Given Q the labels are independent Gaussians, so f has only a scale term. A test input is
    orthogonal to none of them, and the cubic term raises its covariance with each.
    """

    def stability(self, q: float, scores: Scorer) -> float:
        return 1.0

    def gaps(self, q: float, scores: Scorer, spacing: float) -> dict[str, np.ndarray]:
        glm, x = self.glm, self._learnt
        share = glm.noise / (glm.signal + glm.noise)
        scale = -2 * glm.rho**2 * q * share**2 / self.gamma * x / (1 + x)
        error = np.array([0, -2 * q * self.network.linear_shift, 0, scale, 0])
        return {"free_entropy": self._terms(q, scores(q)["free_entropy"]), "error": error}

    def _terms(self, q: float, score: Score) -> np.ndarray:
        return np.array([0, 0, 0, self._learnt - math.log1p(self._learnt), 0]) / (2 * self.alpha)

    @property
    def _learnt(self) -> float:
        """This is 2J/γ, the data's precision about Q over that of its prior."""
        share = self.glm.signal / (self.glm.signal + self.glm.noise)
        return self.alpha * share**2 / self.gamma * self.learns_last_layer
