"""The general figure: any estimates against any option, with their theory and fits. The named
figures of a gap or a distance are its presets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bnn_equiv.config.commands import ReportConfig
from bnn_equiv.config.errors import ConfigError, suggestion
from bnn_equiv.config.options import RATIOS
from bnn_equiv.config.resolve import resolve
from bnn_equiv.data.sheet import listed
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.reports import marks
from bnn_equiv.reports.comparisons import Scaling
from bnn_equiv.reports.marks import THEORY
from bnn_equiv.reports.series import (
    Entry,
    Keys,
    Series,
    Source,
    choose_x,
    collect,
    names_in,
    split,
    usable,
    varying,
)
from bnn_equiv.reports.text import DISTANCES, ends, joined, label_of
from bnn_equiv.reports.theory import MOST_CURVES, curve

GAP_AXES = "d", "p", "alpha", "n"
"""A gap is drawn against the first of these that varies."""
_SIDES = {"network": "network", "glm": "GLM", "test": "", "theory": ""}


class Quantity(NamedTuple):
    key: str
    """The estimate's name. If no result has that estimate, only the theory is drawn."""
    side: str
    """Whose it is, such as the GLM's, or else empty."""
    name: str
    """The key without its side, which is also its key in the theory."""

    @classmethod
    def of(cls, key: str) -> "Quantity":
        side, _, rest = (f"network_{key}" if key == "log_evidence" else key).partition("_")
        return cls(key, _SIDES[side], rest) if side in _SIDES and rest else cls(key, "", key)

    @property
    def is_gap(self) -> bool:
        return self.name.endswith("_gap")

    @property
    def words(self) -> str:
        return label_of(self.name).axis


def quantities(entries: Sequence[Entry], y: Keys) -> list[Quantity]:
    """Look the keys up. One without a side, such as `error`, stands for each side that has it.
    With no key, the main estimate is taken."""
    measured = dict.fromkeys(name for each in entries for name in each.estimates)
    numbers = {k for each in entries for k in each.theory if each.predicted(k) is not None}
    known = {*measured, *numbers, *(f"theory_{name}" for name in numbers)}
    main = "free_entropy_gap", "error_gap", "test_error", "log_evidence", *DISTANCES, "error"
    found: list[str] = []
    for key in names_in(y) or [name for name in main if name in known][:1] or [*measured][:1]:
        sides = [name for side in _SIDES if (name := f"{side}_{key}") in measured]
        if key not in known and not sides:
            hint = suggestion(key, known) or f" They have: {listed(measured or sorted(numbers))}."
            raise ConfigError(f"the results have no estimate {key!r}.{hint}", "y")
        found += [key] if key in measured else sides or [key]
    if not found:
        raise ConfigError("the results have no estimates", "y")
    return list(map(Quantity.of, dict.fromkeys(found)))


def one_a_point(entries: Sequence[Entry]) -> list[Entry]:
    """Split each result of `theory` with several values of α into one entry for each."""
    found = []
    for entry in entries:
        axis = next((k for k in RATIOS if isinstance(entry.config.get(k), list)), None)
        if axis is None:
            found.append(entry)
            continue
        count, d = len(entry.config[axis]), entry.config["d"]
        lists = {k: x for k, x in entry.theory.items() if isinstance(x, list) and len(x) == count}
        for at, value in enumerate(entry.config[axis]):
            n = value * d ** RATIOS[axis].power
            ratios = {k: round(n / d**x.power, 10) for k, x in RATIOS.items() if x.size == "n"}
            theory = entry.theory | {name: values[at] for name, values in lists.items()}
            keys, config = entry.keys | ratios | {"n": n}, entry.config | {axis: value}
            found.append(replace(entry, keys=keys, config=config, theory=theory, swept=(axis,)))
    return found


