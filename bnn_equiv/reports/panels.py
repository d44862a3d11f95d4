"""Figures of what lies within a result: along t, along n and along a chain, and the panels that
`Result.plot` draws."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sampling import GIVEN, HERMITE_OVERLAPS, PRIOR, TEACHER
from bnn_equiv.records.columns import of_start
from bnn_equiv.reports import marks
from bnn_equiv.reports.marks import GAMP, GLM, NETWORK, THEORY
from bnn_equiv.reports.series import Entry, Source, labels, usable, without_method
from bnn_equiv.reports.tables import named_starts, title
from bnn_equiv.reports.text import DISTANCES, error_name, joined, label_of, predictors
from bnn_equiv.results.result import Result

CURVES = {
    "error": "Bayes error",
    "free_entropy": "free entropy, nats a sample",
    "error_gap": "gap in error",
    "free_entropy_gap": "gap in free entropy",
}
_TRACED = {"error": "test error", "overlap_self": "matched overlap", "hermite": "Hermite overlaps"}
_SIDES = ("network", "network", NETWORK, "o"), ("glm", "GLM", GLM, "s")
_MOST_PREDICTIONS = 200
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
        ax.axhline(limit, color=THEORY, label="replica limit", **marks.LIMIT)
    ax.set_ylabel("free entropy f(t), nats a sample")
    return marks.finish(ax)


@marks.documented("compare(d=4, datasets=32)")
def plot_terms(results: Source, ax: Axes | None = None) -> Axes:
    """Draw the terms A₁, A₂, A₃ and B against t, with df/dt = −A₁ + A₂ + A₃. The mean of B is 0."""
    entries, ax = usable(results, "terms"), marks.axes(ax)
    terms = {"A1": "A₁", "A2": "A₂", "A3": "A₃", "B": "B", "df_dt": "df/dt"}
    for entry, name, dashes in zip(entries, labels(entries), cycle(_DASHES), strict=False):
        for (term, label), (colour, marker) in zip(terms.items(), marks.styles(), strict=False):
            _along_t(ax, entry, term, color=colour, marker=marker, linestyle=dashes, label=label)
        if name:
            marks.explain(ax, name, linestyle=dashes, linewidth=1)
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
    sides = [(f"{side}_{key}", *style) for side, *style in _SIDES]
    for entry, setting, dashes in zip(entries, labels(entries), cycle(_DASHES), strict=False):
        for name, side, colour, marker in [(key, "", NETWORK, "o")] if "gap" in key else sides:
            rows = [(x["n"], x[name], entry.reliable) for x in entry.learning_curve if name in x]
            style = {"color": colour, "marker": marker, "linestyle": dashes, "linewidth": 1}
            marks.points(ax, rows, label=joined(side, setting), **style)
    ax.set(xlabel="samples", ylabel=CURVES[key], xlim=(0, None))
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
            label = predictors(entry)["network"]
            ax.axhline(bayes.value, color="black", label=label, **marks.LIMIT)
    marks.explain(ax, "training error", ":")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlabel="steps", ylabel="test error", xlim=(0, None))
    return marks.finish(ax)


def traced_in(*results: Result) -> list[str]:
    """List the values of `traced` that a figure of these results' traces has panels for."""
    return [name for name in _TRACED if any(_traced_lines(each, name) for each in results)]


def _traced_lines(result: Result, traced: str) -> dict[str, str]:
    """Give the names in a result's trace that are drawn for `traced`, each with its label."""
    orders = {name: f"order {k}" for k, name in enumerate(HERMITE_OVERLAPS[:3], start=1)}
    wanted = orders if traced == "hermite" else {traced: ""}
    return {name: label for name, label in wanted.items() if name in _traced_names(result)}


def _traced_names(result: Result) -> list[str]:
    names = (name for points in result.trace.values() for name in points[0])
    return [name for name in dict.fromkeys(names) if name != "transition"]


