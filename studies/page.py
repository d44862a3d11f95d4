"""What the studies' figures and Markdown tables share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.records.power_law import PowerLaw
from bnn_equiv.reports import marks
from studies import fits
from studies.tables import estimate

GAPS = {"free_entropy_gap": "gap in free entropy", "error_gap": "gap in error"}
SIZES = "d", "p", "n"
LINE: dict[str, Any] = {"linestyle": "-", "linewidth": 1}


def panels(*titles: str, rows: int = 1) -> tuple[Figure, list[Axes]]:
    columns = len(titles) // rows
    figure = Figure(figsize=(max(4.1 * columns, 10), 3.9 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, fontsize="medium", loc="left")
    return figure, axes


def plot(ax: Axes, table: pd.DataFrame, x: str, name: str, times: Any = 1, **style: Any) -> None:
    """An estimate, multiplied by `times`, against a column. Unreliable rows are crossed out."""
    y, se = table[name] * times, table[f"{name}_se"] * abs(times)
    marks.points(ax, table[x], y, se, table["status"] == "ok", **style)


def plot_law(ax: Axes, table: pd.DataFrame, name: str, sign: int = 1, **style: Any) -> None:
    """Against d on logarithmic axes, with the fitted power law."""
    plot(ax, table, "d", name, sign, **style)
    if law := fits.power_law(table, name):
        ax.plot(table["d"], sign * law(table["d"]), color=style["color"], linewidth=1)
        ax.plot([], [], color=marks.THEORY, linewidth=1, label="fitted power law")
    ax.set_yscale("log")
    marks.label_x(ax, "d", list(table["d"]), "log")


def cell(row: Any, name: str) -> str:
    return str(estimate(row, name)) + ("" if row["status"] == "ok" else " †")


def scaling(title: str, series: Mapping[str, tuple[pd.DataFrame, str]]) -> str:
    """A row for each series, which is a table and an estimate's name: its values and its fit."""
    rows, (first, _) = [], next(iter(series.values()))
    for label, (table, name) in series.items():
        law, cells = fits.power_law(table, name), [cell(row, name) for _, row in table.iterrows()]
        rows.append([label, *cells, exponent(law), quality(law)])
    return markdown([title, *(f"d = {d}" for d in first["d"]), "exponent", "χ²/dof"], rows)


def exponent(law: PowerLaw | None) -> str:
    return str(law.exponent) if law else "unresolved"


def quality(fit: PowerLaw | fits.Sum | None) -> str:
    return f"{fit.chi2:.1f}/{fit.dof}" if fit and fit.dof else ""


def markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    text = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    return re.sub(r" -(?=\d)", " −", text)
