"""The talk's open cases: depth, side information and structured inputs."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.reports import marks
from bnn_equiv.reports.marks import GAMP, GLM, NETWORK
from studies import page
from studies.page import GAPS, SIZES

_LIMITS = "glm_error", "theory_random_features_error"
SWEEPS = {
    "depth": ("depth", *SIZES, *GAPS),
    "side_information": ("side_information", *SIZES, "network_error", *_LIMITS),
    "inputs": ("inputs", "covariance", *SIZES, *GAPS),
}


def _by_depth(depth: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {f"depth {layers}": table for layers, table in depth.groupby("depth")}


def _by_inputs(inputs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return dict([*inputs.groupby(inputs["covariance"].fillna(inputs["inputs"]), sort=False)])


def _scaling(groups: dict[str, pd.DataFrame], name: str) -> str:
    return page.scaling(GAPS[name], {label: (table, name) for label, table in groups.items()})


def findings(
    depth: pd.DataFrame, side_information: pd.DataFrame, inputs: pd.DataFrame
) -> list[str]:
    errors = [
        [f"{row['side_information']:g}".replace("inf", "∞"), page.cell(row, "network_error")]
        for _, row in side_information.iterrows()
    ]
    return [
        *(_scaling(_by_depth(depth), name) for name in GAPS),
        page.markdown(["σ", "network's error"], errors),
        _scaling(_by_inputs(inputs), "free_entropy_gap"),
    ]


def draw(depth: pd.DataFrame, side_information: pd.DataFrame, inputs: pd.DataFrame) -> Figure:
    figure, (deep, informed, structured) = page.panels("Depth", "Side information", "Inputs")
    for ax, groups, name, sign in (
        (deep, _by_depth(depth), "error_gap", -1),
        (structured, _by_inputs(inputs), "free_entropy_gap", 1),
    ):
        for (label, table), (colour, marker) in zip(groups.items(), marks.styles(), strict=False):
            page.plot_law(ax, table, name, sign, color=colour, marker=marker, label=label)
    deep.set_ylabel("Bayes error: GLM − network")
    structured.set_ylabel("free entropy: network − GLM")
    _side_information(informed, side_information)
    for ax in figure.axes:
        marks.finish(ax)
    return figure


def _side_information(ax: Axes, table: pd.DataFrame) -> None:
    """σ/(1 + σ) is the share of a weight's variance that is known."""
    table = table.assign(known=1 - 1 / (1 + table["side_information"]))
    style = {"color": NETWORK, "marker": "o"} | page.LINE
    page.plot(ax, table, "known", "network_error", label="network", **style)
    ax.axhline(table["glm_error"].iloc[0], color=GLM, linewidth=1, label="GLM, which has none")
    limit = table["theory_random_features_error"].max()
    ax.axhline(limit, color=GAMP, linestyle="--", linewidth=1, label="limit of random features")
    ax.set(xlabel="σ/(1 + σ)", ylabel="Bayes error")
