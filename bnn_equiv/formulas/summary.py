"""All that theory says about one model, as it stands in a result."""

import math
from collections.abc import Callable
from typing import Any

from bnn_equiv.formulas import perceptron
from bnn_equiv.formulas.committee import committee
from bnn_equiv.formulas.extensive import PROFILE, of_problem
from bnn_equiv.formulas.gaps import REASON, FirstOrder, is_odd, lacks_offset
from bnn_equiv.formulas.law import GLMLaw, Spectrum
from bnn_equiv.formulas.replica import Replica
from bnn_equiv.formulas.ridge import Ridge
from bnn_equiv.model.activations import BUILT_IN
from bnn_equiv.model.channels import CHANNELS, IDENTITY, Additive
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.quadrature import Unresolved
from bnn_equiv.problems.problem import Problem

_OF_BRANCHES = "accuracy", "branches", "gamp_overlap", "gamp_error"
"""Beside measurements, these keys stand only if there are several branches."""
_NOT_ODD, _NOT_SMOOTH = "the activation is not odd", "the activation is not smooth"
_BIASED, _NOT_GAUSSIAN = "the network has biases", "the hidden weights are not Gaussian"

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
        _NOT_ODD: not is_odd(model),
        _NOT_SMOOTH: activation.smooth is False and not polynomial,
        "the activation has an unbounded derivative": polynomial,
        "the activation is not known to have bounded derivatives": activation.smooth is None,
        _BIASED: model.network.biased,
        _NOT_GAUSSIAN: not model.prior.gaussian,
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


def outside_both(model: Model, values: Values, doubt: str) -> str | None:
    """Return a warning if neither theorem applies. The later covers all that the earlier does. It
    ends with the `doubt`, unless more is known."""
    if not (reasons := values["outside_2025"]):
        return None
    if lacks_offset(model):
        doubt = (
            "Without an intercept the GLM counts the network's offset as noise, so the "
            "gap does not vanish with size."
        )
    elif perceptron.unit_law(model) and _NOT_GAUSSIAN in reasons:
        doubt = (
            "One unit keeps the law of its weights, and the GLM's are Gaussian. So the network's "
            "limit is the perceptron's, and the gap does not vanish with d."
        )
    elif set(reasons) <= {_NOT_ODD, _NOT_SMOOTH, _BIASED, _NOT_GAUSSIAN}:
        why = "The GLM has the network's offset, so the" if model.glm.intercept else "The"
        doubt = f"{why} gap is still expected to vanish with size, but that is not proved."
    return f"The model is outside the assumptions of both theorems: {'; '.join(reasons)}. {doubt}"


def summarise(problem: Problem) -> tuple[Values, list[str]]:
    """Return the theory's values that are reported with measurements, and warnings about them."""
    model, law, alpha = problem.student, problem.law, problem.n / problem.student.d
    values, warnings = glm_constants(model), list[str]()
    if law.kind not in ("mixture", "rows") and (problem.matched or not no_ridge_limit(problem)):
        limit = _trusted("The replica formula is left out", warnings, solver(problem), alpha)
        several = len(limit.get("branches", ())) > 1
        values |= {k: x for k, x in limit.items() if several or k not in _OF_BRANCHES}
    if problem.matched and _is_committee(model, law):
        limit, _ = attempt(committee, alpha)
        values |= {f"noiseless_{k}": x for k, x in limit.items() if "overlap" in k}
    if extensive := of_problem(problem):
        without = "The theory at n ~ d² is left out"
        limit = _trusted(without, warnings, extensive.solve, alpha / model.d)
        values |= {f"extensive_{k}": x for k, x in limit.items() if k not in ("accuracy", PROFILE)}
    own, notes = of_perceptron(problem)
    values, warnings = values | own, warnings + notes
    values |= proved_rates(model, problem.n) | broken_assumptions(model, law, problem.mismatched)
    doubt = "The measurements stand, but the gap need not vanish with size."
    if note := outside_both(model, values, doubt):
        warnings.append(note)
    return values, warnings


