"""The named figures, the figure of one result, and the public functions that draw them."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from string import digits
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.config.commands import ReportConfig
from bnn_equiv.config.errors import ConfigError, refuse
from bnn_equiv.config.resolve import resolve
from bnn_equiv.data.sheet import listed
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.records.columns import diagnostic, of_start
from bnn_equiv.reports import quantities, series
from bnn_equiv.reports.chart import GAP_AXES, chart, is_positive
from bnn_equiv.reports.marks import Panel, Point, draw
from bnn_equiv.reports.quantities import FIRST_ORDER, GROUPS, label_of, members, sides
from bnn_equiv.reports.series import Entries, Entry, Keys, Source, choose_x, collect, varying
from bnn_equiv.reports.tables import title
from bnn_equiv.reports.text import Names, Values, joined
from bnn_equiv.results.result import Result

_GAPS, _SIZES = ("free_entropy_gap", "error_gap"), ("d", "p", "n")


class Preset(NamedTuple):
    """A named figure. It has a panel for each of the `ys` that the results hold."""

    needs: str
    ys: tuple[str, ...]
    unasked: Callable[[Entries], Any] = bool
    """This tells whether a report of such results draws it if no figure is named."""
    panel: Callable[[Entries, str, ReportConfig], Panel] = chart
    held: Callable[[Entry], Iterable[str]] = lambda entry: entry.estimates or entry.theory
    """This lists what it could show of a result."""

    def shows(self, entry: Entry, *ys: str) -> bool:
        return any(members(entry, y, {*self.held(entry)}) for y in ys or self.ys)


def _within(needs: str, ys: tuple[str, ...], field: str, x: str, most: int) -> Preset:
    """Make a figure of what changes within each result, as its `field` holds it in rows along x.
    With more than `most` results, it is drawn only if it is named."""

    def tracks(entry: Entry) -> dict[str, Sequence[Values]]:
        """Give the rows of each learner or start under its label."""
        if not isinstance(found := getattr(entry, field), dict):
            return {"": found}
        return {sides(entry).get(k) or sides(entry)[of_start(k)]: v for k, v in found.items()}

    def held(entry: Entry) -> Iterable[str]:
        return (key for rows in tracks(entry).values() for row in rows for key in row if key != x)

    def panel(entries: Entries, y: str, _: ReportConfig) -> Panel:
        """Where a learner or a start has several curves, it is their model and has one colour."""
        points: list[Point] = []
        models = series.labels([each.without("method", "bayes") for each in entries])
        for entry, model in zip(entries, models, strict=True):
            for track, rows in tracks(entry).items():
                methods = GROUPS.get(y, {y: track, f"network_{y}": "network", f"glm_{y}": "GLM"})
                whose = joined(track, model) if y in GROUPS else model
                points += (p for row in rows for p in _points(entry, row, row[x], whose, methods))
            points += _references(entry, model, field, y)
        ylabel = "free entropy f(t), nats a sample" if (x, y) == ("t", "free_entropy") else ""
        scale = "symlog" if x in ("step", "transition") else "linear"
        return Panel(points, x, ylabel or label_of(y).axis, scale)

    return Preset(needs, ys, lambda entries: len(entries) <= most, panel, held)


def _points(result: Result, row: Values, x: Any, model: str, methods: Names) -> Iterator[Point]:
    """Give the points of the estimates that are the keys of `methods`."""
    for key in (key for key in methods if key in row):
        yield Point(model, methods[key], x, row[key].value, row[key].se, result.status == "ok")


def _references(entry: Entry, model: str, field: str, y: str) -> Iterator[Point]:
    """Give the lines against which the rows of a field are read."""
    if field == "path" and y == "free_entropy":
        gaps, end = entry.theory.get("free_entropy_gap_path", ()), entry.path[-1][y].value
        for t, gap in zip(np.linspace(0, 1, len(gaps)), gaps, strict=True):
            yield Point(model, FIRST_ORDER.label, t, end + gap, dashes=FIRST_ORDER.dashes)
        yield from _limits(entry, model, y)
    if field == "curves" and (bayes := entry.estimates.get("network_error")):
        yield Point("", joined(sides(entry)["network"], model), None, bayes.value, dashes="--")
    if field == "trace" and not model:  # It is the only result.
        end = entry.plan["stages"]["network"]["warmup"]
        yield Point("", "end of the warm-up", end, math.inf, dashes="-")


def _limits(result: Result, model: str, name: str) -> Iterator[Point]:
    for prefix in "", "perceptron_":
        label, dashes, *_ = quantities.THEORIES[prefix]
        yield Point(model, label, None, result.theory.get(prefix + name), dashes=dashes)


def _mixing(entries: Entries, y: str, config: ReportConfig) -> Panel:
    """Draw one result by stage, and several at t = 0. The records are read only to draw it."""
    stages = sorted(entries[0].diagnostics, key=lambda k: (k.rstrip(digits), len(k), k))
    x, places = "stage", [("", stage, entries[0], stage) for stage in stages]
    if len(entries) > 1:
        x = choose_x(entries, config.x, ["d", "alpha"])
        is_positive(found := series.split(entries, x, config.group_by), x, config)
        places = [
            (k, *each, "network") for k, xs, own in found for each in zip(xs, own, strict=True)
        ]

    def points() -> Iterator[Point]:
        for model, at, entry, stage in places:
            if (stored := entry.diagnostics[stage].get(y)) is not None:
                mean = entry.mixing.get(diagnostic(stage, y), Estimate(stored, 0.0))
                yield Point(model, "", at, mean.value, mean.se, entry.reliable)

    return Panel(points(), x, label_of(y).axis, config.xscale, config.yscale or "linear")


def _trained(entries: Entries) -> bool:
    return any(each.command == "train" for each in entries)


def _gaps(entries: Entries) -> list[str]:
    return [name for name in _GAPS if any(name in each.estimates for each in entries)]


def _gap_varies(entries: Entries, x: str | None = None) -> bool:
    swept = varying([each for each in entries if "error_gap" in each.estimates])
    return choose_x(entries, x, GAP_AXES) in swept


_WITH_ERROR, _WITH_GAP = "with a test error", "of compare or error"
PRESETS = {
    "learners": Preset(_WITH_ERROR, ("error", "gibbs_error", "misclassification"), _trained),
    "curves": _within("of train with gamp, sgd or mean-field", ("errors",), "curves", "step", 4),
    "gap": Preset(_WITH_GAP, _GAPS, _gap_varies),
    "error_gap": Preset(_WITH_GAP, ("error_gap",), lambda x: _gap_varies(x) and len(_gaps(x)) > 1),
    "gap_times_d": Preset(
        _WITH_GAP,
        _GAPS,
        lambda own: _gap_varies(own, "d") and any("error_gap" in each.theory for each in own),
        partial(chart, times_d=True),
    ),
    "error": Preset(_WITH_ERROR, ("error", "test_gibbs_error"), lambda own: not _trained(own)),
    "misclassification": Preset(
        "with sign labels",
        ("misclassification", "misclassification_gap"),
        lambda x: not _trained(x),
    ),
    "evidence": Preset("of sample with its evidence", ("evidence",)),
    "path": _within("of compare", ("free_entropy",), "path", "t", 12),
    "terms": _within("of compare that did not use annealing", ("terms",), "path", "t", 4),
    "learning_curve": _within(
        "of the surrogate estimator", ("error", "free_entropy", *_GAPS), "learning_curve", "n", 4
    ),
    "gep": Preset("of gep", ("distances",)),
    "trace": _within(
        "of error with trace", ("error", "overlap_self", "hermite"), "trace", "transition", 3
    ),
    "diagnostics": Preset(
        "that were sampled",
        ("acceptance", "rhat", "ess"),
        panel=_mixing,
        held=lambda entry: entry.diagnostics.get("network", ()),
    ),
}
"""A report draws its figures in this order."""


def panels(name: str, entries: Entries, config: ReportConfig, y: str | None = None) -> list[Panel]:
    """Give all panels of a named figure, or that of `y`. Beside runs a theory adds none, and
    beside the learners no other run does."""
    preset, asked = PRESETS[name], [y] if y else []
    own = [each for each in entries if preset.shows(each, *asked, *preset.ys)]
    refuse(not own, f"{name} needs results {preset.needs}", "figure")
    runs = [each for each in own if each.command == "train" and name == "learners"]
    runs = runs or [each for each in own if each.command != "theory"] or own
    if not (shown := [k for k in asked or preset.ys if any(preset.shows(e, k) for e in runs)]):
        held = dict.fromkeys(key for each in runs for key in preset.held(each))
        raise ConfigError(f"{name} cannot show {y!r}; the results hold {listed(held, most=20)}")
    return [preset.panel(own, each, config) for each in (shown[:1] if name == "gap" else shown)]


def drawings(entries: Entries, config: ReportConfig, notes: list[str]) -> dict[str, list[Panel]]:
    """Give the panels of the figure that was asked for, or else of all that suit the results."""
    if config.y:
        return {"figure": [chart(entries, config.y, config)]}
    if config.figure:
        return {config.figure: panels(config.figure, entries, config)}
    names, found = [*PRESETS], {}
    if _gaps(entries) == ["error_gap"] and choose_x(entries, config.x, GAP_AXES) not in _SIZES:
        names.insert(names.index("gap"), "error")  # Such a sweep was made for the errors.
    for name in dict.fromkeys(names):
        if (own := [*filter(PRESETS[name].shows, entries)]) and PRESETS[name].unasked(own):
            try:
                found[name] = panels(name, own, config)
            except ConfigError as error:  # Its results may lack a key that the others have.
                notes.append(f"The figure {name} is left out: {error.reason}")
    return found


def what_is_fixed(entries: Entries) -> str:
    """Give the title of a figure: the options of the problem that all its results share."""
    first, *others = entries
    shared = {k: x for k, x in first.keys.items() if all(e.keys.get(k) == x for e in others)}
    return title(shared, first.command)


def plot_result(result: Result, target: Axes | Figure | None) -> Axes:
    """Draw a result's first panel on given axes, or all of its panels on a figure."""
    own = _own_panels(result)
    if (status := result.status.upper()) != "OK":
        own = [replace(x, title=f"{x.title} ({status})" if x.title else status) for x in own]
    return draw(own, target, title(result.config, result.command))


