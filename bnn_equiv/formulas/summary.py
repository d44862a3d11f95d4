"""All that theory says about one model, as it stands in a result."""

from collections.abc import Callable
from typing import Any

from bnn_equiv.formulas import rates
from bnn_equiv.formulas.committee import committee
from bnn_equiv.formulas.law import GLM, Spectrum
from bnn_equiv.formulas.random_features import features_glm
from bnn_equiv.formulas.replica import Replica
from bnn_equiv.model.activations import BUILT_IN, constants
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.quadrature import Unresolved
from bnn_equiv.problems.problem import Problem

TOLERANCE = 1e-5
"""A value whose `accuracy` is worse than this has not converged."""

_FEATURES = "random_features_"

Values = dict[str, Any]
Solver = Callable[[float], Values]
"""From α to the values there."""


def summarise(problem: Problem) -> tuple[Values, list[str]]:
    """The values that stand beside measurements, and warnings about them."""
    model, law, alpha = problem.student, problem.law, problem.n / problem.student.d
    network, glm = described(model, law)
    network = network._replace(mismatched=problem.mismatched)
    limit, warnings = Values(), []
    if problem.matched and law.kind not in ("mixture", "rows"):
        limit, failure = attempt(solver(model, law), alpha)
        if failure:
            limit = {}
            warnings.append(f"The replica formula is left out: {failure}.")
        elif len(limit["branches"]) == 1:
            limit = limit["branches"][0] | {k: x for k, x in limit.items() if _FEATURES in k}
    if problem.matched and _is_committee(model, law):
        limit |= {
            f"noiseless_{k}": x for k, x in attempt(committee, alpha)[0].items() if "overlap" in k
        }
    values = {"rho": glm.rho, "epsilon": glm.epsilon} | limit
    values |= proved_rates(network, problem.n) | assumptions(network, glm)
    if note := outside_both(values):
        warnings.append(f"{note} The measurements stand, but the gap need not vanish with size.")
    return values, warnings


def described(model: Model, law: Inputs) -> tuple[rates.Network, GLM]:
    """As the theorems and the replica formula see the model."""
    numbers = model.rho, model.epsilon, model.noise, model.flip or 0
    spectrum = None if (values := law.spectrum) is None else Spectrum.of(values)
    glm = GLM(model.channel, *map(float, numbers))  # type: ignore[arg-type]
    sizes = model.d, model.widths, model.activation, float(model.gain), model.learns_last_layer
    network = rates.Network(*sizes, law.standard, side_information=model.posterior_sd is not None)
    return network, glm._replace(spectrum=spectrum, orthogonal=law.kind == "orthogonal")


def solver(model: Model, law: Inputs) -> Solver:
    """The GLM's limit, and the network's own where it has one."""
    glm = described(model, law)[1]
    solve = Replica(glm).solve
    if not has_features_limit(model, law):
        return solve
    ratio = model.p / model.d
    features = Replica(features_glm(glm, ratio))

    def both(alpha: float) -> Values:
        values, own = solve(alpha), features.solve(alpha / ratio)
        values["accuracy"] = max(values["accuracy"], own["accuracy"])
        return values | {_FEATURES + k: own[k] for k in ("error", "free_entropy") if k in own}

    return both


def has_features_limit(model: Model, law: Inputs) -> bool:
    isotropic = law.root is None and law.kind in ("gaussian", "rademacher")
    centred = constants(model.activation, model.gain).mean == 0
    return (
        model.posterior_sd == 0
        and isotropic
        and centred
        and model.learns_last_layer
        and not model.deep
    )


def _is_committee(model: Model, law: Inputs) -> bool:
    """Whether its labels are the solved committee's, with noise added."""
    units = model.widths == (2,) and model.activation == BUILT_IN["sign"]
    return units and model.simple and model.linear and law.standard and not model.learns_last_layer


def attempt(solve: Solver, alpha: float) -> tuple[Values, str | None]:
    """The values at α, if there are any, and why they cannot be trusted, if they cannot."""
    try:
        values = solve(alpha)
    except Unresolved as error:
        return {}, str(error)
    if values["accuracy"] > TOLERANCE:
        return values, f"its two finest quadratures differ by {values['accuracy']:.0e}"
    return values, None


def proved_rates(network: rates.Network, n: float) -> Values:
    return {"rate_2023": rates.rate_2023(network, n), "rate_2025": rates.rate_2025(network, n)}


def assumptions(network: rates.Network, glm: GLM) -> Values:
    return {
        "outside_2023": rates.outside_2023(network, glm),
        "outside_2025": rates.outside_2025(network, glm),
    }


def outside_both(values: Values) -> str | None:
    """A sentence, if neither theorem applies. The later one covers all that the earlier does."""
    if reasons := values["outside_2025"]:
        return f"The model is outside the assumptions of both theorems: {'; '.join(reasons)}."
    return None
