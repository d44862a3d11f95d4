"""The registry of quantities: what each is called, whose it is, and which theories give it."""

import re
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from bnn_equiv.config.errors import ConfigError, refuse, suggestion
from bnn_equiv.config.model import ProblemOptions
from bnn_equiv.config.options import Options
from bnn_equiv.config.sampling import GIVEN, HERMITE_OVERLAPS, PRIOR, TEACHER
from bnn_equiv.data.sheet import listed
from bnn_equiv.records.columns import of_start
from bnn_equiv.results.result import Result

DISTANCES = {
    "preoutput_distance": "distance of the pre-output",
    "remainder_distance": "distance of its nonlinear part",
    "derivative_error": "error in E φ′",
    "square_error": "error in E φ²",
    "covariance_error": "error in E φφ",
}
"""These are the estimates of `gep`."""
GROUPS = {
    "distances": DISTANCES,
    "evidence": {"log_evidence": "network", "glm_log_evidence": "GLM"},
    "terms": {"A1": "A₁", "A2": "A₂", "A3": "A₃", "B": "B", "df_dt": "df/dt"},
    "errors": {"test_error": "test error", "training_error": "training error"},
    "hermite": {key: f"order {k}" for k, key in enumerate(HERMITE_OVERLAPS[:3], start=1)},
}
"""The estimates of a group share a panel, with these labels."""
STARTS = {
    of_start(TEACHER): "from the teacher",
    of_start(PRIOR): "from the prior",
    of_start(GIVEN): "from given weights",
}
BAYES_AXIS = "mean squared Bayes error"


class Wording(NamedTuple):
    """What a quantity is called in a `row` of one result's table, over a `column` of a table of
    several results, and on an `axis`."""

    row: str = ""
    column: str = ""
    axis: str = ""


# A label that is not given here is made from the key.
_LABELS = {
    "error": Wording("Bayes error", axis="mean squared test error"),
    "errors": Wording(axis="mean squared error"),
    "gibbs_error": Wording(axis="mean squared Gibbs error"),
    "excess": Wording("  above Bayes"),
    "free_entropy_lower": Wording("  lower bound"),
    "free_entropy_upper": Wording("  upper bound"),
    "free_entropy_variance": Wording("  Var(ln Z/n)"),
    **{f"{start}_error": Wording(label, label) for start, label in STARTS.items()},
    "log_evidence": Wording("ln Z of the network", "ln Z", "ln Z"),
    "log_evidence_lower": Wording("ln Z of the network, from below"),
    "log_evidence_upper": Wording("ln Z of the network, from above"),
    "glm_log_evidence": Wording("ln Z of the GLM"),
    "glm_log_evidence_lower": Wording("ln Z of the GLM, from below"),
    "log_bayes_factor": Wording("ln Bayes factor", "ln Bayes factor", "ln Bayes factor"),
    "noise": Wording("noise variance, in your units", axis="noise Δ"),
    "test_error": Wording("held-out squared error"),
    "test_misclassification": Wording("held-out misclassification"),
    "test_coverage": Wording("held-out coverage of 95% intervals"),
    "test_gibbs_error": Wording("held-out Gibbs error"),
    "test_bias": Wording("  its bias"),
    "test_variance": Wording("  its variance"),
    "test_log_likelihood": Wording("held-out log-likelihood per row"),
    "overlap_self": Wording("self overlap", axis="self overlap"),
    "overlap_cross": Wording("cross overlap", axis="cross overlap"),
    "random_features_error": Wording("error of random features"),
    "random_features_free_entropy": Wording("their free entropy"),
    "specialised_unit_overlap": Wording("its overlap"),
    "specialised_artefact": Wording("its artefact"),
    "theory_perceptron_error": Wording(column="perceptron's limit"),
    "theory_perceptron_gamp_error": Wording(column="GAMP's limit"),
    "rhat": Wording(axis="R-hat"),
    "ess": Wording(axis="effective draws"),
    "distances": Wording(axis="distance or error"),
    "evidence": Wording(axis="ln Z"),
    "terms": Wording(axis="terms of df/dt, nats a sample"),
    "hermite": Wording(axis="Hermite overlaps"),
    "d": Wording(axis="inputs d"),
    "p": Wording(axis="width p"),
    "n": Wording(axis="samples n"),
    "alpha": Wording(axis="α = n/d"),
    "quadratic_alpha": Wording(axis="n/d²"),
    "width_ratio": Wording(axis="p/d"),
    "t": Wording(axis="t   (0: network, 1: GLM)"),
}


def label_of(key: str) -> Wording:
    capitals = {"glm": "GLM", "gamp": "GAMP", "gibbs": "Gibbs"}
    given, plain = _LABELS.get(key, Wording()), " ".join(capitals.get(x, x) for x in key.split("_"))
    column = re.sub("^theory ", "predicted " if "_gap" in key else "replica ", plain)
    row = DISTANCES.get(key, plain)
    axis = f"gap in {plain.removesuffix(' gap')}" if key.endswith("_gap") else row
    return Wording(given.row or row, given.column or column, given.axis or axis)


