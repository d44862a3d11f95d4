"""How fast the gaps close at p = d and n = 2d."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.records.power_law import PowerLaw
from bnn_equiv.reports import marks
from bnn_equiv.reports.marks import GLM, NETWORK, THEORY
from bnn_equiv.reports.text import with_error
from studies import fits, page
from studies.page import GAPS, SIZES

_LIMIT = "network_free_entropy", "network_error", "theory_free_entropy", "theory_error"
SWEEPS = {"headline": (*SIZES, *GAPS, *_LIMIT, "theory_rate_2023", "theory_rate_2025")}
SETTLED = 16
"""The smallest d from which a power law fits."""


def findings(headline: pd.DataFrame) -> list[str]:
    rows = []
    for _, row in headline.iterrows():
        laws = [_from(headline, name, row["d"]) for name in GAPS]
        exponents = [
            f"{page.exponent(x)} ({page.quality(x) or 'two points'})" if x else "" for x in laws
        ]
        rows.append([row["d"], *(page.cell(row, name) for name in GAPS), *exponents])
    fitted = "exponent in f from this d on (χ²/dof)", "the same in the error"
    return [page.markdown(["d", *GAPS.values(), *fitted], rows), _limits(headline)]


def _from(table: pd.DataFrame, name: str, smallest: int) -> PowerLaw | None:
    return fits.power_law(table[table["d"] >= smallest], name)


def _limits(table: pd.DataFrame) -> str:
    """A wrong replica formula would leave a constant."""
    d, rows = table["d"], []
    for name, label in GAPS.items():
        if fit := fits.sum_of({"g∞": d**0, "c₁": 1 / d, "c₂": 1 / d**2}, table, name):
            rows.append([label, *map(with_error, fit.coefficients.values()), page.quality(fit)])
    if not rows:
        return "There are too few sizes to fit g∞ + c₁/d + c₂/d²."
    return page.markdown(["g∞ + c₁/d + c₂/d²", "g∞", "c₁", "c₂", "χ²/dof"], rows)


def draw(headline: pd.DataFrame) -> Figure:
    figure, (gaps, slopes) = page.panels("The gaps at p = d, n = 2d", "Their fitted exponents")
    styles = {"color": NETWORK, "marker": "o"}, {"color": GLM, "marker": "s"}
    labels = "free entropy: network − GLM", "Bayes error: GLM − network"
    for name, sign, label, style in zip(GAPS, (1, -1), labels, styles, strict=True):
        page.plot(gaps, headline, "d", name, sign, label=label, **style)
        if law := _from(headline, name, SETTLED):
            d = headline["d"]
            gaps.plot(d, sign * law(d), color=style["color"], linewidth=1)
        laws = [(d, _from(headline, name, d)) for d in headline["d"]]
        rows = [(d, law.exponent, True) for d, law in laws if law]
        marks.points(slopes, rows, label=label.partition(":")[0], **style)
    _proved_rates(gaps, headline)
    gaps.plot([], [], color=THEORY, linewidth=1, label=f"power law, fitted from d = {SETTLED}")
    gaps.set(yscale="log", ylabel="gap")
    marks.label_x(gaps, "d", list(headline["d"]), log=True)
    marks.finish(gaps, loc="lower left")
    slopes.axhline(-0.5, color=THEORY, linestyle="--", linewidth=1, label="proved for f in 2025")
    slopes.axhline(-1, color=THEORY, linewidth=0.5)
    marks.label_x(slopes, "smallest d fitted", list(headline["d"]), log=True)
    slopes.set_ylabel("exponent of d")
    marks.finish(slopes, loc="center right")
    return figure


def _proved_rates(ax: Axes, table: pd.DataFrame) -> None:
    """Their constants are unknown, so both set out from the first point."""
    for year, dashes in (2023, ":"), (2025, "--"):
        rates = np.array(table[f"theory_rate_{year}"])
        scaled = rates / rates[0] * table["free_entropy_gap"].iloc[0]
        ax.plot(table["d"], scaled, dashes, color=THEORY, linewidth=1, label=f"rate of {year}")
