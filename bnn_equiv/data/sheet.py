"""The sheet that every source becomes, and how its cells become finite numbers and classes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnn_equiv.config.errors import ConfigError

MAX_ROW_BYTES = 2**23
LIMITS = {"rows": 10**6, "columns": 10**5, "cells": 2 * 10**7}
HEAD_ROWS = 200
"""This many rows at the top show the separator, the header, and what each column holds."""

# Regular expressions for one cell. Both match 1,234 and 1.234, with different meanings.
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_WITH_POINT = (
    rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+)(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
)
_WITH_COMMA = (
    rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}})+)(?:,[0-9]+)?|,[0-9]+){_EXPONENT}"
)

_NUMBER = re.compile(f"{_WITH_POINT}|{_WITH_COMMA}")
_MISSING = r"|[-–—?.]+|n[/.]?a\.?|<na>|[+-]?nan|nat|null|none|missing|unknown|#n/a|#nv"
# What stands in for a number, and what to say about it.
_PLACEHOLDERS = {
    _MISSING: "the value is missing ({}); fill it in or remove the row",
    r"[+-]?(inf|infinity|∞)": "{} is not finite; correct it or remove the row",
    r"#[A-Z/0]+[!?]": "{} is a spreadsheet's error; correct the formula or remove the row",
    r"=.+": "{} is a formula with no stored value; open and save the file in a spreadsheet",
}
_PLACEHOLDER = re.compile("|".join(_PLACEHOLDERS), re.I)
_BOOLEANS = "false", "true"

# Not NFKC, which would turn 10² into 102.
_TO_ASCII = str.maketrans("−–－＋．０１２３４５６７８９", "---+.0123456789")
# A plain space is left out: it may as well stand between two numbers.
_THOUSANDS = re.compile(r"(?<=[0-9])[\xa0\u2009\u202f'’](?=[0-9]{3}(?![0-9]))")

_FAULTS = _PLACEHOLDERS | {
    r".*\r.*": "{} has a quote that runs on past the end of the line; close it",
    r".*[0-9]e\+?[0-9]{3,}": "{} is not finite; correct it or remove the row",
    r"\(.*\d.*\)|[\d.,]+-": "{} is not a number; write a negative one with a minus sign in front",
    r"[+-]?[\d.,]+( [\d.,]+)+": "{} is not a number; remove the space, or use one separator",
    r"\d+([-/.])\d+\1\d+.*|\d+:\d+.*": "{} is not a number; turn dates and times into numbers",
    r".*\d.*": "{} is not a number; write it alone, without words, units or signs such as %",
    r".*": "{} is not a number; code words as numbers",
}
# The cells that can be read with this decimal mark only.
_PROVES = {
    ".": f"(?={_WITH_POINT}$)(?!{_WITH_COMMA}$)",
    ",": f"(?={_WITH_COMMA}$)(?!{_WITH_POINT}$)",
}


@dataclass(frozen=True, eq=False)
class Column:
    """This is a column's label in a sheet. It prints as messages name the column."""

    position: int  # from 1, as the user counts
    name: str | None = None  # None without a header, and "" where the header has a gap

    @cached_property
    def key(self) -> str:
        return name_key(self.name or "")

    def __str__(self) -> str:
        return f"column {self.name!r}" if self.name else f"column {self.position}"


class Sheet(NamedTuple):
    # The index holds the rows' numbers as the user sees them, and the columns are `Column`s.
    # Each holds numbers or text, in which a line break is \r.
    cells: pd.DataFrame
    notes: list[str]  # each step of the reading adds what it decided
    separator: str | None = None  # of a text file, and a tab for a workbook
    is_array: bool = False  # then every column is an input
    labels: Column | None = None  # an array's labels

    @property
    def columns(self) -> list[Column]:
        return [column for column in self.cells if column is not self.labels]

    @property
    def has_header(self) -> bool:
        return any(column.name for column in self.columns)


def tidy(cells: pd.DataFrame) -> pd.DataFrame:
    """Turn each column that is not of real numbers into the text that it prints."""
    real = np.array([dtype.kind in "iuf" for dtype in cells.dtypes])
    others = cells.loc[:, ~real]
    printed = np.frompyfunc(lambda cell: " ".join(str(cell).strip().splitlines()), 1, 1)
    others = pd.DataFrame(
        printed(others.to_numpy(object)), others.index, others.columns, dtype=object
    )
    return pd.concat([cells.loc[:, real], others], axis=1)[cells.columns]


