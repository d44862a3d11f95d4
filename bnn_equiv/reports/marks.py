"""What all figures share: axes, markers with error bars, the theory's lines, and legends."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, ScalarFormatter

from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports.text import ends

NETWORK = "#0072B2"
GLM = "#D55E00"
GAMP = "#009E73"
THEORY = "#555555"
LINES: dict[str, Any] = {"linestyle": "-", "linewidth": 1}
LIMIT: dict[str, Any] = {"linestyle": "--", "linewidth": 1}
PREDICTED: dict[str, Any] = {"linestyle": "-.", "linewidth": 1}
ABOVE: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.2}
"""A wide legend goes here, where it covers no point."""
_AXES = {"alpha": "α = n/d", "quadratic_alpha": "n/d²", "width_ratio": "p/d", "noise": "noise Δ"}
_AXES |= {"d": "inputs d", "p": "width p", "n": "samples n"}
_PARAMETERS = {
    "results": "Result, SweepResult, path, or a list of them\n    The results, or their folders.",
    "ax": "Axes, optional\n    Where to draw. By default, a new figure is made.",
    "y": "str or list, optional\n    The estimates. `error` stands for that of each side.",
    "x": "str, optional\n    The option on the x axis. By default, one that was swept.",
    "xscale": "str, optional\n    `linear` or `log`. By default, a wide range is logarithmic.",
    "yscale": "str, optional\n    `linear` or `log`, which draws absolute values.",
    "fit": "bool, optional\n    Whether to fit a power law to each series.",
    "group_by": "str or list, optional\n    What makes a series. By default, all else that varies.",
    "quantity": "str, optional\n    The estimate. By default `free_entropy_gap`, or `error_gap`.",
    "times_d": "bool\n    Draw d × the gap with its sign, on a linear axis, in place of the fit.",
    "key": "str\n    One of `error`, `free_entropy`, `error_gap` and `free_entropy_gap`.",
    "traced": "str\n    A name in the trace, or `hermite` for the first three Hermite overlaps.",
    "score": "str\n    `error` or, on your data, `gibbs_error` or `misclassification`.",
    "metric": "str\n    One of `acceptance`, `rhat` and `ess`.",
}
Plot = TypeVar("Plot", bound=Callable[..., Axes])


def documented(results: str, options: str = "") -> Callable[[Plot], Plot]:
    """Add to a figure's docstring its parameters, and an example in which this call is drawn."""

    def add(plot: Plot) -> Plot:
        lines = [inspect.getdoc(plot) or "", "", "Parameters", "-" * 10]
        lines += [f"{name} : {_PARAMETERS[name]}" for name in inspect.signature(plot).parameters]
        lines += ["", "Examples", "-" * 8, f">>> results = bnn_equiv.{results}"]
        plot.__doc__ = "\n".join([*lines, f">>> ax = bnn_equiv.{plot.__name__}(results{options})"])
        return plot

    return add


