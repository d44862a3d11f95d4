"""The sheet of cells that every source becomes: how large it may be, and how its cells become
finite numbers, however people write numbers and classes.

A table has one decimal mark. A column is searched as one text with a cell a line, which is several
times faster than a loop.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError

MAX_BYTES, MAX_ROW_BYTES = 2**28, 2**23
LIMITS = {"rows": 10**6, "columns": 10**5, "cells": 2 * 10**7}


class Cells(NamedTuple):
    """`name` is None without a header, and "" where the header has a gap."""

    name: str | None
    position: int  # from 1, as the user counts
    cells: np.ndarray  # (rows,), float64, booleans or strings

    @property
    def key(self) -> str:
        return name_key(self.name or "")

    @property
    def is_text(self) -> bool:
        return self.cells.dtype.kind not in "fb"

    @property
    def head(self) -> list[str]:
        """These first cells tell what kind of column it is."""
        return list(map(str, self.cells[:200].tolist()))

    def __str__(self) -> str:
        return f"column {self.name!r}" if self.name else f"column {self.position}"


class Sheet(NamedTuple):
    columns: list[Cells]
    rows: Sequence[int]  # lines of a text file or a workbook, else positions from 1
    notes: list[str]  # each step of the reading adds what it decided
    separator: str | None = None  # of a text file, and a tab for a workbook
    is_array: bool = False  # then every column is an input
    labels: Cells | None = None  # an array's labels
    # The row and the column's position of each quoted cell that holds a line break.
    wrapped: Sequence[tuple[int, int]] = ()
    blank: Sequence[int] = ()  # the positions of the empty columns that have no name

    @property
    def has_header(self) -> bool:
        return any(column.name for column in self.columns)


def name_key(name: str) -> str:
    """Reduce a name so that letter case, spacing and Unicode spelling do not count."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def check_size(rows: int = 0, columns: int = 0, *, cells: int = 0) -> None:
    sizes = {"rows": rows, "columns": columns, "cells": cells or rows * columns}
    for unit, limit in LIMITS.items():
        if sizes[unit] > limit:
            raise ConfigError(f"a table may have {limit:,} {unit} at most; use a part of it")


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise ConfigError(
            f"a data file may have {MAX_BYTES >> 20} MiB at most, uncompressed; use a part of it"
        )


def check_rows(raw: bytes, *marks: bytes) -> None:
    """Refuse rows that are far too long or too many, before anything is decoded or split.

    Rows are set off by one of the `marks`. The bounds are lenient, and refuse no table that is
    within the limits: a mark's bytes may also be part of something else.
    """
    check_size(rows=max(map(raw.count, marks)) // 2)
    for end in range(MAX_ROW_BYTES, len(raw), MAX_ROW_BYTES):
        if all(raw.find(mark, end - MAX_ROW_BYTES, end + 1) < 0 for mark in marks):
            raise ConfigError(
                f"a row may have {LIMITS['columns']:,} columns and {MAX_ROW_BYTES >> 20} MiB at "
                "most; put each sample in a row of its own, or use a part of the table"
            )


def listed(items: Iterable[object], most: int = 12) -> str:
    """List the items for a message, which stays short however many there are."""
    shown = [repr(item)[:60] for item in items]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


# Regular expressions for one cell. Both match 1,234 and 1.234, with different meanings.
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_WITH_POINT = (
    rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+)(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
)
_WITH_COMMA = (
    rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}})+)(?:,[0-9]+)?|,[0-9]+){_EXPONENT}"
)

_NUMBER = re.compile(f"{_WITH_POINT}|{_WITH_COMMA}")
_MISSING = re.compile(
    r"|[-–—?.]+|n[/.]?a\.?|<na>|[+-]?nan|nat|null|none|missing|unknown|#n/a|#nv", re.I
)
_INFINITE = re.compile(r"[+-]?(inf|infinity|∞)", re.I)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_FORMULA = re.compile(r"=.+")
_BOOLEANS = "false", "true"

# Not NFKC, which would turn 10² into 102.
_TO_ASCII = str.maketrans("−–－＋．０１２３４５６７８９", "---+.0123456789")
# A plain space is left out: it may as well stand between two numbers.
_THOUSANDS = re.compile(r"(?<=[0-9])[\xa0\u2009\u202f'’](?=[0-9]{3}(?![0-9]))")

_ADVICE = {
    r"\(.*[0-9].*\)|[0-9.,]+-": "write a negative number with a minus sign in front",
    r"[+-]?[0-9.,]+( [0-9.,]+)+": "remove the space, or separate all cells in one way",
    r"[0-9]+([-/.])[0-9]+\1[0-9]+.*|[0-9]+:[0-9]+.*": "turn dates and times into numbers",
    r".*[0-9].*": "write the number alone, without words, units or signs such as %",
    r".*": "code words as numbers",
}
# The cells that can be read with this decimal mark only.
_PROVES = {
    ".": f"(?={_WITH_POINT}$)(?!{_WITH_COMMA}$)",
    ",": f"(?={_WITH_COMMA}$)(?!{_WITH_POINT}$)",
}


