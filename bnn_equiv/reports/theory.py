"""A result of `theory` as plain text and as a figure."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from bnn_equiv.reports.colours import GAMP, GLM, THEORY
from bnn_equiv.reports.text import bounds, columns, departures, listed_widths, paragraphs
from bnn_equiv.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABELS = {
    "overlap": "overlap",
    "overlap_self": "self overlap",
    "overlap_cross": "cross overlap",
    "error": "Bayes error",
    "misclassification": "misclassification",
    "training_error": "training error",
    "free_entropy": "free entropy",
    "mutual_information": "mutual information",
    "random_features_error": "error of random features",
    "random_features_free_entropy": "their free entropy",
}


def theory_title(result: Result) -> str:
    config = result.config
    if config["model"] == "committee":
        return "committee machine, K = 2"
    text = f"GLM limit: noise {config['noise']:g}, {config['activation']} activation"
    if config["gain"] != 1:
        text += f" at gain {config['gain']:g}"
    text += f", {config['readout']} readout"
    text += f", flip {config['flip']:g}" if config["flip"] else ""
    return ", ".join(filter(None, (text, departures(config))))


def theory_table(result: Result) -> str:
    points = _points(result)
    values = _one_point(points[0]) if len(points) == 1 else _several_points(points)
    blocks = [theory_title(result)], columns(values), list(_notes(result, points))
    return paragraphs(blocks)


def _points(result: Result) -> list[dict[str, Any]]:
    """The values at each α, whether one was given or a list."""
    theory = result.theory
    if not isinstance(theory["alpha"], list):
        return [theory]
    keys = theory.keys() & {*result.records.columns, "branches"}
    return [
        {key: theory[key][k] for key in keys if theory[key][k] is not None}
        for k in range(len(theory["alpha"]))
    ]


def _cell(values: dict[str, Any], key: str) -> str:
    return f"{values[key]:.6g}" if key in values else ""


def _one_point(point: dict[str, Any]) -> list[list[str]]:
    """One column a branch. The error of a branch that is not Bayes-optimal is no Bayes error."""
    branches, labels = point.get("branches", [point]), _LABELS
    heads = ["limit"]
    if len(branches) > 1:
        labels = labels | {"error": "error"}
        heads = ["other" for _ in branches]
        best = [branch["overlap"] for branch in branches].index(point["overlap"])
        heads[0] = "GAMP"
        heads[best] = "Bayes-optimal" if best else "Bayes-optimal and GAMP"
    branches = [{k: x for k, x in point.items() if "features" in k} | each for each in branches]
    keys = [key for key in labels if any(key in branch for branch in branches)]
    rows = [[labels[key], *(_cell(branch, key) for branch in branches)] for key in keys]
    return [[f"alpha = {point['alpha']:.12g}", *heads], *rows]


def _several_points(points: list[dict[str, Any]]) -> list[list[str]]:
    labels = _LABELS
    if any(point.get("gamp_overlap") != point.get("overlap") for point in points):
        labels = labels | {"gamp_overlap": "GAMP overlap", "gamp_error": "GAMP error"}
    keys = [key for key in labels if any(key in point for point in points)]
    rows = [[f"{point['alpha']:.12g}", *(_cell(point, key) for key in keys)] for point in points]
    return [["alpha", *(labels[key] for key in keys)], *rows]


def _notes(result: Result, points: list[dict[str, Any]]) -> Iterator[str]:
    theory, config = result.theory, result.config
    if "specialisation_alpha" in theory:
        yield f"the units specialise above alpha = {theory['specialisation_alpha']:.6g}"
    else:
        yield f"rho = {theory['rho']:.6g}, epsilon = {theory['epsilon']:.6g}"
        yield f"proved at d = {config['d']}, p = {listed_widths(config['p'])}:"
        yield from bounds(theory, points)
    if accuracies := [point["accuracy"] for point in points if "accuracy" in point]:
        yield f"two quadratures agree to {max(*accuracies, 1e-12):.0e}"
    yield f"status: {result.status}"


def plot_theory(result: Result, ax: "Axes") -> None:
    """The Bayes error against α, with GAMP's where it is larger."""
    records = result.records.sort_values("alpha")
    if "error" in records:
        alpha, error = records["alpha"], records["error"]
        ax.plot(alpha, error, "o-", color=GLM, markersize=3, label="Bayes-optimal", zorder=3)
        if (records.get("gamp_error", error) > error).any():
            ax.plot(alpha, records["gamp_error"], "s--", color=GAMP, markersize=3, label="GAMP")
    if transition := result.theory.get("specialisation_alpha"):
        ax.axvline(transition, color=THEORY, linestyle=":", label="specialisation")
    if len(ax.get_legend_handles_labels()[0]) > 1:
        ax.legend(frameon=False)
    if result.status != "ok":
        ax.set_title(result.status.upper(), fontsize="medium")
    ax.set_xlabel("α = n/d")
    ax.set_ylabel("error")
    ax.ticklabel_format(useOffset=False)
    ax.spines[["top", "right"]].set_visible(False)
