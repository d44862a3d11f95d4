"""The points of the general figure: any estimates against any option, with theories and fits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, compress, product
from typing import Any

import numpy as np

from bnn_equiv.config.commands import ReportConfig
from bnn_equiv.config.errors import ConfigError, refuse
from bnn_equiv.config.model import READOUTS, is_built_in
from bnn_equiv.config.options import FUNCTIONS, RATIOS
from bnn_equiv.reports.marks import Panel, Point
from bnn_equiv.reports.quantities import (
    BAYES_AXIS,
    DISTANCES,
    FIRST_ORDER,
    GROUPS,
    THEORIES,
    TRANSITIONS,
    Quantity,
    is_matched,
    label_of,
    look_up,
    problem_options,
    sides,
)
from bnn_equiv.reports.series import (
    Entries,
    Entry,
    Scaling,
    Series,
    choose_x,
    names_in,
    other_keys,
    split,
    varying,
)
from bnn_equiv.reports.text import Values, joined

GAP_AXES = "d", "p", "alpha", "n"
"""A gap is drawn against the first of these that varies."""
MOST_SOLVED = 8
"""With more models than this, only the stored values of the theory are drawn."""


def chart(entries: Entries, y: str | None, config: ReportConfig, times_d: bool = False) -> Panel:
    """`config` gives the x axis, the grouping, the scales and the fit, where it has them. Each
    value may be drawn `times_d`, which makes a gap's prediction level."""
    shown, named = look_up(entries, names_in(y)), config.figure in ("gap", "error_gap", "gep")
    entries = [e for e in entries if any(q.key in e.estimates or q.name in e.theory for q in shown)]
    gaps = all(q.name.endswith("_gap") for q in shown)
    falling = named or all(q.name.endswith("_gap") or q.name in DISTANCES for q in shown)
    x = choose_x(entries, config.x, GAP_AXES if falling else ("alpha", "p"))
    if not (falling or config.fit) and any(e.command != "theory" for e in entries):
        kept = {x, *names_in(config.group_by)}
        entries = [e.without(*_not_of_model(e, shown, x) - kept) for e in entries]
    found = split(entries, x, config.group_by)

    law = is_positive(found, x, config) and falling and _follows_a_law(x, found, config, named)
    fit = not times_d and (law if config.fit is None else config.fit)
    xscale = config.xscale or ("log" if fit else None)
    yscale = config.yscale or ("log" if (fit or law) and not times_d else "linear")

    # With several quantities, each method says which one it shows.
    names = {q.name: label_of(q.name).axis * (len({q.name for q in shown}) > 1) for q in shown}
    points, fits = [], []
    for series, quantity in product(found, shown):
        if own := [each for each in series.entries if quantity.key in each.estimates]:
            scaling = Scaling.of(series.label, own, quantity.key, x) if fit else None
            points.append(_measured(series, quantity, names[quantity.name], scaling, times_d))
            fits += [scaling] if scaling else []
    if gaps and yscale == "linear" and not times_d:
        points.append(iter([Point("", "", None, 0.0, dashes="-")]))
    points += [_theories(s, found, x, *each, times_d) for s in found for each in names.items()]
    points += map(_transitions, found) if x == "alpha" else []
    if gaps and yscale == "log" and len(names) == 1 and fits and x in ("d", "p", "n"):
        points.append(_proved_rates(max(found, key=lambda series: len(series.x)), *names))
    ylabel = label_of(y).axis if y and y in GROUPS else _ylabel(entries, shown)
    return Panel(chain(*points), x, "d × " * times_d + ylabel, xscale, yscale, fits=fits)


def is_positive(found: Sequence[Series], x: str, config: ReportConfig) -> bool:
    positive = all(each.x.dtype == float and each.x.min() > 0 for each in found)
    reason = f"a power law or a logarithmic axis needs numbers above 0, and {x} is not"
    refuse((config.fit or config.xscale == "log") and not positive, reason, "x")
    return positive


