"""Writes a report's files, and replaces none that is the user's own."""

import io
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
from matplotlib.figure import Figure

from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.config.report import IMAGE_FORMATS, TABLE_FORMATS
from bnn_equiv.reports import markup
from bnn_equiv.results.files import check_writable, replace
from bnn_equiv.results.spreadsheet import to_csv

if TYPE_CHECKING:
    from bnn_equiv.reports.command import Report

_OTHER_FORMATS = {"jpg", "jpeg", "eps", "ps", "tif", "tiff", "gif", "html", "txt", "xlsx", "json"}
_CSV_MARK = b",status,source\r"


def write(report: "Report", out: str | os.PathLike[str], *, overwrite: bool) -> list[str]:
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
            raise ConfigError(
                f"{file} is there already, and no report wrote it", "out", "overwrite"
            )
    if kind in IMAGE_FORMATS and not report.drawings:
        raise ConfigError("these results allow no figure; write a table", "out")

    figure, rows = cache(report.figure), markup.cells(report.records, report.keys)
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
    """A table of ours that the user has built a text around is theirs."""
    content, mark, kind = file.read_bytes(), markup.MARK.encode(), file.suffix[1:].lower()
    if kind == "csv":
        return content.partition(b"\n")[0].endswith(_CSV_MARK)
    if kind == "md":
        return content.startswith(b"| ") and content.endswith(mark + b" -->\n")
    if kind == "tex":
        return content.startswith(b"% " + mark) and content.endswith(b"\\end{tabular}\n")
    return mark in content
