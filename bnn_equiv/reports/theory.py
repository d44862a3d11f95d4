"""The theory in tables."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bnn_equiv.reports.quantities import label_of
from bnn_equiv.reports.text import columns, listed_widths, span
from bnn_equiv.results.result import Result

Values = Mapping[str, Any]
_RANGES = "each range holds the artefact of the specialised branch"
_OFFSETS = "offset", "intercept"
_LIMITS = (
    *("overlap", "overlap_self", "overlap_cross", "error", "misclassification", "training_error"),
    *("free_entropy", "mutual_information"),
    *("random_features_error", "random_features_free_entropy"),
    *("excess_error", "network_error", "network_excess_error", "network_Q"),
)


def table(result: Result) -> Iterator[list[str]]:
    """Give the blocks of the table of `theory`."""
    values, config, points = result.theory, result.config, [result.theory]
    if isinstance(values["alpha"], list):
        keys = values.keys() & {*result.records.columns, "branches", "gaps_left_out"}
        points = [
            {key: values[key][k] for key in keys if values[key][k] is not None}
            for k in range(len(values["alpha"]))
        ]
    if config["model"] == "extensive":
        shown = ["error", "misclassification", "free_entropy", "universal_error"]
        shown += ["specialised_error", "specialised_unit_overlap", "specialised_artefact"]
        yield _by_alpha(points, _present(shown, points), "quadratic_alpha")
        notes = list(_thresholds(values))
    else:
        apart = any(point.get("gamp_overlap") != point.get("overlap") for point in points)
        heads = _present(_LIMITS + ("gamp_overlap", "gamp_error") * apart, points)
        yield _branches(points[0]) if len(points) == 1 else _by_alpha(points, heads)
        yield from _predicted_gaps(points)
        notes = list(_constants(result, points))
    if accuracies := [point["accuracy"] for point in points if "accuracy" in point]:
        notes.append(f"two quadratures agree to {max(*accuracies, 1e-12):.0e}")
    yield notes


def cell(values: Values, key: str) -> str:
    """A predicted gap is shown to fewer digits than a limit, as it is only the first order."""
    if "artefact" in key and key in values:
        return f"{values[key]:.1%}"
    return span(values, key, 4 if "_gap" in key else 6)


def _present(keys: Iterable[str], points: Sequence[Values], ending: str = "") -> dict[str, str]:
    """Label the keys that some point has, with this `ending`."""
    labels = {key: label_of(key).row for key in keys if any(key + ending in x for x in points)}
    return labels | ({"error": "GLM's error"} if "excess_error" in labels else {})


def _by_alpha(points: Sequence[Values], heads: dict[str, str], ratio: str = "alpha") -> list[str]:
    rows = [[f"{point[ratio]:.12g}", *(cell(point, key) for key in heads)] for point in points]
    return columns(rows and [["alpha" if ratio == "alpha" else "n/d²", *heads.values()], *rows])


def _branches(point: dict[str, Any]) -> list[str]:
    """Give each branch a column. Only the Bayes-optimal branch's error is a Bayes error."""
    features = {k: x for k, x in point.items() if "features" in k}
    branches = [features | each for each in point.get("branches", [point])]
    labels, heads = _present(_LIMITS, branches), ["limit"]
    if len(branches) > 1:
        labels["error"], heads = "error", ["GAMP", *("other" for _ in branches[1:])]
        best = [branch["overlap"] for branch in branches].index(point["overlap"])
        heads[best] = "Bayes-optimal" if best else "Bayes-optimal and GAMP"
    rows = [[label, *(cell(branch, key) for branch in branches)] for key, label in labels.items()]
    return columns([[f"alpha = {point['alpha']:.12g}", *heads], *rows])


def _predicted_gaps(points: Sequence[Values]) -> Iterator[list[str]]:
    """Give one point's terms, or several points' gaps. A point that has no gap at these sizes
    still shows its coefficients."""
    names = "error", "gibbs_error", "misclassification", "free_entropy", "mutual_information"
    labels = {f"{k}_gap": x for k, x in _present(names, points, "_gap_coefficient").items()}
    if len(points) == 1:
        heads = {"": "predicted gap*", "_coefficient": "times d"}
        heads = heads if "error_gap" in points[0] else {"_coefficient": "coefficient of 1/d"}
        heads |= {f"_{k}": k for k in ("lengths", "cubic", "kurtosis", "scale", "quadratic")}
        rows = [[x, *(cell(points[0], k + end) for end in heads)] for k, x in labels.items()]
        yield columns(rows and [["", *heads.values()], *rows]) + about_gaps(points)
        return
    predicted = [p for p in points if "error_gap" in p]
    yield _by_alpha(predicted, {k: f"gap* in {x}" for k, x in labels.items()}) + about_gaps(points)
    beyond = [p for p in points if "error_gap_coefficient" in p and "error_gap" not in p]
    heads = {f"{k}_coefficient": f"coefficient of 1/d in {x}" for k, x in labels.items()}
    yield _by_alpha(beyond, heads)


