"""Figures of what changes within a result: along t, along n, and along a chain."""

from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sampling import GIVEN, HERMITE_OVERLAPS, PRIOR, TEACHER
from bnn_equiv.reports import marks
from bnn_equiv.reports.marks import GLM, NETWORK, THEORY
from bnn_equiv.reports.series import Entry, Source, collect, labels, usable, without_method
from bnn_equiv.reports.tables import HEADS
from bnn_equiv.reports.text import joined, predictors
from bnn_equiv.results.result import Result

TERMS = {"A1": "A₁", "A2": "A₂", "A3": "A₃", "B": "B", "df_dt": "df/dt"}
CURVES = {
    "error": "Bayes error",
    "free_entropy": "free entropy, nats a sample",
    "error_gap": "gap in error",
    "free_entropy_gap": "gap in free entropy",
}
_DASHES = "-", "--", ":", "-."


@marks.documented("compare(d=4, datasets=8)")
def plot_path(results: Source, ax: Axes | None = None) -> Axes:
    """Draw the free entropy f(t) of each result, from the network at t = 0 to the GLM at t = 1."""
    entries, ax = usable(results, "path"), marks.axes(ax)
    for entry, name, style in zip(entries, labels(entries), marks.styles(), strict=False):
        label = name or "measured ± 1 s.e."
        _along_t(ax, entry, "free_entropy", color=style[0], marker=style[1], label=label)
        if gaps := entry.theory.get("free_entropy_gap_path"):
            predicted = entry.path[-1]["free_entropy"].value + np.array(gaps)
            ax.plot(np.linspace(0, 1, len(gaps)), predicted, color=style[0], **marks.PREDICTED)
            marks.name_prediction(ax)
    if len(entries) == 1:
        ax.plot(1, entries[0].path[-1]["free_entropy"].value, "s", color=GLM, zorder=3)
    limit, *others = {each.theory.get("free_entropy") for each in entries}
    if limit is not None and not others:
        ax.axhline(limit, color=THEORY, linestyle="--", linewidth=1, label="replica limit")
    ax.set_ylabel("free entropy f(t), nats a sample")
    ax.ticklabel_format(axis="y", useOffset=False)
    return marks.finish(ax)


@marks.documented("compare(d=4, datasets=32)")
def plot_terms(results: Source, ax: Axes | None = None) -> Axes:
    """Draw the terms A₁, A₂, A₃ and B against t, with df/dt = −A₁ + A₂ + A₃. The mean of B is 0."""
    entries, ax = usable(results, "terms"), marks.axes(ax)
    for entry, name, dashes in zip(entries, labels(entries), cycle(_DASHES), strict=False):
        for (term, label), (colour, marker) in zip(TERMS.items(), marks.styles(), strict=False):
            _along_t(ax, entry, term, color=colour, marker=marker, linestyle=dashes, label=label)
        if name:
            ax.plot([], [], color=THEORY, linestyle=dashes, linewidth=1, label=name)
    ax.set_ylabel("terms of df/dt, nats a sample")
    return marks.finish(ax)


def _along_t(ax: Axes, entry: Entry, key: str, **style: str) -> None:
    rows = [(point["t"], point[key], entry.reliable) for point in entry.path if key in point]
    marks.points(ax, rows, **marks.LINES | style)
    ax.set(xlabel="t   (0: network, 1: GLM)", xlim=(-0.04, 1.04))


@marks.documented('compare(d=4, estimator="surrogate", datasets=8)')
def plot_learning_curve(results: Source, ax: Axes | None = None, *, key: str = "error") -> Axes:
    """Draw the error, the free entropy or a gap against the number of samples, from one run."""
    if key not in CURVES:
        raise ConfigError(f"expected one of {', '.join(CURVES)}, got {key!r}", "key")
    entries, ax = usable(results, "learning_curve"), marks.axes(ax)
    sides = [(f"network_{key}", "network", NETWORK, "o"), (f"glm_{key}", "GLM", GLM, "s")]
    for entry, setting, dashes in zip(entries, labels(entries), cycle(_DASHES), strict=False):
        for name, side, colour, marker in [(key, "", NETWORK, "o")] if "gap" in key else sides:
            rows = [(x["n"], x[name], entry.reliable) for x in entry.learning_curve if name in x]
            style = {"color": colour, "marker": marker, "linestyle": dashes, "linewidth": 1}
            marks.points(ax, rows, label=joined(side, setting), **style)
    ax.set(xlabel="samples", ylabel=CURVES[key], xlim=(0, None))
    ax.ticklabel_format(axis="y", useOffset=False)
    return marks.finish(ax)