@marks.documented('sweep(job="theory", grid={"alpha": [1, 2, 4]})', ', y="error_gap", x="alpha"')
def plot(
    results: Source,
    ax: Axes | None = None,
    *,
    y: Keys = None,
    x: str | None = None,
    group_by: Keys = None,
    xscale: str | None = None,
    yscale: str | None = None,
    fit: bool | None = None,
) -> Axes:
    """Draw any estimates against any option, with the theory where there is one.

    Signs are kept on a linear axis. A gap or a distance against a size gets logarithmic axes and a
    fitted power law, unless you choose otherwise.
    """
    options = {"y": y, "x": x, "group_by": group_by, "xscale": xscale, "yscale": yscale, "fit": fit}
    config = resolve(None, options, ReportConfig)
    return Chart.of(collect(results)[0], config.y, config)(marks.axes(ax))


@dataclass(frozen=True)
class Chart:
    """One panel, with every choice made. Calling it draws it."""

    lines: list[tuple[Quantity, Series]]
    x: str
    xscale: str | None
    yscale: str
    fit: bool
    times_d: bool = False
    """Whether each value is multiplied by its d, which makes a gap's prediction level."""

    @classmethod
    def of(
        cls,
        entries: Sequence[Entry],
        y: Keys,
        config: ReportConfig,
        *,
        named: bool = False,
        times_d: bool = False,
    ) -> "Chart":
        """`config` gives the x axis, the grouping, the scales and the fit, where it has them. A
        figure that the user has `named` expects a power law of any quantity."""
        entries = one_a_point(entries)
        shown = quantities(entries, y)
        entries = [each for each in entries if any(_has(each, q) for q in shown)]
        falling = named or all(each.is_gap or each.name in DISTANCES for each in shown)
        x = choose_x(entries, config.x, GAP_AXES if falling else ("alpha", "p"))
        found = split(entries, x, config.group_by)
        lines = [(q, s) for s, q in product(found, shown) if any(_has(e, q) for e in s.entries)]
        positive = all(each.is_numeric and each.x.min() > 0 for each in found)
        law = falling and positive and not times_d and _follows_a_law(x, found, config, named=named)
        fit = not times_d and (law if config.fit is None else config.fit)
        xscale = config.xscale or ("log" if fit else None)
        if (fit or xscale == "log") and not positive:
            reason = "a power law or a logarithmic axis needs numbers above 0"
            raise ConfigError(f"{reason}, and {x} is not", "x")
        yscale = config.yscale or ("log" if fit or law else "linear")
        return cls(lines, x, xscale, yscale, fit, times_d)

    @cached_property
    def scalings(self) -> list[Scaling]:
        lines = [(q, series) for q, series in self.lines if self.fit and series.rows(q.key)]
        return [Scaling.of(series, q.key, self.x) for q, series in lines]

    @property
    def _quantities(self) -> list[Quantity]:
        return list(dict.fromkeys(quantity for quantity, _ in self.lines))

    def __call__(self, ax: Axes) -> Axes:
        laws, drawn = iter(self.scalings), set[tuple[str, str]]()
        for (quantity, series), (colour, marker) in zip(self.lines, marks.styles(), strict=False):
            label, measured = self._label(quantity, series), bool(series.rows(quantity.key))
            if measured:
                scaling = next(laws) if self.fit else None
                self._points(ax, quantity, series, scaling, label, color=colour, marker=marker)
            # Both sides of a gap have one limit.
            if (series.label, quantity.name) not in drawn:
                drawn.add((series.label, quantity.name))
                self._theory(ax, quantity, series, colour, None if measured else label or "theory")
        (first, *others), logarithmic = self._quantities, self.yscale == "log"
        if first.is_gap and not others and self.fit and logarithmic and self.x in ("d", "p", "n"):
            _proved_rates(ax, max((s for _, s in self.lines), key=lambda s: len(s.x)), first.key)
        if first.is_gap and not (logarithmic or self.times_d):
            ax.axhline(0, color=THEORY, linewidth=0.5, zorder=0)
        ax.set_yscale(self.yscale)
        places = [place for _, series in self.lines for place in series.x]
        marks.label_x(ax, self.x, places, log=self.xscale == "log" if self.xscale else None)
        ax.set_ylabel(self._ylabel, parse_math=False)
        return marks.finish(ax, **marks.ABOVE if self.fit or self.times_d else {})

    @property
    def _ylabel(self) -> str:
        words, *others = dict.fromkeys(each.words for each in self._quantities)
        words = f"{'d × ' * self.times_d}{'value' if others else words}"
        rows = (row for quantity, series in self.lines for row in series.rows(quantity.key))
        signed = self._quantities[0].is_gap or any(each.value < 0 for _, each, _ in rows)
        return f"|{words}|" if self.yscale == "log" and signed else words

    def _label(self, quantity: Quantity, series: Series) -> str:
        """Name only what tells this line from the others."""
        sides, words = ({getattr(q, k) for q in self._quantities} for k in ("side", "words"))
        parts = quantity.side * (len(sides) > 1), quantity.words * (len(words) > 1)
        return joined(*parts, series.label)

    def _points(
        self,
        ax: Axes,
        quantity: Quantity,
        series: Series,
        scaling: Scaling | None,
        label: str,
        **style: Any,
    ) -> None:
        rows, law = series.rows(quantity.key), scaling and scaling.law
        if self.times_d:
            sizes = (each.config["d"] for each in series.entries if quantity.key in each.estimates)
            pairs = zip(rows, sizes, strict=True)
            rows = [(x, Estimate(d * e.value, d * e.se), ok) for (x, e, ok), d in pairs]
        sign, other = 1, list[Any]()
        if self.yscale == "log":
            sign = np.sign(law.amplitude if law else sum(e.value for _, e, _ in rows)) or 1
            sized = [(sign * e.value < 0, (x, Estimate(abs(e.value), e.se), k)) for x, e, k in rows]
            rows, other = ([row for apart, row in sized if apart == side] for side in (False, True))
        label = joined(label, "negative" if sign < 0 else "")
        label = joined(label, scaling.summary if scaling else "", by=": ")
        beside_theory = any(each.predicted(quantity.name) for each in series.entries)
        marks.points(ax, rows, label=label or "measured" * beside_theory, **style)
        if other:
            marks.points(ax, other, fillstyle="none", **style)
            marks.explain(ax, "open: the other sign", "o", fillstyle="none")
        if law:
            x = np.geomspace(series.x.min(), series.x.max())
            ax.plot(x, sign * law(x), color=style["color"], linewidth=1)

    def _theory(
        self, ax: Axes, quantity: Quantity, series: Series, colour: str, label: str | None
    ) -> None:
        """A line with a `label` has no measurements beside it. Lone values are short dashes."""
        shared = sum(each is series and q.name == quantity.name for q, each in self.lines) > 1
        few = len({each.label for _, each in self.lines}) <= MOST_CURVES
        dense = self.x == "alpha" and few and label is None and len(set(series.x)) > 1
        name = f"{quantity.name}_coefficient" if self.times_d else quantity.name
        span = series.x.tolist() if dense else ()
        x, values = curve(series, name, span)
        if self.times_d:  # A coefficient is known also at sizes that get no prediction.
            places, gaps = curve(series, quantity.name, span)
            kept = np.isin(x, places[np.isfinite(gaps)])
            x, values = x[kept], values[kept]
        if not len(x) or (self.yscale == "log" and not values.any()):
            return
        style = dict(marks.PREDICTED if quantity.is_gap else marks.LIMIT)
        if len(x) == 1 or x.dtype.kind != "f":
            style |= {"marker": "_", "markersize": 14, "linestyle": "none"}
        style |= {"color": THEORY if shared else colour, "label": label}
        ax.plot(marks.as_text(x), abs(values) if self.yscale == "log" else values, **style)
        ranges = np.array([ends(each.theory, name) for each in series.entries])
        marks.band(ax, marks.as_text(series.x), series.theory(name), ranges, colour)
        if quantity.is_gap:
            marks.name_prediction(ax)
        elif label is None:
            marks.explain(ax, "replica formula", **marks.LIMIT)


