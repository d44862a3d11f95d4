"""Cases beyond the theorem: depth, other inputs, a fixed last layer and side information."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.reports import marks
from bnn_equiv.reports.marks import GAMP, GLM, NETWORK
from studies import page, prediction
from studies.page import GAPS, SIZES

_LIMITS = "glm_error", "theory_random_features_error"
_COVERED = "gaussian", "orthogonal"
"""The formula covers these inputs."""
SWEEPS = {
    "depth": ("depth", *SIZES, *GAPS),
    "extensions": ("inputs", "second_layer", "readout", *SIZES, *GAPS),
    "side_information": ("side_information", *SIZES, "network_error", *_LIMITS),
    "inputs": ("inputs", "covariance", *SIZES, *GAPS),
    "repeated_variants": ("inputs", "activation", "second_layer", "readout", *SIZES, *GAPS),
}


def _by_depth(depth: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {f"depth {layers}": table for layers, table in depth.groupby("depth")}


def _by_model(extensions: pd.DataFrame) -> dict[str, pd.DataFrame]:
    groups = extensions.groupby(["inputs", "second_layer", "readout"], sort=False)
    return {
        f"{'a last layer of ones' if last == 'ones' else f'{inputs} inputs'}, `{readout}`": table
        for (inputs, last, readout), table in groups
    }


def _by_inputs(inputs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    laws = inputs["covariance"].fillna(inputs["inputs"])
    return dict([*inputs.assign(activation="erf").groupby(laws, sort=False)])


def _covered(extensions: pd.DataFrame, inputs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    laws = _by_inputs(inputs)
    return _by_model(extensions) | {f"{law} inputs, erf": laws[law] for law in _COVERED}


def _repeated(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    erf = table["activation"] == "erf"
    models = _covered(table[~erf], table[erf].assign(covariance=None))
    return {f"{label}, repeated": rows for label, rows in models.items()}


def lines(
    depth: pd.DataFrame,
    extensions: pd.DataFrame,
    inputs: pd.DataFrame,
    repeated_variants: pd.DataFrame,
    **_: pd.DataFrame,
) -> dict[str, pd.DataFrame]:
    return _by_depth(depth) | _covered(extensions, inputs) | _repeated(repeated_variants)


def findings(
    depth: pd.DataFrame,
    extensions: pd.DataFrame,
    side_information: pd.DataFrame,
    inputs: pd.DataFrame,
    repeated_variants: pd.DataFrame,
) -> list[str]:
    errors = [
        [f"{row['side_information']:g}".replace("inf", "∞"), page.cell(row, "network_error")]
        for _, row in side_information.iterrows()
    ]
    name = "free_entropy_gap"
    laws = {law: (x, name) for law, x in _by_inputs(inputs).items() if law not in _COVERED}
    return [
        *prediction.checks("model", _by_depth(depth), GAPS),
        *prediction.checks("model", _covered(extensions, inputs), GAPS),
        *prediction.checks("model", _repeated(repeated_variants), GAPS),
        page.scaling(GAPS[name], laws),
        page.markdown(["σ", "network's error"], errors),
    ]


def draw(
    depth: pd.DataFrame,
    extensions: pd.DataFrame,
    side_information: pd.DataFrame,
    inputs: pd.DataFrame,
    **_: pd.DataFrame,
) -> Figure:
    titles = "Both gaps", "Inputs, with erf at n = d", "Side information"
    figure, (approach, structured, informed) = page.panels(*titles)
    models = {label.replace("`", ""): table for label, table in _by_model(extensions).items()}
    prediction.plot_approach(approach, _by_depth(depth) | models, GAPS)
    laws, name = _by_inputs(inputs), "free_entropy_gap"
    for (label, table), (colour, marker) in zip(laws.items(), marks.styles(), strict=False):
        page.plot(
            structured, table, "d", name, table["d"], color=colour, marker=marker, label=label
        )
        if label in _COVERED:
            predicted = prediction.coefficients(table, name)
            structured.plot(table["d"], predicted, color=colour, **marks.PREDICTED)
    structured.plot([], [], color=marks.THEORY, label="predicted", **marks.PREDICTED)
    marks.label_x(structured, "d", list(inputs["d"]), "log")
    structured.set_ylabel("d × gap in free entropy")
    _side_information(informed, side_information)
    approach.set_ylim(bottom=0.6)  # This makes room for the legends.
    structured.set_ylim(bottom=0)
    marks.finish(approach, loc="lower left")
    marks.finish(structured, loc="lower center", ncols=2)
    marks.finish(informed)
    return figure


def _side_information(ax: Axes, table: pd.DataFrame) -> None:
    """σ/(1 + σ) is the share of a weight's variance that is known."""
    table = table.assign(known=1 - 1 / (1 + table["side_information"]))
    style = {"color": NETWORK, "marker": "o"} | page.LINE
    page.plot(ax, table, "known", "network_error", label="network", **style)
    ax.axhline(table["glm_error"].iloc[0], color=GLM, linewidth=1, label="GLM, which has none")
    limit = table["theory_random_features_error"].max()
    ax.axhline(limit, color=GAMP, linestyle="--", linewidth=1, label="limit of random features")
    ax.set(xlabel="known share of the variance, σ/(1 + σ)", ylabel="Bayes error")