def _plain(text: str) -> str:
    """Give the text with ASCII digits and signs, and no typographic marks between thousands."""
    if text.isascii() and "'" not in text:
        return text
    return _THOUSANDS.sub("", text.translate(_TO_ASCII))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_plain(cell)))


def is_value(cell: str) -> bool:
    """Tell whether the cell is a number, True or False."""
    return is_number(cell) or cell.lower() in _BOOLEANS


def is_blank(column: Cells) -> bool:
    """Tell whether every value of the column is missing."""
    return all(_MISSING.fullmatch(str(cell)) for cell in column.cells)


def is_worded(column: Cells) -> bool:
    """Tell whether most of the column's first cells are something other than numbers."""
    return sum(map(is_value, column.head)) < len(column.head) / 2


def is_placeholder(cell: str) -> bool:
    """Tell whether the cell stands in for a number, as NA and #DIV/0! do."""
    forms = _MISSING, _INFINITE, _SPREADSHEET_ERROR, _FORMULA
    return any(form.fullmatch(cell) for form in forms)


def _fault(cell: str) -> str:
    """Say why this cell gives no finite number, and what to do about it."""
    shown = repr(cell[:40])
    if _MISSING.fullmatch(cell):
        return f"the value is missing ({shown if cell else 'empty'}); fill it in or remove the row"
    if _INFINITE.fullmatch(cell) or is_number(cell):
        return f"{shown} is not finite; correct it or remove the row"
    if _SPREADSHEET_ERROR.fullmatch(cell):
        return f"{shown} is a spreadsheet's error; correct the formula or remove the row"
    if _FORMULA.fullmatch(cell):
        return f"{shown} is a formula with no stored value; open and save the file in a spreadsheet"
    advice = next(text for form, text in _ADVICE.items() if re.fullmatch(form, cell[:40], re.S))
    return f"{shown} is not a number; {advice}"


class _Found(NamedTuple):
    """One cell, with its `row` from 0."""

    sheet: Sheet
    column: Cells
    row: int

    @property
    def cell(self) -> str:
        return str(self.column.cells[self.row])

    @property
    def where(self) -> str:
        return f"row {self.sheet.rows[self.row]}, {self.column}"

    def __str__(self) -> str:
        return f"{self.where}: {self.cell!r}"

    def refusal(self, reason: str) -> ConfigError:
        """Refuse a cell that is none of the column's words, unless it stands in for a value."""
        reason = _fault(self.cell) if is_placeholder(self.cell) else f"{self.cell[:40]!r} {reason}"
        return ConfigError(f"{self.where}: {reason}")


class _Text(NamedTuple):
    sheet: Sheet
    column: Cells
    lines: str

    def find(self, pattern: str) -> _Found | None:
        """Find the first cell that begins with the pattern."""
        found = re.search(f"^{pattern}", self.lines, re.M)
        return found and _Found(self.sheet, self.column, self.lines.count("\n", 0, found.start()))


def to_numbers(sheet: Sheet, columns: list[Cells], *, droppable: bool = False) -> np.ndarray:
    """Read the columns as a (rows, columns) array. `droppable` says that `drop` is an option."""
    columns = _with_booleans_as_numbers(sheet, columns)
    texts = {
        at: _Text(sheet, column, _plain("\n".join(column.cells.tolist())))
        for at, column in enumerate(columns)
        if column.is_text
    }
    no_number = f"(?!(?:{_NUMBER.pattern})$)"
    if bad := [found for text in texts.values() if (found := text.find(no_number))]:
        raise _bad_cell(min(bad, key=lambda found: found.row), droppable)
    mark = _decimal_mark(sheet, list(texts.values()))
    values = np.empty((len(sheet.rows), len(columns)))
    for at, column in enumerate(columns):
        values[:, at] = _parsed(texts[at], mark) if at in texts else column.cells
    if not np.isfinite(values).all():
        row, at = divmod(int(np.isfinite(values).argmin()), len(columns))
        raise _bad_cell(_Found(sheet, columns[at], row), droppable)
    return values


def _with_booleans_as_numbers(sheet: Sheet, columns: list[Cells]) -> list[Cells]:
    columns = [
        each._replace(cells=_coded_booleans(sheet, each)) if _holds_booleans(each) else each
        for each in columns
    ]
    if booleans := [column for column in columns if column.cells.dtype == bool]:
        names = listed(column.name or column.position for column in booleans)
        sheet.notes.append(f"False is read as 0 and True as 1, in the column(s) {names}.")
    return columns


