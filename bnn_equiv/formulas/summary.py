"""All that theory says about one model, as it stands in a result."""

import math
from collections.abc import Callable
from typing import Any

from bnn_equiv.formulas.committee import committee
from bnn_equiv.formulas.extensive import PROFILE, of_problem
from bnn_equiv.formulas.gaps import REASON, FirstOrder
from bnn_equiv.formulas.law import GLMLaw, Spectrum
from bnn_equiv.formulas.replica import Replica
from bnn_equiv.model.activations import BUILT_IN, constants
from bnn_equiv.model.channels import CHANNELS, IDENTITY, Additive
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.quadrature import Unresolved
from bnn_equiv.problems.problem import Problem

_FEATURES = "random_features_"

Values = dict[str, Any]
Solver = Callable[[float], Values]
"""A solver maps α to the values there, among which is their `accuracy`."""


def proved_rates(model: Model, n: float) -> dict[str, float]:
    """Return the two proved bounds on the free-entropy gap, each up to an unknown constant.

    Both are by Camilli, Tieplova and Barbier: that of 2023 is in arXiv:2307.05635, and that of
    2025, with Bergamin, is in COLT 2025 and arXiv:2505.03577.
    """
    d, p, m = model.d, min(model.widths), min(model.d, *model.widths)
    return {
        "rate_2023": math.sqrt((1 + n / d) * (n / p + n / d**1.5 + 1 / math.sqrt(d))),
        "rate_2025": (1 + math.sqrt(n / m) + n / m) / math.sqrt(m),
    }


def broken_assumptions(model: Model, inputs: Inputs, mismatched: bool = False) -> dict[str, Any]:
    """List for each theorem the assumptions that the model breaks, or may break."""
    activation, channel = model.activation, model.channel
    additive = isinstance(channel, Additive)
    kinked = additive and (channel == CHANNELS["abs"] or not channel.has_gradient)
    unknown = additive and not kinked and channel not in CHANNELS.values()
    polynomial = activation.smooth is False and activation.polynomial
    both = {
        "the activation is not odd": not constants(activation, float(model.gain)).odd,
        "the activation is not smooth": activation.smooth is False and not polynomial,
        "the activation has an unbounded derivative": polynomial,
        "the activation is not known to have bounded derivatives": activation.smooth is None,
        "the hidden weights are not Gaussian": not model.prior.gaussian,
        "the second layer is not Gaussian": not model.learns_last_layer,
        "the labels are not a readout plus Gaussian noise": not additive,
        "the readout is not smooth": kinked,
        "the readout is not known to meet the bounds and the symmetry asked of it": unknown,
        "the inputs are not standard Gaussians": not inputs.standard,
        "the network has side information": model.hinted,
        "the teacher differs from the student": mismatched,
        "there is no noise": additive and model.noise == 0,
    }
    earlier = both | {
        "the readout is unbounded": channel in (IDENTITY, CHANNELS["abs"]),
        "there is more than one hidden layer": model.deep,
    }
    later = both | {"the readout is not odd": channel == CHANNELS["abs"]}
    return {
        "outside_2023": [reason for reason, applies in earlier.items() if applies],
        "outside_2025": [reason for reason, applies in later.items() if applies],
    }


def outside_both(values: dict[str, Any]) -> str | None:
    """Return a sentence if neither theorem applies. The later covers all that the earlier does."""
    if reasons := values["outside_2025"]:
        return f"The model is outside the assumptions of both theorems: {'; '.join(reasons)}."
    return None