def _own_panels(result: Result) -> list[Panel]:
    if result.command == "sample":
        return [_predictions(result), _chains(result)]
    own, estimates, starts = collect(result)[0], result.estimates, quantities.starts_of(result)

    def named(name: str, title: str = "", **options: Any) -> list[Panel]:
        if not any(map(PRESETS[name].shows, own)):
            return []
        first, *others = panels(name, own, ReportConfig(**options))
        return [replace(first, title=title), *others]

    def side_by_side(names: Names) -> list[Point]:
        return [
            p for k, x in names.items() for p in _points(result, estimates, x, "", {k: f"_{x}"})
        ]

    if result.command == "theory":
        return named("error", x=own[0].ratio) or [Panel([], own[0].ratio, "error")]
    if result.command == "gep":
        scale = "log" if all(each.value > 0 for each in estimates.values()) else "linear"
        return [Panel(side_by_side(GROUPS["distances"]), "", "distance or error", yscale=scale)]
    whose = {f"{k}_error": x for k, x in (starts or sides(result)).items() if k != "test"}
    errors = Panel(
        [*side_by_side(whose), *_limits(result, "", "error")], "", label_of("error").axis
    )
    if result.command == "train" or starts:
        found = "two branches" * (result.diagnostics.get("starts", {}).get("branches") == 2)
        return named("trace", found) or [replace(errors, title=found), *named("curves")]
    of_path, of_errors = (f"gap {estimates.get(name, 'not measured')}" for name in _GAPS)
    ylabel = quantities.BAYES_AXIS if quantities.is_matched(result) else errors.ylabel
    errors = replace(errors, ylabel=ylabel, title=of_errors)
    return [*named("path", of_path), errors, *named("learning_curve", "learning curve")[:1]]