def _not_of_model(entry: Entry, shown: list[Quantity], x: str) -> set[str]:
    """Name the keys that make no model of their own. A learner or a theory is a method, and a
    limit along its own ratio is that of every size."""
    if entry.command != "theory":
        return {"method", "bayes"} if all(q.side for q in shown) else set()
    limits = x == entry.ratio and not any("_gap" in q.name or "rate_" in q.name for q in shown)
    return {"model", *(("d", "p", "n", "alpha", "quadratic_alpha") * limits)}


def _follows_a_law(x: str, found: Sequence[Series], config: ReportConfig, named: bool) -> bool:
    """Tell whether to fit a power law along x. A size that varies gets one, and in a figure that
    the user has `named` so does any option but α. If n alone changes then α does, unless the user
    chose n."""
    if x == "n":
        return bool(config.x) or any("d" in varying(series.entries) for series in found)
    if named:
        return x not in ("alpha", "quadratic_alpha")
    return x in ("d", "p", "width_ratio") and any(np.ptp(series.x) > 0 for series in found)


def _ylabel(entries: Entries, shown: Sequence[Quantity]) -> str:
    of_bayes = all(q.name == "error" and q.side in ("network", "glm", "") for q in shown)
    if of_bayes and all(is_matched(e) and "data" not in e.config for e in entries):
        return BAYES_AXIS
    words = [*dict.fromkeys(label_of(q.name).axis for q in shown)]
    return " and ".join(words) if len(words) < 3 else "estimate"


def _measured(
    series: Series, quantity: Quantity, which: str, fit: Scaling | None, times_d: bool
) -> Iterator[Point]:
    key, side, _ = quantity
    own = [(x, e) for x, e in zip(series.x, series.entries, strict=True) if key in e.estimates]
    for x, entry in own:
        point = partial(Point, series.label, joined(sides(entry).get(side, ""), which))
        each, times = entry.estimates[key], entry.config["d"] if times_d else 1
        note = fit.summary if fit else ""
        yield point(x, times * each.value, times * each.se, entry.reliable, note=note)
    if fit and fit.law:
        for x in np.geomspace(own[0][0], own[-1][0]):
            yield point(x, float(fit.law(x)), dashes="-", note="fitted power law")


def _theories(
    series: Series, found: list[Series], axis: str, name: str, which: str, times_d: bool
) -> Iterator[Point]:
    known = sorted(_known(series, found, axis, name), key=lambda each: each["x"])
    for prefix, theory in ({"": FIRST_ORDER} if "_gap" in name else THEORIES).items():
        key = prefix + name
        if not (own := [each for each in known if key in each]):
            continue
        point = partial(Point, series.label, joined(theory.label, which), dashes=theory.dashes)
        keys = key, f"{key}_lower", f"{key}_upper", f"{theory.branch_of}{name}", "d"
        y, low, high, trunk, d = np.array([[each.get(k) for each in own] for k in keys], float)
        x, past = np.array([each["x"] for each in own]), np.zeros(len(own), bool)
        continuous = name in ("free_entropy", "mutual_information")
        if axis == "alpha" and not continuous and theory.jump in own[0]:
            past = x > own[0][theory.jump]
            if past.any() and not past.all():
                yield point(own[0][theory.jump], None)
        if theory.branch_of is not None:  # It keeps the points at which it leaves and returns.
            apart = np.isfinite(y) & (y != trunk)
            beside = np.convolve(apart, [1, 1, 1])[1:-1] > 0
            y = np.where(apart | (beside & ~past), y, math.nan)
        y *= d if times_d else 1
        yield from (point(x[k], y[k], low=low[k], high=high[k]) for k in range(len(own)))


