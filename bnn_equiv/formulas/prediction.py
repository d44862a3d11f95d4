"""How well a student who knows ω predicts a new label."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import brentq

from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.smoothing import entries, omega_edges, s_edges, smoother
from bnn_equiv.model.channels import IDENTITY, SIGN, Probit, gives_signs
from bnn_equiv.numerics import quadrature
from bnn_equiv.numerics.host import call
from bnn_equiv.numerics.quadrature import REACH, Unresolved, legendre_rule, piecewise_rule

Errors = dict[str, float]
"""It holds `error` = E Var(y | ω) and, for sign labels, `misclassification`."""


def predictor(glm: GLMLaw, order: int) -> Callable[[float, float], Errors]:
    """Return the errors as a function of the variances that are known and lacking."""
    if glm.channel == IDENTITY:
        return partial(_identity_errors, glm)
    if glm.channel in (SIGN, Probit()):
        return partial(_sign_errors, glm)
    return _ByQuadrature(glm, order).errors


def _flips(glm: GLMLaw) -> tuple[float, float]:
    """Return the share of a label's mean that flips keep, and of its square that they add to the
    variance."""
    return abs(1 - 2 * glm.flip), 4 * glm.flip * (1 - glm.flip)


def _identity_errors(glm: GLMLaw, known: float, lacking: float) -> Errors:
    return {"error": glm.noise + lacking + _flips(glm)[1] * known}


def _sign_errors(glm: GLMLaw, known: float, lacking: float) -> Errors:
    kept, lost = _flips(glm)
    before, after = (0.0, glm.noise) if glm.channel == SIGN else (glm.noise, 0.0)
    unknown = lacking + before
    # The angles between two students' draws, and between a student's mean and the teacher.
    apart = 2 * math.asin(math.sqrt(unknown / (known + unknown) / 2))
    astray = math.atan2(math.sqrt(unknown), math.sqrt(known))
    faithful = kept * (math.erf(1 / math.sqrt(2 * after)) if after else 1.0)
    return {
        "error": after + lost + kept**2 * 2 * apart / math.pi,
        "misclassification": (1 - faithful) / 2 + faithful * astray / math.pi,
    }


class _ByQuadrature:
    def __init__(self, glm: GLMLaw, order: int) -> None:
        self.glm, self.order = glm, order
        sd = math.sqrt(glm.signal)
        z, weights = quadrature.rule_on_panels(np.arange(-12.0, 13.0), 16)
        mean, variance = self._given(sd * z)
        square = weights * (mean**2 + variance)
        if not square[abs(z) > REACH].sum() <= 1e-6 * square.sum() < math.inf:
            raise Unresolved("the labels' variance comes from very rare pre-outputs")
        tolerance = 2e-9 * square.sum() ** np.array([[0.5], [1.0]])
        self.edges = quadrature.refine(
            sd, lambda s: quadrature.unlike_polynomial(self._given(s), tolerance)
        )

    def _given(self, s: np.ndarray) -> np.ndarray:
        return call(self.glm.channel, "moments", s, noise=self.glm.noise)

    def errors(self, known: float, lacking: float) -> Errors:
        kept, lost = _flips(self.glm)
        edges = omega_edges(self.edges, lacking) if lacking else self.edges
        omega, weights = piecewise_rule(known, edges, self.order)
        mean, variance = self._moments(omega, lacking)
        errors = {"error": float(weights @ (variance + lost * mean**2))}
        if gives_signs(self.glm.channel):
            # The chance of a wrong guess has a kink wherever the guess changes.
            sure = abs(mean) > 1e-7  # The sign of a smaller mean may be the quadrature's.
            kinks = self._zeros(omega[sure], mean[sure], lacking)
            omega, weights = piecewise_rule(known, np.append(edges, kinks), self.order)
            twice_wrong = 1 - kept * abs(self._moments(omega, lacking)[0])
            errors["misclassification"] = float(weights @ twice_wrong) / 2
        return errors

    def _moments(self, omega: np.ndarray, lacking: float) -> np.ndarray:
        """Return the mean and variance of y given ω, before any flip."""
        if lacking == 0:
            return self._given(omega)
        s = legendre_rule(s_edges(self.edges, omega, lacking), self.order)
        i, j, weights = entries(smoother(omega, s, lacking)[0])
        mean, variance = self._given(s[0])[:, j]
        centre = np.bincount(i, weights * mean)
        return np.stack([centre, np.bincount(i, weights * (variance + (mean - centre[i]) ** 2))])

    def _zeros(self, omega: np.ndarray, mean: np.ndarray, lacking: float) -> list[float]:
        return [
            brentq(lambda x: self._moments(np.array([x]), lacking)[0, 0], omega[k], omega[k + 1])
            for k in np.flatnonzero(mean[:-1] * mean[1:] < 0)
        ]