def of_perceptron(problem: Problem) -> tuple[Values, list[str]]:
    """Return the network's own limit if it is one linear unit, and warnings about it."""
    model, weights = problem.student, perceptron.unit_law(problem.student)
    if not (weights and problem.matched and problem.law.standard) or model.network.biased:
        return {}, []
    solve, thresholds = perceptron.formula(weights, equivalent_glm(model, problem.law))
    warnings: list[str] = []
    values = _trusted("The perceptron's limit is left out", warnings, solve, problem.n / model.d)
    values |= _trusted("The perceptron's transitions are left out", warnings, thresholds)
    shown = (k for k in values if k not in ("accuracy", "branches"))
    return {f"perceptron_{k}": values[k] for k in shown}, warnings


def predicted_gaps(problem: Problem, limit: Values) -> Values:
    """Return the gaps to first order in 1/d, given the values from `summarise`."""
    return gap_formula(problem)(problem.n / problem.student.d, limit)


def gap_formula(problem: Problem) -> Callable[[float, Values], Values]:
    """Return the predicted gaps as a function of α and of the limit there."""
    model, law = problem.student, problem.law
    if not problem.matched:
        return lambda *_: {REASON: "the teacher differs from the student"}
    return FirstOrder(model, law, equivalent_glm(model, law)).at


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


def solver(problem: Problem) -> Solver:
    """Return a solver for the GLM's limit and, where it has one, for the network's own."""
    if not problem.matched:
        return _ridge(problem).solve
    model, law = problem.student, problem.law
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
        shown = (k for k in ("error", "free_entropy") if k in own)
        return values | {f"random_features_{k}": own[k] for k in shown}

    return both


def no_ridge_limit(problem: Problem) -> str | None:
    """Give the reason if no limit is known for this student, who differs from its teacher."""
    student, teacher = models = problem.student, problem.labeller
    reasons = {
        "the labels are the user's": problem.teacher is None,
        "it needs the identity readout without flips": not (student.linear and teacher.linear),
        "it is not solved for orthogonal inputs": problem.law.kind == "orthogonal",
        "it is not solved with side information": student.hinted,
        "it needs Gaussian weights": not (student.prior.gaussian and teacher.prior.gaussian),
        # The offset of such a network is of order √p, and moves with the length of an input.
        "a fixed last layer needs odd activations": not (
            student.learns_last_layer or all(map(is_odd, models))
        ),
        "these networks have an offset, so it needs the intercept": any(map(lacks_offset, models)),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _ridge(problem: Problem) -> Ridge:
    """A student network has a known limit only if the data can move nothing but its linear part,
    its offset and the norm of its last layer."""
    model, law = problem.student, problem.law
    student = equivalent_glm(model, law)._replace(noise=float(model.tempered_noise))
    teacher = equivalent_glm(problem.labeller, law)
    # An even part can imitate an offset, through the lengths of the hidden weights.
    imitates = teacher.intercept and not student.intercept and not is_odd(model)
    if model.t or model.deep or model.network.layers[0].bias_sd or imitates:
        return Ridge(student, teacher, None)
    return Ridge(student, teacher, model.p / model.d if model.learns_last_layer else math.inf)


def has_features_limit(model: Model, law: Inputs) -> bool:
    """Say whether the network is a random-features model whose limit is known."""
    isotropic = law.isotropic and law.kind != "orthogonal"
    hidden_known = model.prior.spread == 0 and not model.deep
    return hidden_known and isotropic and model.learns_last_layer and not lacks_offset(model)


def _is_committee(model: Model, law: Inputs) -> bool:
    """Say whether its labels are those of the solved committee, with noise added."""
    units = model.widths == (2,) and model.activation == BUILT_IN["sign"]
    equal = not model.learns_last_layer and model.network.second_layer != "known"
    return units and equal and model.simple and model.linear and law.standard


def attempt(solve: Callable[..., Values], *alpha: float) -> tuple[Values, str | None]:
    """Return the values, if there are any, and the reason if they cannot be trusted."""
    try:
        values = solve(*alpha)
    except Unresolved as error:
        return {}, str(error)
    if values.get("accuracy", 0) > 1e-5:
        return values, f"its two finest quadratures differ by {values['accuracy']:.0e}"
    return values, None


def _trusted(loss: str, warnings: list[str], solve: Callable[..., Values], *alpha: float) -> Values:
    """Return the values, or none and warn of their `loss`."""
    values, failure = attempt(solve, *alpha)
    if failure:
        warnings.append(f"{loss}: {failure}.")
    return {} if failure else values