def _known(series: Series, found: list[Series], axis: str, name: str) -> list[Values]:
    """Give the theory's values along a series: solved over the range of all that were `found`
    where that is possible, and else as they were stored."""
    stored = [_values(e, x, e.theory) for x, e in zip(series.x, series.entries, strict=True)]
    runs = [e for e in series.entries if e.command != "theory" and name in e.theory]
    places = np.unique([x for each in found for x in each.x])
    along = axis in ("alpha", "quadratic_alpha") and len(places) > 1 and len(found) <= MOST_SOLVED
    if not (runs and along and _is_ours(runs[0].config)) or other_keys(runs, axis):
        return stored
    run, count = runs[0], 33
    if any("extensive_error" in each.theory for each in runs):  # Its error jumps.
        count *= 3
    if run.theory.get("intercept") and run.config["readout"] in ("tanh", "abs"):  # It is slow.
        count //= 3
    spaced = (np.geomspace if places[0] > 0 else np.linspace)(places[0], places[-1], count)
    measured = (e for each in found for e in each.entries if e.command != "theory")
    jumps = [run.theory.get(key, math.nan) for key in TRANSITIONS if axis == "alpha"]
    near = np.outer([x for x in jumps if places[0] < x < places[-1]], [0.97, 0.99, 0.9999, 1.0001])
    xs = np.union1d(spaced, [*near.flat, *(each.place(axis) for each in measured)])
    samples = tuple(xs * run.config["d"] ** RATIOS[axis].power)
    try:
        solved = _solved(samples, "_gap" in name, **problem_options(run))
    except ConfigError:  # Its options are those of no problem with a teacher.
        return stored
    given = compress(stored, (each.command == "theory" for each in series.entries))
    return [*map(partial(_values, run), xs, solved), *given]


def _values(entry: Entry, x: Any, theory: Values) -> Values:
    """Give a theory with its `x` and `d`, under the keys that it has beside measurements. The GLM
    is no limit of a perceptron, and stands beside one only if it was measured too."""
    if (model := entry.config.get("model", "glm")) != "glm":
        theory = {f"{model}_{k}": v for k, v in theory.items()}
    elif "perceptron_error" in entry.theory and "glm_error" not in entry.estimates:
        theory = {k: v for k, v in theory.items() if k.startswith("perceptron_")}
    return {**theory, "x": x, "d": entry.config.get("d")}


def _is_ours(config: Values) -> bool:
    """Tell whether a problem can be made with no function or file of the user's."""
    functions = {k: config[k] for k in FUNCTIONS if k in config}
    known = (x in READOUTS if "readout" in k else is_built_in(x) for k, x in functions.items())
    plain = config["inputs"] in ("gaussian", "rademacher") and not config.get("covariance")
    return plain and all(known)


@lru_cache(maxsize=2 * MOST_SOLVED)
def _solved(samples: tuple[float, ...], gaps: bool, **options: Any) -> list[Values]:
    """Give what a run would store as its theory at each n, which need not be whole."""
    from bnn_equiv.formulas.summary import gap_formula, summarise  # A table needs no JAX.
    from bnn_equiv.problems.building import problem

    made = problem(**options)
    limits = [summarise(replace(made, n=n))[0] for n in samples]  # type: ignore[arg-type]
    if not gaps:
        return [*limits]
    gap = gap_formula(made)
    return [gap(n / made.student.d, limit) for n, limit in zip(samples, limits, strict=True)]


def _transitions(series: Series) -> Iterator[Point]:
    theories = (_values(entry, None, entry.theory) for entry in series.entries)
    for values, (key, label) in product(theories, TRANSITIONS.items()):
        if series.x[0] <= values.get(key, math.nan) <= series.x[-1]:
            yield Point(series.label, label, values[key], math.inf, dashes="-")


def _proved_rates(series: Series, name: str) -> Iterator[Point]:
    """Draw both rates from the series' first point, since their constants are unknown."""
    first = series.entries[0]
    if name not in first.estimates or any("rate_2023" not in x.theory for x in series.entries):
        return
    start = max(abs(first.estimates[name].value), first.estimates[name].se)
    for year, dashes in ((2023, ":"), (2025, "--")) if np.ptp(series.x) > 0 else ():
        rates = np.array([each.theory[f"rate_{year}"] for each in series.entries])
        slope = np.polyfit(np.log(series.x), np.log(rates), 1)[0]
        label = f"rate proved in {year}, slope {slope:.2f}"
        if name != "free_entropy_gap" or first.theory[f"outside_{year}"]:
            label += " (not for this case)"
        for x, rate in zip(series.x, rates, strict=True):
            yield Point("", label, x, start * rate / rates[0], dashes=dashes)