def axes(ax: Axes | Figure | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Only here: writing a file must not start a window system.

        ax = pyplot.figure(figsize=(6.4, 4.2), layout="constrained")
    return ax.subplots() if isinstance(ax, Figure) else ax


def styles() -> Iterator[tuple[str, str]]:
    """Pair colours with markers, so that series differ in grey too."""
    colours = NETWORK, GLM, GAMP, "#CC79A7", "#E69F00", "#56B4E9", "#000000"
    return zip(cycle(colours), cycle("osD^vP<>"))


def points(ax: Axes, rows: Sequence[tuple[Any, Estimate, bool]], **style: Any) -> None:
    """Draw each estimate at its x with a bar of one standard error. Cross out unreliable ones."""
    if not rows:
        return
    places = as_text([x for x, _, _ in rows])
    values, errors, reliable = np.array([(e.value, e.se, ok) for _, e, ok in rows]).T
    usual: dict[str, Any] = {"linestyle": "none", "markersize": 5, "capsize": 2, "elinewidth": 1}
    ax.errorbar(places, values, errors, **usual | style)
    if (bad := reliable == 0).any():
        ax.plot(places[bad], values[bad], "kx", markersize=12, zorder=5, label="unreliable")


def band(ax: Axes, x: np.ndarray, values: np.ndarray, ranges: np.ndarray, colour: Any) -> None:
    """Shade the ranges of a theory's values, which have a row of two ends each, or of NaN. A value
    with no neighbour gets a bar."""
    drawn = np.isfinite(values)
    if not np.isfinite(ranges[drawn]).any():
        return
    low, high = np.where(np.isnan(ranges.T), values, ranges.T)
    style = {"color": colour, "alpha": 0.3}
    label = "range of the theory's artefact"
    joined = np.convolve(drawn, [1, 0, 1])[1:-1] * (x.dtype.kind == "f") > 0
    ax.fill_between(x, low, high, where=drawn & joined, linewidth=0, label=label, **style)
    lone = drawn & ~joined
    ax.vlines(x[lone], low[lone], high[lone], linewidth=6, **style)


def branches(ax: Axes, x: Any, theory: Sequence[Mapping[str, Any]], colour: Any) -> None:
    """Draw the theory at n ~ d²: the equilibrium, and each branch where it is not the equilibrium,
    with their ranges."""
    places, ordered = np.sort(x), [theory[k] for k in np.argsort(x)]
    equilibrium = np.array([each.get("error") for each in ordered], float)
    for key, dashes, label in (
        ("error", "-", "n ~ d² theory: equilibrium"),
        ("universal_error", ":", "universal branch"),
        ("specialised_error", "-.", "specialised branch"),
    ):
        values = np.array([each.get(key) for each in ordered], float)
        apart = np.where((values != equilibrium) | (key == "error"), values, np.nan)
        if count := np.isfinite(apart).sum():
            marker = "_" if count == 1 else None
            ax.plot(places, apart, ls=dashes, color=colour, lw=1.2, marker=marker, label=label)
            band(ax, places, apart, np.array([ends(each, key) for each in ordered]), colour)


def explain(ax: Axes, label: str, *shape: str, **style: Any) -> None:
    """Explain a kind of line or marker in the legend, in grey."""
    ax.plot([], [], *shape, color=THEORY, label=label, **style)


def as_text(places: Iterable[Any]) -> np.ndarray:
    """A place may be the user's text, where a $ must not start mathematics."""
    return np.array([x.replace("$", r"\$") if isinstance(x, str) else x for x in places])


def name_prediction(ax: Axes) -> None:
    explain(ax, "predicted to first order in 1/d (heuristic)", **PREDICTED)


def label_x(ax: Axes, key: str, values: Sequence[Any], *, log: bool | None = None) -> None:
    """Values that span more than a decade or so get a logarithmic axis, with a tick at each."""
    ax.set_xlabel(_AXES.get(key, key.replace("_", " ")))
    if any(isinstance(each, str) for each in values):
        ax.margins(x=0.2)
        return
    ticks = np.unique(values)
    if log is None:
        log = ticks[0] > 0 and ticks[-1] >= (30 if key.endswith("alpha") else 4) * ticks[0]
    if log:
        ax.set_xscale("log")
        if 1 < len(ticks) <= 12 and np.diff(np.log(ticks)).min() > np.ptp(np.log(ticks)) / 16:
            ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            ax.xaxis.set_minor_locator(NullLocator())


def finish(ax: Axes, most: int = 14, **legend: Any) -> Axes:
    """Tidy the axes and add the legend, which leaves the measurements out if it would have more
    than `most` entries."""
    ax.spines[["top", "right"]].set_visible(False)
    if isinstance(numbers := ax.yaxis.get_major_formatter(), ScalarFormatter):
        numbers.set_useOffset(False)
    handles, names = ax.get_legend_handles_labels()
    # Measurements come first, and each label once.
    entries = dict(
        sorted(zip(names, handles, strict=True), key=lambda x: not isinstance(x[1], tuple))
    )
    if len(entries) > most:
        entries = {name: each for name, each in entries.items() if not isinstance(each, tuple)}
    if entries:
        drawn = ax.legend(entries.values(), entries, frameon=False, fontsize="small", **legend)
        for text in drawn.get_texts():
            text.set_parse_math(False)  # A $ in the user's text must not start mathematics.
    return ax
