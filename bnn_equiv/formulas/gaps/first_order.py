"""Where the formula applies, and its values as they stand in a result."""

from functools import cache
from typing import Any

import numpy as np

from bnn_equiv.formulas.fixed_points import rounded
from bnn_equiv.formulas.gaps.scores import Scorer, scorer
from bnn_equiv.formulas.gaps.terms import TERMS, Expansion, OrthogonalExpansion, corrections
from bnn_equiv.formulas.law import GLMLaw, predictor
from bnn_equiv.model.activations import constants
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.layers import fixed_layer
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.quadrature import Unresolved

REASON, PATH, PATH_POINTS = "gaps_left_out", "free_entropy_gap_path", 11
ORDERS = 8, 12, 20, 32
TOLERANCE = 1e-3
"""Two orders of quadrature must agree to this share of a gap's largest term."""
SMALL, ROUNDING = 1e-3, 1e-10
"""In a quantity's own unit, terms below the first are judged as if they had that size. None is
known to less than the second over 1 − q, as the terms cancel more and more when q nears 1."""
LEAST_STABILITY = 0.1
"""A step of state evolution must remove this share of a deviation from the fixed point. The share
vanishes at a continuous transition and at a spinodal, where the expansion in 1/d fails."""
LEAST_SIZE = 8
"""No gap is predicted if d or a width is less than this."""


class FirstOrder:
    """The predicted gaps of one model. Its tables do not depend on α, and are kept for the next."""

    def __init__(self, model: Model, law: Inputs, glm: GLMLaw) -> None:
        self._model, self._law, self._glm = model, law, glm
        self._scorer = cache(lambda order: scorer(glm, order))
        self._errors = cache(lambda: predictor(glm, ORDERS[-1]))

    def at(self, alpha: float, limit: dict[str, Any]) -> dict[str, Any]:
        """Give the gaps' keys, and the reason for any that are left out. The coefficients do not
        need the sizes to be in range. `limit` has the replica formula's values."""
        if reason := _outside(self._model, self._law) or _singular(alpha, limit):
            return {REASON: reason}
        d, q, expansion = self._model.d, limit["overlap"], self._expansion(alpha)
        try:
            if expansion.stability(q, self._scorer(ORDERS[0])) < LEAST_STABILITY:
                return {REASON: "the point is near a phase transition"}
            terms, errors, scores = self._converged(expansion, limit)
            gaps = {name: rounded(x.sum() / d, errors[name] / d) for name, x in terms.items()}
            reason = _out_of_range(self._model, alpha) or self._too_large(gaps, limit)
        except Unresolved as error:
            return {REASON: str(error)}
        values: dict[str, Any] = {}
        for name, x in terms.items():
            parts = zip(("coefficient", *TERMS), (x.sum(), *x), strict=True)
            values |= {f"{name}_gap_{k}": rounded(part, errors[name]) for k, part in parts}
        if reason:
            return values | {REASON: reason}
        if "free_entropy" in gaps:
            path = (expansion.on_path(t, q, scores) for t in np.linspace(0, 1, PATH_POINTS))
            values[PATH] = [rounded(x / d, errors["free_entropy"] / d) for x in path]
        return {f"{name}_gap": gap for name, gap in gaps.items()} | values

    def _too_large(self, gaps: dict[str, float], limit: dict[str, Any]) -> str | None:
        """A first-order term must be well below what it corrects: the part of an error that a
        student who knew the pre-output would not make."""
        floors = self._errors()(self._glm.signal, 0.0)
        if any(abs(gaps.get(k, 0)) > max(limit[k] - x, 0) / 2 for k, x in floors.items()):
            return "at these sizes the term in 1/d exceeds half of the error above the noise"
        return None

    def _expansion(self, alpha: float) -> Expansion:
        model, kind = self._model, OrthogonalExpansion if self._glm.orthogonal else Expansion
        gamma, lengths_vary = model.p / model.d, self._law.kind == "gaussian"
        network = corrections(model.activation, float(model.gain), len(model.widths), gamma)
        learnt = model.learns_last_layer
        fourth_moment = 3.0 if learnt else _fourth_moment(model)
        return kind(self._glm, network, alpha, gamma, learnt, lengths_vary, fourth_moment)

    def _converged(
        self, expansion: Expansion, limit: dict[str, Any]
    ) -> tuple[dict[str, np.ndarray], dict[str, float], Scorer]:
        """Give the terms for each quantity that has a limit, their numerical errors, and the scorer
        that was fine enough. The error's unit is the labels' variance."""
        q, variance = limit["overlap"], self._errors()(0.0, self._glm.signal)["error"]
        units = dict.fromkeys(limit, 1.0) | {"error": variance or 1.0}

        def gaps(order: int) -> dict[str, np.ndarray]:
            # Two orders also differ in the step of the finite difference, and in the last bits of
            # q. So their difference holds the errors of that step and of the rounding too.
            found = expansion.gaps(q * (1 - 1e-15 * order), self._scorer(order), 0.05 / order**2)
            found["mutual_information"] = found.pop("log_likelihood", 0) - found["free_entropy"]
            return {k: x / units[k] for k, x in found.items() if k in limit}

        coarse = gaps(ORDERS[0])
        for order in ORDERS[1:]:
            fine = gaps(order)
            changes = {k: abs(x - coarse[k]).max() for k, x in fine.items()}
            if all(changes[k] < TOLERANCE * max(abs(x).max(), SMALL) for k, x in fine.items()):
                errors = {k: (x + ROUNDING / (1 - q)) * units[k] for k, x in changes.items()}
                return {k: x * units[k] for k, x in fine.items()}, errors, self._scorer(order)
            coarse = fine
        raise Unresolved("the formula's quadrature has not converged")


def _fourth_moment(model: Model) -> float:
    """`theory` takes any p, and a million entries are as good as more."""
    return float(np.mean(fixed_layer(model.network.second_layer, min(model.p, 10**6)) ** 4))


def _out_of_range(model: Model, alpha: float) -> str | None:
    """Name the size that takes a model out of the range in which measurements bear the first order
    out. Each layer adds its own fluctuations, and many samples teach the nonlinear part."""
    m, least = min(model.d, *model.widths), max(LEAST_SIZE, len(model.widths))
    if m < least:
        return f"the formula in 1/d needs d and p of at least {least}"
    if alpha > m**2 / 3 / model.d:
        return f"the formula in 1/d needs n of at most min(d, p)²/3 = {m**2 // 3:,}"
    return None


def _outside(model: Model, law: Inputs) -> str | None:
    """Name what takes a model outside the formula, or outside the cases that were checked."""
    isotropic = law.root is None and law.kind in ("gaussian", "rademacher", "orthogonal")
    plain = model.linear and model.learns_last_layer and len(set(model.widths)) == 1
    reasons = {
        "the activation is not odd": not constants(model.activation, float(model.gain)).odd,
        "the activation has no linear part": model.rho == 0,
        "the inputs are not standard Gaussian, Rademacher or orthogonal": not isotropic,
        "orthogonal inputs need one hidden layer and the identity readout without flips": (
            law.kind == "orthogonal" and (model.deep or not model.linear)
        ),
        "the hidden weights are not Gaussian": not model.prior.gaussian,
        "the network has side information": model.hinted,
        "a deep network needs the identity readout without flips, equal widths and a Gaussian "
        "last layer": model.deep and not plain,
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