def name_key(name: str) -> str:
    """Reduce a name so that letter case, spacing and Unicode spelling do not count."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def check_size(rows: int = 0, columns: int = 0, *, cells: int = 0) -> None:
    sizes = {"rows": rows, "columns": columns, "cells": cells or rows * columns}
    for unit, limit in LIMITS.items():
        if sizes[unit] > limit:
            raise ConfigError(f"a table may have {limit:,} {unit} at most; use a part of it")


def listed(items: Iterable[object], most: int = 12) -> str:
    """List the items for a message, which stays short however many there are."""
    shown = [repr(item)[:60] for item in items]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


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


def is_blank(cells: pd.Series) -> bool:
    """Tell whether every value of the column is missing."""
    return all(re.fullmatch(_MISSING, str(cell), re.I) for cell in cells)


def is_worded(cells: pd.Series) -> bool:
    """Tell whether most of the column's first cells are something other than numbers."""
    return bool(np.mean([is_value(str(cell)) for cell in cells.head(HEAD_ROWS)]) < 0.5)


def is_placeholder(cell: str) -> bool:
    """Tell whether the cell stands in for a number, as NA and #DIV/0! do."""
    return bool(_PLACEHOLDER.fullmatch(cell))


def _fault(cell: str) -> str:
    """Say why this cell gives no finite number, and what to do about it."""
    reason = next(text for form, text in _FAULTS.items() if re.fullmatch(form, cell[:80], re.I))
    return reason.format(repr(cell[:40]) if cell else "empty")


class _Cell(NamedTuple):
    row: int
    column: Column
    text: str

    def __str__(self) -> str:
        return f"row {self.row}, {self.column}: {self.text!r}"


def _find(texts: pd.DataFrame, pattern: str) -> _Cell | None:
    """Find the first cell that begins with the pattern. The cells are searched as one text with a
    cell a line, which is several times faster than pandas' string methods."""
    cells = texts.to_numpy().ravel()
    lines = _plain("\n".join(cells))
    if not cells.size or not (found := re.search(f"^{pattern}", lines, re.M)):
        return None
    at = lines.count("\n", 0, found.start())
    row, column = divmod(at, texts.shape[1])
    return _Cell(texts.index[row], texts.columns[column], cells[at])


def to_numbers(sheet: Sheet, columns: list[Column], *, droppable: bool = False) -> np.ndarray:
    """Read the columns as a (rows, columns) array. `droppable` says that `drop` is an option."""
    cells = sheet.cells[columns]
    values, typed = np.empty(cells.shape), (cells.dtypes != np.dtype(object)).to_numpy()
    # A column that begins with True or False is boolean.
    boolean = np.array([str(cell).lower() in _BOOLEANS for cell in cells.iloc[0]])
    texts = cells.loc[:, ~typed & ~boolean]
    if bad := _find(texts, f"(?!(?:{_NUMBER.pattern})$)"):
        raise _bad_cell(sheet, bad, droppable)
    values[:, typed] = cells.loc[:, typed].to_numpy(float, na_value=np.nan)
    values[:, boolean] = _booleans(cells.loc[:, boolean], sheet.notes)
    values[:, ~typed & ~boolean] = _parsed(sheet, texts)
    if not np.isfinite(values).all():
        row, at = divmod(int(np.isfinite(values).argmin()), len(columns))
        bad = _Cell(cells.index[row], columns[at], str(cells.iloc[row, at]))
        raise _bad_cell(sheet, bad, droppable)
    return values


def _booleans(cells: pd.DataFrame, notes: list[str]) -> np.ndarray:
    if odd := next((column for column in cells if column.key in _BOOLEANS), None):
        raise ConfigError(f"the name of {odd} looks like one of its values; add a header")
    if names := listed(column.name or column.position for column in cells):
        notes.append(f"False is read as 0 and True as 1, in the column(s) {names}.")
    return _codes(cells, _BOOLEANS, "stands among True and False; correct it or remove the row")


