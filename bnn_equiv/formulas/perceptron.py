"""One linear unit whose weights have any law (Barbier, Krzakala, Macris, Miolane, Zdeborová 2019).

This is the formula of `replica`, with q and the first term of f from the law's scalar channel at
r = q̂.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

from bnn_equiv.formulas.fixed_points import FLAT, BranchValues, Curve, converged, transition
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.replica import ORDERS, Evolution, Knowledge, Replica
from bnn_equiv.model.activations import BUILT_IN
from bnn_equiv.model.layers import WeightLaw
from bnn_equiv.model.network import Model


def unit_law(model: Model) -> WeightLaw | None:
    """Give the weights' law if the network is one linear unit. It is then its own GLM, but for that
    law, whereas many units add up to a Gaussian v."""
    one = model.widths == (1,) and model.activation == BUILT_IN["linear"]
    return model.prior.law if one and not (model.learns_last_layer or model.hinted) else None


@lru_cache(maxsize=8)
def formula(weights: WeightLaw, glm: GLMLaw) -> tuple[Callable[..., dict[str, Any]], ...]:
    """Return the limit as a function of α, and a function that gives the transitions."""
    at = cache(partial(Perceptron, weights))
    jumps = cache(lambda: converged((at(glm, order).thresholds() for order in ORDERS), 1e-6))
    return Replica(glm, at).solve, jumps


class Perceptron(Evolution):
    """The GLM must have ε = 0, no offset and isotropic inputs."""

    def __init__(self, weights: WeightLaw, glm: GLMLaw, order: int) -> None:
        super().__init__(glm, order)
        self._weights, self._channel = weights, cache(lambda r: weights.channel(r, order))
        # It ends where 1 − q is too small to matter, or for the channel's law to resolve.
        self._ladder, _ = weights.ladder(-math.log(max(self.law.finest, 1e-18)), 0.3)
        self._curve = cache(lambda: Curve(self.alpha_at, self._ladder))

    def knowledge(self, q_hat: float) -> Knowledge:
        q, mmse, cost = self._channel(q_hat)
        return Knowledge(q, self.glm.rho**2 * q, self.glm.rho**2 * mmse, cost)

    def curve(self, alpha: float) -> Curve:
        return self._curve()

    @property
    def highest(self) -> float:
        return self._ladder[-1]

    @property
    def recovery(self) -> float:
        if self.law.revealed:  # It takes one exact equation for each weight that is no atom.
            return self._weights.continuous / self.law.revealed
        if self._weights.continuous:
            return math.inf
        # Between atoms 1 − q falls exponentially. α then falls to 0 if the channel has a jump, and
        # otherwise rises on a branch whose q is 1 to rounding.
        before, last = map(self.alpha_at, self._ladder[-2:])
        return last if last >= before else 0.0

    def thresholds(self) -> BranchValues:
        """Give the α from which the equilibrium is on the highest branch, and that from which GAMP
        is. There are none if the overlap never jumps."""
        alphas, turn = self._curve().alphas, self._curve().spinodal
        if turn is None:
            return {}

        def free_entropies(alpha: float) -> list[float]:
            return [self.free_entropy(alpha, u) for u in self.fixed_points(alpha)]

        # The free entropy of exact recovery is infinite.
        exact = self.law.revealed and self.recovery < alphas[turn] * (1 + FLAT)
        return {
            "transition_alpha": self.recovery
            if exact
            else transition(free_entropies, alphas[turn]),
            "gamp_transition_alpha": max(x for u, x in alphas.items() if u < turn),
        }
