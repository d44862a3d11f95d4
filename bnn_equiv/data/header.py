"""Telling the title, the header and the first row of data apart."""

import re
from statistics import mode
from typing import NamedTuple

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.records import Record
from bnn_equiv.data.spelling import is_number, is_placeholder


class Layout(NamedTuple):
    names: list[str] | None
    width: int
    start: int  # the index of the first record that is data


def find_layout(head: list[Record], notes: list[str]) -> Layout:
    """The layout of a file that begins with these records, none of them empty."""
    width = _usual_width(head)
    first = next((at for at, row in enumerate(head) if _is_data(row, width)), len(head))
    at = _header_among(head[:first], head[first:], width)
    if at is None and first < len(head) and _numbers_the_columns(head[first], head[first + 1 :]):
        at = first
        notes.append(f"Row {head[at].line} numbers the columns, and is not read as data.")
    start = first if at is None else at + 1
    if titles := head[: first if at is None else at]:
        lines = "row" if len(titles) == 1 else f"rows {titles[0].line} to"
        notes.append(
            f"The text above the table is ignored ({lines} {titles[-1].line}: "
            f"{titles[0].filled[0][:40]!r})."
        )
    if at is None:
        return Layout(None, width, start)
    names = _names(head[at], width)
    if names == [str(number) for number in range(len(names))] and len(names) == width:
        return Layout(None, width, start)
    if len(names) == width - 1 and _has_row_names(head[start:], width):
        names = ["", *names]
    return Layout(names, len(names), start)


def _usual_width(head: list[Record]) -> int:
    """How many cells a row of data has, not counting those that are empty at the end of all."""
    numeric = [row for row in head if not _is_comment(row) and any(map(is_number, row.cells))]
    length = mode(len(row.cells) for row in reversed(numeric or head))
    return max(row.width for row in numeric or head if len(row.cells) == length)


def _is_comment(row: Record) -> bool:
    first, *others = row.cells
    if not first.startswith("#") or is_placeholder(first):
        return False
    return bool(re.match("#($|[# ])", first)) or not any(map(is_number, others))


def _is_data(row: Record, width: int) -> bool:
    """A damaged row counts as data too, so that it is reported and not taken for a title."""
    if _is_comment(row):
        return False
    numbers = sum(map(is_number, row.filled))
    damaged = all(is_placeholder(cell) or re.match(r"[+-]?\d+[.,]\d", cell) for cell in row.filled)
    return damaged or numbers > len(row.filled) / 2 or (numbers > 0 and row.width >= width)


def _names(row: Record, width: int) -> list[str]:
    """The header's cells, without the # that `numpy.savetxt` puts before them."""
    names = [" ".join(cell.split()) for cell in row.cells[: row.width]]
    if names[0] == "#" and len(names) == width + 1:
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]


def _header_among(above: list[Record], data: list[Record], width: int) -> int | None:
    """The first row that names every column, or else the last one if it is more than a title."""
    used = sorted({at for row in data for at, cell in enumerate(row.cells[:width]) if cell})
    for at, row in enumerate(above):
        names = _names(row, width)
        complete = len(names) == width and all(names[column] for column in used[1:])
        if complete and (at == len(above) - 1 or not _is_comment(row)):
            return at
    if above and len(above[-1].filled) > 1 and not _is_comment(above[-1]):
        return len(above) - 1
    return None


def _numbers_the_columns(row: Record, below: list[Record]) -> bool:
    """Whether the row is pandas' header for an array: 0, 1, 2, ..., and perhaps some names."""
    numbers = [cell for cell in row.cells if is_number(cell)]
    if not numbers or numbers != [str(number) for number in range(len(numbers))]:
        return False
    words = [cell for cell in row.filled if not is_number(cell)]
    if any(map(is_placeholder, words)) or not all(row.cells[1 : row.width]):
        return False
    fractions = any(re.search("[.,]", cell) for other in below for cell in other.cells)
    if fractions and (words or not row.cells[0] or len(numbers) > 2):
        return True
    if words or len(numbers) < 2:
        return False
    raise ConfigError(
        f"row {row.line} counts 0, 1, ... and may be a header or data; "
        "put a row of names in its place, or above it if it is data"
    )


def _has_row_names(data: list[Record], width: int) -> bool:
    """R's `write.table` gives its row names no cell in the header."""
    names = [row.cells[0] for row in data]
    counted = names == [str(number + 1) for number in range(len(names))]
    worded = not any(is_number(name) or is_placeholder(name) for name in names)
    return (counted or worded) and all(row.width == width for row in data)
