"""The gaps over d and p apart."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.reports import marks
from bnn_equiv.reports.text import with_error
from studies import fits, page
from studies.page import GAPS, SIZES

SWEEPS = {"widths": ("alpha", *SIZES, "noise", "theory_rho", "theory_epsilon", *GAPS)}
NODES = 200


def kappa(alpha: float, rho: float, epsilon: float, noise: float) -> float:
    """The mean of [λ/(λ + Δ)]² over the n eigenvalues of K_GLM, by Marchenko and Pastur's law."""
    angles = np.pi * (np.arange(NODES) + 0.5) / NODES
    spectrum = 1 + alpha + 2 * np.sqrt(alpha) * np.cos(angles)
    weights = 2 * np.sin(angles) ** 2 / spectrum / NODES
    values = np.append(rho**2 * spectrum, 0) + epsilon
    return float(np.append(weights, 1 - weights.sum()) @ (values / (values + noise)) ** 2)


def _kappa(table: pd.DataFrame) -> float:
    return kappa(*table[["alpha", "theory_rho", "theory_epsilon", "noise"]].iloc[0])


def _learnt_share(name: str, x: np.ndarray) -> np.ndarray:
    """What is gained of the term 1/p by learning the kernel's scale, at x = κn/p."""
    return 1 - np.log1p(x) / x if name == "free_entropy_gap" else x / (1 + x)


def _plain(table: pd.DataFrame, name: str) -> fits.Sum | None:
    return fits.sum_of({"a": 1 / table["p"], "b": 1 / table["d"]}, table, name)


def _refined(table: pd.DataFrame, name: str) -> fits.Sum | None:
    d, p, n = (table[size].to_numpy() for size in SIZES)
    share = _learnt_share(name, _kappa(table) * n / p)
    return fits.sum_of({"a": share / p, "b": 1 / d, "c": 1 / d**2}, table, name)


def findings(widths: pd.DataFrame) -> list[str]:
    rows = []
    for name, label in GAPS.items():
        for alpha, table in widths.groupby("alpha"):
            row = [label.removeprefix("gap in "), f"{alpha:g}"]
            for fit in _plain(table, name), _refined(table, name):
                row += [with_error(fit.coefficients[k]) if fit else "unresolved" for k in "ab"]
                row.append(page.quality(fit))
            rows.append(row)
    header = ["gap in", "α", "plain a", "plain b", "χ²/dof", "refined a", "refined b", "χ²/dof"]
    return [page.markdown(header, rows)]


def draw(widths: pd.DataFrame) -> Figure:
    titles = (f"Refined fit of the {label}" for label in GAPS.values())
    figure, (curves, *sides) = page.panels("a/p + b/d would be a line here", *titles)
    groups = dict([*widths.groupby("alpha")])
    for (alpha, table), (colour, marker) in zip(groups.items(), marks.styles(), strict=False):
        _collapse(curves, table, color=colour, marker=marker, label=f"α = {alpha:g}")
    curves.set(xlabel="d/p", ylabel="d × gap in free entropy − c/d")
    for ax, name in zip(sides, GAPS, strict=True):
        found = {alpha: _refined(table, name) for alpha, table in groups.items()}
        for key, over, (colour, marker) in zip("ab", "pd", marks.styles(), strict=False):
            rows = [(alpha, fit.coefficients[key], True) for alpha, fit in found.items() if fit]
            style = {"color": colour, "marker": marker} | page.LINE
            marks.points(ax, rows, label=f"{key}, of 1/{over}", **style)
        marks.label_x(ax, "alpha", [*groups], log=True)
    halves = [_kappa(table) / 2 for table in groups.values()]
    sides[0].plot([*groups], halves, "k--", linewidth=1, label="κ/2, a linear network's a")
    for ax in figure.axes:
        marks.finish(ax)
    return figure


def _collapse(ax: Axes, table: pd.DataFrame, **style: str) -> None:
    """Less its term in 1/d², d × the gap depends on d/p alone."""
    name, d = "free_entropy_gap", table["d"]
    if not (fit := _refined(table, name)):
        return
    a, b, c = (each.value for each in fit.coefficients.values())
    rest = table.assign(ratio=d / table["p"], **{name: table[name] - c / d**2})
    page.plot(ax, rest, "ratio", name, d, **style)
    ratios = np.linspace(0.01, rest["ratio"].max())
    share = _learnt_share(name, _kappa(table) * table["alpha"].iloc[0] * ratios)
    ax.plot(ratios, a * share * ratios + b, color=style["color"], linewidth=1)
