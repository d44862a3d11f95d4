"""Columns that only name the rows, and would pass for an input."""

import re

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.sheet import Column, Sheet
from bnn_equiv.data.spelling import is_number

# What pandas and readr call a column that had no name.
_UNNAMED = re.compile(r"|unnamed: 0(\.\d+)?|\.\.\.1")
_INDEX = re.compile(r"idx|index|level_0|row[ _.]?(id|names?)")
# These may name a measurement too (NO is a gas), so they are an index only if they count.
_COUNTER = re.compile(rf"#|n[or]\.?|obs|row|{_INDEX.pattern}")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average)?:?", re.I)
_FEWEST_COUNTED = 3


def without_row_names(sheet: Sheet, keep: set[str]) -> list[Column]:
    """The columns that hold data. Those whose key is in `keep` always do."""
    if not sheet.has_header:
        # Of two columns, the first can only be the input.
        if sheet.separator and len(sheet.columns) > 2:
            check_no_count(sheet.columns[0])
        return sheet.columns
    columns: list[Column] = []
    for column in sheet.columns:
        if column.key not in keep and _names_rows(column, leading=not columns):
            _check_no_summary(sheet, column)
            sheet.notes.append(f"The index in {column} is ignored.")
            continue
        if not column.name:
            raise ConfigError(f"{column} has no name in the header; name it, or remove it")
        if column.key not in keep and (_counts_rows(column) or column.key in ("id", "index")):
            sheet.notes.append(f"The {column} looks like an index, but is read as data.")
        columns.append(column)
    return columns


def check_no_count(column: Column) -> None:
    if _counts_rows(column):
        raise ConfigError(
            f"{column} counts the rows, and may be an index or an input; "
            "add a header, in which an index is called id"
        )


def _names_rows(column: Column, *, leading: bool) -> bool:
    unnamed = leading and _UNNAMED.fullmatch(column.key)
    if not (unnamed or column.key == "id" or (leading and _INDEX.fullmatch(column.key))):
        return bool(_COUNTER.fullmatch(column.key)) and _counts_rows(column)
    cells = _printed(column.cells)
    if any(is_number(cell) and not cell.lstrip("+-").isdecimal() for cell in cells):
        return False
    return bool(unnamed) or len(set(cells)) == len(cells)


def _check_no_summary(sheet: Sheet, index: Column) -> None:
    """Without its index, nothing would tell a row of totals from the others."""
    last = str(index.cells[-1])
    if _SUMMARY.fullmatch(last):
        raise ConfigError(
            f"row {sheet.rows[-1]}, {index}: {last!r} suggests a summary of the other rows; "
            "remove the row, or number it if it is data"
        )


def _counts_rows(column: Column) -> bool:
    rows = len(column.cells)
    if rows < _FEWEST_COUNTED or _printed(column.cells[:2]) not in (["0", "1"], ["1", "2"]):
        return False
    cells = _printed(column.cells)
    return cells == [str(int(cells[0]) + row) for row in range(rows)]


def _printed(cells: np.ndarray) -> list[str]:
    """The cells as text, with 3 for 3.0."""
    return [re.sub(r"[.,]0+$", "", str(cell)) for cell in cells.tolist()]
