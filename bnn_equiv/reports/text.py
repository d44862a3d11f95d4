"""The pieces that every table and heading is made of."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bnn_equiv.config.problem import ProblemOptions
from bnn_equiv.config.sampling import OVERLAPS
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.results.result import Result

GEP_LABELS = {
    "preoutput_distance": "distance of the pre-output",
    "remainder_distance": "distance of its nonlinear part",
    "derivative_error": "error in E φ′",
    "square_error": "error in E φ²",
    "covariance_error": "error in E φφ",
}
_DEPARTURES = (
    "side_information",
    "inputs",
    "covariance",
    "components",
    "separation",
    "student_model",
)


def title(result: Result) -> str:
    config: dict[str, Any] = result.config | {"p": listed_widths(result.config["p"])}
    text = "d = {d}, p = {p}, n = {n}, noise {noise:g}, {activation} activation".format(**config)
    if result.command == "gep":
        text = "d = {d}, p = {p}, {activation} activation".format(**config)
    if config["gain"] != 1:
        text += f" at gain {config['gain']:g}"
    if result.command != "gep":
        text += f", {config['readout']} readout"
    if config.get("flip"):
        text += f", flip {config['flip']:g}"
    if config["second_layer"] == "ones":
        text += ", second layer of ones"
    return "\n".join(filter(None, (text, departures(config))))


def departures(config: Mapping[str, Any]) -> str:
    """What sets the problem apart from the plain one, besides its sizes and functions."""
    found = [f"{config['depth']} hidden layers"] if config.get("depth", 1) > 1 else []
    for name, field in ProblemOptions.by_name().items():
        extra = name in _DEPARTURES or name.startswith("teacher_")
        if extra and (value := config.get(name, field.default)) != field.default:
            shown = f"{value:g}" if isinstance(value, float) else listed_widths(value)
            found.append(f"{name.replace('_', ' ')} {shown}")
    return ", ".join(found)


def listed_widths(widths: Any) -> str:
    return ",".join(map(str, widths)) if isinstance(widths, list) else str(widths)


def error_name(*plans: Mapping[str, Any]) -> str:
    mismatched = any(plan.get("estimator") == "mismatch" for plan in plans)
    return "test error" if mismatched else "Bayes error"


def with_error(estimate: Estimate | None) -> str:
    """Show an estimate as value ± se, and a missing one as an empty cell."""
    return "" if estimate is None else str(estimate)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Left-aligned, with a space in place of a plus sign so that numbers line up."""
    cells = [[row[0], *(c if c.startswith("-") else f" {c}" for c in row[1:])] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def paragraphs(blocks: Sequence[Sequence[str]]) -> str:
    """Blocks of lines, with an empty line between those that have any."""
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def observables(result: Result) -> list[str]:
    own, estimates = {*result.config["observables"], *OVERLAPS}, result.estimates.items()
    return columns([[k, with_error(e)] for k, e in estimates if k.partition("[")[0] in own])


def bounds(theory: Mapping[str, Any], points: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Both proved rates, over these points, and whether each applies."""
    for year in 2023, 2025:
        rates = [point[f"rate_{year}"] for point in points]
        span = " to ".join(dict.fromkeys(f"{rate:.3g}" for rate in (min(rates), max(rates))))
        broken = "; ".join(theory[f"outside_{year}"])
        scope = f"does not apply: {broken}" if broken else "applies"
        yield f"  bound of {year}: |gap in f| <= C * {span} ({scope})"


def hardware(result: Result) -> str:
    return (
        f"{result.plan['precision']} on {result.environment['device']['kind']}, "
        f"{result.timing['run_s']:.1f} s after {result.timing['compile_s']:.1f} s compiling"
    )
