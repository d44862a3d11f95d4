"""Whether a wide network with binary or sparse weights still equals the Gaussian GLM."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bnn_equiv
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.replica import Replica
from bnn_equiv.model.channels import IDENTITY
from bnn_equiv.reports.marks import Panel, Point
from studies import fits, page, prediction
from studies.page import GAPS, SIZES

SWEEPS = dict.fromkeys(("binary", "half_sparse", "sparse"), (*SIZES, *GAPS))
ALPHA, NOISE, KURTOSES = 2, 0.1, {"binary": -2, "half_sparse": 3, "sparse": 9}
"""These are the configs' values, and each law's excess kurtosis κ."""
LABELS = {"binary": "`rademacher`", "half_sparse": "`sparse:0.5`", "sparse": "`sparse:0.25`"}


@cache
def predicted(name: str, kurtosis: float, h: float = 0.05) -> float:
    """Give d × gap. To first order, κ acts on the kernel as would a further variance κ/d in each
    unit's squared gain λ. So ρ² and ε each move by κ/2d times their second derivative in λ."""
    at = [bnn_equiv.theory(alpha=ALPHA, gain=x**0.5, quiet=True).theory for x in (1 - h, 1, 1 + h)]
    constants = np.array([[each["rho"] ** 2, each["epsilon"]] for each in at])
    bend = np.array([1, -2, 1]) @ constants / h**2

    def limit(step: float) -> float:
        square, epsilon = constants[1] + step * bend
        glm = GLMLaw(IDENTITY, rho=square**0.5, epsilon=epsilon, noise=NOISE)
        return Replica(glm).solve(ALPHA)[name.removesuffix("_gap")]

    return at[1][f"{name}_coefficient"] + kurtosis / 2 * (limit(1e-3) - limit(-1e-3)) / 2e-3


def findings(**laws: pd.DataFrame) -> list[str]:
    rows, checks = [], []
    for (name, label), (law, table) in product(GAPS.items(), laws.items()):
        checks.append(
            prediction.Check(fits.extrapolate(table, name), predicted(name, KURTOSES[law]))
        )
        cells = [prediction.times_d(row, name) for _, row in table.iterrows()]
        rows.append([f"{label}, {LABELS[law]}", *cells, *checks[-1].cells])
    header = ["d ×", *(f"d = {d}" for d in laws["binary"]["d"]), "limit", "predicted"]
    series = {f"{x}, {LABELS[k]}": (t, name) for name, x in GAPS.items() for k, t in laws.items()}
    return [page.markdown(header, rows), prediction.verdict(checks), page.scaling("", series)]


def draw(**laws: pd.DataFrame) -> Figure:
    figure, axes = page.panels(*(label.capitalize() for label in GAPS.values()))
    for ax, (name, label) in zip(axes, GAPS.items(), strict=True):
        points = [Point("gaussian", "predicted", None, predicted(name, 0), dashes="-.")]
        for law, table in laws.items():
            model = LABELS[law].strip("`")
            points.append(
                Point(model, "predicted", None, predicted(name, KURTOSES[law]), dashes="-.")
            )
            d, ok = table["d"], table["status"] == "ok"
            rows = zip(1 / d, d * table[name], d * table[f"{name}_se"], ok, strict=True)
            points += [Point(model, "", *row) for row in rows]
        Panel(points, "1/d", f"d × {label}", "linear", connected=False)(ax).set_xlim(left=0)
        legend = ax.get_legend()
        legend.remove()  # It would cover the points.
    labels = [text.get_text() for text in legend.get_texts()]
    figure.legend(legend.legend_handles, labels, loc="outside lower center", ncols=5, frameon=False)
    return figure