def _parsed(sheet: Sheet, texts: pd.DataFrame) -> np.ndarray:
    """Read cells that are all numbers, with one decimal mark."""
    lines = _plain("\n".join(texts.to_numpy().ravel()))
    point, comma = (mark in lines and _find(texts, _PROVES[mark]) for mark in ".,")
    if point and comma:
        raise ConfigError(f"two decimal marks are mixed ({point}, but {comma}); use one of them")
    mark, other = ",." if comma else ".,"
    # Semicolons come from the countries that write a thousand as 1.000.
    grouping = ".," if sheet.separator == ";" and not (point or comma) else other
    # Columns get pasted together from several sources, so only its own shows that 1,234 is 1234.
    for column in texts if any(sign in lines for sign in grouping) else ():
        cell = _find(own := texts[[column]], f".*[{grouping}]")
        if cell and not _find(own, f".*[{grouping}].*[.,]"):
            raise ConfigError(
                f"{cell} may have a thousands separator or a decimal mark; write the column as "
                f"{re.sub('[.,]', '', cell.text)} or as {cell.text}0, whichever you mean"
            )
    if comma:
        sheet.notes.append("Commas are read as decimal marks.")
    elif not point and sheet.separator != "," and (unclear := _find(texts, r".*\.")):
        sheet.notes.append(f"The point in {unclear.text} is read as a decimal mark.")
    return np.fromstring(lines.replace(other, "").replace(mark, "."), sep="\n").reshape(texts.shape)


def _bad_cell(sheet: Sheet, cell: _Cell, droppable: bool) -> ConfigError:
    reason = f"row {cell.row}, {cell.column}: {_fault(cell.text)}"
    if droppable and is_worded(sheet.cells[cell.column]):
        reason += ", or leave the column out with drop"
    if sheet.separator and cell.row == sheet.cells.index[0]:
        if not sheet.has_header:
            reason += ". If this row is the header, give every column a name that is no number"
        elif not any(is_value(str(each)) for each in sheet.cells.iloc[0]):
            reason += ". If this row holds units or more names, keep one header row only"
    return ConfigError(reason)


def find_classes(labels: pd.Series) -> tuple[str, ...] | None:
    """Give the two words in alphabetical order, or None if the labels are to be numbers."""
    if labels.dtype.kind in "iuf" or not is_worded(labels):
        return None
    words = labels[labels.isin([cell for cell in labels.unique() if _is_word(cell)])]
    given = labels[~labels.map(is_placeholder)]
    if len(words) <= len(given) / 2 or words.str.lower().isin(_BOOLEANS).all():
        return None
    first = given[~given.map(name_key).duplicated()]
    if len(first) != 2 or len(words) < len(given):
        found = ", ".join(f"{cell[:40]!r} in row {row}" for row, cell in first.head(4).items())
        raise ConfigError(
            f"the labels must be numbers or two words, but {labels.name} has {len(first)} "
            f"value(s): {found}{', ...' * (len(first) > 4)}. Correct or code them; if they are "
            "not the labels, leave the column out with drop, or give target"
        )
    # Of the spellings of a class, the least is taken, so that the rows' order does not count.
    return tuple(words.groupby(words.map(name_key)).min())


def coded(sheet: Sheet, labels: Column, classes: Sequence[str]) -> np.ndarray:
    """Give for each label the place of its class, and say so in a note."""
    sheet.notes.append(f"The class {classes[0]!r} is read as 0, and {classes[1]!r} as 1.")
    reason = f"is not among the training data's classes, {listed(classes)}"
    return _codes(sheet.cells[[labels]], classes, reason)[:, 0]


def _codes(cells: pd.DataFrame, words: Sequence[str], reason: str) -> np.ndarray:
    """Give each cell's place among the words. Another cell is refused for this `reason`."""
    found, spellings = pd.factorize(cells.to_numpy().ravel(), use_na_sentinel=False)
    keys = pd.Index([name_key(word) for word in words])
    codes = keys.get_indexer([name_key(str(x)) for x in spellings])[found].reshape(cells.shape)
    for row, at in np.argwhere(codes < 0):
        cell = str(cells.iloc[row, at])
        reason = _fault(cell) if is_placeholder(cell) else f"{cell[:40]!r} {reason}"
        raise ConfigError(f"row {cells.index[row]}, {cells.columns[at]}: {reason}")
    return codes.astype(float)


def _is_word(cell: str) -> bool:
    """A cell that begins as a number does, such as 1O or 5 kg, is a damaged number."""
    lettered = not re.match(r"[-+.,]*\d", _plain(cell)) and any(map(str.isalpha, cell))
    return lettered and not is_placeholder(cell) and "\r" not in cell
