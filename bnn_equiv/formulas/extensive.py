"""The two branches at n = αd² and p = γd (Barbier, Camilli, Nguyen, Pastore, Skerk), and the
models that they cover.

A state of the units has a signal-to-noise ratio r, and lacks the variance e of a pre-output. It is
a fixed point at α = r/I(e), where I is the channel's Fisher information, and there

    f = E∫dy Z ln Z − cost/α.

Along the specialised states α first falls and then rises, and the turn is the spinodal. The
equilibrium is the stable state with the largest f.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.formulas import fixed_points
from bnn_equiv.formulas.degrees import Hermite
from bnn_equiv.formulas.fixed_points import BranchValues, Curve, distance, rounded, supported
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.replica import law_of, predictor
from bnn_equiv.formulas.units import DeepUnits, EqualUnits, GaussianUnits, Layers, UnitState
from bnn_equiv.model.activations import Activation
from bnn_equiv.model.channels import IDENTITY, Channel
from bnn_equiv.model.layers import GAUSSIAN, Layer
from bnn_equiv.numerics.quadrature import Unresolved
from bnn_equiv.problems.problem import Problem

FINENESSES = 1.0, 1.4, 2.0
"""A fineness multiplies the nodes of every table. Each checks the last, until they meet TARGET."""
TARGET = 1e-5
PROFILE = "overlap_by_size"
TOLERATED = 0.05
"""An error is unreliable if its range exceeds this share of its part above the noise."""


class Extensive:
    """The formula for one model. Its tables do not depend on α, and are kept for the next."""

    def __init__(
        self, activation: Activation, gain: float, channel: Channel, noise: float, layers: Layers
    ) -> None:
        self.expansion, self._noise = Hermite(activation, gain), noise
        (_, slope, curvature), rest = self.expansion.mu, self.expansion.rest
        if noise == 0 and channel == IDENTITY and (rest or not curvature):
            reason = "only a quadratic activation is solved without noise"
            raise ConfigError(reason, "noise", "model")
        glm = GLMLaw(channel, slope, curvature**2 / 2 + rest, noise)
        self.left_out = _outside(self.expansion, noise, layers)
        """The reason, if the theory does not cover this model. It must then not be solved."""

        @cache
        def tables(fineness: float) -> "Branches | Unresolved":
            try:
                return Branches(self.expansion, glm, layers, fineness)
            except Unresolved as failure:
                return failure

        self._tables = tables

    def _at(self, fineness: float) -> "Branches":
        if isinstance(tables := self._tables(fineness), Unresolved):
            raise tables
        return tables

    def solve(self, alpha: float) -> dict[str, Any]:
        """Return the equilibrium's values and each branch's at α = n/d², with their `accuracy`."""
        for coarse, fine in pairwise(map(self._at, FINENESSES)):
            before, found = coarse.at(alpha), fine.at(alpha)
            accuracy = max(distance(before[name], found[name]) for name in found if name in before)
            if accuracy <= TARGET:
                break
        mended = fine.at(alpha, mended=True)
        best = max(found, key=lambda name: found[name]["free_entropy"])
        shown = {name: supported(before.get(name, x), x) for name, x in found.items()}
        values = dict(shown[best])
        if mended[best] != found[best]:  # Without its artefact, another state may be the best.
            values |= _ranges(values, max(mended.values(), key=itemgetter("free_entropy")))
        if (own := found.get("specialised")) and own != mended["specialised"]:
            share = (mended["specialised"]["error"] - own["error"]) / (own["error"] - self._noise)
            values["specialised_artefact"] = rounded(share, 1e-3 * abs(share))
            shown["specialised"] |= _ranges(shown["specialised"], mended["specialised"])
        for name in "universal", "specialised":
            values |= {f"{name}_{k}": x for k, x in shown.get(name, {}).items()}
        del values["universal_unit_overlap"]
        finite = {key: value for key, value in values.items() if math.isfinite(value)}
        profile = [rounded(Q, TARGET) for Q in fine.states(alpha)[best].overlaps.by_size or ()]
        return finite | ({PROFILE: profile} if profile else {}) | {"accuracy": accuracy}

    def thresholds(self) -> dict[str, float]:
        """Return those of the onset, the spinodal, the transition and exact recovery that exist,
        and their `accuracy`. A jump that owes much to the artefact is left out."""
        found = fixed_points.converged((self._at(x).thresholds() for x in FINENESSES), TARGET)
        accuracy = found.pop("accuracy")
        values = {f"{name}_quadratic_alpha": x for name, x in found.items()}
        if transition := values.get(key := "transition_quadratic_alpha"):
            after = self.solve(1.001 * transition)
            spread = after.get("specialised_error_upper", after["error"]) - after["error"]
            # The false solution can have a jump of its own.
            if spread > TOLERATED * (after["universal_error"] - after["error"]):
                del values[key], values["spinodal_quadratic_alpha"]
            elif "specialised_artefact" in after:
                mended = self._at(FINENESSES[1]).transition(mended=True)
                values |= _ranges({key: transition}, {key: mended})
        return values | {"accuracy": accuracy}


formula = lru_cache(maxsize=8)(Extensive)


def _outside(expansion: Hermite, noise: float, layers: Layers, slack: float = 1e-5) -> str | None:
    """A deep network's activation may miss its constants by the `slack`, as one typed in does."""
    deep, other = layers.depth > 1, layers.weights != GAUSSIAN
    reasons = {
        "weights that are not Gaussian need one hidden layer and some noise": (
            other and (deep or not noise)
        ),
        "weights that are not Gaussian need an activation with μ₂ = 0": other and expansion.mu[2],
        "a deep network needs an activation with μ₀ = μ₁ = μ₂ = 0 and the variance 1": (
            deep and (expansion.mu[2] or max(map(abs, [*expansion.mu, expansion.rest - 1])) > slack)
        ),
        "a deep network needs all widths equal to d, and a last layer of ones or signs": (
            deep and (layers.gamma != 1 or layers.last not in ("ones", "signs"))
        ),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _ranges(values: BranchValues, mended: BranchValues) -> BranchValues:
    """Give each value's range, up to what it is without the artefact. That end is an estimate, and
    is rounded outwards."""
    ranges: BranchValues = {}
    for key, x in values.items():
        shift = mended[key] - x
        end = rounded(x + 1.01 * shift, abs(shift) / 100) if shift else x
        end = max(end, 0.0) if key.endswith("overlap") else end
        ranges[f"{key}_lower"], ranges[f"{key}_upper"] = sorted((x, end))
    return ranges


class Branches:
    """This finds the stable states with tables of one fineness."""

    most_log_snr = 80.0
    """The universal state is looked for within this distance of ln r = 0."""
    first, last, step = -16.0, 56.0, 0.5
    """The specialised states are scanned over this range of s."""

    def __init__(self, expansion: Hermite, glm: GLMLaw, layers: Layers, fineness: float) -> None:
        kind = EqualUnits if layers.last in ("ones", "signs") else GaussianUnits
        self._units = (DeepUnits if layers.depth > 1 else kind)(expansion, layers, fineness)
        self._glm, order = glm, round(12 * fineness)
        self._law, self._errors = law_of(glm, order), predictor(glm, order)
        self._specialised, self._recovered = cache(self._units.specialised), self._units.recovered()
        self.states = lru_cache(maxsize=1)(self._states)
        # A purely quadratic φ sees the units only through S, which no rotation of them changes.
        self._specialises, self._recovery = expansion.rest > 0, math.inf
        if not (self._specialises or glm.noise):
            self._recovery = self._alpha(self._universal(self.most_log_snr))

    def at(self, alpha: float, *, mended: bool = False) -> dict[str, BranchValues]:
        """Give the values of each stable state. If `mended`, its artefact is taken off."""
        found = {}
        for name, state in self.states(alpha).items():
            found[name] = values = self._values(state, alpha)
            if mended and (pair := self._units.of_quadratic_teacher(state, self._glm.noise, alpha)):
                true, false = (self._values(each, alpha) for each in pair)
                found[name] = {key: x - (false[key] - true[key]) for key, x in values.items()}
        return found

    def thresholds(self) -> dict[str, float]:
        if not self._specialises:
            return {} if self._glm.noise else {"recovery": self._recovery}
        onset = {"onset": self._alpha(unstable)} if (unstable := self._units.onset()) else {}
        if (turn := self._curve.spinodal) is None:
            return onset
        # If α falls to the end, Q = 1 is stable at every α.
        spinodal = 0.0 if turn == self.last else self._alpha_at(turn)
        return onset | {"spinodal": spinodal, "transition": self.transition()}

    def transition(self, *, mended: bool = False) -> float:
        def free_entropies(alpha: float) -> list[float]:
            return [x["free_entropy"] for x in self.at(alpha, mended=mended).values()]

        assert self._curve.spinodal is not None
        return fixed_points.transition(free_entropies, self._alpha_at(self._curve.spinodal))

    def _states(self, alpha: float) -> dict[str, UnitState]:
        """Name the stable states, by rising overlap. The last is called specialised."""
        if alpha == 0:
            return {"universal": self._units.universal(0.0)}
        if alpha >= self._recovery:
            exact = self._units.universal(0.0)._replace(lacking=0.0, quadratic_overlap=1.0)
            return {"universal": exact}
        universal, others = self._solve(self._universal, alpha, 0.0, self.most_log_snr), []
        if self._specialises:
            curve, end = self._curve, max(self._curve.alphas)
            others = [*map(self._specialised, curve.stable(alpha))]
            if self._recovered and (curve.spinodal == end or curve.alphas[end] <= alpha):
                others.append(self._recovered)
            elif curve.alphas[end] <= alpha:
                others.append(self._solve(self._specialised, alpha, end, self.last))
        names = [*map(str, range(len(others) - 1)), "specialised"]
        return {"universal": universal} | dict(zip(names, others, strict=False))

    @cached_property
    def _curve(self) -> Curve:
        """It includes every turn of α. At a small noise α stays near γ until e is as small as the
        noise, and a deep network learns nothing until s is large. So the scan goes on until most is
        learnt and α rises steadily. With atoms it covers all of its range."""
        end = self.last + self.step if self._recovered else 6
        scan = np.arange(self.first, end, self.step).tolist()
        while not self._recovered and (
            self._alpha_at(scan[-1]) < 2 * self._alpha_at(scan[-1] - 4)
            or self._specialised(scan[-1] - 4).lacking > 0.9 * self._glm.signal
        ):
            if scan[-1] == self.last:
                raise Unresolved("the units' overlap is too close to 1 to compute with")
            scan.append(scan[-1] + self.step)
        return Curve(self._alpha_at, scan)

    def _solve(self, at: Callable[[float], UnitState], alpha: float, *search: float) -> UnitState:
        """`search` is the start and the limit of `rising_root`."""

        def excess(u: float) -> float:
            return math.log(self._alpha(at(u)) / alpha)

        return at(fixed_points.rising_root(excess, *search))

    def _universal(self, log_snr: float) -> UnitState:
        return self._units.universal(math.exp(log_snr))

    def _alpha_at(self, s: float) -> float:
        return self._alpha(self._specialised(s))

    def _alpha(self, state: UnitState) -> float:
        return state.snr / self._law.integrals(*self._variances(state)).fisher

    def _variances(self, state: UnitState) -> tuple[float, float]:
        return max(self._glm.signal - state.lacking, 0.0), state.lacking

    def _values(self, state: UnitState, alpha: float) -> BranchValues:
        variances, exact = self._variances(state), not (state.lacking or self._glm.noise)
        entropy = -math.inf if exact else self._law.integrals(*variances).entropy
        return self._errors(*variances) | {
            "free_entropy": -entropy - (alpha and state.cost / alpha),
            "unit_overlap": state.overlaps.first,
            "quadratic_overlap": state.quadratic_overlap,
        }


def of_problem(problem: Problem, per_weight: float = 0.25, per_input: int = 8) -> Extensive | None:
    """Give the formula if it covers this problem, and n/pd and n/d reach `per_weight` and
    `per_input`. It takes the teacher's linear part as known, which needs n ≫ d."""
    model, law, weights = problem.student, problem.law, problem.student.prior.law
    unscaled = all(type(layer) is Layer for layer in model.network.layers) and not model.hinted
    plain = problem.matched and unscaled and model.linear and law.standard
    plain = plain and model.p > 1 and len(set(model.widths)) == 1
    if not (plain and weights) or problem.n < model.d * max(per_weight * model.p, per_input):
        return None
    layers = Layers(model.p / model.d, model.network.second_layer, weights, len(model.widths))
    found = formula(model.activation, float(model.gain), IDENTITY, float(model.noise), layers)
    return None if found.left_out else found


def proved(expansion: Hermite) -> str:
    if expansion.rest:
        return "not proved: both branches come from the replica method"
    if expansion.mu[2]:
        return "proved for a quadratic activation and a last layer of ones (Xu et al. 2025)"
    return "exact: a linear network is learnt long before n ~ d²"
