"""Figures of estimates against an option: the Bayes error, learners' errors, and diagnostics."""

from collections.abc import Sequence
from dataclasses import replace
from string import digits
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import is_built_in
from bnn_equiv.reports import marks, theory
from bnn_equiv.reports.chart import plot
from bnn_equiv.reports.marks import GLM, THEORY
from bnn_equiv.reports.series import (
    Entry,
    Keys,
    Series,
    Source,
    choose_x,
    mixes_problems,
    split,
    usable,
    without_method,
)
from bnn_equiv.reports.text import error_name, joined, label_of, predictors

METRICS = "acceptance", "rhat", "ess"
_SAMPLES = "alpha", "quadratic_alpha"
_STARTS = {"teacher_start_error": "v", "prior_start_error": "^", "given_start_error": "D"}


@marks.documented('sweep(job="error", grid={"alpha": [1, 2]}, d=4, datasets=8)')
def plot_error(
    results: Source, ax: Axes | None = None, *, x: str | None = None, group_by: Keys = None
) -> Axes:
    """Draw the errors of the network (filled) and of its GLM (open), with the theories."""
    entries = usable(results, "error")
    # A held-out error is no Bayes error, and so does not share their figure.
    if not (of_teachers := [x for x in entries if x.command != "sample" or _any_named([x])]):
        return plot(entries, ax, y="test_error", x=x, group_by=group_by)
    entries = of_teachers
    tables = [each for each in entries if isinstance(each.theory.get("alpha"), list)]
    single = [each for each in entries if each not in tables]
    quadratic = tables and all(each.config["model"] == "extensive" for each in tables)
    ax, x = marks.axes(ax), choose_x(entries, x, _SAMPLES[::-1] if quadratic else _SAMPLES[:1])
    if any(x not in _SAMPLES or x not in each.theory for each in tables):
        raise ConfigError("a theory result of several α can be drawn only against alpha", "x")
    found = split(single, x, group_by) if single else []
    xs, alone = [value for series in found for value in series.x], len(found) == 1
    dense = x == "alpha" and len(set(map(theory.glm_of, single))) <= theory.MOST_CURVES
    shared = x == "alpha" and len(set(map(theory.glm_of, entries))) == 1
    for series, (colour, marker) in zip(found, marks.styles(), strict=False):
        measured, style = series.rows("network_error"), {"color": colour, "marker": marker}
        marks.points(ax, measured, label="network" if alone else series.label, **style)
        style |= {"color": GLM, "marker": "s", "label": "GLM"} if alone else {}
        marks.points(ax, series.rows("glm_error"), fillstyle="none", **style)
        for key, marker in _STARTS.items():
            label = joined(label_of(key).row, series.label)
            marks.points(ax, series.rows(key), color=colour, marker=marker, label=label)
        name = None if measured or _any_named(series.entries) else series.label or None
        if series.is_numeric and any(map(_has_replica, series.entries)):
            curve = theory.curve(series, "error", xs if dense else [])
            ax.plot(*curve, color=THEORY if shared or alone else colour, label=name, **marks.LIMIT)
        _draw_extensive(ax, series, x, colour)
    for entry in tables:
        alphas, errors = (np.array(entry.theory[key], float) for key in (x, "error"))
        if entry.config["model"] == "extensive":
            marks.branches(ax, entry.theory[x], entry.whole().records.to_dict("records"), THEORY)
        else:
            ax.plot(np.sort(alphas), errors[np.argsort(alphas)], color=THEORY, **marks.LIMIT)
        xs += list(alphas)
    if any(map(_has_replica, entries)) and not isinstance(xs[0], str):
        marks.explain(ax, "replica formula", **marks.LIMIT)
    if len(found) > 1 and any("glm_error" in each.estimates for each in entries):
        marks.explain(ax, "open: the GLM", "o", fillstyle="none")
    marks.label_x(ax, x, xs)
    ax.set_ylabel("test error" if _any_named(entries) else error_name(*entries))
    return marks.finish(ax)


def _any_named(entries: Sequence[Entry]) -> bool:
    return any(each.estimates.keys() & _STARTS.keys() for each in entries)


def _has_replica(entry: Entry) -> bool:
    return entry.config.get("model") != "extensive" and "error" in entry.theory


