"""The command `report`: which figures it draws, what it returns, and the writing of its files."""

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.config.commands import IMAGE_FORMATS, TABLE_FORMATS, ReportConfig
from bnn_equiv.config.errors import ConfigError, SaveError, refuse
from bnn_equiv.config.resolve import describe, resolve
from bnn_equiv.reports import plots, series, tables, text
from bnn_equiv.reports.marks import Panel, draw
from bnn_equiv.reports.quantities import look_up
from bnn_equiv.reports.series import Entries, Scaling, Source
from bnn_equiv.results import files
from bnn_equiv.results.result import Result

MARK = "bnn_equiv report"
"""Every file of a report says this, and so may be replaced by the next."""
_OTHER_FORMATS = {"jpg", "jpeg", "eps", "ps", "tif", "tiff", "gif", "html", "txt", "xlsx", "json"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Result):
    """What `report` returns. Its `records` has one row a result, and `files` what was written."""

    rows: text.Rows
    """These are the cells of the rounded tables."""
    drawings: dict[str, list[Panel]]
    title: str
    scalings: list[Scaling]
    pairs: list[dict[str, Any]]
    files: Sequence[str] = ()

    @property
    def differences(self) -> list[dict[str, Any]]:
        """The paired changes between results that have the same test rows."""
        return self.pairs

    @property
    def fits(self) -> list[dict[str, Any]]:
        """The power laws, each with its `quantity`, `x`, `series`, `exponent` and `amplitude`."""
        return [
            {"quantity": each.quantity, "x": each.x, "series": each.series}
            | {key: value for key, value in each.law._asdict().items() if value is not None}
            for each in self.scalings
            if each.law
        ]

    def to_dict(self) -> dict[str, Any]:
        keys = "command", "status", "warnings", "config", "fits", "differences", "files"
        rows = [row.dropna().to_dict() for _, row in self.records.astype(object).iterrows()]
        return {k: getattr(self, k) for k in keys} | {"figures": [*self.drawings], "results": rows}

    def figure(self, *names: str) -> Figure:
        """Draw these figures, or all, as the panels of one."""
        panels = [panel for name in names or self.drawings for panel in self.drawings[name]]
        draw(panels, figure := Figure(), self.title)
        return figure

    def plot(self, ax: Axes | Figure | None = None) -> Axes:
        """Draw the first figure."""
        refuse(not self.drawings, "these results allow no figure", "figure")
        return draw(next(iter(self.drawings.values()))[:1], ax, self.title)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a file or a folder, as `out` would have."""
        _write(self, folder, overwrite=overwrite)

    def text(self) -> str:
        fits = [f"{each.name} against {each.x}: {each.summary}" for each in self.scalings]
        offer = f"figures: {', '.join(self.drawings) or 'none'}; give --out to write them"
        written = [f"wrote {file}" for file in self.files] or [offer]
        paired = tables.of_differences(self.differences)
        return text.paragraphs([text.columns(self.rows), fits, paired, written])


def report(*results: Source, **options: Any) -> Report:
    config = resolve(None, options, ReportConfig)
    entries, notes = series.collect(results)
    for option in "group_by", "x":
        series.known_keys(entries, getattr(config, option), option)
    drawings = plots.drawings(entries, config, notes)
    scalings = [each for drawn in drawings.values() for panel in drawn for each in panel.fits]
    if unreliable := sum(not entry.reliable for entry in entries):
        notes.append(f"{unreliable:,} of the results are unreliable: marked, and in no fit.")
    notes += [f"{each.name}: {note}" for each in scalings for note in each.notes]
    records, rows = _tabulated(entries, config)
    made = Report(
        command="report",
        status="ok",
        warnings=notes,
        records=records,
        config=describe(config),
        rows=rows,
        drawings=drawings,
        title=plots.what_is_fixed(entries),
        scalings=[each for each in scalings if each.law],
        pairs=[*series.differences(entries, config.x, config.group_by)],
    )
    if config.out is None:
        return made
    return replace(made, files=_write(made, config.out, overwrite=config.overwrite))


def _tabulated(entries: Entries, config: ReportConfig) -> tuple[pd.DataFrame, text.Rows]:
    """Give all numbers with the keys that tell the results apart, and the table that is printed."""
    varied = [key for key in series.varying(entries) if key not in ("d", "p", "n", "seed")]
    keys = [k for k in ("d", "p", "n", *varied) if any(k in entry.keys for entry in entries)]
    rows = [
        {key: entry.keys.get(key) for key in (*keys, "seed")}
        | files.flat_row(vars(entry))
        | {"status": entry.status, "source": entry.source}
        for entry in entries
    ]
    records = files.frame(rows, ("status", "source"))
    chosen = look_up(entries, series.names_in(config.y)) if config.y else []
    whose = "", "perceptron_", "perceptron_gamp_"
    limits = (f"theory_{x}{each.name}" for each in chosen for x in whose)
    shown = [*(each.key for each in chosen), *limits]
    asked = {config.x, *(key for each in entries for key in each.swept)}
    hidden = {"quadratic_alpha", "width_ratio"} - asked
    if all(each.side not in ("", "test") for each in chosen):  # Each column names its predictor.
        hidden |= {"method", "bayes"}
    keys = [key for key in keys if key not in hidden]
    return records, tables.of_several(records, keys, [k for k in shown if k not in keys])


def _write(report: Report, out: str | os.PathLike[str], *, overwrite: bool) -> list[str]:
    """Write a figure, a table or a folder of both. A file of the user's is never replaced."""
    path = Path(out).expanduser()
    if (kind := path.suffix[1:].lower()) in _OTHER_FORMATS and not path.is_dir():
        kinds = ", ".join(f".{each}" for each in (*IMAGE_FORMATS, *TABLE_FORMATS))
        raise ConfigError(f"a report is written as {kinds}, or into a folder", "out")
    if kind in (*IMAGE_FORMATS, *TABLE_FORMATS) and not path.is_dir():
        names = {path: tuple(report.drawings)}
    else:
        names = {
            path / f"{name}.{kind}": (name,) for name in report.drawings for kind in IMAGE_FORMATS
        }
        names |= {path / f"table.{kind}": () for kind in TABLE_FORMATS}
    for file in names:
        files.check_writable(file.parent)
        if file.exists() and not (file.is_file() and (overwrite or _is_ours(file))):
            reason = f"{file} is there already, and no report wrote it"
            raise ConfigError(reason, "out", "overwrite")
    no_figure = kind in IMAGE_FORMATS and not report.drawings
    refuse(no_figure, "these results allow no figure; write a table", "out")

    figure, csv = cache(report.figure), files.to_csv(report.records)
    written = {"md": _markdown(report.rows), "csv": csv, "tex": _latex(report.rows)}
    contents = {}
    for file, figures in names.items():
        kind = file.suffix[1:].lower()
        contents[file] = written.get(kind) or _image(figure(*figures), kind)
    try:
        for file, content in contents.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            files.replace(file, content)  # type: ignore[arg-type]
    except OSError as error:
        raise SaveError(f"cannot write to {path}: {error.strerror or error}", report) from error
    return list(map(str, names))


