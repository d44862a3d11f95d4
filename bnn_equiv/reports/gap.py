"""A gap against size, with its fitted exponent and the proved rates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import RATIOS
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.records.power_law import PowerLaw, fit_power_law
from bnn_equiv.reports import marks
from bnn_equiv.reports.colours import THEORY
from bnn_equiv.reports.series import Keys, Series, choose_x, mixes_problems, split, varying
from bnn_equiv.reports.sources import Entry, Source, collect
from bnn_equiv.reports.text import with_error

GAPS = {"free_entropy_gap": "|gap in free entropy|", "error_gap": "|gap in error|"}
SIZES = "d", "p", "n"
POOR_FIT = 0.01


class Scaling(NamedTuple):
    quantity: str
    x: str
    series: Series
    gaps: list[Estimate]
    law: PowerLaw | None
    notes: list[str]

    @property
    def name(self) -> str:
        return f"{self.quantity} at {self.series.label}" if self.series.label else self.quantity

    @property
    def summary(self) -> str:
        if self.law is None:
            return "no fit"
        text = f"exponent {with_error(self.law.exponent)}"
        if self.law.p_value is None:
            return f"{text}, from two points"
        return f"{text}, χ²/dof {self.law.chi2:.1f}/{self.law.dof}, P = {self.law.p_value:.2g}"


def scalings(
    entries: Sequence[Entry], quantity: str, x: str | None, group_by: Keys
) -> list[Scaling]:
    """One for each series. Unreliable results stay out of the fits."""
    if not (entries := [each for each in entries if each.estimate(quantity)]):
        raise ConfigError(f"none of the results has the estimate {quantity}", "figure")
    x, found = choose_x(entries, x, SIZES), []
    for series in split(entries, x, group_by):
        if series.x.dtype.kind != "f" or series.x.min() <= 0:
            raise ConfigError(f"a logarithmic axis needs numbers above 0, and {x} is not", "x")
        gaps = [Estimate(**each.data["estimates"][quantity]) for each in series.entries]
        values, errors = np.array([(gap.value, gap.se) for gap in gaps]).T
        used = np.array([each.reliable for each in series.entries]) & (errors > 0)
        law = fit_power_law(series.x[used], values[used], errors[used])
        notes = _notes(series, x, law, np.array(series.entries)[used])
        found.append(Scaling(quantity, x, series, gaps, law, notes))
    return found


def _notes(series: Series, x: str, law: PowerLaw | None, used: np.ndarray) -> list[str]:
    if law is None:
        many = len(np.unique(series.x)) > 1
        return ["no exponent, as too few reliable points are told from 0."] if many else []
    notes = []
    if law.p_value is not None and law.p_value < POOR_FIT:
        notes.append(f"no power law fits (P = {law.p_value:.1g}); its exponent is a mean slope.")
    if keys := mixes_problems(series, x):
        notes.append(f"the fit joins results that differ in {', '.join(keys)}.")
    for ratio in RATIOS.values():
        if any(ratio not in each.keys for each in series.entries):
            continue
        true = [each.place(ratio) for each in series.entries]
        if ratio not in varying(series.entries) and np.ptp(true) > 1e-9:
            notes.append(f"whole sizes make {ratio} range from {min(true):.4g} to {max(true):.4g}.")
    streams = [(each.keys["seed"], each.keys.get("first_dataset")) for each in used]
    if len(set(streams)) < len(streams):
        notes.append("some results share a seed, and the fit takes them as independent.")
    return notes


def plot_gap(
    results: Source,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    group_by: Keys = None,
    quantity: str | None = None,
) -> Axes:
    """The size of a gap on logarithmic axes. `quantity` is an estimate's name: by default the gap
    in free entropy if it was measured, and else that in the error."""
    entries = collect(results)[0]
    found = scalings(entries, quantity or main_gap(entries), x, group_by)
    ax, (quantity, x) = marks.axes(ax), found[0][:2]
    ax.set_yscale("log")
    for each, (colour, marker) in zip(found, marks.styles(), strict=False):
        draw_scaling(ax, each, colour, marker)
    if x in SIZES and "rate_2023" in found[0].series.entries[0].data["theory"]:
        _proved_rates(ax, max(found, key=lambda each: len(each.gaps)))
    marks.label_x(ax, x, np.concatenate([each.series.x for each in found]).tolist(), log=True)
    ax.set_ylabel(GAPS.get(quantity, f"|{quantity}|"), parse_math=False)
    # The legend is wide, and would cover the falling points.
    return marks.finish(ax, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2)


def main_gap(entries: Sequence[Entry]) -> str:
    return next((name for name in GAPS if any(e.estimate(name) for e in entries)), "error_gap")


def draw_scaling(ax: Axes, scaling: Scaling, colour: str, marker: str) -> None:
    series, law, gaps = scaling.series, scaling.law, scaling.gaps
    sign = np.sign(law.amplitude if law else sum(gap.value for gap in gaps)) or 1
    name = ": ".join(filter(None, (series.label, scaling.summary)))
    for same in True, False:
        rows = [
            (x, Estimate(abs(gap.value), gap.se), entry.reliable)
            for x, gap, entry in zip(series.x, gaps, series.entries, strict=True)
            if (gap.value * sign >= 0) == same
        ]
        style = {"label": name} if same else {"fillstyle": "none"}
        marks.points(ax, rows, color=colour, marker=marker, **style)
        if rows and not same:
            ax.plot([], [], "o", color=THEORY, fillstyle="none", label="open: the other sign")
    if law:
        ax.plot(series.x, abs(law(series.x)), color=colour, linewidth=1)


def _proved_rates(ax: Axes, scaling: Scaling) -> None:
    """Their constants are unknown, so both are drawn from the series' first point."""
    series, first = scaling.series, scaling.gaps[0]
    for year, dashes in (2023, ":"), (2025, "--"):
        theories = [each.data["theory"] for each in series.entries]
        rates = np.array([theory[f"rate_{year}"] for theory in theories])
        if np.ptp(series.x) > 0:
            slope = np.polyfit(np.log(series.x), np.log(rates), 1)[0]
            covered = scaling.quantity == "free_entropy_gap" and not theories[0][f"outside_{year}"]
            name = f"rate proved in {year}, slope {slope:.2f}"
            if not covered:
                name += " (not for this case)"
            start = max(abs(first.value), first.se)
            ax.plot(
                series.x, start * rates / rates[0], dashes, color=THEORY, linewidth=1, label=name
            )