@marks.documented('error(d=4, start="both", trace=True, overlaps=False, datasets=8)')
def plot_trace(results: Source, ax: Axes | None = None, *, traced: str = "error") -> Axes:
    """Draw the error, an overlap or an observable against the transition, in a band of one
    standard error."""
    found, dashes = usable(results, "trace"), {TEACHER: "-", PRIOR: "--", GIVEN: "-."}
    if not any(_traced_lines(each, traced) for each in found):
        reason = f"the trace holds {', '.join(_traced_names(found[0]))}; got {traced!r}"
        raise ConfigError(reason, "traced")
    ax, styles = marks.axes(ax), marks.styles()
    for entry, setting in zip(found, labels(found), strict=True):
        for name, order in _traced_lines(entry, traced).items():
            colour = next(styles)[0]
            for start, points in entry.trace.items():
                rows = [(x["transition"], x[name].value, x[name].se) for x in points if name in x]
                transitions, values, errors = np.array(rows).T
                ax.plot(transitions, values, dashes[start], color=colour, linewidth=1.2)
                low, high = values - errors, values + errors
                ax.fill_between(transitions, low, high, color=colour, alpha=0.2, linewidth=0)
            ax.plot([], [], color=colour, linewidth=4, label=joined(order, setting) or None)
    for start in dict.fromkeys(start for entry in found for start in entry.trace):
        marks.explain(ax, label_of(of_start(start, "error")).row, dashes[start], linewidth=1.2)
    if len(found) == 1:
        warmup = found[0].plan["stages"]["network"]["warmup"]
        ax.axvline(warmup, color=THEORY, ls=":", linewidth=1, label="end of the warm-up")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlabel="transitions", ylabel=_TRACED.get(traced, traced), xlim=(0, None))
    if legend := marks.finish(ax).get_legend():
        legend.set_in_layout(False)  # A long label must not squeeze the axes.
    return ax


