"""The 1/d term of the gaps between a network and its GLM, and the models for which it holds.

With an intercept, each term is a mean over the offset, at which the GLM has its own fixed point.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from bnn_equiv.formulas.expansion import IN_K, TERMS, Expansion, OrthogonalExpansion, corrections
from bnn_equiv.formulas.fixed_points import rounded
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.replica import Replica, predictor
from bnn_equiv.formulas.scores import scorer
from bnn_equiv.model.activations import constants
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import GLM, Model
from bnn_equiv.numerics.quadrature import Unresolved

REASON, PATH = "gaps_left_out", "free_entropy_gap_path"
ORDERS = {8: 1.0, 12: 0.5, 20: 0.25, 32: 0.125}
"""Each order of the channel's quadrature has its step for the rule in b."""
_PLAIN = "an odd activation, no biases and the identity readout without flips"

Nodes = list[tuple[float, Expansion]]
"""The chance of each value of the offset, and the expansion there."""


class FirstOrder:
    """The predicted gaps of one model. Its tables do not depend on α, and are kept for the next."""

    def __init__(self, model: Model, law: Inputs, glm: GLMLaw) -> None:
        self._model, self._law, self._glm = model, law, glm
        self._scorer = cache(lambda offset, order: scorer(glm.given(offset), order))
        self._errors = cache(lambda offset: predictor(glm.given(offset), max(ORDERS)))
        replica = cache(lambda offset: Replica(glm.given(offset)))
        self._limit = cache(lambda alpha, offset: replica(offset).solve(alpha))

    def at(self, alpha: float, limit: dict[str, Any]) -> dict[str, Any]:
        """Give the gaps' keys, and the reason for any that are left out. The coefficients do not
        need the sizes to be in range. `limit` has the replica formula's values."""
        if reason := _outside(self._model, self._law) or _singular(alpha, limit):
            return {REASON: reason}
        d = self._model.d
        try:
            terms, errors, nodes = self._converged(alpha, limit)
            gaps = {name: rounded(x.sum() / d, errors[name] / d) for name, x in terms.items()}
            reason = self._out_of_range(alpha, limit, gaps, nodes) or self._cancelling(terms)
        except Unresolved as error:
            return {REASON: str(error)}
        values: dict[str, Any] = {}
        for name, x in terms.items():
            parts = zip(("coefficient", *TERMS), (x.sum(), *x), strict=True)
            values |= {f"{name}_gap_{k}": rounded(part, errors[name]) for k, part in parts}
        if reason:
            return values | {REASON: reason}
        if "free_entropy" in terms:
            path = (sum(w * x.on_path(t) for w, x in nodes) for t in np.linspace(0, 1, 11))
            values[PATH] = [rounded(x / d, errors["free_entropy"] / d) for x in path]
        return {f"{name}_gap": gap for name, gap in gaps.items()} | values

    def _out_of_range(
        self, alpha: float, limit: dict[str, Any], gaps: dict[str, float], nodes: Nodes
    ) -> str | None:
        """Name what takes these sizes out of the range in which measurements bear the first order
        out. Each layer adds its own fluctuations, and many samples teach the nonlinear part."""
        model, glm, d = self._model, self._glm, self._model.d
        m, least = min(d, *model.widths), max(8, len(model.widths))
        if m < least:
            return f"the formula in 1/d needs d and p of at least {least}"
        if alpha > m**2 / 3 / d:
            return f"the formula in 1/d needs n of at most min(d, p)²/3 = {m**2 // 3:,}"
        # The formula takes b as learnt, so the data must leave only a small share of its variance.
        precision = 2 * alpha * d * glm.intercept**2
        left = sum(w / (1 + precision * x.log_Z.gradient @ IN_K) for w, x in nodes)
        if glm.intercept and left > 0.2:
            return "at these sizes the data say too little about the intercept"
        # A first-order term must be well below what it corrects: the part of an error that a
        # student who knew the pre-output would not make.
        rule = glm.offsets(max(ORDERS.values()))
        floors = [self._errors(offset)(glm.signal, 0.0) for offset in rule]
        for k in floors[0]:
            floor = np.dot([*rule.values()], [each[k] for each in floors])
            if abs(gaps.get(k, 0)) > max(limit[k] - floor, 0) / 2:
                return "at these sizes the term in 1/d exceeds half of the error above the noise"
        return None

    def _cancelling(self, terms: dict[str, np.ndarray], least: float = 0.1) -> str | None:
        """An intercept makes the second order large. It takes over if the sum of the first order's
        terms is under the share `least` of their sizes."""
        if self._glm.intercept and any(abs(x.sum()) < least * abs(x).sum() for x in terms.values()):
            return "the terms in 1/d nearly cancel, so that the next order matters"
        return None

    def _nodes(self, alpha: float, limit: dict[str, Any], order: int, stable: float = 0.1) -> Nodes:
        """A step of state evolution must remove the share `stable` of a deviation from the fixed
        point. That vanishes at a continuous transition and at a spinodal, where the series fails.
        """
        glm, network, lengths_vary = (
            self._glm,
            corrections(self._model),
            self._law.kind == "gaussian",
        )
        kind = OrthogonalExpansion if glm.orthogonal else Expansion
        rule, nodes = glm.offsets(ORDERS[order], reach=5.5), []
        for offset, chance in rule.items():
            # A lone offset stands for all. At b = 1 the factors b² and b² − 1 have their means.
            b, own = 1.0, limit
            if len(rule) > 1:
                b, own = offset / glm.intercept, self._limit(alpha, offset)
            if reason := _singular(alpha, own):
                raise Unresolved(reason)
            # Two orders differ in the last bits of q, so that their difference holds the rounding.
            q = own["overlap"] * (1 - 1e-15 * order)
            expansion = kind(glm, network, alpha, lengths_vary, b, q, self._scorer(offset, order))
            if expansion.stability() < stable:
                raise Unresolved("the point is near a phase transition")
            nodes.append((chance, expansion))
        return nodes

    def _converged(
        self, alpha: float, limit: dict[str, Any], tolerance: float = 1e-3
    ) -> tuple[dict[str, np.ndarray], dict[str, float], Nodes]:
        """Give the terms for each quantity that has a limit, their numerical errors, and the nodes
        that were fine enough. The error's unit is the labels' variance. Two orders must agree to
        the share `tolerance` of a gap's largest term, which counts as at least `tolerance` units.
        """
        variance = self._errors(0.0)(0.0, self._glm.signal)["error"]
        units = dict.fromkeys(limit, 1.0) | {"error": variance or 1.0}
        coarse = None
        for order in ORDERS:
            nodes = self._nodes(alpha, limit, order)
            # The step of the finite difference falls too, so that the change holds its error.
            each = [x.gaps(0.05 / order**2) for _, x in nodes]
            chances, names = [w for w, _ in nodes], set(each[0]).intersection(*each)
            found = {k: np.dot(chances, [x[k] for x in each]) for k in each[0] if k in names}
            found["mutual_information"] = found.pop("log_likelihood", 0) - found["free_entropy"]
            fine = {k: x / units[k] for k, x in found.items() if k in limit}
            if coarse:
                changes = {k: abs(x - coarse[k]).max() for k, x in fine.items()}
                sizes = {k: max(abs(x).max(), tolerance) for k, x in fine.items()}
                if all(changes[k] < tolerance * sizes[k] for k in fine):
                    # The terms cancel more and more as q nears 1, which magnifies the rounding.
                    rounding = 1e-10 / (1 - limit["overlap"])
                    errors = {k: (x + rounding) * units[k] for k, x in changes.items()}
                    return {k: found[k] for k in fine}, errors, nodes
            coarse = fine
        raise Unresolved("the formula's quadrature has not converged")