def _predictions(result: Result, most: int = 200) -> Panel:
    """Draw the first `most` against their held-out labels, or by row if they have none."""
    shown, x, places, points = result.predictions[:most], "row", [*range(most)], []
    if result.draws is not None and "held_out" in result.draws and shown:
        x, places = "held-out label", result.draws["held_out"]["y"].to_numpy()[:most].tolist()
        points = [Point("", "_equal", at, at, dashes="--") for at in (min(places), max(places))]
    for at, each in zip(places, shown, strict=False):
        points.append(Point("", "_prediction", at, each["mean"], 1.96 * each["sd"]))
    error = result.estimates.get("test_error")
    title = f"mean squared error {error}" if error else f"{len(shown)} predictions"
    return Panel(points, x, "prediction ± 1.96 spreads", "linear", connected=False, title=title)


def _chains(result: Result, most: int = 1000) -> Panel:
    """Draw each chain's training loss, or its noise if that is sampled, since the loss is then near
    1 whatever the fit. Chains that agree form one band. Each is thinned to `most` draws."""
    assert result.draws is not None
    draws, found = result.draws["posterior"].to_dataset(), result.diagnostics["network"]
    name, label = ("noise", "noise Δ") if "noise" in draws else ("loss", "training loss")
    thinned = draws[name].thin(draw=math.ceil(draws.sizes["draw"] / most)).to_series()
    points = [Point(f"_chain {k}", "", at, x, dashes="-") for (k, at), x in thinned.items()]
    title = f"worst R-hat of any quantity {found['rhat']:.3f}"
    if "error_share" in found and result.status == "ok":  # It was not judged by R-hat alone.
        title += ": chains may keep\nto different modes, and their average has settled"
    return Panel(points, "draw", label, "linear", title=title)


