"""The command `report`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from bnn_equiv.config.commands import ReportConfig
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.resolve import describe, resolve
from bnn_equiv.reports import chart, marks, pairs, paths, series, trends
from bnn_equiv.reports.chart import Chart, one_a_point, quantities
from bnn_equiv.reports.output import Panel, Report, write
from bnn_equiv.reports.scaling import GAP_AXES, SIZES
from bnn_equiv.reports.series import NEEDS, Entry, Source, collect, usable
from bnn_equiv.results import files

CHOSEN = "figure"
"""This is the name of the figure of the estimates that `y` names."""


def report(*results: Source, **options: Any) -> Report:
    return run_report(results, resolve(None, options, ReportConfig))


def run_report(results: Source, config: ReportConfig) -> Report:
    entries, notes = collect(results)
    for key in series.names_in(config.group_by):
        series.check_key(entries, key, "group_by")
    if config.x:
        series.check_key(entries, config.x, "x")
    drawings = _drawings(entries, config, notes)
    charts = [each for panels in drawings.values() for each in panels if isinstance(each, Chart)]
    scalings = [each for drawn in charts for each in drawn.scalings]
    if unreliable := sum(not entry.reliable for entry in entries):
        notes.append(f"{unreliable:,} of the results are unreliable: marked, and in no fit.")
    notes += [f"{each.name}: {note}" for each in scalings for note in each.notes]
    points = one_a_point(entries) if config.y else entries
    varied = [key for key in series.varying(points) if key not in ("d", "p", "n", "seed")]
    keys = [k for k in ("d", "p", "n", *varied) if any(k in entry.keys for entry in points)]
    rows = [
        {key: entry.keys.get(key) for key in (*keys, "seed")}
        | files.flat_row(vars(entry))
        | {"status": entry.status, "source": entry.source}
        for entry in points
    ]
    records = files.frame(rows, ("status", "source"))
    chosen = quantities(points, config.y) if config.y else []
    shown = [*(each.key for each in chosen), *(f"theory_{each.name}" for each in chosen)]
    asked = {config.x, *(key for each in points for key in each.swept)}
    made = Report(
        command="report",
        status="ok",
        warnings=notes,
        records=records,
        config=describe(config),
        keys=[key for key in keys if key not in ("quadratic_alpha", "width_ratio") or key in asked],
        shown=[name for name in dict.fromkeys(shown) if name in records and name not in keys],
        drawings=drawings,
        scalings=[each for each in scalings if each.law],
        pairs=pairs.differences(entries, config.x, config.group_by),
    )
    if config.out is None:
        return made
    return replace(made, files=write(made, config.out, overwrite=config.overwrite))


def _drawings(
    entries: list[Entry], config: ReportConfig, notes: list[str]
) -> dict[str, list[Panel]]:
    if config.y:
        return {CHOSEN: [Chart.of(entries, config.y, config)]}
    if config.figure:
        return {config.figure: _panels(config.figure, entries, config)}
    drawings = {}
    for name in _allowed(entries, config.x):
        try:
            drawings[name] = _panels(name, entries, config)
        except ConfigError as error:  # Its results may lack a key that the others have.
            notes.append(f"The figure {name} is left out: {error.reason}")
    return drawings


def _allowed(entries: list[Entry], x: str | None) -> list[str]:
    """Name the figures to draw if none is asked for. Those that the results were made for come
    first, and the diagnostics last."""
    counts = {name: len(list(filter(need.met_by, entries))) for name, need in NEEDS.items()}
    names = [name for name, need in NEEDS.items() if 0 < counts[name] <= need.most]
    names += ["trace"] * (0 < sum(bool(each.trace) for each in entries) <= paths.MOST_RESULTS)
    with_gaps = [each for each in entries if "error_gap" in each.estimates]
    x = x or series.choose_x(with_gaps, None, GAP_AXES)
    if x in series.varying(with_gaps):
        gaps = ["gap"] if chart.main_gap(entries) == "error_gap" else ["gap", "error_gap"]
        predicted = any("error_gap" in each.theory for each in with_gaps)
        gaps += ["gap_times_d"] * (predicted and "d" in series.varying(with_gaps))
        first = x in SIZES or chart.main_gap(entries) != "error_gap"
        at = 0 if first else names.index("error") + 1
        names[at:at] = gaps
    order = {"learners": -1, "curves": -1, "diagnostics": 1}
    return sorted(names, key=lambda name: order.get(name, 0))


def _panels(figure: str, entries: list[Entry], config: ReportConfig) -> list[Panel]:
    entries = usable(entries, figure) if figure in NEEDS else entries
    measured = {name for each in entries for name in each.estimates}
    named, of_sample = figure == config.figure, all(each.command == "sample" for each in entries)

    def against_x(plot: Callable[..., Axes], **options: Any) -> Panel:
        drawn = partial(plot, entries, x=config.x, group_by=config.group_by, **options)
        return lambda ax: marks.rescaled(drawn(ax), config.xscale, config.yscale)

    def charts(*names: str) -> list[Panel]:
        return [Chart.of(entries, name, config) for name in names if name in measured]

    match figure:
        case "gap" | "error_gap":
            return [
                chart.gap_chart(entries, config, None if figure == "gap" else figure, named=named)
            ]
        case "gap_times_d":
            names = dict.fromkeys([chart.main_gap(entries), "error_gap"])
            return [chart.gap_chart(entries, config, name, times_d=True) for name in names]
        case "gep":
            return [chart.gep_chart(entries, config, named=named)]
        case "misclassification":
            unfitted = config.model_copy(update={"fit": None})
            return [Chart.of(entries, figure, unfitted), *charts("misclassification_gap")]
        case "evidence":
            both = [name for name in ("log_evidence", "glm_log_evidence") if name in measured]
            return [Chart.of(entries, both, config)]
        case "error":
            return [
                against_x(trends.plot_error),
                *(charts("test_gibbs_error") if of_sample else []),
            ]
        case "learners":
            return [
                against_x(trends.plot_learners, score=x) for x in trends.learner_scores(entries)
            ]
        case "diagnostics":
            return [against_x(trends.plot_diagnostics, metric=each) for each in trends.METRICS]
        case "learning_curve":
            return [partial(paths.plot_learning_curve, entries, key=x) for x in paths.CURVES]
        case "trace":
            return paths.panels(entries)
    plots = {"curves": paths.plot_curves, "path": paths.plot_path, "terms": paths.plot_terms}
    return [partial(plots[figure], entries)]
