"""The replica formula of the GLM (Barbier, Krzakala, Macris, Miolane, Zdeborová, PNAS 2019).

At overlap q the student knows ω = ρ√q ζ of each pre-output and lacks the variance
V = ρ²(1−q) + ε. With Z(y, ω) = E P_out(y | ω + √V Z′):

    q̂ = αρ² E∫dy Z (∂_ω ln Z)²,   q = q̂/(1 + q̂),   f = (q + ln(1−q))/(2α) + E∫dy Z ln Z.

For inputs whose covariance has the eigenvalues c, with mean m₀: q = mean q̂c²/(1 + q̂c),
V = ρ²(m₀ − q) + ε, and the first term of f is [q̂(m₀ − q) − mean ln(1 + q̂c)]/(2α).

The unknown is u = ln q̂, which stays accurate as q → 0 and as q → 1.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from bnn_equiv.formulas.catalogue import law_of
from bnn_equiv.formulas.fixed_points import root, stable_points
from bnn_equiv.formulas.law import GLM, Spectrum
from bnn_equiv.formulas.prediction import predictor
from bnn_equiv.model.channels import Additive
from bnn_equiv.numerics.quadrature import Unresolved

LOWEST, USUAL_TOP, HIGHEST, HIGHEST_NOISELESS = -12.0, 16.0, 180.0, 28.0
"""The range of u that is searched. Below it the map is linear in q̂."""

_ISOTROPIC = Spectrum.of(np.ones(1))

Branch = dict[str, float]


class Knowledge(NamedTuple):
    """All that the formula needs of the weights' prior and of the inputs' covariance."""

    overlap: float
    known: float
    lacking: float
    cost: float
    """Their part of −αf."""


def knowledge(glm: GLM, q_hat: float) -> Knowledge:
    if q_hat == math.inf:
        return Knowledge(glm.mean_square, glm.rho**2 * glm.mean_square, glm.epsilon, math.inf)
    spectrum = glm.spectrum or _ISOTROPIC
    c, x = spectrum.values, q_hat * spectrum.values
    terms = np.array([c * x / (1 + x), c / (1 + x), np.log1p(x) - x / (1 + x)])
    q, gap, cost = (terms @ spectrum.weights).tolist()
    return Knowledge(q, glm.rho**2 * q, glm.rho**2 * gap + glm.epsilon, cost / 2)


class Evolution:
    """The map from q̂ to the next q̂, by quadratures of one order."""

    def __init__(self, glm: GLM, order: int) -> None:
        self._errors = predictor(glm, order)
        self.glm, self.law = glm, law_of(glm, order)
        self._integrals = cache(self.law.integrals)
        self._noise_entropy = cache(self.law.noise_entropy)

    def next(self, alpha: float, q_hat: float) -> float:
        _, known, lacking, _ = knowledge(self.glm, q_hat)
        fisher = self._integrals(known, lacking).fisher
        if not math.isfinite(fisher):
            raise Unresolved("the quadrature gives no finite value")
        # At q = 0 an even channel has no slope, whatever rounding makes of it.
        return alpha * self.glm.rho**2 * fisher if q_hat or fisher * lacking > 1e-26 else 0.0

    def drift(self, alpha: float, u: float) -> float:
        return math.log(max(self.next(alpha, math.exp(u)), 1e-300)) - u

    def fixed_points(self, alpha: float) -> list[float]:
        """The stable ones as u, in rising order: −∞ is q = 0, and ∞ is q = 1."""
        # The drift is ln(αρ²(1 − q) × Fisher information). Once it is this low at so small a V,
        # only a channel with detail finer than √V could bring it back to 0.
        top = USUAL_TOP if self.drift(alpha, USUAL_TOP) < -3 else self._highest
        found = stable_points(lambda u: u + self.drift(alpha, u), LOWEST, top)
        if self.drift(alpha, LOWEST) <= 0:
            found.insert(0, self._lowest_point(alpha))
        # More exact equations than unknowns fix the weights.
        equations = alpha * self.law.revealed if self.glm.epsilon == 0 else 0.0
        equations /= (self.glm.spectrum or _ISOTROPIC).rank
        if equations > 1 + 1e-12:
            found.append(math.inf)
        elif self.drift(alpha, top) > 0:
            if equations < 1 - 1e-12:
                raise Unresolved("the overlap is closer to 1 than the quadrature can follow")
            found.append(top)
        return found

    @property
    def _highest(self) -> float:
        glm, law = self.glm, self.law
        if glm.epsilon > law.finest * glm.signal:
            return HIGHEST
        ceiling = HIGHEST_NOISELESS if law.revealed and glm.epsilon == 0 else HIGHEST
        return min(ceiling, math.floor(-math.log(law.finest)))

    def _lowest_point(self, alpha: float) -> float:
        if (first := self.next(alpha, 0.0)) == 0:
            return -math.inf
        q_hat = root(lambda x: self.next(alpha, x) - x, 0.0, math.exp(LOWEST), 1e-10 * first)
        return math.log(max(q_hat, first))

    def polish(self, alpha: float, u: float, coarse: "Evolution") -> float:
        """One Newton step from a fixed point of the coarser quadrature."""
        if math.isinf(u) or u == self._highest:
            return u
        slope = (coarse.drift(alpha, u + 1e-3) - coarse.drift(alpha, u)) / 1e-3
        return u + min(max(self.drift(alpha, u) / max(-slope, 1e-12), -1.0), 1.0)

    def branch(self, alpha: float, u: float) -> Branch:
        """The values at a fixed point, of which some may be infinite."""
        both = knowledge(self.glm, math.exp(u))
        return self._values(alpha, both, both)

    def _values(self, alpha: float, training: Knowledge, test: Knowledge) -> Branch:
        """From what the other samples say of a training input, and all of them of a new one."""
        glm, law, (_, known, lacking, cost) = self.glm, self.law, training
        free_entropy = math.inf
        if lacking > 0:
            free_entropy = -(cost and cost / alpha) - self._integrals(known, lacking).entropy
        information = math.inf if law.revealed else max(-free_entropy - self._noise_entropy(), 0.0)
        values = {"overlap": test.overlap, **self._errors(test.known, test.lacking)}
        values |= {"free_entropy": free_entropy, "mutual_information": information}
        if isinstance(glm.channel, Additive) and not glm.flip:
            values["training_error"] = law.training_error(known, lacking) if glm.noise else 0.0
        return values

    def finite(self, branch: Branch) -> Branch:
        """Without what is infinite. So is ln Z, if some labels have a density and others none."""
        mixed = {"free_entropy"} if 0 < self.law.revealed < 1 else set()
        return {k: value for k, value in branch.items() if math.isfinite(value) and k not in mixed}


class Orthogonal(Evolution):
    """On orthogonal inputs the labels are independent, so there is nothing to iterate. Each tells
    of its own direction alone, and their overlaps add up: q is the first q̂."""

    def fixed_points(self, alpha: float) -> list[float]:
        return [-math.inf]

    def branch(self, alpha: float, u: float) -> Branch:
        glm, q = self.glm, min(self.next(alpha, 0.0), 1.0)
        test = Knowledge(q, glm.rho**2 * q, glm.rho**2 * (1 - q) + glm.epsilon, 0.0)
        return self._values(alpha, knowledge(glm, 0.0), test)
