"""Regression, a bounded readout and classification, each beside its predicted gaps."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bnn_equiv
from bnn_equiv.reports import marks
from bnn_equiv.reports.marks import THEORY
from studies import page, prediction
from studies.page import GAPS, SIZES

_ERRORS = "network_error", "glm_error", "error_gap", "theory_error"
_OF_SIGNS = {
    "misclassification_gap": "gap in misclassification",
    "mutual_information_gap": "gap in information",
}
SWEEPS = {
    "readouts": ("readout", "alpha", *SIZES, *_ERRORS),
    "bounded": ("readout", *SIZES, *GAPS),
    "extrapolated": ("readout", *SIZES, *GAPS, *_OF_SIGNS),
}


def _by_model(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    keys = [table["readout"], table["n"] / table["d"], table["p"] / table["d"]]
    groups = table.groupby(keys, sort=False)
    return {f"`{k}`, α = {a:g}, p/d = {g:g}": x for (k, a, g), x in groups}


def lines(
    bounded: pd.DataFrame, extrapolated: pd.DataFrame, **_: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    return _by_model(extrapolated) | _by_model(bounded)


def findings(
    readouts: pd.DataFrame, bounded: pd.DataFrame, extrapolated: pd.DataFrame
) -> list[str]:
    title, models = "model", _by_model(extrapolated)
    classifiers = {label: table for label, table in models.items() if "probit" in label}
    return [
        *prediction.checks(title, models, GAPS),
        *prediction.checks(title, classifiers, _OF_SIGNS),
        *prediction.checks(title, _by_model(bounded), GAPS),
        _along_alpha(readouts),
    ]


def _along_alpha(readouts: pd.DataFrame) -> str:
    names, rows = list(readouts["readout"].unique()), []
    for alpha, table in readouts.groupby("alpha"):
        cells = {
            row["readout"]: [
                page.cell(row, "error_gap"),
                f"{prediction.theory(row).get('error_gap', np.nan):.5f}",
            ]
            for _, row in table.iterrows()
        }
        rows.append([f"{alpha:g}", *(x for name in names for x in cells[name])])
    return page.markdown(["α", *(x for name in names for x in (f"`{name}`", "predicted"))], rows)


def draw(readouts: pd.DataFrame, bounded: pd.DataFrame, **_: pd.DataFrame) -> Figure:
    at = f"at d = {readouts['d'].max()}"
    titles = f"The network's error {at}", f"The gap in error {at}", "Both gaps at α = 2"
    figure, (errors, gaps, approach) = page.panels(*titles)
    # The last panel lacks the identity, and gives the others the same colours.
    groups = sorted(readouts.groupby("readout", sort=False), key=lambda x: x[0] == "identity")
    for (name, table), (colour, marker) in zip(groups, marks.styles(), strict=False):
        alphas = np.geomspace(0.9 * table["alpha"].min(), 1.1 * table["alpha"].max(), 15)
        theory = bnn_equiv.theory(readout=name, alpha=alphas, quiet=True).theory
        style = {"color": colour, "marker": marker, "label": name}
        page.plot(errors, table, "alpha", "network_error", **style)
        errors.plot(alphas, theory["error"], "--", color=colour, linewidth=1)
        page.plot(gaps, table, "alpha", "error_gap", table["d"], **style)
        gaps.plot(alphas, theory["error_gap_coefficient"], color=colour, **marks.PREDICTED)
    errors.plot([], [], "--", color=THEORY, linewidth=1, label="replica formula")
    gaps.plot([], [], color=THEORY, label="predicted first order", **marks.PREDICTED)
    for ax, label in (errors, "Bayes error"), (gaps, "d × gap in error"):
        marks.label_x(ax, "alpha", list(readouts["alpha"]), "log")
        ax.set_ylabel(label)
    by_readout = {f"{k}": x for k, x in bounded.groupby("readout", sort=False)}
    prediction.plot_approach(approach, by_readout, GAPS)
    for ax in figure.axes:
        marks.finish(ax)
    return figure