def plot_result(result: Result, target: Axes | Figure | None) -> Axes:
    """Draw a result's first panel on given axes, or all of its panels on a figure."""
    panels = list(_panels(result))
    if target is None:
        from matplotlib import pyplot  # Only here: saving a result must not start a window system.

        target = pyplot.figure()
    if isinstance(target, Figure):
        target.set_size_inches(max(4.5 * len(panels), 6.5), 3.8)
        target.set_layout_engine("constrained")
        # The title may hold the user's text, in which a $ must not start mathematics.
        target.suptitle(title(result), fontsize="medium", parse_math=False)
        axes = list(target.subplots(1, len(panels), squeeze=False)[0])
    else:
        axes = [target]
    for (panel, heading), ax in zip(panels, axes, strict=False):
        panel(result, ax)
        if (status := result.status.upper()) != "OK":
            heading = f"{heading} ({status})" if heading else status
        ax.set_title(heading, fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    return axes[0]


def _panels(result: Result) -> Iterator[tuple[Callable[[Result, Axes], Any], str]]:
    """Give each panel of a result with its heading."""
    estimates = result.estimates
    if starts := named_starts(result):
        two = result.diagnostics.get("starts", {}).get("branches") == 2
        for name in traced_in(result):
            yield partial(plot_trace, traced=name), "two branches" * (two and name == "error")
        if not traced_in(result):
            yield partial(_test_errors, {of_start(k): x for k, x in starts.items()}), ""
    elif result.command in ("compare", "error"):
        if result.path:
            yield plot_path, f"gap {estimates.get('free_entropy_gap', 'not measured')}"
        yield _errors, f"gap {estimates.get('error_gap', 'not measured')}"
        if result.learning_curve:
            yield plot_learning_curve, "learning curve"
    elif result.command == "sample":
        error, count = estimates.get("test_error"), len(result.predictions[:_MOST_PREDICTIONS])
        yield _predictions, f"squared error {error}" if error else f"{count} predictions"
        yield _losses, f"R-hat {result.diagnostics['network']['rhat']:.3f}"
    elif result.command == "train":
        yield partial(_test_errors, predictors(result)), ""
        if result.curves:
            yield plot_curves, ""
    else:
        yield {"theory": _theory, "gep": _distances}[result.command], ""


def _errors(result: Result, ax: Axes) -> None:
    for x, (side, _, colour, marker) in enumerate(_SIDES):
        if estimate := result.estimates.get(f"{side}_error"):
            ax.errorbar(x, estimate.value, estimate.se, fmt=marker, color=colour, capsize=3)
    if "error" in result.theory:
        ax.axhline(result.theory["error"], color=THEORY, label="replica limit", **marks.LIMIT)
    ax.set_xticks([0, 1], ["network", "GLM"])
    marks.finish(ax).set(xlim=(-0.5, 1.5), ylabel=error_name(result))


def _predictions(result: Result, ax: Axes) -> None:
    """Draw them against the held-out labels if there are any, and otherwise by row."""
    shown = result.predictions[:_MOST_PREDICTIONS]
    mean, sd = (np.array([each[key] for each in shown]) for key in ("mean", "sd"))
    x = np.arange(len(shown))
    ax.set(xlabel="row", ylabel="prediction ± 1.96 spreads")
    if result.draws is not None and "held_out" in result.draws and shown:
        x = result.draws["held_out"]["y"].to_numpy()[: len(shown)]
        ax.axline((x[0], x[0]), slope=1, color=THEORY, **marks.LIMIT)
        ax.set_xlabel("held-out label")
    ax.vlines(x, mean - 1.96 * sd, mean + 1.96 * sd, color=NETWORK, alpha=0.2, linewidth=1)
    ax.plot(x, mean, ".", color=NETWORK)


def _losses(result: Result, ax: Axes) -> None:
    """Draw each chain's training loss. Chains that agree form one band."""
    assert result.draws is not None
    loss = result.draws["posterior"]["loss"]
    ax.plot(loss["draw"], loss.to_numpy().T, linewidth=0.7, alpha=0.7)
    ax.set(xlabel="draw", ylabel="training loss")


def _theory(result: Result, ax: Axes) -> None:
    """Draw the Bayes error against α, with that of GAMP or another branch where it differs."""
    records = result.records.sort_values("alpha")
    if result.config["model"] == "extensive":
        marks.branches(ax, records["quadratic_alpha"], records.to_dict("records"), NETWORK)
        marks.finish(ax).set(xlabel="n/d²", ylabel="error")
        return
    if "error" in records:
        alpha, error = records["alpha"], records["error"]
        label = "GLM" if "excess_error" in records else "Bayes-optimal"
        ax.plot(alpha, error, "o-", color=GLM, markersize=3, label=label, zorder=3)
        if "network_error" in records:
            ax.plot(alpha, records["network_error"], "o-", color=NETWORK, ms=3, label="network")
        if (records.get("gamp_error", error) > error).any():
            ax.plot(alpha, records["gamp_error"], "s--", color=GAMP, markersize=3, label="GAMP")
    if transition := result.theory.get("specialisation_alpha"):
        ax.axvline(transition, color=THEORY, linestyle=":", label="specialisation")
    if len(ax.get_legend_handles_labels()[0]) > 1:
        ax.legend(frameon=False)
    ax.set(xlabel="α = n/d", ylabel="error")
    ax.ticklabel_format(useOffset=False)


def _test_errors(names: dict[str, str], result: Result, ax: Axes) -> None:
    ax.set_xlabel("test error")
    ax.set_ymargin(1 / max(len(names), 2))
    _rows(result, ax, {f"{name}_error": label for name, label in names.items()})


def _distances(result: Result, ax: Axes) -> None:
    ax.set_xscale("symlog", linthresh=1e-5)
    _rows(result, ax, {name: label_of(name).row for name in DISTANCES})


def _rows(result: Result, ax: Axes, labels: dict[str, str]) -> None:
    for name, label in reversed(labels.items()):
        if estimate := result.estimates.get(name):
            ax.errorbar(estimate.value, [label], xerr=estimate.se, fmt="o", color=NETWORK)
