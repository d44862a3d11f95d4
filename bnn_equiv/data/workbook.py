"""From an XLSX workbook to a sheet, whose title and header are found as in a text file."""

import io
import warnings
import zipfile
from contextlib import closing
from typing import Any

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.cells import is_value
from bnn_equiv.data.formats import library, reading
from bnn_equiv.data.records import Record, from_records
from bnn_equiv.data.sheet import Cells, Sheet, check_bytes, check_rows, check_size, listed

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
    records = (
        Record(row, [_printed(grid.get(row, {}).get(at, "")) for at in range(1, width + 1)])
        if row in grid
        else Record(row, [])
        for row in range(1, max(grid) + 1)
    )
    sheet = from_records(records, len(grid), "\t")
    columns = [_typed(column, sheet, grid) for column in sheet.columns]
    return sheet._replace(columns=columns, notes=notes + sheet.notes)


def _check_markup(xml: bytes) -> None:
    """Size a sheet by its tags, since openpyxl takes seconds for each million of them."""
    rows = xml[xml.find(b"sheetData") : xml.rfind(b"sheetData")]
    check_rows(rows, b"<row", b":row")
    check_size(cells=rows.count(b"<c"))


def _grids(raw: bytes, *, stored: bool) -> dict[str, Grid]:
    """Read the visible sheets, with each formula's stored value or else with its text."""
    openpyxl = library("openpyxl", "xlsx")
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
