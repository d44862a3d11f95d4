"""The renderer: it draws one long table of points on one pair of axes.

A colour means a model, and a marker or a line style means a method. With only one model, the
methods get the colours too.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, cycle
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, ScalarFormatter
from matplotlib.transforms import offset_copy
from scipy.sparse.csgraph import connected_components

from bnn_equiv.reports.quantities import FIRST_ORDER, label_of
from bnn_equiv.reports.series import Scaling
from bnn_equiv.reports.text import joined

NETWORK, GLM, GAMP, THEORY = "#0072B2", "#D55E00", "#009E73", "#555555"
PREDICTED: dict[str, Any] = {"linestyle": FIRST_ORDER.dashes, "linewidth": 1}
_COLOURS = NETWORK, GLM, GAMP, "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C510A"
_MARKERS = "os^Dv<P>*hpd"
_DASHES: tuple[Any, ...] = ":", (0, (8, 3)), "-.", (0, (5, 2, 1, 2, 1, 2)), "--", "-"
_MOST_LISTED = 12


class Point(NamedTuple):
    """A row of the table. It is a measurement, or a point on a line if it has `dashes`."""

    model: str
    method: str
    """A model or a method that begins with an underscore is left out of the legend."""
    x: Any
    """None makes a level line."""
    y: float | None
    """Infinity makes an upright line, and None a break."""
    se: float = 0.0
    reliable: bool = True
    dashes: str = ""
    low: float = math.nan
    high: float = math.nan
    """With `low`, this is the range of a theory's value."""
    note: str = ""
    """The legend adds this to the name of measurements, and gives it as the name of a line."""


@dataclass(frozen=True)
class Panel:
    """Calling it draws it. Only then are the `points` read, as a theory takes time to solve."""

    points: Iterable[Point]
    x: str
    ylabel: str
    xscale: str | None = None
    yscale: str = "linear"
    connected: bool | None = None
    """Whether a line joins the measurements. By default one does if there is no other curve."""
    title: str = ""
    fits: Sequence[Scaling] = ()

    @cached_property
    def table(self) -> pd.DataFrame:
        """A logarithmic axis shows sizes. A series is then `negative` or not as it is on the whole,
        with its fit, and its points of the other sign are `opened`."""
        rows = [*self.points]
        if any(isinstance(each.x, str) for each in rows):  # A $ must not start mathematics.
            rows = [e if e.x is None else e._replace(x=_text(e.x)) for e in rows]
        table = pd.DataFrame(rows, columns=Point._fields).drop_duplicates()
        table = table.astype({"y": float, "se": float})
        if self.yscale != "log":
            return table.assign(negative=False, opened=False)
        negative = table.groupby(["model", "method"]).y.transform("sum") < 0
        opened = (table.y > 0).where(negative, table.y < 0)
        size = table.y.abs().mask((table.y == 0) & (table.dashes != ""))
        return table.assign(y=size, negative=negative, opened=opened)

    def __call__(self, ax: Axes) -> Axes:
        table = self.table
        measured, lines = table[table.dashes == ""], table[table.dashes != ""]
        curves = lines[lines.y != math.inf]
        models = [*measured.model, *filter(None, lines.model)]
        methods = [*measured.method] or [*filter(None, curves.method)]
        by = "model" if len({*models}) > 1 else "method"
        colours = _palette(models if by == "model" else methods, by)
        connected = curves.x.isna().all() if self.connected is None else self.connected
        ax.set(yscale=self.yscale, ymargin=0.1)
        _measurements(ax, measured, by, colours, connected, beside=any(lines.method))
        _lines(ax, lines, by, colours)
        label_x(ax, self.x, (table if measured.empty else measured).x.dropna(), self.xscale)
        signed = any(table.negative | table.opened)
        ax.set_ylabel(f"|{self.ylabel}|" if signed else self.ylabel, parse_math=False)
        if self.title:
            ax.set_title(self.title, fontsize="medium")
        return finish(ax)


