"""The pieces that every table and heading is made of."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bnn_equiv.config.sample import OwnDataOptions
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.results.result import Result

GEP_LABELS = {
    "preoutput_distance": "distance of the pre-output",
    "remainder_distance": "distance of its nonlinear part",
    "derivative_error": "error in E φ′",
    "square_error": "error in E φ²",
    "covariance_error": "error in E φφ",
}
_LAST_LAYERS = {
    "ones": "second layer of ones",
    "signs": "second layer of signs",
    "known": "known second layer",
}
_UNUSUAL = (
    *("side_information", "inputs", "covariance", "components", "separation", "student_model"),
    "prior_variance",
)


def title(result: Result) -> str:
    """Describe the problem in a line, and in a second what is unusual about it."""
    config = result.config
    sizes = f"d = {config['d']}, p = {listed_widths(config['p'])}"
    text = f"{sizes}, {_activation(config)}"
    if result.command != "gep":
        text = f"{sizes}, n = {config['n']}, {_functions(config)}"
    return joined(
        joined(text, _LAST_LAYERS.get(config["second_layer"], "")), _unusual(config), by="\n"
    )


def theory_title(result: Result) -> str:
    if result.config["model"] == "committee":
        return "committee machine, K = 2"
    if (config := result.config)["model"] == "extensive":
        limit = f"limit at n ~ d²: p/d = {config['width_ratio']:g}, {_functions(config)}"
        return joined(limit, _LAST_LAYERS.get(config["second_layer"], ""))
    return joined(f"GLM limit: {_functions(result.config)}", _unusual(result.config))


def _activation(config: Mapping[str, Any]) -> str:
    gain = f" at gain {config['gain']:g}" if config["gain"] != 1 else ""
    return f"{config['activation']} activation{gain}"


def _functions(config: Mapping[str, Any]) -> str:
    flip = f", flip {config['flip']:g}" if config.get("flip") else ""
    return f"noise {config['noise']:g}, {_activation(config)}, {config['readout']} readout{flip}"


def _unusual(config: Mapping[str, Any]) -> str:
    """List what sets the problem apart from the plain one, besides its sizes and functions."""
    found = [f"{config['depth']} hidden layers"] if config.get("depth", 1) > 1 else []
    for name, field in OwnDataOptions.by_name().items():
        extra = name in _UNUSUAL or name.startswith("teacher_")
        if extra and (value := config.get(name, field.default)) != field.default:
            shown = f"{value:g}" if isinstance(value, float) else listed_widths(value)
            found.append(f"{name.replace('_', ' ')} {shown}")
    return ", ".join(found)


def listed_widths(widths: Any) -> str:
    return ",".join(map(str, widths)) if isinstance(widths, list) else str(widths)


def joined(*parts: str, by: str = ", ") -> str:
    return by.join(filter(None, parts))


def is_matched(plan: Mapping[str, Any]) -> bool:
    """Tell whether the teacher was like the student. A stored plan shows that by this key alone."""
    return plan.get("estimator") != "mismatch"


def predictors(plan: Mapping[str, Any]) -> dict[str, str]:
    """Label each predictor of `train`, by the beginning of its estimates' names."""
    labels = {name: name.replace("_", " ") for name in (*plan["methods"], "zero")}
    if "bayes" not in plan:
        return labels
    if "estimator" not in plan["bayes"]:  # The user's data has no teacher to be optimal for.
        return {"network": "network"} | labels
    return {"network": "Bayes" if is_matched(plan["bayes"]) else "posterior mean"} | labels


def learner_heading(key: str) -> str:
    """Head the column of one of `train`'s errors."""
    return key.removesuffix("_error").replace("_", " ").replace("gibbs", "Gibbs")


def error_name(*plans: Mapping[str, Any]) -> str:
    return "Bayes error" if all(map(is_matched, plans)) else "test error"


def with_error(estimate: Estimate | None) -> str:
    """Show an estimate as value ± se, and a missing one as an empty cell."""
    return "" if estimate is None else str(estimate)


def ends(values: Mapping[str, Any], key: str) -> list[float]:
    """Give the ends of the range of a theory's value, which are NaN if it has none."""
    found = (values.get(key + ending) for ending in ("_lower", "_upper"))
    return [math.nan if x is None else x for x in found]


def span(values: Mapping[str, Any], key: str, digits: int = 6) -> str:
    """Show a theory's value, or its range if it has one, and a missing one as an empty cell."""
    if key not in values:
        return ""
    known = [x for x in ends(values, key) if not math.isnan(x)]
    return " to ".join(dict.fromkeys(f"{x:.{digits}g}" for x in known or [values[key]]))


def interval(estimate: Estimate) -> str:
    """Show the 95% interval to as many places as the value."""
    if not (estimate.se and estimate.interval):
        return "exact"
    return " to ".join(str(Estimate(x, estimate.se)).partition(" ")[0] for x in estimate.interval)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align cells to the left, with a space in place of a plus sign so that numbers line up."""
    cells = [[row[0], *(c if c.startswith("-") else f" {c}" for c in row[1:])] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def paragraphs(blocks: Iterable[Sequence[str]]) -> str:
    """Join blocks of lines, with an empty line between those that have any."""
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)