class Layout(TypedDict, total=False):
    """A figure against an option takes these options of `report`."""

    x: str | None
    group_by: Keys
    xscale: str | None
    yscale: str | None
    fit: bool | None


_PARAMETERS = {
    "results": "Result, SweepResult, path, or a list of them\n    The results, or their folders.",
    "ax": "Axes, optional\n    Where to draw. By default, a new figure is made.",
    "y": "str or list, optional\n    The estimates. `error` stands for that of each side.",
    "layout": "optional\n    The options `x`, `group_by`, `xscale`, `yscale` and `fit`.",
    "quantity": "str, optional\n    The estimate. By default `free_entropy_gap`, or `error_gap`.",
    "times_d": "bool\n    Draw d × the gap with its sign, on a linear axis, in place of the fit.",
    "key": "str\n    One of `error`, `free_entropy`, `error_gap` and `free_entropy_gap`.",
    "traced": "str\n    A name in the trace, or `hermite` for the first three Hermite overlaps.",
    "score": "str\n    `error` or, on your data, `gibbs_error` or `misclassification`.",
    "metric": "str\n    One of `acceptance`, `rhat` and `ess`.",
}
Plot = TypeVar("Plot", bound=Callable[..., Axes])


def _documented(results: str, options: str = "") -> Callable[[Plot], Plot]:
    """Add to a figure's docstring its parameters, and an example in which this call is drawn."""

    def add(plot: Plot) -> Plot:
        lines = [inspect.getdoc(plot) or "", "", "Parameters", "-" * 10]
        lines += [f"{name} : {_PARAMETERS[name]}" for name in inspect.signature(plot).parameters]
        lines += ["", "Examples", "-" * 8, f">>> results = bnn_equiv.{results}"]
        plot.__doc__ = "\n".join([*lines, f">>> ax = bnn_equiv.{plot.__name__}(results{options})"])
        return plot

    return add


def _draw(name: str | None, results: Source, ax: Axes | None, y: Any = None, **layout: Any) -> Axes:
    for key in layout.keys() - Layout.__annotations__:
        raise TypeError(f"a figure takes no argument {key!r}")
    config = resolve(None, layout | ({"figure": name} if name else {"y": y}), ReportConfig)
    entries = collect(results)[0]
    first = panels(name, entries, config, y)[0] if name else chart(entries, config.y, config)
    return draw([first], ax, what_is_fixed(entries))