def _has(entry: Entry, quantity: Quantity) -> bool:
    """A result that measured other things counts only if the theory alone was asked for."""
    of_theory = entry.command == "theory" or quantity.key.removeprefix("theory_") == quantity.name
    stored = entry.predicted(quantity.name) is not None
    return quantity.key in entry.estimates or (of_theory and stored)


def _follows_a_law(x: str, found: Sequence[Series], config: ReportConfig, *, named: bool) -> bool:
    """Tell whether to fit a power law along x. A size gets one, and in a figure that the user has
    `named` so does any option but α. If n alone changes then α does, unless the user chose n."""
    if x == "n":
        return bool(config.x) or any("d" in varying(series.entries) for series in found)
    return x in ("d", "p", "width_ratio") or (named and x not in ("alpha", "quadratic_alpha"))


def _proved_rates(ax: Axes, series: Series, quantity: str) -> None:
    """Draw both rates from the series' first point, since their constants are unknown."""
    first = series.entries[0]
    if quantity not in first.estimates or any("rate_2023" not in x.theory for x in series.entries):
        return
    start = max(abs(first.estimates[quantity].value), first.estimates[quantity].se)
    for year, dashes in ((2023, ":"), (2025, "--")) if np.ptp(series.x) > 0 else ():
        rates = np.array([each.theory[f"rate_{year}"] for each in series.entries])
        slope = np.polyfit(np.log(series.x), np.log(rates), 1)[0]
        name = f"rate proved in {year}, slope {slope:.2f}"
        if quantity != "free_entropy_gap" or first.theory[f"outside_{year}"]:
            name += " (not for this case)"
        ax.plot(series.x, start * rates / rates[0], dashes, color=THEORY, linewidth=1, label=name)


