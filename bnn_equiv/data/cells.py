"""From cells to finite numbers, with one decimal mark for the whole table.

A column is searched as one text with a cell a line, which is several times faster than a loop.
"""

import re
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.sheet import Column, Sheet
from bnn_equiv.data.spelling import WITH_COMMA, WITH_POINT, fault, is_number, plain

_NOT_A_NUMBER = f"(?!(?:{WITH_POINT}|{WITH_COMMA})$)"
# The cells that can be read with this decimal mark only.
_PROVES = {
    ".": f"(?={WITH_POINT}$)(?!{WITH_COMMA}$)",
    ",": f"(?={WITH_COMMA}$)(?!{WITH_POINT}$)",
}
_OTHER = {".": ",", ",": "."}


class _Found(NamedTuple):
    where: str
    cell: str
    row: int

    def __str__(self) -> str:
        return f"{self.where}: {self.cell!r}"


class _Text(NamedTuple):
    sheet: Sheet
    column: Column
    lines: str

    def find(self, pattern: str) -> _Found | None:
        """The first cell that begins with the pattern."""
        found = re.search(f"^{pattern}", self.lines, re.M)
        if not found:
            return None
        return _cell(self.sheet, self.column, self.lines.count("\n", 0, found.start()))


def to_numbers(sheet: Sheet, columns: list[Column]) -> np.ndarray:
    """The columns as a (rows, columns) array."""
    texts = {
        at: _Text(sheet, column, plain("\n".join(column.cells.tolist())))
        for at, column in enumerate(columns)
        if column.is_text
    }
    if bad := [found for text in texts.values() if (found := text.find(_NOT_A_NUMBER))]:
        raise _bad_cell(sheet, min(bad, key=lambda found: found.row))
    mark = _decimal_mark(sheet, list(texts.values()))
    values = np.empty((len(sheet.rows), len(columns)))
    for at, column in enumerate(columns):
        values[:, at] = _parsed(texts[at], mark) if at in texts else column.cells
    if not np.isfinite(values).all():
        row, at = divmod(int(np.isfinite(values).argmin()), len(columns))
        raise _bad_cell(sheet, _cell(sheet, columns[at], row))
    return values


def _decimal_mark(sheet: Sheet, texts: list[_Text]) -> str:
    marked = [text for text in texts if "." in text.lines or "," in text.lines]
    point, comma = (
        next(filter(None, (text.find(_PROVES[mark]) for text in marked)), None) for mark in ".,"
    )
    if point and comma:
        raise ConfigError(f"two decimal marks are mixed ({point}, but {comma}); use one of them")
    if comma:
        sheet.notes.append("Commas are read as decimal marks.")
        return ","
    if marked and not point and (doubt := marked[0].find(r".*\.")):
        # Semicolons come from the countries that write a thousand as 1.000.
        if sheet.separator == ";":
            raise _ambiguous(doubt)
        if sheet.separator != ",":
            sheet.notes.append(f"The point in {doubt.cell} is read as a decimal mark.")
    return "."


def _parsed(text: _Text, mark: str) -> list[float]:
    other = _OTHER[mark]
    # Columns get pasted together from several sources, so only its own shows that 1,234 is 1234.
    grouped = other in text.lines and text.find(f".*[{other}]")
    if grouped and not text.find(f".*[{other}].*[.,]"):
        raise _ambiguous(grouped)
    return list(map(float, text.lines.replace(other, "").replace(mark, ".").split("\n")))


def _cell(sheet: Sheet, column: Column, row: int) -> _Found:
    return _Found(f"row {sheet.rows[row]}, {column}", str(column.cells[row]), row)


def _ambiguous(found: _Found) -> ConfigError:
    whole = re.sub("[.,]", "", found.cell)
    return ConfigError(
        f"{found} may have a thousands separator or a decimal mark; "
        f"write the column as {whole} or as {found.cell}0, whichever you mean"
    )


def _bad_cell(sheet: Sheet, found: _Found) -> ConfigError:
    reason = f"{found.where}: {fault(found.cell)}"
    if sheet.separator and found.row == 0:
        numbers = [is_number(str(column.cells[0])) for column in sheet.columns]
        if not sheet.has_header:
            reason += ". If this row is the header, give every column a name that is no number"
        elif not any(numbers):
            reason += ". If this row holds units or more names, keep one header row only"
    return ConfigError(reason)