def _measurements(
    ax: Axes, table: pd.DataFrame, by: str, colours: dict[str, Any], connected: bool, beside: bool
) -> None:
    """The legend lists each series, or else the models and the methods apart. A series that has no
    name gets one only `beside` named lines."""
    joins = cycle(("-", ":", "-.", "--") if connected and _is_numeric(table.x) else ["none"])
    looks: dict[str, dict[str, Any]] = {
        method: {"marker": marker, "linestyle": dashes, "linewidth": 0.9}
        for method, marker, dashes in zip(table.method.unique(), cycle(_MARKERS), joins)
    }
    series = [rows for _, rows in table.groupby(["model", "method"], sort=False)]
    listed = (by == "method" or len(looks) == 1 or any(table.note)) and len(series) <= _MOST_LISTED
    if any(table.opened):
        ax.plot([], [], "o", color=THEORY, fillstyle="none", label="open: the other sign")
    for rows, shift in zip(series, _shifts(series, ax.get_yscale()), strict=True):
        first = rows.iloc[0]
        name = joined(first.method, first.model, "negative" * bool(first.negative))
        label = joined(name, first.note, by=": ") or "measured" * beside
        style = _see_through(colours[first[by]]) | looks[first.method]
        style |= {"markersize": 3, "elinewidth": 0.5} if len(rows) > 16 else {}
        for opened, own in rows.groupby("opened"):
            shown = {"fillstyle": "none"} if opened else {"label": label if listed else None}
            points(ax, own.x, own.y, own.se, own.reliable, shift, **style | shown)
    unlisted = [x for x in colours if by == "model" and not (listed and x in {*table.model})]
    for model in unlisted[:: math.ceil(len(unlisted) / _MOST_LISTED) or 1]:
        if not model.startswith("_"):
            ax.plot([], [], color=colours[model], linewidth=5, label=model or "others")
    for method in () if listed else looks:
        style = _see_through(colours.get(method, THEORY)) | looks[method]
        ax.plot([], [], label=method, **style)


def _see_through(colour: Any) -> dict[str, Any]:
    """Such a marker hides neither another marker nor a short bar."""
    face = to_rgba(colour, 0.35)
    return {"color": colour, "markeredgecolor": colour, "markerfacecolor": face, "markersize": 5.5}


def _lines(ax: Axes, lines: pd.DataFrame, by: str, colours: dict[str, Any]) -> None:
    """A line that several models share is grey. Each label gets a line style of its own."""
    alike: dict[tuple[Any, ...], list[pd.DataFrame]] = {}
    for (_, method), rows in lines.groupby(["model", "method"], sort=False):
        rows = rows.sort_values("x") if _is_numeric(rows.x) else rows
        shape = method, *map(str, rows.x), *rows.y.map("{:.9g}".format)
        alike.setdefault(shape, []).append(rows)
    taken: dict[str, Any] = {}
    for rows, *others in (each for each in alike.values() if each[0].y.notna().any()):
        first = rows.iloc[0]
        colour = THEORY if others else colours.get(first[by], THEORY)
        if not (label := first.note or first.method):
            _line(ax, rows, colour, linestyle=first.dashes, linewidth=0.8)
            continue
        free = [x for x in (first.dashes, *_DASHES) if x not in taken.values()] or _DASHES
        style = {"linestyle": taken.setdefault(label, free[0]), "linewidth": 1.2, "label": label}
        _line(ax, rows, colour, **style)
        if by == "model" or first.note:  # The last of a label is the legend's.
            ax.plot([], [], color=THEORY, **style)