@marks.documented('sweep(job="gep", grid={"d": [4, 8, 16]}, datasets=4)')
def plot_gep(
    results: Source, ax: Axes | None = None, *, x: str | None = None, group_by: Keys = None
) -> Axes:
    """Draw the distances and errors of `gep` against a size, each with its fitted power law."""
    config = resolve(None, {"x": x, "group_by": group_by}, ReportConfig)
    return gep_chart(collect(results)[0], config, named=True)(marks.axes(ax))


@marks.documented('sweep(job="error", grid={"d": [2, 4]}, datasets=8)')
def plot_gap(
    results: Source,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    group_by: Keys = None,
    quantity: str | None = None,
    times_d: bool = False,
) -> Axes:
    """Draw a gap with its prediction.

    Against a size, the axes are logarithmic and show a fitted power law and the proved rates.
    Against α, the gap keeps its sign on a linear axis.
    """
    config = resolve(None, {"x": x, "group_by": group_by}, ReportConfig)
    chart = gap_chart(collect(results)[0], config, quantity, named=True, times_d=times_d)
    return chart(marks.axes(ax))


def gap_chart(
    entries: Sequence[Entry], config: ReportConfig, name: str | None, **style: bool
) -> Chart:
    name = name or main_gap(entries)
    if not (having := [each for each in entries if name in each.estimates]):
        raise ConfigError(f"none of the results has the estimate {name}", "figure")
    return Chart.of(having, [name], config, **style)


def gep_chart(entries: Sequence[Entry], config: ReportConfig, *, named: bool) -> Chart:
    entries = usable(entries, "gep")
    measured = [name for name in DISTANCES if any(name in each.estimates for each in entries)]
    return Chart.of(entries, measured, config, named=named)


def main_gap(entries: Sequence[Entry]) -> str:
    with_path = any("free_entropy_gap" in each.estimates for each in entries)
    return "free_entropy_gap" if with_path else "error_gap"
