"""From a CSV-like text to a sheet: its separator, then its title and header, then its rows."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from statistics import mode
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.cells import is_number, is_placeholder
from bnn_equiv.data.sheet import Column, Sheet, check_size, listed

_HEAD_RECORDS = 200
_BATCH_RECORDS = 1000
# A tie goes to the first, since commas and spaces also occur inside cells.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 20
_SAMPLE_LENGTH = 2000


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def width(self) -> int:
        """This is the number of cells up to the last one that is filled."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)


class Layout(NamedTuple):
    names: list[str] | None
    width: int
    start: int  # the index of the first record that is data


def from_text(text: str) -> Sheet:
    # Counting characters refuses a huge table long before splitting it would.
    check_size(rows=text.count("\n") - _HEAD_RECORDS)
    lines, separator = _split_lines(text)
    check_size(cells=0 if separator == " " else text.count(separator))
    empty: list[int] = []
    filled = _without_empty(_records(lines, separator), empty)
    head = list(islice(filled, _HEAD_RECORDS))
    if not head:
        raise ConfigError("the file is empty")
    notes: list[str] = []
    layout = _find_layout(head, notes)
    check_size(sum(map(bool, lines)) - layout.start, layout.width)

    rows: list[int] = []
    blocks = []
    data = chain(head[layout.start :], filled)
    # NumPy's strings take a quarter of the memory of Python's.
    while batch := list(islice(data, _BATCH_RECORDS)):
        rows += [record.line for record in batch]
        cells = [_cells(record, layout, separator) for record in batch]
        blocks.append(np.array(cells, dtype=np.dtypes.StringDType()))
    if not rows:
        raise ConfigError("there are no rows of numbers, only a header or a title")
    if not layout.names and len(head[-1].cells) > layout.width:
        notes.append(f"Column {layout.width + 1} is empty, and is ignored.")
    if skipped := [line for line in empty if line > rows[0]]:
        notes.append(f"Empty rows are skipped: {listed(skipped)}.")
    return Sheet(_columns(np.concatenate(blocks), layout, notes), rows, notes, separator)


def _without_empty(rows: Iterator[Record], empty: list[int]) -> Iterator[Record]:
    for row in rows:
        check_size(columns=len(row.cells))
        if any(row.cells):
            yield row
        else:
            empty.append(row.line)


def _cells(row: Record, layout: Layout, separator: str) -> list[str]:
    if "\n" in "".join(row.cells):
        raise ConfigError(f"row {row.line}: a quote runs on past the end of the line; close it")
    if row.width <= layout.width <= len(row.cells):
        return row.cells[: layout.width]
    others = "the header has" if layout.names else "other rows have"
    if row.width > layout.width:
        advice = "every column needs a name and a number in each row"
        if separator == ",":
            advice += ", and a number with a comma in it needs quotes"
    else:
        lacking = repr(layout.names[-1]) if layout.names else layout.width
        advice = f"fill in the row up to column {lacking}, or remove it"
    raise ConfigError(
        f"row {row.line} begins with {row.filled[0][:40]!r} and has {row.width} cell(s), "
        f"but {others} {layout.width}; {advice}"
    )


def _columns(cells: np.ndarray, layout: Layout, notes: list[str]) -> list[Column]:
    columns = []
    for at in range(layout.width):
        column = Column(layout.names[at] if layout.names else None, at + 1, cells[:, at])
        if column.name or (column.cells != "").any():
            columns.append(column)
        else:
            notes.append(f"Column {at + 1} is empty, and is ignored.")
    return columns


def _split_lines(text: str) -> tuple[list[str], str]:
    """Give the lines, with a code fence and Excel's `sep=` line blanked, and their separator."""
    lines = ["" if line.startswith("```") else line for line in text.split("\n")]
    while lines and not lines[-1].strip(" \x1a"):
        lines.pop()
    if lines and (declared := re.fullmatch(r'"?sep=([^"])"?[,;\t]*', lines[0], re.I)):
        return ["", *lines[1:]], declared[1]
    # Titles are at the top, so the last lines show the separator best.
    sample = [line[:_SAMPLE_LENGTH] for line in lines if line.strip(" \t,;|")][-_SAMPLE_LINES:]
    best = max(_SEPARATORS, key=lambda separator: _fit(sample, separator))
    return lines, best if any(_fit(sample, best)) else ","


def _records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    # Unless it is strict, the reader lets a stray quote swallow the rest of the file.
    reader = csv.reader(
        (line.rstrip(" ") + "\n" for line in lines),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield Record(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"row {line} cannot be split into cells ({error}); "
            "a quote must open and close a whole cell"
        ) from None


def _fit(sample: list[str], separator: str) -> tuple[float, int]:
    """Score a separator by the share of numbers that it gives, then by the lines it splits."""
    share, split = 0.0, 0
    for line in sample:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        filled = [cell.strip() for cell in cells if cell.strip()]
        if len(cells) > 1 and filled:
            share += sum(map(is_number, filled)) / len(filled)
            split += 1
    return share, split


def _find_layout(head: list[Record], notes: list[str]) -> Layout:
    """Find the layout of a file that begins with these records, none of them empty."""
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
    """Count the cells of a row of data, without those that are empty at the end of every row."""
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
    """Give the header's cells, without the # that `numpy.savetxt` puts before them."""
    names = [" ".join(cell.split()) for cell in row.cells[: row.width]]
    if names[0] == "#" and len(names) == width + 1:
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]


def _header_among(above: list[Record], data: list[Record], width: int) -> int | None:
    """Find the first row that names every column, or else the last if it is more than a title."""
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
    """Tell whether the row is pandas' header for an array: 0, 1, 2, ..., and perhaps some names."""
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