def about_gaps(points: Sequence[Values]) -> list[str]:
    """Mark the predicted gaps as what they are, and say why any are missing."""
    reasons = dict.fromkeys(x["gaps_left_out"] for x in points if "gaps_left_out" in x)
    if not any("error_gap" in point for point in points):
        return [f"No gap is predicted: {reason}." for reason in reasons]
    missing = [f"Some gaps are not predicted: {reason}." for reason in reasons]
    return ["* to first order in 1/d, from a heuristic formula", *missing]


def _constants(result: Result, points: Sequence[Values]) -> Iterator[str]:
    values, config = result.theory, result.config
    if "specialisation_alpha" in values:
        yield f"the units specialise above alpha = {values['specialisation_alpha']:.6g}"
        return
    if config["model"] == "perceptron":
        for who, key in ("the equilibrium", "transition_alpha"), ("GAMP", "gamp_transition_alpha"):
            if key in values:
                yield f"{who} jumps at alpha = {values[key]:.6g}"
        return
    yield _stated(values)
    if bounds := _bounds(values, points):
        yield f"proved at d = {config['d']}, p = {listed_widths(config['p'])}: {bounds}"


def _stated(theory: Values, *others: str) -> str:
    """State the GLM's constants, with an offset's only if there is one, and then the `others`."""
    keys = "rho", "epsilon", *filter(theory.get, _OFFSETS), *others
    return ", ".join(f"{key} = {theory[key]:.6g}" for key in keys if key in theory)


def _thresholds(values: Values) -> Iterator[str]:
    phrases = {
        "onset": "the artefact makes the overlap grow from 0 at",
        "spinodal": "the specialised branch exists from",
        "transition": "it is the equilibrium from",
        "recovery": "the error is 0 from",
    }
    if values.get("onset_quadratic_alpha", math.inf) < values.get("spinodal_quadratic_alpha", 0):
        phrases["spinodal"] = "a second specialised branch, with a larger overlap, exists from"
    for name, words in phrases.items():
        if alpha := span(values, f"{name}_quadratic_alpha"):
            yield f"{words} n/d² = {alpha}"
    if "specialised_error_upper" in values:
        yield _RANGES
    if "proof" in values:
        yield values["proof"]


def _bounds(theory: Values, points: Sequence[Values]) -> str:
    """State the proved rates that apply, over these points."""
    found = []
    for year in (year for year in (2023, 2025) if not theory[f"outside_{year}"]):
        rates = [point[f"rate_{year}"] for point in points]
        sizes = " to ".join(dict.fromkeys(f"{rate:.3g}" for rate in (min(rates), max(rates))))
        found.append(f"C * {sizes} (bound of {year})")
    return f"|gap in f| <= {' and '.join(found)}" if found else ""


def limits(theory: Values) -> Iterator[str]:
    """Give the lines on the theory that stand under the table of `compare`."""
    yield f"theory: {_stated(theory, 'overlap')}"
    if theory.get("gamp_overlap", theory.get("overlap")) != theory.get("overlap"):
        yield f"  GAMP stops at another branch, with the error {theory['gamp_error']:.6g}"
    if "random_features_error" in theory:
        yield f"  limit of the network's error: {theory['random_features_error']:.6g}"
    for side, key in ("GLM", ""), ("network", "network_"):
        if f"{key}excess_error" in theory:
            error, excess = cell(theory, f"{key}error"), cell(theory, f"{key}excess_error")
            yield f"  limit of the {side}'s error: {error}, with the excess {excess}"
    if "noiseless_overlap_self" in theory:
        own, cross = theory["noiseless_overlap_self"], theory["noiseless_overlap_cross"]
        yield f"  limit of the noiseless committee: overlaps {own:.4f} and {cross:.4f}"
    yield from extensive_limits(theory)
    if bounds := _bounds(theory, [theory]):
        yield f"  proved: {bounds}"


def extensive_limits(theory: Values) -> Iterator[str]:
    """Give the lines that follow the GLM's limit under a table of measurements."""
    own = extensive_values(theory)
    if "error" in own:
        error, f = cell(own, "error"), cell(own, "free_entropy")
        yield f"  the network's limit at n ~ d²: Bayes error {error}, free entropy {f}"
    if "specialised_error" in own:
        universal, specialised = cell(own, "universal_error"), cell(own, "specialised_error")
        yield f"  errors of its branches: universal {universal}, specialised {specialised}"
    if "specialised_error_upper" in own:
        yield f"  {_RANGES}"


def extensive_values(theory: Values) -> dict[str, Any]:
    """Give the values at n ~ d² that a result holds beside its measurements."""
    own = (key for key in theory if key.startswith("extensive_"))
    return {key.removeprefix("extensive_"): theory[key] for key in own}
