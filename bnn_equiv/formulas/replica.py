"""The replica formula of the GLM (Barbier, Krzakala, Macris, Miolane, Zdeborová, PNAS 2019).

At overlap q the student knows ω = ρ√q ζ of each pre-output and lacks the variance
V = ρ²(1−q) + ε. With Z(y, ω) = E P_out(y | ω + √V Z′):

    q̂ = αρ² E∫dy Z (∂_ω ln Z)²,   q = q̂/(1 + q̂),   f = (q + ln(1−q))/(2α) + E∫dy Z ln Z.

For inputs whose covariance has the eigenvalues c, with mean m₀: q = mean q̂c²/(1 + q̂c),
V = ρ²(m₀ − q) + ε, and the first term of f is [q̂(m₀ − q) − mean ln(1 + q̂c)]/(2α).

With an intercept, each value is the mean over b of that for the channel shifted by μ₀b.

The unknown is u = ln q̂, which stays accurate as q → 0 and as q → 1.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bnn_equiv.formulas import law as laws
from bnn_equiv.formulas.fixed_points import (
    BranchValues,
    Curve,
    candidates,
    distance,
    root,
    supported,
)
from bnn_equiv.formulas.law import Errors, GLMLaw, Law
from bnn_equiv.formulas.tabulated import AdditiveLaw, OwnLaw, Predictor
from bnn_equiv.model.channels import CHANNELS, IDENTITY, SIGN, Additive, Probit
from bnn_equiv.numerics.quadrature import Unresolved

ORDERS = 8, 12, 20, 32, 48
"""An order is the number of nodes on a panel. The next checks each."""
Orders = tuple[int, int]
STEPS = 1.0, 0.5, 0.25, 0.125, 0.0625
"""These are the steps of the rule for b. The next checks each."""
LOWEST = -12.0
"""The search for u begins here. Below it the map is linear in q̂."""


def law_of(glm: GLMLaw, order: int) -> Law:
    """Choose how the channel's integrals are done: in closed form if possible, else by table."""
    # Negating every label tells the student nothing new.
    glm = glm._replace(flip=min(glm.flip, 1 - glm.flip))
    channel = glm.channel
    if channel == IDENTITY:
        return laws.Linear(glm, order)
    if channel == Probit() or (channel == SIGN and glm.noise == 0):
        return laws.Threshold(glm, order)
    if not isinstance(channel, Additive):
        return OwnLaw(glm, order)
    if glm.noise == 0:
        return laws.relabelled(channel, glm, order) or AdditiveLaw(glm, order)
    two_sided = {SIGN: laws.NoisySign, CHANNELS["abs"]: laws.NoisyAbs}
    return two_sided.get(channel, AdditiveLaw)(glm, order)


def predictor(glm: GLMLaw, order: int) -> Callable[[float, float], Errors]:
    """Return the errors as a function of the variances that are known and lacking."""
    if glm.channel == IDENTITY:
        return partial(laws.identity_errors, glm)
    if glm.channel in (SIGN, Probit()):
        return partial(laws.sign_errors, glm)
    return Predictor(glm, order).errors


class Knowledge(NamedTuple):
    """All that the formula needs of the weights' prior and of the inputs' covariance."""

    overlap: float
    known: float
    lacking: float
    cost: float
    """It is the first term of f, times −α."""


def knowledge(glm: GLMLaw, q_hat: float) -> Knowledge:
    if q_hat == math.inf:
        return Knowledge(glm.mean_square, glm.rho**2 * glm.mean_square, glm.epsilon, math.inf)
    c, x = glm.spectrum.values, q_hat * glm.spectrum.values
    terms = np.array([c * x / (1 + x), c / (1 + x), np.log1p(x) - x / (1 + x)])
    q, gap, cost = (terms @ glm.spectrum.weights).tolist()
    return Knowledge(q, glm.rho**2 * q, glm.rho**2 * gap + glm.epsilon, cost / 2)