@marks.documented('train(d=4, method="gamp", datasets=4)')
def plot_curves(results: Source, ax: Axes | None = None) -> Axes:
    """Draw the test error (solid) and the training error (dotted) of each iterative method."""
    entries, ax, styles = usable(results, "curves"), marks.axes(ax), marks.styles()
    for entry, setting in zip(entries, labels(without_method(entries)), strict=True):
        for name, curve in entry.curves.items():
            colour, steps = next(styles)[0], [point["step"] for point in curve]
            rows = [(x["step"], x["test_error"], entry.reliable) for x in curve]
            label = joined(name.replace("_", " "), setting)
            marks.points(ax, rows, label=label, color=colour, capsize=0, **marks.LINES)
            ax.plot(steps, [x["training_error"].value for x in curve], ":", color=colour)
        if bayes := entry.estimates.get("network_error"):
            label = predictors(entry.plan)["network"]
            ax.axhline(bayes.value, color="black", linestyle="--", linewidth=1, label=label)
    ax.plot([], [], ":", color=THEORY, label="training error")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlabel="steps", ylabel="test error", xlim=(0, None))
    return marks.finish(ax)


MOST_RESULTS = 3
"""With more, a report draws this figure only if it is asked for."""
AXES = {"error": "test error", "overlap_self": "matched overlap", "hermite": "Hermite overlaps"}
_STARTS = {TEACHER: "-", PRIOR: "--", GIVEN: "-."}


def entries(result: Result, traced: str) -> dict[str, str]:
    """Give the names in a result's trace that are drawn for `traced`, each with its label."""
    orders = {name: f"order {k}" for k, name in enumerate(HERMITE_OVERLAPS[:3], start=1)}
    wanted, held = orders if traced == "hermite" else {traced: ""}, _names(result)
    return {name: label for name, label in wanted.items() if name in held}


def _names(result: Result) -> list[str]:
    names = (name for points in result.trace.values() for name in points[0])
    return [name for name in dict.fromkeys(names) if name != "transition"]


def _with_trace(results: Source) -> list[Entry]:
    if not (found := [each for each in collect(results)[0] if each.trace]):
        raise ConfigError("trace needs results of error with a named start and trace", "figure")
    return found


def panels(results: Source) -> list[Callable[[Axes], Axes]]:
    found = _with_trace(results)
    held = [name for name in AXES if any(entries(each, name) for each in found)]
    return [partial(plot_trace, found, traced=name) for name in held]


@marks.documented('error(d=4, start="both", trace=True, overlaps=False, datasets=8)')
def plot_trace(results: Source, ax: Axes | None = None, *, traced: str = "error") -> Axes:
    """Draw the error, an overlap or an observable against the transition, in a band of one
    standard error."""
    found = _with_trace(results)
    if not any(entries(each, traced) for each in found):
        reason = f"the trace holds {', '.join(_names(found[0]))}; got {traced!r}"
        raise ConfigError(reason, "traced")
    ax, styles = marks.axes(ax), marks.styles()
    for entry, setting in zip(found, labels(found), strict=True):
        for name, order in entries(entry, traced).items():
            colour = next(styles)[0]
            for start, points in entry.trace.items():
                rows = [(x["transition"], x[name].value, x[name].se) for x in points if name in x]
                transitions, values, errors = np.array(rows).T
                ax.plot(transitions, values, _STARTS[start], color=colour, linewidth=1.2)
                low, high = values - errors, values + errors
                ax.fill_between(transitions, low, high, color=colour, alpha=0.2, linewidth=0)
            ax.plot([], [], color=colour, linewidth=4, label=joined(order, setting) or None)
    for start in dict.fromkeys(start for entry in found for start in entry.trace):
        ax.plot([], [], _STARTS[start], color=marks.THEORY, linewidth=1.2, label=HEADS[start])
    if len(found) == 1:
        warmup = found[0].plan["stages"]["network"]["warmup"]
        ax.axvline(warmup, color=marks.THEORY, ls=":", linewidth=1, label="end of the warm-up")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlabel="transitions", ylabel=AXES.get(traced, traced), xlim=(0, None))
    if legend := marks.finish(ax).get_legend():
        legend.set_in_layout(False)  # A long label must not squeeze the axes.
    return ax