def is_odd(model: Model) -> bool:
    return all(constants(model.activation, float(gain)).odd for gain in model.network.gains)


def lacks_offset(model: Model) -> bool:
    """Say whether the GLM counts an offset of the network's as noise."""
    full = GLM.equivalent_to(model.network, float(model.glm.mean_square))
    return not math.isclose(full.epsilon, model.epsilon, rel_tol=1e-6, abs_tol=1e-12 * full.signal)


def _outside(model: Model, law: Inputs) -> str | None:
    """Name what takes a model outside the formula, or outside the cases that were checked."""
    odd = not model.network.biased and is_odd(model)
    plain = model.linear and odd
    reasons = {
        "the activation has no linear part": model.rho == 0,
        "the inputs are not standard Gaussian, Rademacher or orthogonal": not law.isotropic,
        "the term in 1/d is known only for Gaussian weights": not model.prior.gaussian,
        "the network has side information": model.hinted,
        f"orthogonal inputs need one hidden layer, {_PLAIN}": (
            law.kind == "orthogonal" and (model.deep or not plain)
        ),
        f"a deep network needs equal widths, a Gaussian last layer, {_PLAIN}": (
            model.deep and not (plain and model.learns_last_layer and len(set(model.widths)) == 1)
        ),
        "a fixed last layer needs an odd activation and no biases": (
            not (odd or model.learns_last_layer)
        ),
        "the GLM lacks the network's intercept": lacks_offset(model),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _singular(alpha: float, limit: dict[str, Any]) -> str | None:
    if alpha == 0:
        return "there are no samples"
    if "overlap" not in limit:
        return "the replica formula has no value"
    if len(limit.get("branches", ())) > 1:
        return "the point is near a phase transition, with several stable branches"
    return "the weights are recovered exactly" if limit["overlap"] > 1 - 1e-9 else None
