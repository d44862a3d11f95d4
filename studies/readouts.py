"""The learning curves of the network, its GLM and the replica formula."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bnn_equiv
from bnn_equiv.reports import marks
from bnn_equiv.reports.marks import GLM, NETWORK, THEORY
from studies import page
from studies.page import GAPS, SIZES

_ERRORS = "network_error", "glm_error", "error_gap", "theory_error"
SWEEPS = {
    "readouts": ("readout", "alpha", *SIZES, *_ERRORS),
    "bounded": ("readout", *SIZES, *GAPS),
}


def findings(readouts: pd.DataFrame, bounded: pd.DataFrame) -> list[str]:
    cells = readouts.assign(gap=[page.cell(row, "error_gap") for _, row in readouts.iterrows()])
    names = list(readouts["readout"].unique())
    table = cells.pivot(index="alpha", columns="readout", values="gap")[names]
    rows = [[f"{alpha:g}", *row] for alpha, row in table.iterrows()]
    series = {
        f"`{readout}`, {label}": (table, name)
        for readout, table in bounded.groupby("readout", sort=False)
        for name, label in GAPS.items()
    }
    return [
        page.markdown(["α", *(f"gap in error, `{name}`" for name in names)], rows),
        page.scaling("α = 2", series),
    ]


def draw(readouts: pd.DataFrame, bounded: pd.DataFrame) -> Figure:
    groups = dict([*readouts.groupby("readout", sort=False)])
    figure, axes = page.panels(*(f"{name} readout" for name in groups))
    for ax, (name, table) in zip(axes, groups.items(), strict=True):
        alphas = np.geomspace(0.9 * table["alpha"].min(), 1.1 * table["alpha"].max(), 25)
        limit = bnn_equiv.theory(readout=name, alpha=alphas, quiet=True).theory["error"]
        ax.plot(alphas, limit, "--", color=THEORY, linewidth=1, label="replica formula")
        page.plot(ax, table, "alpha", "glm_error", color=GLM, marker="s", label="GLM")
        page.plot(ax, table, "alpha", "network_error", color=NETWORK, marker="o", label="network")
        marks.label_x(ax, "alpha", list(table["alpha"]), log=True)
        ax.set_ylabel("Bayes error")
        marks.finish(ax)
    return figure