def _image(figure: Figure, kind: str) -> bytes:
    metadata = {"Software" if kind == "png" else "Creator": MARK}
    # Journals ask for embedded TrueType fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(image := io.BytesIO(), format=kind, dpi=200, metadata=metadata)
    return image.getvalue()


def _markdown(rows: text.Rows) -> str:
    head, *body = ([re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", x) for x in row] for row in rows)
    lines = head, ["---"] * len(head), *body
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n<!-- {MARK} -->\n"


def _latex(rows: text.Rows) -> str:
    """Return a tabular that needs no LaTeX package. Only numbers are set as mathematics."""
    signs = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    signs |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    signs |= {"[": "{[}", "*": "{*}"} | {each: f"\\{each}" for each in "&%$#_{}"}

    def typeset(cell: str) -> str:
        escaped = cell.translate(str.maketrans(signs))
        if not re.fullmatch(r"(-?[\d.]+(e[-+]\d+)?%?( ± | to |$))+", cell):
            return escaped
        powers = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", escaped)
        return "${}$".format(powers.replace("±", r"\pm").replace(" to ", "$ to $"))

    head, *body = (" & ".join(map(typeset, row)) + r" \\" for row in rows)
    lines = [f"% {MARK}", rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline", head, r"\hline"]
    return "\n".join([*lines, *body, r"\hline", r"\end{tabular}", ""])


def _is_ours(file: Path) -> bool:
    """Tell whether a report wrote it. A table with the user's text around it is the user's."""
    content, mark, kind = file.read_bytes(), MARK.encode(), file.suffix[1:].lower()
    if kind == "csv":
        return content.partition(b"\n")[0].endswith(b",status,source\r")
    if kind == "md":
        return content.startswith(b"| ") and content.endswith(mark + b" -->\n")
    if kind == "tex":
        return content.startswith(b"% " + mark) and content.endswith(b"\\end{tabular}\n")
    return mark in content
