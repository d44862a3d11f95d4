"""Results of `train` as figures."""

from dataclasses import replace

from matplotlib.axes import Axes

from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports import marks
from bnn_equiv.reports.colours import THEORY
from bnn_equiv.reports.needs import usable
from bnn_equiv.reports.series import Keys, choose_x, labels, split
from bnn_equiv.reports.sources import Entry, Source
from bnn_equiv.reports.train import named

_LINES = {"linestyle": "-", "linewidth": 1}


def plot_learners(
    results: Source, ax: Axes | None = None, *, x: str | None = None, group_by: Keys = None
) -> Axes:
    """Each learner's test error against α, or another key, above the Bayes error."""
    entries = _without_method(usable(results, "learners"))
    ax, x, styles = marks.axes(ax), choose_x(entries, x, ["alpha"]), marks.styles()
    every = split(entries, x, group_by)
    for series in every:
        names = {
            k: label for each in series.entries for k, label in named(each.data["plan"]).items()
        }
        del names["zero"]
        for name, label in names.items():
            # Runs of several methods repeat the Bayes error of their datasets.
            rows = {}
            for place, entry in zip(series.x, series.entries, strict=True):
                if found := entry.estimate(f"{name}_error"):
                    datasets = place, entry.keys["seed"], entry.keys["first_dataset"]
                    rows[datasets] = place, found, entry.reliable
            colour, marker = (THEORY, ".") if name == "network" else next(styles)
            style = _LINES | {"color": colour, "marker": marker}
            style |= {"linewidth": 5, "alpha": 0.5} if name == "network" else {}
            label = ", ".join(filter(None, (label, series.label)))
            marks.points(ax, [*rows.values()], label=label, **style)
    marks.label_x(ax, x, [place for series in every for place in series.x])
    ax.set_ylabel("test error")
    return marks.finish(ax, ncols=2)


def plot_curves(results: Source, ax: Axes | None = None) -> Axes:
    """The test error (solid) and the training error (dotted) of each iterative method."""
    entries, ax, styles = usable(results, "curves"), marks.axes(ax), marks.styles()
    for entry, setting in zip(entries, labels(_without_method(entries)), strict=True):
        for name, curve in entry.data["curves"].items():
            colour, steps = next(styles)[0], [point["step"] for point in curve]
            rows = [(x["step"], Estimate(**x["test_error"]), entry.reliable) for x in curve]
            label = ", ".join(filter(None, (name.replace("_", " "), setting)))
            marks.points(ax, rows, label=label, color=colour, capsize=0, **_LINES)
            ax.plot(steps, [x["training_error"]["value"] for x in curve], ":", color=colour)
        if bayes := entry.estimate("network_error"):
            label = named(entry.data["plan"])["network"]
            ax.axhline(bayes.value, color="black", linestyle="--", linewidth=1, label=label)
    ax.plot([], [], ":", color=THEORY, label="training error")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlabel="steps", ylabel="test error", xlim=(0, None))
    return marks.finish(ax)


def _without_method(entries: list[Entry]) -> list[Entry]:
    """Methods make lines of their own, whether they came from one run or from several."""
    left_out = "method", "bayes"
    return [
        replace(e, keys={k: x for k, x in e.keys.items() if k not in left_out}) for e in entries
    ]