@_documented('sweep(job="theory", grid={"alpha": [1, 2, 4]})', ', y="error_gap", x="alpha"')
def plot(
    results: Source, ax: Axes | None = None, *, y: Keys = None, **layout: Unpack[Layout]
) -> Axes:
    """Draw any estimates against any option, with the theory where there is one.

    Signs are kept on a linear axis. A gap or a distance against a size gets logarithmic axes and a
    fitted power law, unless you choose otherwise.
    """
    return _draw(None, results, ax, y, **layout)


@_documented('sweep(job="error", grid={"d": [2, 4]}, datasets=8)')
def plot_gap(
    results: Source,
    ax: Axes | None = None,
    *,
    quantity: str | None = None,
    times_d: bool = False,
    **layout: Unpack[Layout],
) -> Axes:
    """Draw a gap with its prediction.

    Against a size, the axes are logarithmic and show a fitted power law and the proved rates.
    Against α, the gap keeps its sign on a linear axis.
    """
    return _draw("gap_times_d" if times_d else "gap", results, ax, quantity, **layout)


@_documented('sweep(job="error", grid={"alpha": [1, 2]}, d=4, datasets=8)')
def plot_error(results: Source, ax: Axes | None = None, **layout: Unpack[Layout]) -> Axes:
    """Draw the errors of the network, its GLM, each start and each learner, with the theories."""
    return _draw("error", results, ax, **layout)


@_documented('sweep(job="train", grid={"alpha": [1, 2]}, d=4, method="ridge", datasets=4)')
def plot_learners(
    results: Source, ax: Axes | None = None, *, score: str = "error", **layout: Unpack[Layout]
) -> Axes:
    """Draw each learner's test error against α, or another option, with the Bayes error."""
    return _draw("learners", results, ax, score, **layout)


@_documented('sweep(job="gep", grid={"d": [4, 8, 16]}, datasets=4)')
def plot_gep(results: Source, ax: Axes | None = None, **layout: Unpack[Layout]) -> Axes:
    """Draw the distances and errors of `gep` against a size, each with its fitted power law."""
    return _draw("gep", results, ax, **layout)


@_documented("compare(d=4, datasets=8)")
def plot_diagnostics(
    results: Source, ax: Axes | None = None, *, metric: str = "rhat", **layout: Unpack[Layout]
) -> Axes:
    """Draw how well the chains mixed: of one result at each stage, or of several at t = 0.

    Each point is a mean over datasets. `sample` has one dataset, and shows its worst value.
    """
    return _draw("diagnostics", results, ax, metric, **layout)


@_documented("compare(d=4, datasets=8)")
def plot_path(results: Source, ax: Axes | None = None) -> Axes:
    """Draw the free entropy f(t) of each result, from the network at t = 0 to the GLM at t = 1."""
    return _draw("path", results, ax)


@_documented("compare(d=4, datasets=32)")
def plot_terms(results: Source, ax: Axes | None = None) -> Axes:
    """Draw the terms A₁, A₂, A₃ and B against t, with df/dt = −A₁ + A₂ + A₃. The mean of B is 0."""
    return _draw("terms", results, ax)


@_documented('compare(d=4, estimator="surrogate", datasets=8)')
def plot_learning_curve(results: Source, ax: Axes | None = None, *, key: str = "error") -> Axes:
    """Draw the error, the free entropy or a gap against the number of samples, from one run."""
    return _draw("learning_curve", results, ax, key)


@_documented('train(d=4, method="gamp", datasets=4)')
def plot_curves(results: Source, ax: Axes | None = None) -> Axes:
    """Draw the test error and the training error of each iterative method against its step."""
    return _draw("curves", results, ax)


@_documented('error(d=4, start="both", trace=True, overlaps=False, datasets=8)')
def plot_trace(results: Source, ax: Axes | None = None, *, traced: str = "error") -> Axes:
    """Draw the error, an overlap or an observable against the transition, for each start."""
    return _draw("trace", results, ax, traced)