def _holds_booleans(column: Cells) -> bool:
    cells = column.head if column.is_text else []
    booleans = sum(cell.lower() in _BOOLEANS for cell in cells)
    return booleans > 0 and booleans > sum(not is_placeholder(cell) for cell in cells) / 2


def _coded_booleans(sheet: Sheet, column: Cells) -> np.ndarray:
    if column.key in _BOOLEANS:
        raise ConfigError(f"the name of {column} looks like one of its values; add a header")
    lower = np.strings.lower(column.cells)
    for row in np.flatnonzero((lower != "false") & (lower != "true")).tolist():
        reason = "stands among True and False; correct it or remove the row"
        raise _Found(sheet, column, row).refusal(reason)
    return lower == "true"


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
    if marked and not point and (unclear := marked[0].find(r".*\.")):
        # Semicolons come from the countries that write a thousand as 1.000.
        if sheet.separator == ";":
            raise _ambiguous(unclear)
        if sheet.separator != ",":
            sheet.notes.append(f"The point in {unclear.cell} is read as a decimal mark.")
    return "."


def _parsed(text: _Text, mark: str) -> list[float]:
    other = "," if mark == "." else "."
    # Columns get pasted together from several sources, so only its own shows that 1,234 is 1234.
    grouped = other in text.lines and text.find(f".*[{other}]")
    if grouped and not text.find(f".*[{other}].*[.,]"):
        raise _ambiguous(grouped)
    return list(map(float, text.lines.replace(other, "").replace(mark, ".").split("\n")))


def _ambiguous(found: _Found) -> ConfigError:
    whole = re.sub("[.,]", "", found.cell)
    return ConfigError(
        f"{found} may have a thousands separator or a decimal mark; "
        f"write the column as {whole} or as {found.cell}0, whichever you mean"
    )


def _bad_cell(found: _Found, droppable: bool) -> ConfigError:
    sheet, reason = found.sheet, f"{found.where}: {_fault(found.cell)}"
    if droppable and is_worded(found.column):
        reason += ", or leave the column out with drop"
    if sheet.separator and found.row == 0:
        numbers = [is_value(str(column.cells[0])) for column in sheet.columns]
        if not sheet.has_header:
            reason += ". If this row is the header, give every column a name that is no number"
        elif not any(numbers):
            reason += ". If this row holds units or more names, keep one header row only"
    return ConfigError(reason)


def find_classes(sheet: Sheet, labels: Cells) -> tuple[str, ...] | None:
    """Give the two words in alphabetical order, or None if the labels are to be numbers."""
    if not labels.is_text:
        return None
    cells = [cell for cell in labels.cells.tolist() if not is_placeholder(cell)]
    words = [cell for cell in cells if _is_word(cell)]
    if len(words) <= len(cells) / 2 or {word.lower() for word in words} <= set(_BOOLEANS):
        return None
    first: dict[str, tuple[int, str]] = {}
    for row, cell in zip(sheet.rows, labels.cells.tolist(), strict=True):
        if not is_placeholder(cell):
            first.setdefault(name_key(cell), (row, cell))
    if len(first) != 2 or len(words) < len(cells):
        found = ", ".join(f"{cell[:40]!r} in row {row}" for row, cell in [*first.values()][:4])
        raise ConfigError(
            f"the labels must be numbers or two words, but {labels} has {len(first)} value(s): "
            f"{found}{', ...' * (len(first) > 4)}. Correct or code them; if they are not the "
            "labels, leave the column out with drop, or give target"
        )
    # Of the spellings of a class, the least is taken, so that the rows' order does not count.
    spellings = set(words)
    return tuple(min(each for each in spellings if name_key(each) == key) for key in sorted(first))


def coded(sheet: Sheet, labels: Cells, classes: Sequence[str]) -> np.ndarray:
    """Give for each label the place of its class, and say so in a note."""
    codes = {name_key(name): float(code) for code, name in enumerate(classes)}
    values = np.array([codes.get(name_key(str(cell)), np.nan) for cell in labels.cells.tolist()])
    for row in np.flatnonzero(np.isnan(values)).tolist():
        reason = f"is not among the training data's classes, {listed(classes)}"
        raise _Found(sheet, labels, row).refusal(reason)
    sheet.notes.append(f"The class {classes[0]!r} is read as 0, and {classes[1]!r} as 1.")
    return values


def _is_word(cell: str) -> bool:
    """A cell that begins as a number does, such as 1O or 5 kg, is a damaged number."""
    return not re.match(r"[-+.,]*\d", _plain(cell)) and any(map(str.isalpha, cell))
