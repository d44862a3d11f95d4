"""Where equivalence ends: as n outgrows pd, and for an activation with a mean."""

import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.formulas.finite_glm import finite_glm
from bnn_equiv.reports import marks
from bnn_equiv.reports.marks import GAMP, GLM, NETWORK, THEORY
from studies import page
from studies.page import GAPS, SIZES

_OVERLAPS = "overlap_self", "overlap_self_upper", "overlap_cross"
_MODEL = "noise", "theory_rho", "theory_epsilon"
SWEEPS = {
    "specialisation": (*SIZES, "noise", "network_error", "glm_error", *_OVERLAPS),
    "relu": (*SIZES, *_MODEL, "network_error", "network_free_entropy", *GAPS),
}
RELU_MEAN = 1 / math.sqrt(2 * math.pi)


def centred(relu: pd.DataFrame) -> pd.DataFrame:
    """The gaps to the GLM whose noise is ε − (Eφ)². Its values are exact."""
    glms = pd.DataFrame(
        finite_glm(x.n, x.d, x.theory_rho, x.theory_epsilon - RELU_MEAN**2, x.noise)
        for x in relu.itertuples()
    )
    return relu.assign(**{f"{name}_gap": relu[f"network_{name}"] - glms[name] for name in glms})


def _both(relu: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By the GLM's noise."""
    return {"ε": relu, "ε − (Eφ)²": centred(relu)}


def findings(specialisation: pd.DataFrame, relu: pd.DataFrame) -> list[str]:
    rows = [
        [
            f"{row['n'] / row['p'] / row['d']:g}",
            *(page.cell(row, name) for name in ("network_error", "glm_error", *_OVERLAPS)),
        ]
        for _, row in specialisation.iterrows()
    ]
    header = ["n/pd", "network's error", "GLM's error", "own overlap", "at most", "cross overlap"]
    gaps = {
        f"{label.removeprefix('gap in ')}, to {noise}": [
            page.cell(x, name) for _, x in table.iterrows()
        ]
        for noise, table in _both(relu).items()
        for name, label in GAPS.items()
    }
    sizes = ["ReLU's gap in", *(f"d = {d}" for d in relu["d"])]
    return [page.markdown(header, rows), page.markdown(sizes, [[k, *x] for k, x in gaps.items()])]


def draw(specialisation: pd.DataFrame, relu: pd.DataFrame) -> Figure:
    titles = "The error as n outgrows pd", "The units specialise", "ReLU against two GLMs"
    figure, (errors, overlaps, gaps) = page.panels(*titles)
    table = specialisation.eval("ratio = n / p / d")
    for side, label, colour, marker in (
        ("glm", "GLM", GLM, "s"),
        ("network", "network", NETWORK, "o"),
    ):
        above = table.assign(**{f"{side}_error": table[f"{side}_error"] - table["noise"]})
        page.plot(errors, above, "ratio", f"{side}_error", **_line(colour, marker, label))
    errors.set(yscale="log", ylabel="Bayes error − Δ")
    page.plot(overlaps, table, "ratio", "overlap_self", **_line(NETWORK, "o", "with its match"))
    upper = _line(NETWORK, "o", "at most") | {"fillstyle": "none", "linestyle": ":"}
    page.plot(overlaps, table, "ratio", "overlap_self_upper", **upper)
    page.plot(overlaps, table, "ratio", "overlap_cross", **_line(GAMP, "D", "with the others"))
    overlaps.set_ylabel("a unit's overlap with the teacher's")
    for ax in errors, overlaps:
        marks.label_x(ax, "n/pd", list(table["ratio"]), log=True)
        marks.finish(ax)
    _relu(gaps, relu)
    return figure


def _relu(ax: Axes, relu: pd.DataFrame) -> None:
    for (noise, table), fill in zip(_both(relu).items(), ("full", "none"), strict=True):
        for (name, label), colour, marker in zip(GAPS.items(), (NETWORK, GLM), "os", strict=True):
            style = _line(colour, marker, f"{label.removeprefix('gap in ')}, {noise}")
            page.plot(ax, table, "d", name, fillstyle=fill, **style)
    ax.axhline(0, color=THEORY, linewidth=0.5)
    ax.set_yscale("symlog", linthresh=1e-3, linscale=0.5)
    ax.set(ylabel="network − GLM", ylim=(-0.5, 0.5))
    marks.label_x(ax, "d", list(relu["d"]), log=True)
    marks.finish(ax, loc="center", bbox_to_anchor=(0.5, 0.72))


def _line(colour: str, marker: str, label: str) -> dict[str, object]:
    return {"color": colour, "marker": marker, "label": label} | page.LINE
