"""Parquet, ARFF and XLSX files, and what is said when a format's library is absent."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.rows import TextRow, from_rows
from bnn_equiv.data.sheet import Cells, Sheet, check_bytes, check_rows, check_size, is_value, listed


def _library(module: str, extra: str) -> ModuleType:
    """Import a module that comes with one of the package's extras."""
    try:
        return import_module(module)
    except ImportError:
        raise ConfigError(
            f"this format needs {module.partition('.')[0]}, which the extra {extra} installs; "
            f'run pip install ".[{extra}]" in the package\'s folder, or save the table as CSV'
        ) from None


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Report a library's failure as the file's. A damaged file can raise nearly any exception."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{what} is damaged ({error}); save or copy it again") from None


def read_parquet(raw: bytes) -> pd.DataFrame:
    parquet = _library("pyarrow.parquet", "parquet")
    with reading("this Parquet file"):
        about = parquet.read_metadata(io.BytesIO(raw))
        check_size(about.num_rows, about.num_columns)
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        check_size(cells=sum(chunk.num_values for chunk in chunks))
        check_bytes(sum(chunk.total_uncompressed_size for chunk in chunks))
        # The metadata counts a repeated text once, so texts stay categories until they are sized.
        file = parquet.ParquetFile(io.BytesIO(raw), read_dictionary=range(about.num_columns))
        frame = file.read().to_pandas()
    counts = (texts.value_counts() for _, texts in frame.select_dtypes("category").items())
    check_bytes(sum(len(str(text)) * times for each in counts for text, times in each.items()))
    return frame


def is_arff(text: str) -> bool:
    return bool(re.match(r"(?:\s|%.*)*+@relation\s", text, re.I))


def read_arff(text: str) -> tuple[pd.DataFrame, list[int]]:
    """Give the table, and the line of each row."""
    from scipy.io.arff import loadarff  # Most runs read no such file.

    rows = _arff_rows(text)
    stream = io.StringIO(text)
    try:
        data, about = loadarff(stream)
    except NotImplementedError:
        raise ConfigError(
            "ARFF attributes of type string are not read; remove them, or save the table as CSV"
        ) from None
    except UnicodeError:
        raise ConfigError("an ARFF class must be spelled in ASCII; save the table as CSV") from None
    except Exception as error:
        line = text.count("\n", 0, stream.tell() - 1) + 1
        raise ConfigError(
            f"this is not read as ARFF near line {line} ({error}); correct it, or save it as CSV"
        ) from None
    cells = {n: data[n].astype(str) if data[n].dtype.kind == "S" else data[n] for n in about}
    return pd.DataFrame(cells).rename(columns=lambda name: name.strip("'\"")), rows


def _arff_rows(text: str) -> list[int]:
    """Check the rows and give their lines, since SciPy drops a surplus cell without a word."""
    if not (start := re.search("^@data.*", text, re.I | re.M)):
        raise ConfigError("this ARFF file has no line that begins with @data")
    header, body = text[: start.end()], text[start.end() :]
    width = len(re.findall(r"^[ \t]*@attribute", header, re.I | re.M))
    check_size(body.count("\n") - 1, width)
    rows = []
    for row, line in enumerate(body.split("\n"), header.count("\n") + 1):
        if line.startswith("{"):
            raise ConfigError(f"row {row}: sparse ARFF is not read; save the table as CSV")
        if line.strip() and not line.startswith("%"):
            bare = re.sub("'[^']*'|\"[^\"]*\"", "_", line).strip().rstrip(",")
            if (cells := 1 + (bare.count(",") or bare.count("\t"))) != width:
                raise ConfigError(
                    f"row {row} has {cells} cell(s), but there are {width} attributes; "
                    "give each a value, with commas between them"
                )
            rows.append(row)
    return rows


Grid = dict[int, dict[int, Any]]
"""The cells that are not empty, by row and then by column, both from 1."""


class _Formula(str):
    """This is the text of a formula, which a cell of text that begins with = is not."""


