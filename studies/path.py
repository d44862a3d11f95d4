"""The path from the network to the GLM, and the concentration of ln Z/n."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.reports import marks
from bnn_equiv.reports.marks import GLM, NETWORK, THEORY
from studies import page
from studies.page import SIZES

_VARIANCES = {"network_free_entropy_variance": "network", "glm_free_entropy_variance": "GLM"}
SWEEPS = {
    "path": (*SIZES, "t", "free_entropy", "df_dt", "A1", "A2", "A3"),
    "variance": (*SIZES, *_VARIANCES),
}
_TERMS = "A1", "A2", "A3", "df_dt"


def findings(path: pd.DataFrame, variance: pd.DataFrame) -> list[str]:
    terms = []
    for d, table in path.dropna().groupby("d"):
        for _, row in table.iloc[[0, -2, -1]].iterrows():
            share = f"{abs(row['df_dt'] / row['A1']):.1%}"
            terms.append([d, f"{row['t']:.2g}", *(page.cell(row, x) for x in _TERMS), share])
    spreads = {label: (variance, name) for name, label in _VARIANCES.items()}
    return [
        page.markdown(["d", "t", "A₁", "A₂", "A₃", "df/dt", "share of A₁"], terms),
        page.scaling("Var(ln Z/n)", spreads),
    ]


def draw(path: pd.DataFrame, variance: pd.DataFrame) -> Figure:
    titles = "The free entropy on the path", "A₁ against A₂ + A₃", "The spread between datasets"
    figure, (entropy, terms, spread) = page.panels(*titles)
    for (d, table), (colour, marker) in zip(path.groupby("d"), marks.styles(), strict=False):
        style = {"color": colour, "marker": marker} | page.LINE
        above = table.assign(free_entropy=table["free_entropy"] - table["free_entropy"].iloc[-1])
        page.plot(entropy, above, "t", "free_entropy", d, label=f"d = {d}", **style)
        _cancellation(terms, table.dropna(), f"d = {d}", style)
    entropy.set(xlabel="t   (0: network, 1: GLM)", ylabel="d × [f(t) − f(1)]")
    terms.set(xlabel="t", ylabel="the space between the curves is df/dt")
    for (name, label), colour, marker in zip(_VARIANCES.items(), (NETWORK, GLM), "os", strict=True):
        page.plot_law(spread, variance, name, color=colour, marker=marker, label=label)
    spread.plot(variance["d"], 0.5 / variance["n"], "--", color=THEORY, linewidth=1, label="1/2n")
    spread.set_ylabel("Var(ln Z/n)")
    for ax in figure.axes:
        marks.finish(ax)
    return figure


def _cancellation(ax: Axes, table: pd.DataFrame, label: str, style: dict[str, object]) -> None:
    """The sum has no bar, as its two terms are correlated."""
    page.plot(ax, table, "t", "A1", label=f"A₁, {label}", **style)
    dashed = style | {"linestyle": "--", "fillstyle": "none", "markersize": 5}
    ax.plot(table["t"], table["A2"] + table["A3"], label=f"A₂ + A₃, {label}", **dashed)