def summarise(problem: Problem) -> tuple[Values, list[str]]:
    """Return the theory's values that are reported with measurements, and warnings about them."""
    model, law, alpha = problem.student, problem.law, problem.n / problem.student.d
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
    if extensive := of_problem(problem):
        beyond, failure = attempt(extensive.solve, alpha / model.d)
        if failure:
            warnings.append(f"The theory at n ~ d² is left out: {failure}.")
        else:
            shown = (k for k in beyond if k not in ("accuracy", PROFILE))
            limit |= {f"extensive_{k}": beyond[k] for k in shown}
    values = glm_constants(model) | limit
    values |= proved_rates(model, problem.n) | broken_assumptions(model, law, problem.mismatched)
    if note := outside_both(values):
        warnings.append(f"{note} The measurements stand, but the gap need not vanish with size.")
    return values, warnings


def predicted_gaps(problem: Problem, limit: Values) -> Values:
    """Return the gaps to first order in 1/d, given the values from `summarise`."""
    model, law = problem.student, problem.law
    if not problem.matched:
        return {REASON: "the teacher differs from the student"}
    return FirstOrder(model, law, equivalent_glm(model, law)).at(problem.n / model.d, limit)


def glm_constants(model: Model) -> Values:
    """Return the GLM's constants under their keys. A known offset is there only if it is not 0."""
    glm = model.glm
    values = {"rho": glm.rho, "epsilon": glm.epsilon, "intercept": glm.intercept or 0.0}
    return {
        k: float(x) for k, x in (values | ({"offset": glm.offset} if glm.offset else {})).items()
    }


def equivalent_glm(model: Model, law: Inputs) -> GLMLaw:
    numbers: Values = {"noise": float(model.noise), "flip": float(model.likelihood.flip)}
    numbers |= glm_constants(model)
    glm = GLMLaw(model.channel, orthogonal=law.kind == "orthogonal", **numbers)
    return glm if (values := law.spectrum) is None else glm._replace(spectrum=Spectrum.of(values))


def solver(model: Model, law: Inputs) -> Solver:
    """Return a solver for the GLM's limit and, where it has one, for the network's own."""
    glm = equivalent_glm(model, law)
    solve = Replica(glm).solve
    if not has_features_limit(model, law):
        return solve
    # By Gaussian equivalence (Goldt et al. 2022; Hu and Lu 2022), known hidden weights give inputs
    # with the covariance ρ²WWᵀ/d + εI to the last layer, which is a GLM with n/p samples a weight.
    ratio = model.p / model.d
    hidden = Spectrum.marchenko_pastur(ratio)
    spectrum = Spectrum(glm.rho**2 * hidden.values + glm.epsilon, hidden.weights)
    features = Replica(glm._replace(rho=1.0, epsilon=0.0, spectrum=spectrum))

    def both(alpha: float) -> Values:
        values, own = solve(alpha), features.solve(alpha / ratio)
        values["accuracy"] = max(values["accuracy"], own["accuracy"])
        return values | {_FEATURES + k: own[k] for k in ("error", "free_entropy") if k in own}

    return both


def has_features_limit(model: Model, law: Inputs) -> bool:
    """Say whether the network is a random-features model whose limit is known."""
    isotropic = law.isotropic and law.kind != "orthogonal"
    centred = constants(model.activation, model.network.gains[0]).mean == 0
    hidden_known = model.prior.spread == 0 and not model.deep
    return hidden_known and isotropic and centred and model.learns_last_layer


def _is_committee(model: Model, law: Inputs) -> bool:
    """Say whether its labels are those of the solved committee, with noise added."""
    units = model.widths == (2,) and model.activation == BUILT_IN["sign"]
    equal = not model.learns_last_layer and model.network.second_layer != "known"
    return units and equal and model.simple and model.linear and law.standard


def attempt(solve: Solver, alpha: float, tolerance: float = 1e-5) -> tuple[Values, str | None]:
    """Return the values at α, if there are any, and the reason if they cannot be trusted. Their
    `accuracy` must be within `tolerance`."""
    try:
        values = solve(alpha)
    except Unresolved as error:
        return {}, str(error)
    if values["accuracy"] > tolerance:
        return values, f"its two finest quadratures differ by {values['accuracy']:.0e}"
    return values, None