def from_workbook(archive: zipfile.ZipFile, raw: bytes) -> Sheet:
    with reading("this workbook"):
        for member in archive.namelist():
            _check_markup(archive.read(member))
    grids = _grids(raw, stored=False)
    name = _choose(grids)
    grid = grids[name]
    others = [other for other in grids if other != name and grids[other]]
    notes = [f"The sheet {name!r} is read, not {listed(others)}."] if others else []
    formulas = [(r, c) for r in grid for c, value in grid[r].items() if type(value) is _Formula]
    if formulas:
        stored = _grids(raw, stored=True)[name]
        for row, at in formulas:
            grid[row][at] = stored.get(row, {}).get(at, grid[row][at])
        # A program that writes formulas without computing them may store 0 for each.
        if all(grid[row][at] == 0 for row, at in formulas):
            notes.append("Every formula gives 0; if that is wrong, recalculate and save the sheet.")
    width = max(map(max, grid.values()))
    check_size(columns=width, cells=len(grid) * width)
    check_bytes(sum(len(v) for row in grid.values() for v in row.values() if isinstance(v, str)))
    rows = (
        TextRow(row, [_printed(grid[row].get(at + 1, "")) for at in range(width * (row in grid))])
        for row in range(1, max(grid) + 1)
    )
    sheet = from_rows(rows, len(grid), "\t")
    columns = [_typed(column, sheet, grid) for column in sheet.columns]
    return sheet._replace(columns=columns, notes=notes + sheet.notes)


def _check_markup(xml: bytes) -> None:
    """Size a sheet by its tags, since openpyxl takes seconds for each million of them."""
    rows = xml[xml.find(b"sheetData") : xml.rfind(b"sheetData")]
    check_rows(rows, b"<row", b":row")
    check_size(cells=rows.count(b"<c"))


def _grids(raw: bytes, *, stored: bool) -> dict[str, Grid]:
    """Read the visible sheets, with each formula's stored value or else with its text."""
    openpyxl = _library("openpyxl", "xlsx")
    # Its warnings are about styles and extensions, which hold no data.
    with reading("this workbook"), warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=stored)
        with closing(book):
            return {s.title: _grid(s) for s in book.worksheets if s.sheet_state == "visible"}


def _grid(worksheet: Any) -> Grid:
    # Some programs state too small an extent, and the rest of the sheet would be lost.
    worksheet.reset_dimensions()
    grid, visited = {}, 0
    for row, cells in enumerate(worksheet.iter_rows(), 1):
        visited += len(cells) or 1
        # A sheet may be formatted down to its last row, which is a little past the limit.
        check_size(rows=row // 2, cells=visited)
        values = enumerate(map(_value, cells), 1)
        if filled := {at: value for at, value in values if value is not None}:
            grid[row] = filled
    return grid


def _value(cell: Any) -> Any:
    if cell.data_type == "f":
        return _Formula(getattr(cell.value, "text", cell.value))
    # This type is left only where a formula's stored value is the empty text.
    return "" if cell.data_type == "str" else cell.value


def _choose(grids: dict[str, Grid]) -> str:
    """Name the one sheet that holds numbers."""
    names = [
        name
        for name, grid in grids.items()
        if any(
            type(value) is _Formula or is_value(_printed(value))
            for row in grid.values()
            for value in row.values()
        )
    ]
    if len(names) > 1:
        raise ConfigError(
            f"the sheets {listed(names)} each hold numbers; hide or remove all but one, "
            "or save that one as CSV"
        )
    if not names:
        raise ConfigError(f"no visible sheet holds numbers; found {listed(grids) or 'none'}")
    return names[0]


def _printed(value: Any) -> str:
    """The zero after a fraction shows that the point in 1.234 is a decimal mark."""
    text = str(value).strip().replace("\n", " ")
    return (
        text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
    )


def _typed(column: Cells, sheet: Sheet, grid: Grid) -> Cells:
    """A column of real numbers has no decimal mark that could clash with another column's."""
    values = [grid[row].get(column.position) for row in sheet.rows]
    if all(type(value) in (int, float) for value in values):
        return column._replace(cells=column.cells.astype(np.float64))
    return column