def _line(ax: Axes, rows: pd.DataFrame, colour: Any, **style: Any) -> None:
    """Shade its ranges too. A value with no neighbour is a short stroke, and its range a bar."""
    x, y = rows.x.to_numpy(), rows.y.to_numpy()
    if pd.isna(x[0]):
        ax.axhline(y[0], color=colour, zorder=1, **style)
        return
    if np.isinf(y[0]):
        ax.axvline(x[0], color=colour, alpha=0.5, zorder=1, **style)
        top: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "ha": "right", "va": "top"}
        ax.annotate(f"{x[0]:.3f}", (x[0], 1), color=colour, fontsize="small", rotation=90, **top)
        return
    known = np.isfinite(y)
    lone = known & ~((np.convolve(known, [1, 0, 1])[1:-1] > 0) & _is_numeric(x))
    x = x.astype(float) if _is_numeric(x) else x
    if rows.low[known].notna().any():
        low, high = (rows[end].fillna(rows.y).to_numpy(float) for end in ("low", "high"))
        shade = {"color": colour, "alpha": 0.3, "label": "range of the theory's artefact"}
        ax.fill_between(x, low, high, where=known & ~lone, linewidth=0, **shade)
        ax.vlines(x[lone], low[lone], high[lone], linewidth=6, **shade)
    (line,) = ax.plot(x, y, color=colour, **style)
    if not _is_numeric(x):
        line.set_linestyle("none")
    if lone.any():
        inches, at = ax.figure.dpi_scale_trans, np.c_[ax.convert_xunits(x[lone]), y[lone]]
        place = {"offsets": at, "offset_transform": ax.transData, "transform": inches}
        stroke = LineCollection([[(-0.25, 0), (0.25, 0)]], color=colour, **style | place)
        ax.add_collection(stroke, autolim=False)


def _shifts(series: Sequence[pd.DataFrame], scale: str, step: float = 5) -> list[float]:
    """Say by how many printer's points to move each series sideways, so that no bar hides
    another. Bars that are shorter than their markers stay where they are: moved beside a steep
    curve, a point would seem to lie many standard errors higher or lower."""
    if len(series) < 2:
        return [0.0] * len(series)
    rows = pd.concat(each[["x", "y", "se"]].assign(k=k) for k, each in enumerate(series))
    if scale == "log":
        size = rows.y.abs().replace(0, math.nan)
        rows = rows.assign(y=np.log(size), se=rows.se / size)
    pairs, marker = rows.merge(rows, on="x"), (rows.y.max() - rows.y.min()) / 50
    reach = pairs.se_x + pairs.se_y
    near = ((pairs.y_x - pairs.y_y).abs() <= reach) & (reach >= marker)
    meets = np.eye(len(series), dtype=bool)
    meets[pairs.k_x[near], pairs.k_y[near]] = True
    slots = np.zeros(len(series), int)
    for k, others in enumerate(meets):
        slots[k] = next(x for x in count() if x not in slots[:k][others[:k]])
    # Each crowd is centred on its place, and is at most four steps wide.
    widest = pd.Series(slots).groupby(connected_components(meets)[1]).transform("max")
    return [*(step * (slots - widest / 2) * 4 / widest.clip(lower=4))]


def points(
    ax: Axes, x: Any, y: Any, se: Any, reliable: Any, shift: float = 0, **style: Any
) -> None:
    """Draw each estimate with a bar of one standard error, and cross out the unreliable ones."""
    x, y, se, bad = np.array([*x]), np.array(y), np.array(se), ~np.array(reliable, bool)
    usual: dict[str, Any] = {"linestyle": "none", "markersize": 5, "elinewidth": 1}
    drawn = [*ax.errorbar(x, y, se, **usual | style).get_children()]
    if bad.any():
        size = 2.4 * style.get("markersize", 5)
        drawn += ax.plot(x[bad], y[bad], "kx", markersize=size, zorder=5, label="unreliable")
    moved = offset_copy(ax.transData, ax.get_figure(root=True), shift, units="points")
    for each in drawn if shift else ():
        each.set_transform(moved)


def _text(place: Any) -> str:
    return place.replace("$", r"\$") if isinstance(place, str) else f"{place:g}"


def _is_numeric(places: Iterable[Any]) -> bool:
    return not any(isinstance(each, str) for each in places)


def _palette(names: Iterable[str], by: str) -> dict[str, Any]:
    """Use Okabe and Ito's colours and a brown, or a scale if there are more models."""
    names = [*dict.fromkeys(names)]
    scale = map(tuple, colormaps["viridis"](np.linspace(0, 0.9, len(names))))
    many = by == "model" and len(names) > len(_COLOURS)
    return dict(zip(names, scale if many else cycle(_COLOURS), strict=False))