def _draw_extensive(ax: Axes, series: Series, x: str, colour: Any, count: int = 97) -> None:
    """Draw the theory at n ~ d²: as a curve through `count` points if only n varies, and else at
    the stored points."""
    known = [each for each in series.entries if "extensive_error" in each.theory]
    solvable = len(known) > 1 and is_built_in(known[0].config["activation"])
    if solvable and x in _SAMPLES and not mixes_problems(series, x):
        low, high = (known[k].place("quadratic_alpha") for k in (0, -1))
        ratios = np.geomspace(low, high, count)
        solved = theory.extensive_curve(known[0].config, ratios)
        marks.branches(ax, ratios * known[0].place(x) / low, solved, colour)
    elif series.is_numeric:
        stored = [
            e.theory if e.config.get("model") == "extensive" else theory.extensive_values(e.theory)
            for e in series.entries
        ]
        marks.branches(ax, series.x, stored, colour)


@marks.documented('sweep(job="train", grid={"alpha": [1, 2]}, d=4, method="ridge", datasets=4)')
def plot_learners(
    results: Source,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    group_by: Keys = None,
    score: str = "error",
) -> Axes:
    """Draw each learner's test error against α, or another option, above the Bayes error."""
    entries = without_method(usable(results, "learners"))
    if score not in (scores := learner_scores(entries)):
        raise ConfigError(f"these results have {', '.join(scores)}; got {score!r}", "score")
    ax, x, styles = marks.axes(ax), choose_x(entries, x, ["alpha", "p"]), marks.styles()
    found = split(entries, x, group_by)
    for series in found:
        names = {k: name for each in series.entries for k, name in predictors(each).items()}
        del names["zero"]
        for name, label in names.items():
            # Runs of several methods repeat the Bayes error of their datasets.
            rows = {
                (place, each.keys["seed"], each.keys["first_dataset"]): (place, e, each.reliable)
                for place, each in zip(series.x, series.entries, strict=True)
                if (e := each.estimates.get(f"{name}_{score}"))
            }
            colour, marker = (THEORY, ".") if name == "network" else next(styles)
            style = marks.LINES | {"color": colour, "marker": marker}
            style |= {"linewidth": 5, "alpha": 0.5} if name == "network" else {}
            marks.points(ax, [*rows.values()], label=joined(label, series.label), **style)
        _draw_extensive(ax, series, x, THEORY)
    marks.label_x(ax, x, [place for series in found for place in series.x])
    ax.set_ylabel(label_of(score).axis)
    return marks.finish(ax, ncols=3, **marks.ABOVE)


def learner_scores(entries: Sequence[Entry]) -> list[str]:
    """List the scores that some learner has. All have the error, unless they diverged."""
    names = [(each, name) for each in entries for name in each.plan.get("methods", ())]
    others = "gibbs_error", "misclassification"
    return ["error", *(k for k in others if any(f"{x}_{k}" in e.estimates for e, x in names))]


@marks.documented("compare(d=4, datasets=8)")
def plot_diagnostics(
    results: Source,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    group_by: Keys = None,
    metric: str = "rhat",
) -> Axes:
    """Draw how well the chains mixed: of one result at each stage, or of several at t = 0.

    Each point is a mean over datasets. `sample` has one dataset, and shows its worst value.
    """
    if metric not in METRICS:
        raise ConfigError(f"expected one of {', '.join(METRICS)}; got {metric!r}", "metric")
    entries, ax = usable(results, "diagnostics"), marks.axes(ax)
    if len(entries) == 1:
        mixing, (colour, marker) = entries[0].mixing, next(marks.styles())
        stages = sorted(mixing, key=lambda stage: (stage.rstrip(digits), len(stage), stage))
        rows = [(k, mixing[k][metric], entries[0].reliable) for k in stages if metric in mixing[k]]
        marks.points(ax, rows, color=colour, marker=marker)
        marks.label_x(ax, "stage", stages)
        ax.tick_params(axis="x", labelrotation=90 * (len(rows) > 4))
    else:
        mixing_of = [replace(each, estimates=each.mixing["network"]) for each in entries]
        x = choose_x(entries, x, ["d", "alpha"])
        plot(mixing_of, ax, y=metric, x=x, group_by=group_by).margins(y=0.25)
    ax.set_ylabel(label_of(metric).axis)
    return marks.finish(ax)