class Evolution:
    """State evolution: the map from q̂ to the next q̂, by quadratures of one order."""

    def __init__(self, glm: GLMLaw, order: int) -> None:
        self._errors = predictor(glm, order)
        self.glm, self.law = glm, law_of(glm, order)
        self._integrals = cache(self.law.integrals)
        self._noise_entropy = cache(self.law.noise_entropy)

    def knowledge(self, q_hat: float) -> Knowledge:
        return knowledge(self.glm, q_hat)

    def next(self, alpha: float, q_hat: float) -> float:
        _, known, lacking, _ = self.knowledge(q_hat)
        fisher = self._integrals(known, lacking).fisher
        if not math.isfinite(fisher):
            raise Unresolved("the quadrature gives no finite value")
        # At q = 0 an even channel has no slope, whatever rounding makes of it.
        return alpha * self.glm.rho**2 * fisher if q_hat or fisher * lacking > 1e-26 else 0.0

    def drift(self, alpha: float, u: float) -> float:
        return math.log(max(self.next(alpha, math.exp(u)), 1e-300)) - u

    def alpha_at(self, u: float) -> float:
        """Return the α at which u is a fixed point. It has a cap, since labels that are pure noise
        have no Fisher information."""
        return math.exp(min(-self.drift(1.0, u), 50))

    def curve(self, alpha: float) -> Curve:
        """It has only the points that matter at this α, as each may need a table."""
        # The drift is ln(αρ²(1 − q) × Fisher information). Once it is this low at so small a V,
        # only a channel with detail finer than √V could bring it back to 0.
        top = 16.0 if self.drift(alpha, 16.0) < -3 else self.highest
        return Curve(self.alpha_at, candidates(lambda u: u + self.drift(alpha, u), LOWEST, top))

    @property
    def highest(self) -> float:
        """The largest u that is searched. It is lower if the law cannot resolve V = ε, and lower
        still if labels fix s exactly."""
        ceiling = 28.0 if self.recovery < math.inf else 180.0
        if self.glm.epsilon > self.law.finest * self.glm.signal:
            return ceiling
        return min(ceiling, math.floor(-math.log(self.law.finest)))

    @property
    def recovery(self) -> float:
        """q = 1 is stable above this α, where there are more exact equations than unknowns."""
        exact = self.law.revealed and self.glm.epsilon == 0
        return self.glm.spectrum.rank / self.law.revealed if exact else math.inf

    def fixed_points(self, alpha: float) -> list[float]:
        """Return the stable fixed points as u, in rising order: −∞ is q = 0, and ∞ is q = 1."""
        if self.glm.orthogonal:  # The labels are independent, so there is nothing to iterate.
            return [-math.inf]
        curve = self.curve(alpha)
        found, (low, *_, high) = curve.stable(alpha), curve.alphas
        if alpha < curve.alphas[low]:
            found.insert(0, self._point_below(alpha, low))
        if alpha > self.recovery * (1 + 1e-12):
            found.append(math.inf)
        elif alpha >= curve.alphas[high]:
            if alpha < self.recovery * (1 - 1e-12):
                raise Unresolved("the overlap is closer to 1 than the quadrature can follow")
            found.append(high)
        return found

    def _point_below(self, alpha: float, u: float) -> float:
        if (first := self.next(alpha, 0.0)) == 0:
            return -math.inf
        end = math.exp(u + 1e-9)  # The margin keeps a point at u itself inside, despite rounding.
        q_hat = root(lambda x: self.next(alpha, x) - x, 0.0, end, 1e-10 * first)
        return math.log(max(q_hat, first))

    def polish(self, alpha: float, u: float, coarse: "Evolution") -> float:
        """Take one Newton step from a fixed point of the coarser quadrature."""
        if math.isinf(u) or u == self.highest:
            return u
        slope = (coarse.drift(alpha, u + 1e-3) - coarse.drift(alpha, u)) / 1e-3
        return u + min(max(self.drift(alpha, u) / max(-slope, 1e-12), -1.0), 1.0)

    def free_entropy(self, alpha: float, u: float) -> float:
        _, known, lacking, cost = self.knowledge(math.exp(u))
        if not lacking and self.law.revealed:
            return math.inf
        entropy = self._integrals(known, lacking).entropy if lacking else self._noise_entropy()
        return -(cost and cost / alpha) - entropy

    def branch(self, alpha: float, u: float) -> BranchValues:
        """Return the values at a fixed point, of which some may be infinite."""
        glm, law, (q, known, lacking, _) = self.glm, self.law, self.knowledge(math.exp(u))
        of_new_input = known, lacking
        if glm.orthogonal:  # Each label tells of its own direction, and these overlaps add up.
            q = min(self.next(alpha, 0.0), 1.0)
            of_new_input = glm.rho**2 * q, glm.rho**2 * (1 - q) + glm.epsilon
        free_entropy = self.free_entropy(alpha, u)
        information = math.inf if law.revealed else max(-free_entropy - self._noise_entropy(), 0.0)
        values = {"overlap": q, **self._errors(*of_new_input)}
        values |= {"free_entropy": free_entropy, "mutual_information": information}
        if isinstance(glm.channel, Additive) and not glm.flip:
            values["training_error"] = glm.noise and lacking and law.training_error(known, lacking)
        return values

    def finite(self, branch: BranchValues) -> BranchValues:
        """Drop the infinite values. ln Z is one, if some labels have a density and others none."""
        if any(map(math.isnan, branch.values())) or math.isinf(branch["error"]):
            raise Unresolved("the quadrature gives no finite value")
        mixed = {"free_entropy"} if 0 < self.law.revealed < 1 else set()
        return {k: value for k, value in branch.items() if math.isfinite(value) and k not in mixed}