def styles() -> Iterator[tuple[str, str]]:
    """Pair colours with markers, for a figure that is drawn by hand."""
    return zip(cycle(_COLOURS), cycle(_MARKERS))


def draw(panels: Sequence[Panel], target: Axes | Figure | None, title: str) -> Axes:
    """Draw the first panel on given axes, or all of them on a figure under the title. Return the
    first axes. A $ in the user's text must not start mathematics."""
    if target is None:
        from matplotlib import pyplot  # Only here: writing a file must not start a window system.

        target = pyplot.figure()
    if isinstance(target, Axes):
        return _uncovered(panels[0](target))
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    down, (width, height) = math.ceil(len(panels) / across), (5, 4.1) if across > 1 else (6.4, 4.6)
    target.set_size_inches(width * across, height * down)
    target.set_layout_engine("constrained")
    lines = (fill(line, round(12 * width * across)) for line in title.splitlines())
    target.suptitle("\n".join(lines), fontsize="medium", parse_math=False)
    axes = [panel(target.add_subplot(down, across, k + 1)) for k, panel in enumerate(panels)]
    first, *_ = map(_uncovered, axes)
    return first


def _uncovered(ax: Axes) -> Axes:
    """Move a legend that covers any mark above the axes, unless it would crowd them out."""
    if (legend := ax.get_legend()) is None:
        return ax
    ax.autoscale_view()
    box, paths = legend.get_window_extent(), [(x.get_transform(), x.get_path()) for x in ax.lines]
    paths += [(x.get_transform(), path) for x in ax.collections for path in x.get_paths()]
    covers = any(to.transform_path(path).intersects_bbox(box, filled=False) for to, path in paths)
    width, height = box.width / ax.bbox.width, box.height / ax.bbox.height
    if (covers or width > 0.9) and height < (across := min(max(int(1 / width), 1), 3)):
        finish(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=across)
        if (title := ax.get_title()) and (legend := ax.get_legend()):
            dots = legend.get_window_extent().y1 - ax.bbox.y1
            ax.set_title(title, fontsize="medium", pad=72 * dots / ax.figure.dpi + 4)
    return ax


def label_x(ax: Axes, key: str, values: Iterable[Any], scale: str | None = None) -> None:
    """With no `scale`, a wide range gets a logarithmic axis, with a tick at each value."""
    ax.set_xlabel(label_of(key).axis)
    if not len(ticks := np.unique([*values])):
        return
    if not _is_numeric(ticks):
        ax.set_xlim(-0.5, len(ticks) - 0.5)
        for label in ax.get_xticklabels() if sum(map(len, ticks)) > 32 else ():
            label.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")
    elif scale == "symlog":
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(-0.3, 1.3 * max(ticks[-1], 1))
    elif scale == "log" or (
        not scale and 0 < ticks[0] <= ticks[-1] / (30 if "alpha" in key else 4)
    ):
        ax.set_xscale("log")
        if 1 < len(ticks) <= 12 and np.diff(np.log(ticks)).min() > np.ptp(np.log(ticks)) / 16:
            ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            ax.xaxis.set_minor_locator(NullLocator())


def finish(ax: Axes, **place: Any) -> Axes:
    """Tidy the axes and add the legend, which has the measurements first and each label once."""
    ax.spines[["top", "right"]].set_visible(False)
    if isinstance(numbers := ax.yaxis.get_major_formatter(), ScalarFormatter):
        numbers.set_useOffset(False)
    handles, names = ax.get_legend_handles_labels()
    letters = max(round(16 * ax.bbox.width / ax.figure.dpi), 48)  # So many fit on a line.
    pairs = zip((fill(name, letters) for name in names), handles, strict=True)
    if entries := dict(sorted(pairs, key=lambda x: not isinstance(x[1], tuple))):
        with rc_context({"text.parse_math": False}):
            legend = ax.legend(entries.values(), entries, frameon=False, fontsize="small", **place)
        legend.set_in_layout("bbox_to_anchor" in place)
    return ax
