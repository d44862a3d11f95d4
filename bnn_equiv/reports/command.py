"""The command `report`."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.report import ReportConfig
from bnn_equiv.config.resolve import describe, resolve
from bnn_equiv.reports import gap, marks, markup, output, paths, series, trends
from bnn_equiv.reports.sources import NEEDS, Entry, Source, collect, usable
from bnn_equiv.reports.text import columns, paragraphs
from bnn_equiv.results import spreadsheet
from bnn_equiv.results.result import Result


class Drawing(NamedTuple):
    panels: list[Callable[[Axes], Axes]]
    scalings: Sequence[gap.Scaling] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Result):
    """`records` has one row a result, `fits` the power laws, and `files` what was written."""

    keys: list[str]
    drawings: dict[str, Drawing]
    files: Sequence[str] = ()

    @property
    def scalings(self) -> list[gap.Scaling]:
        return [x for each in self.drawings.values() for x in each.scalings if x.law]

    @property
    def fits(self) -> list[dict[str, Any]]:
        return [
            {"quantity": each.quantity, "x": each.x, "series": each.series.label}
            | {key: value for key, value in each.law._asdict().items() if value is not None}
            for each in self.scalings
            if each.law
        ]

    def to_dict(self) -> dict[str, Any]:
        keys = "command", "status", "warnings", "config", "fits", "files"
        rows = [row.dropna().to_dict() for _, row in self.records.astype(object).iterrows()]
        return {k: getattr(self, k) for k in keys} | {"figures": [*self.drawings], "results": rows}

    def figure(self, *names: str) -> Figure:
        """Draw these figures, or all, as the panels of one."""
        panels = [panel for name in names or self.drawings for panel in self.drawings[name].panels]
        across = 2 if len(panels) == 4 else min(len(panels), 3)
        down = math.ceil(len(panels) / across)
        width, height = (6.4, 4.2) if across == 1 else (5, 3.8)
        canvas = Figure(figsize=(width * across, height * down), layout="constrained")
        for k, panel in enumerate(panels, start=1):
            panel(canvas.add_subplot(down, across, k))
        return canvas

    def plot(self, ax: Axes | Figure | None = None) -> Axes:
        """Draw the first figure."""
        if not self.drawings:
            raise ConfigError("these results allow no figure", "figure")
        return next(iter(self.drawings.values())).panels[0](marks.axes(ax))

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a file or a folder, as `out` would have."""
        output.write(self, folder, overwrite=overwrite)

    def text(self) -> str:
        fits = [f"{each.name} against {each.x}: {each.summary}" for each in self.scalings]
        offer = f"figures: {', '.join(self.drawings) or 'none'}; give --out to write them"
        written = [f"wrote {file}" for file in self.files] or [offer]
        return paragraphs([columns(markup.cells(self.records, self.keys)), fits, written])


def report(*results: Source, **options: Any) -> Report:
    """Make figures and tables from results, or from the folders of results and sweeps.

        report("results/sizes", figure="gap", out="gap.pdf").fits

    The options are those of `bnn-equiv report --help`. Nothing is sampled, and no code of the
    user's is imported. Bad input raises ConfigError.
    """
    return run_report(results, resolve(None, options, ReportConfig))


def run_report(results: Source, config: ReportConfig) -> Report:
    entries, notes = collect(results)
    for key in filter(None, (config.group_by or "").split(",")):
        series.check_key(entries, key, "group_by")
    if config.x:
        series.check_key(entries, config.x, "x")
    names = [config.figure] if config.figure else _allowed(entries, config.x)
    drawings = {k: _drawing(k, entries, x=config.x, group_by=config.group_by) for k in names}
    if unreliable := sum(not entry.reliable for entry in entries):
        notes.append(f"{unreliable:,} of the results are unreliable: marked, and in no fit.")
    notes += [
        f"{x.name}: {n}" for each in drawings.values() for x in each.scalings for n in x.notes
    ]
    varied = [key for key in series.varying(entries) if key not in ("d", "p", "n", "seed")]
    keys = [k for k in ("d", "p", "n", *varied) if any(k in entry.keys for entry in entries)]
    rows = [
        {key: entry.keys.get(key) for key in (*keys, "seed")}
        | spreadsheet.flat_row(vars(entry))
        | {"status": entry.status, "source": entry.source}
        for entry in entries
    ]
    made = Report(
        command="report",
        status="ok",
        warnings=notes,
        records=spreadsheet.frame(rows, ("status", "source")),
        config=describe(config),
        keys=keys,
        drawings=drawings,
    )
    if config.out is None:
        return made
    return replace(made, files=output.write(made, config.out, overwrite=config.overwrite))


def _allowed(entries: list[Entry], x: str | None) -> list[str]:
    """Name the figures to draw if none is asked for. Learners and falling gaps come first, as they
    are what such results were made for."""
    counts = {name: len(list(filter(need.met_by, entries))) for name, need in NEEDS.items()}
    names = [name for name, need in NEEDS.items() if 0 < counts[name] <= need.most]
    with_gaps = [each for each in entries if "error_gap" in each.estimates]
    size = series.choose_x(with_gaps, x, gap.SIZES) if with_gaps and not x else x
    # n alone changing is α changing, along which a gap follows no power law.
    if size in gap.SIZES and size in series.varying(with_gaps) and (size != "n" or x == "n"):
        names[:0] = ["gap"] if gap.main_gap(entries) == "error_gap" else ["gap", "error_gap"]
    return sorted(names, key=lambda name: name not in ("learners", "curves"))


def _drawing(name: str, entries: list[Entry], **axis: Any) -> Drawing:
    if name in ("gap", "error_gap"):
        quantity = gap.main_gap(entries) if name == "gap" else name
        panel = partial(gap.plot_gap, entries, quantity=quantity, **axis)
        return Drawing([panel], gap.scalings(entries, quantity, **axis))
    entries = usable(entries, name)
    diagnostics = partial(trends.plot_diagnostics, entries, **axis)
    panels: dict[str, list[Any]] = {
        "learners": [partial(trends.plot_learners, entries, **axis)],
        "curves": [partial(paths.plot_curves, entries)],
        "error": [partial(trends.plot_error, entries, **axis)],
        "path": [partial(paths.plot_path, entries)],
        "terms": [partial(paths.plot_terms, entries)],
        "diagnostics": [partial(diagnostics, metric=metric) for metric in trends.METRICS],
        "gep": [partial(gap.plot_gep, entries, **axis)],
    }
    return Drawing(panels[name], gap.gep_scalings(entries, **axis) if name == "gep" else ())