class Solution(NamedTuple):
    """The stable branches in order of rising overlap, by a coarser and by a finer quadrature."""

    coarse: list[BranchValues]
    fine: list[BranchValues]
    best: int
    """This one is Bayes-optimal."""

    @property
    def accuracy(self) -> float:
        return max(map(distance, self.coarse, self.fine))


class Replica:
    """The formula for one GLM. Its integrals do not depend on α, and are kept for the next."""

    def __init__(self, glm: GLMLaw, kind: Callable[[GLMLaw, int], Evolution] = Evolution) -> None:
        self._offsets = cache(glm.offsets)
        self._at = cache(lambda offset, order: kind(glm.given(offset), order))

    def solve(self, alpha: float, target: float = 1e-6) -> dict[str, Any]:
        """Return the Bayes-optimal branch, the one that GAMP reaches, and all the stable ones.

        The order rises until two agree to `target`, and `accuracy` is how far the last two differ.
        Raises Unresolved if no values can be had.
        """
        found = None
        for orders in pairwise(ORDERS):
            try:
                found, accuracy_in_b = self._averaged(alpha, orders, target)
            except Unresolved:
                if not found:
                    raise
                break
            if found.accuracy <= max(target, 2 * accuracy_in_b):
                break
        assert found
        branches = list(map(supported, found.coarse, found.fine))
        return branches[found.best] | {
            "gamp_overlap": branches[0]["overlap"],
            "gamp_error": branches[0]["error"],
            "branches": branches,
            "accuracy": found.accuracy,
        }

    def _averaged(self, alpha: float, orders: Orders, target: float) -> tuple[Solution, float]:
        """Return the mean over b, and the part of its error that is due to the rule for b. That
        rule is refined until it meets the `target`."""
        at = cache(lambda offset: self._given(alpha, offset, orders))
        if len(only := self._offsets(STEPS[0])) == 1:
            return at(*only), 0.0
        for wide, narrow in pairwise(STEPS):
            # The coarser rule also ends sooner, to notice values that come from a very rare b.
            rules = self._offsets(wide, 5.8), self._offsets(narrow)
            before, found = (_mean(list(map(at, rule)), list(rule.values())) for rule in rules)
            if (accuracy := found._replace(coarse=before.fine).accuracy) <= target:
                break
            if len({(len(x.fine), x.best) for x in map(at, rules[1])}) > 1:
                raise Unresolved("a phase transition lies within the range of the intercept")
        if found.fine[0] == found.fine[1]:
            return Solution(before.coarse[:1], found.fine[:1], 0), accuracy
        return found._replace(coarse=before.coarse), accuracy

    def _given(self, alpha: float, offset: float, orders: Orders) -> Solution:
        coarse, fine = (self._at(offset, order) for order in orders)
        found = coarse.fixed_points(alpha)
        before = [coarse.branch(alpha, u) for u in found]
        after = [fine.branch(alpha, fine.polish(alpha, u, coarse)) for u in found]
        best = int(np.argmax([branch["free_entropy"] for branch in after]))
        return Solution(list(map(fine.finite, before)), list(map(fine.finite, after)), best)


def _mean(solutions: list[Solution], chances: list[float]) -> Solution:
    """Average GAMP's branch and the Bayes-optimal one. The others have no counterpart at each b."""

    def mean(branches: Iterable[BranchValues]) -> BranchValues:
        first, *_ = listed = list(branches)
        keys = (key for key in first if all(key in each for each in listed))
        return {key: float(np.dot(chances, [each[key] for each in listed])) for key in keys}

    coarse = [mean(x.coarse[0] for x in solutions), mean(x.coarse[x.best] for x in solutions)]
    fine = [mean(x.fine[0] for x in solutions), mean(x.fine[x.best] for x in solutions)]
    return Solution(coarse, fine, 1)
