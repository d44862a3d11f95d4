"""The way from the network to the GLM: f(t), and the terms of its slope."""

from matplotlib.axes import Axes

from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports import marks
from bnn_equiv.reports.colours import THEORY
from bnn_equiv.reports.needs import usable
from bnn_equiv.reports.series import labels
from bnn_equiv.reports.sources import Entry, Source

TERMS = {"A1": "A₁", "A2": "A₂", "A3": "A₃", "B": "B", "df_dt": "df/dt"}
T_LABEL = "t   (0: network, 1: GLM)"
FREE_ENTROPY_LABEL = "free entropy f(t), nats a sample"
_DASHES = "-", "--", ":", "-."


def plot_path(results: Source, ax: Axes | None = None) -> Axes:
    """The free entropy f(t) of each result."""
    entries = usable(results, "path")
    ax = marks.axes(ax)
    for entry, name, (colour, marker) in zip(
        entries, labels(entries), marks.styles(), strict=False
    ):
        _along(ax, entry, "free_entropy", color=colour, marker=marker, label=name or "measured")
    if len(limits := {each.data["theory"].get("free_entropy") for each in entries}) == 1:
        for limit in limits - {None}:
            ax.axhline(limit, color=THEORY, linestyle="--", linewidth=1, label="replica formula")
    ax.set_ylabel(FREE_ENTROPY_LABEL)
    ax.ticklabel_format(axis="y", useOffset=False)
    return _finish(ax)


def plot_terms(results: Source, ax: Axes | None = None) -> Axes:
    """A₁, A₂, A₃ and B, and df/dt = −A₁ + A₂ + A₃. The mean of B is 0."""
    entries = usable(results, "terms")
    ax = marks.axes(ax)
    for k, (entry, name) in enumerate(zip(entries, labels(entries), strict=True)):
        dashes = _DASHES[k % len(_DASHES)]
        for (term, label), (colour, marker) in zip(TERMS.items(), marks.styles(), strict=False):
            _along(ax, entry, term, color=colour, marker=marker, linestyle=dashes, label=label)
        if name:
            ax.plot([], [], color=THEORY, linestyle=dashes, linewidth=1, label=name)
    ax.set_ylabel("terms of df/dt, nats a sample")
    return _finish(ax)


def _along(ax: Axes, entry: Entry, key: str, **style: str) -> None:
    path = [point for point in entry.data["path"] if key in point]
    rows = [(point["t"], Estimate(**point[key]), entry.reliable) for point in path]
    marks.points(ax, rows, **{"linestyle": "-", "linewidth": 1} | style)


def _finish(ax: Axes) -> Axes:
    ax.set_xlabel(T_LABEL)
    ax.set_xlim(-0.04, 1.04)
    return marks.finish(ax)