class Theory(NamedTuple):
    label: str
    dashes: str
    branch_of: str | None = None
    """A branch is drawn only where it leaves the theory that has this prefix."""
    jump: str = ""
    """This is the key of the α at which its values jump, and its line breaks."""


THEORIES = {
    "": Theory("replica formula, d → ∞", "--"),
    "gamp_": Theory("limit of GAMP", ":", branch_of=""),
    "network_": Theory("limit of the network", "-"),
    "random_features_": Theory("limit of random features", "-"),
    "committee_": Theory("replica formula, committee", "--"),
    "perceptron_": Theory("replica formula, perceptron", "-", jump="perceptron_transition_alpha"),
    "perceptron_gamp_": Theory(
        "limit of GAMP, perceptron", ":", "perceptron_", "perceptron_gamp_transition_alpha"
    ),
    "extensive_": Theory("n ~ d² theory", "-"),
    "extensive_universal_": Theory("universal branch", ":", branch_of="extensive_"),
    "extensive_specialised_": Theory("specialised branch", "-.", branch_of="extensive_"),
}
"""Each theory keeps its value of a quantity under this prefix and the quantity's name."""
FIRST_ORDER = Theory("predicted to first order in 1/d (heuristic)", "-.")
"""This is the theory of a gap."""
TRANSITIONS = {
    "committee_specialisation_alpha": "specialisation",
    "perceptron_transition_alpha": "transition",
    "perceptron_gamp_transition_alpha": "GAMP's transition",
}


def problem_options(result: Result) -> dict[str, Any]:
    """Give the stored options of its teacher and student, with the types that a config has."""
    names = ProblemOptions.by_name().keys() - Options.by_name()
    return {
        k: tuple(x) if isinstance(x, list) else x for k, x in result.config.items() if k in names
    }


def is_matched(result: Result) -> bool:
    """Tell whether the teacher was like the student, so that the student's error is Bayes'."""
    # Two functions of the user's may share a name, but only a different teacher has fingerprints.
    if any(name.startswith("teacher_") for name in result.fingerprints):
        return False
    may_differ = any(name.startswith("teacher_") or name == "temperature" for name in result.config)
    return not (may_differ and ProblemOptions.model_construct(**problem_options(result)).mismatched)


def sides(result: Result) -> dict[str, str]:
    """Label those whose estimates a result may hold, by the beginning of the estimates' names."""
    if result.command != "train":
        return {"network": "network", "glm": "GLM", "test": "network, held out"} | STARTS
    optimal = "Bayes" if is_matched(result) else "posterior mean"
    # The user's data has no teacher to be optimal for.
    labels = {"network": "network" if "data" in result.config else optimal}
    labels |= {name: label_of(name).column for name in (*result.plan["methods"], "zero")}
    return labels | {"test": labels[result.plan["methods"][0]]}


def starts_of(result: Result) -> dict[str, str]:
    """Label the starts of a result of `error`. With `auto` it has none."""
    return {start: label for start, label in STARTS.items() if start in result.diagnostics}


def members(result: Result, y: str, held: Container[str]) -> list[str]:
    """List those of the keys `held` that y stands for: itself, a group's members, or that of each
    side. In `train`, the sides `zero` and `test` are a baseline and the first method again."""
    left_out = ("zero", "test") if result.command == "train" else ()
    keys = GROUPS.get(y) or [f"{side}_{y}" for side in sides(result) if side not in left_out]
    return [y] if y in held else [key for key in keys if key in held]


class Quantity(NamedTuple):
    key: str
    """The estimate's name. If no result has that estimate, only the theory is drawn."""
    side: str
    """Whose it is, such as `glm` or `ridge`, or else empty."""
    name: str
    """The key without its side, which is also its key in a theory."""


def look_up(results: Sequence[Result], ys: Sequence[str]) -> list[Quantity]:
    """Give all that these names stand for in any result or, with none, the main estimate."""
    measured = dict.fromkeys(name for each in results for name in each.estimates)
    numbers = {k for each in results for k, x in each.theory.items() if isinstance(x, int | float)}
    known = {*measured, *numbers, *(f"theory_{name}" for name in numbers)}
    main = "free_entropy_gap", "error_gap", "test_error", "log_evidence", *DISTANCES, "error"
    ys = ys or [name for name in (*main, *measured) if name in (measured or numbers)][:1]
    refuse(not ys, "the results have no estimates", "y")
    keys: list[str] = []
    for y in ys:
        found = [key for each in results for key in members(each, y, measured)]
        if not found and y not in known:
            hint = suggestion(y, known) or f" They have: {listed(measured or sorted(numbers))}."
            raise ConfigError(f"the results have no estimate {y!r}.{hint}", "y")
        keys += found or [y]
    everyone = {"theory", *(side for each in results for side in sides(each))}

    def parsed(key: str) -> Quantity:
        whole = f"network_{key}" if key == "log_evidence" else key
        side = max((x for x in everyone if whole.startswith(f"{x}_")), key=len, default="")
        return Quantity(key, side, whole.removeprefix(f"{side}_") if side else key)

    return list(map(parsed, dict.fromkeys(keys)))
