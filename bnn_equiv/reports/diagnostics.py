"""How well the chains ran."""

from string import digits
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.records.averaging import Estimate, average
from bnn_equiv.reports import marks
from bnn_equiv.reports.needs import usable
from bnn_equiv.reports.series import Keys, choose_x, split
from bnn_equiv.reports.sources import Entry, Source

METRICS = {"acceptance": "acceptance", "rhat": "R-hat", "ess": "effective draws"}

_means: WeakKeyDictionary[Entry, dict[str, Estimate]] = WeakKeyDictionary()


def plot_diagnostics(
    results: Source,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    group_by: Keys = None,
    metric: str = "rhat",
) -> Axes:
    """`acceptance`, `rhat` or `ess`, as a mean over datasets: of one result at each stage, or of
    several at t = 0. `sample` has one dataset, and so its worst value and no error bar."""
    if metric not in METRICS:
        raise ConfigError(f"expected one of {', '.join(METRICS)}; got {metric!r}", "metric")
    entries = usable(results, "diagnostics")
    ax = marks.axes(ax)
    if len(entries) == 1:
        found = {
            k.partition("/")[0]: e
            for k, e in _measured(entries[0]).items()
            if k.endswith(f"/{metric}")
        }
        colour, marker = next(marks.styles())
        marks.points(
            ax,
            [(*each, entries[0].reliable) for each in found.items()],
            color=colour,
            marker=marker,
        )
        marks.label_x(ax, "stage", ["network"])
        ax.tick_params(axis="x", labelrotation=90 * (len(found) > 4))
    else:
        x = choose_x(entries, x, ["d", "alpha"])
        every = split(entries, x, group_by)
        for series, (colour, marker) in zip(every, marks.styles(), strict=False):
            rows = [
                (place, mean, entry.reliable)
                for place, entry in zip(series.x, series.entries, strict=True)
                if (mean := _measured(entry).get(f"network/{metric}"))
            ]
            marks.points(ax, rows, color=colour, marker=marker, label=series.label)
        ax.margins(y=0.25)
        marks.label_x(ax, x, np.concatenate([each.x for each in every]).tolist())
    ax.set_ylabel(METRICS[metric])
    ax.ticklabel_format(axis="y", useOffset=False)
    return marks.finish(ax)


def _measured(entry: Entry) -> dict[str, Estimate]:
    """By `stage/metric`. The records are read once for all panels."""
    if entry not in _means:
        stages = entry.data["diagnostics"]
        records = pd.DataFrame() if entry.data["command"] == "sample" else entry.whole().records
        _means[entry] = {
            f"{stage}/{metric}": _mean(records.get(f"{stage}/{metric}"), found[metric])
            for stage, found in sorted(
                stages.items(), key=lambda x: (x[0].rstrip(digits), len(x[0]), x[0])
            )
            for metric in METRICS.keys() & found.keys()
        }
    return _means[entry]


def _mean(column: pd.Series | None, stored: float) -> Estimate:
    values = np.empty(0) if column is None else column.dropna().to_numpy()
    return average(values) if len(values) > 1 else Estimate(stored, 0.0)
