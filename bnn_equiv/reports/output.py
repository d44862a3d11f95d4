"""What `report` returns, and the writing of its files. A user's own file is never replaced."""

import io
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnn_equiv.config.commands import IMAGE_FORMATS, TABLE_FORMATS
from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.reports import marks, markup
from bnn_equiv.reports.pairs import Difference, paired_table
from bnn_equiv.reports.scaling import Scaling
from bnn_equiv.reports.text import columns, paragraphs
from bnn_equiv.results.files import check_writable, replace, to_csv
from bnn_equiv.results.result import Result

Panel = Callable[[Axes], Axes]
_OTHER_FORMATS = {"jpg", "jpeg", "eps", "ps", "tif", "tiff", "gif", "html", "txt", "xlsx", "json"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Result):
    """What `report` returns. Its `records` has one row a result, and `files` what was written."""

    keys: list[str]
    shown: list[str] | None = None
    """These are the columns of the rounded tables, if the user has chosen them."""
    drawings: dict[str, list[Panel]]
    scalings: list[Scaling]
    pairs: Sequence[Difference] = ()
    files: Sequence[str] = ()

    @property
    def fits(self) -> list[dict[str, Any]]:
        """The power laws, each with its `quantity`, `x`, `series`, `exponent` and `amplitude`."""
        return [
            {"quantity": each.quantity, "x": each.x, "series": each.series.label}
            | {key: value for key, value in each.law._asdict().items() if value is not None}
            for each in self.scalings
            if each.law
        ]

    @property
    def differences(self) -> list[dict[str, Any]]:
        """The paired changes between results that have the same test rows."""
        return [each.to_dict() for each in self.pairs]

    def to_dict(self) -> dict[str, Any]:
        keys = "command", "status", "warnings", "config", "fits", "differences", "files"
        rows = [row.dropna().to_dict() for _, row in self.records.astype(object).iterrows()]
        return {k: getattr(self, k) for k in keys} | {"figures": [*self.drawings], "results": rows}

    def figure(self, *names: str) -> Figure:
        """Draw these figures, or all, as the panels of one."""
        panels = [panel for name in names or self.drawings for panel in self.drawings[name]]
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
        return next(iter(self.drawings.values()))[0](marks.axes(ax))

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a file or a folder, as `out` would have."""
        write(self, folder, overwrite=overwrite)

    def text(self) -> str:
        fits = [f"{each.name} against {each.x}: {each.summary}" for each in self.scalings]
        offer = f"figures: {', '.join(self.drawings) or 'none'}; give --out to write them"
        written = [f"wrote {file}" for file in self.files] or [offer]
        table = columns(markup.cells(self.records, self.keys, self.shown))
        return paragraphs([table, fits, paired_table(self.pairs), written])


def write(report: Report, out: str | os.PathLike[str], *, overwrite: bool) -> list[str]:
    path = Path(out).expanduser()
    if (kind := path.suffix[1:].lower()) in _OTHER_FORMATS and not path.is_dir():
        kinds = ", ".join(f".{each}" for each in (*IMAGE_FORMATS, *TABLE_FORMATS))
        raise ConfigError(f"a report is written as {kinds}, or into a folder", "out")
    if kind in (*IMAGE_FORMATS, *TABLE_FORMATS) and not path.is_dir():
        files = {path: tuple(report.drawings)}
    else:
        files = {
            path / f"{name}.{kind}": (name,) for name in report.drawings for kind in IMAGE_FORMATS
        }
        files |= {path / f"table.{kind}": () for kind in TABLE_FORMATS}
    for file in files:
        check_writable(file.parent)
        if file.exists() and not (file.is_file() and (overwrite or _is_ours(file))):
            reason = f"{file} is there already, and no report wrote it"
            raise ConfigError(reason, "out", "overwrite")
    if kind in IMAGE_FORMATS and not report.drawings:
        raise ConfigError("these results allow no figure; write a table", "out")

    figure, rows = cache(report.figure), markup.cells(report.records, report.keys, report.shown)
    tables = {"md": markup.markdown(rows), "csv": to_csv(report.records), "tex": markup.latex(rows)}
    contents = {}
    for file, names in files.items():
        kind = file.suffix[1:].lower()
        contents[file] = tables.get(kind) or _image(figure(*names), kind)
    try:
        for file, content in contents.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            replace(file, content)  # type: ignore[arg-type]
    except OSError as error:
        raise SaveError(f"cannot write to {path}: {error.strerror or error}", report) from error
    return list(map(str, files))


def _image(figure: Figure, kind: str) -> bytes:
    metadata = {"Software" if kind == "png" else "Creator": markup.MARK}
    # Journals ask for embedded TrueType fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(image := io.BytesIO(), format=kind, dpi=200, metadata=metadata)
    return image.getvalue()


def _is_ours(file: Path) -> bool:
    """Tell whether a report wrote it. A table with the user's text around it is the user's."""
    content, mark, kind = file.read_bytes(), markup.MARK.encode(), file.suffix[1:].lower()
    if kind == "csv":
        return content.partition(b"\n")[0].endswith(b",status,source\r")
    if kind == "md":
        return content.startswith(b"| ") and content.endswith(mark + b" -->\n")
    if kind == "tex":
        return content.startswith(b"% " + mark) and content.endswith(b"\\end{tabular}\n")
    return mark in content
