"""From a CSV-like text to rows of cells, and from rows to a sheet: its title, header and data."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, compress, islice, pairwise
from statistics import fmean, mode
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.sheet import (
    MAX_ROW_BYTES,
    Cells,
    Sheet,
    check_size,
    is_number,
    is_placeholder,
    is_value,
    listed,
)

_HEAD_ROWS = 200
"""This many rows at the top show the separator, the title and the header."""


class TextRow(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def width(self) -> int:
        """This is the number of cells up to the last one that is filled."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)

    @property
    def wrapped(self) -> list[int]:
        """These are the positions of the cells that hold a line break."""
        if "\n" not in "".join(self.cells):
            return []
        return [at for at, cell in enumerate(self.cells, 1) if "\n" in cell]


class Outline(NamedTuple):
    names: list[str] | None
    width: int
    start: int  # the index of the first row that is data
    spare: int = 0  # the empty cells that end the header, below which remarks may stand


def from_rows(
    found: Iterator[TextRow], count: int, separator: str, batch_rows: int = 1000
) -> Sheet:
    """`count` is the number of rows that may be filled, which sizes the table beforehand."""
    empty: list[int] = []
    filled = _without_empty(found, empty)
    head = list(islice(filled, _HEAD_ROWS))
    if not head:
        raise ConfigError("the file is empty")
    notes: list[str] = []
    layout = _find_layout(head, notes)
    check_size(count - layout.start, layout.width + layout.spare)

    lines: list[int] = []
    wrapped: list[tuple[int, int]] = []
    blocks = []
    data = chain(head[layout.start :], filled)
    # NumPy's strings take a quarter of the memory of Python's.
    while batch := list(islice(data, batch_rows)):
        lines += [row.line for row in batch]
        wrapped += [(row.line, at) for row in batch for at in row.wrapped]
        cells = [_cells(row, layout, separator) for row in batch]
        blocks.append(np.array(cells, dtype=np.dtypes.StringDType()))
    if not lines:
        raise ConfigError("there are no rows of numbers, only a header or a title")
    if not layout.names and len(head[-1].cells) > layout.width:
        notes.append(f"Column {layout.width + 1} is empty, and is ignored.")
    if skipped := [line for line in empty if line > lines[0]]:
        notes.append(f"Empty rows are skipped: {listed(skipped)}.")
    columns = _columns(np.concatenate(blocks), layout, notes)
    blank = set(range(1, len(head[-1].cells) + 1)) - {column.position for column in columns}
    return Sheet(columns, lines, notes, separator, wrapped=wrapped, blank=sorted(blank))


def open_quote(row: int) -> ConfigError:
    return ConfigError(
        f"row {row}: a quote runs on past the end of the line; "
        "close it, or leave a column of remarks out with drop"
    )


def _without_empty(rows: Iterator[TextRow], empty: list[int]) -> Iterator[TextRow]:
    for row in rows:
        check_size(columns=len(row.cells))
        if any(row.cells):
            yield row
        else:
            empty.append(row.line)


def _cells(row: TextRow, layout: Outline, separator: str) -> list[str]:
    most = layout.width + layout.spare
    if row.width <= most and layout.width <= len(row.cells):
        return row.cells[:most] + [""] * (most - len(row.cells))
    if row.wrapped:
        raise open_quote(row.line)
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


def _columns(cells: np.ndarray, layout: Outline, notes: list[str]) -> list[Cells]:
    columns = []
    names = [*layout.names, *[""] * layout.spare] if layout.names else [None] * layout.width
    for at, name in enumerate(names):
        column = Cells(name, at + 1, cells[:, at])
        if column.name or (column.cells != "").any():
            columns.append(column)
        elif at < layout.width:
            notes.append(f"Column {at + 1} is empty, and is ignored.")
    return columns


def _find_layout(head: list[TextRow], notes: list[str]) -> Outline:
    """Find the layout of a file that begins with these rows, none of them empty."""
    width = _usual_width(head)
    later = zip(*(row.cells for row in head[len(head) // 2 :][-5:]), strict=False)
    numeric = [at for at, cells in enumerate(later) if all(map(is_number, cells))]
    first = next((at for at, row in enumerate(head) if _is_data(row, width, numeric)), len(head))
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
        return Outline(None, width, start)
    names = _names(head[at], width)
    if names == [str(number) for number in range(len(names))] and len(names) == width:
        return Outline(None, width, start)
    shorter = len(head[at].cells) < len(head[-1].cells)
    if shorter and len(names) == width - 1 and _has_row_names(head[start:], width):
        return Outline(["", *names], width, start)
    return Outline(names, len(names), start, len(head[at].cells) - head[at].width)


def _usual_width(head: list[TextRow]) -> int:
    """Count the cells of a row of data, without those that are empty at the end of every row."""
    numeric = [row for row in head if not _is_comment(row) and any(map(is_number, row.cells))]
    length = mode(len(row.cells) for row in reversed(numeric or head))
    return max(row.width for row in numeric or head if len(row.cells) == length)


def _is_comment(row: TextRow) -> bool:
    first, *others = row.cells
    if not first.startswith("#") or is_placeholder(first):
        return False
    return bool(re.match("#($|[# ])", first)) or not any(map(is_number, others))


def _is_data(row: TextRow, width: int, numeric: list[int]) -> bool:
    """A damaged row counts as data too, so that it is reported and not taken for a title.

    `numeric` lists the cells that are numbers in later rows, whatever words stand beside them.
    """
    if len(numeric) > 1 and all(at < row.width and is_number(row.cells[at]) for at in numeric):
        return True
    if _is_comment(row):
        return False
    numbers = sum(map(is_number, row.filled))
    damaged = all(is_placeholder(cell) or re.match(r"[+-]?\d+[.,]\d", cell) for cell in row.filled)
    return damaged or numbers > len(row.filled) / 2 or (numbers > 0 and row.width >= width)


def _names(row: TextRow, width: int) -> list[str]:
    """Give the header's cells, without the # that `numpy.savetxt` puts before them."""
    names = [" ".join(cell.split()) for cell in row.cells[: row.width]]
    if names[0] == "#" and len(names) == width + 1:
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]


def _header_among(above: list[TextRow], data: list[TextRow], width: int) -> int | None:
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


def _numbers_the_columns(row: TextRow, below: list[TextRow]) -> bool:
    """Tell whether the row is pandas' header for an array: 0, 1, 2, ..., and perhaps some names."""
    numbers = [cell for cell in row.cells if is_number(cell)]
    if not numbers or numbers != [str(number) for number in range(len(numbers))]:
        return False
    words = [cell for cell in row.filled if not is_number(cell)]
    if any(map(is_placeholder, words)) or not all(row.cells[1 : row.width]):
        return False
    cells = {cell for other in below for cell in other.cells}
    # A word that comes again is a class or a remark, and not a name.
    if cells.intersection(words):
        return False
    fractions = any(re.search("[.,]", cell) and is_number(cell) for cell in cells)
    if fractions and (words or not row.cells[0] or len(numbers) > 2):
        return True
    if words or len(numbers) < 2:
        return False
    raise ConfigError(
        f"row {row.line} counts 0, 1, ... and may be a header or data; "
        "put a row of names in its place, or above it if it is data"
    )


def _has_row_names(data: list[TextRow], width: int) -> bool:
    """R's `write.table` gives its row names no cell in the header."""
    names = [row.cells[0] for row in data]
    counted = names == [str(number + 1) for number in range(len(names))]
    worded = not any(is_number(name) or is_placeholder(name) for name in names)
    return (counted or worded) and all(row.width == width for row in data)


# A tie goes to the first, since commas and spaces also occur inside cells.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 20
_SAMPLE_CELLS = 200
_QUOTED = re.compile(r'(?<![^\n\t;|, ])"((?:[^"]|"")*+)"')


def from_text(text: str) -> Sheet:
    # Counting characters refuses a huge table long before splitting it would.
    check_size(rows=text.count("\n") - _HEAD_ROWS)
    lines, separator = _split_lines(text)
    gaps = (len(line.split()) - 1 for line in lines if '"' not in line)
    check_size(cells=sum(gaps) if separator == " " else text.count(separator))
    return from_rows(_rows(lines, separator), sum(map(bool, lines)), separator)


def _split_lines(text: str) -> tuple[list[str], str]:
    """Give the lines, with a code fence and Excel's `sep=` line blanked, and their separator."""
    lines = ["" if line.startswith("```") else line for line in text.split("\n")]
    while lines and not lines[-1].strip(" \x1a"):
        lines.pop()
    if lines and (declared := re.fullmatch(r'"?sep=([^"])"?[,;\t]*', lines[0], re.I)):
        return ["", *lines[1:]], declared[1]
    filled = list(islice((line for line in lines if line.strip(" \t,;|")), _HEAD_ROWS))
    # Of very long lines, a few are enough.
    sizes = accumulate(map(len, filled), initial=0)
    head = "\n".join(compress(filled, (size <= MAX_ROW_BYTES for size in sizes)))
    # What stands between quotes says nothing about the separator.
    sample = _QUOTED.sub(lambda cell: "0" if is_value(cell[1].strip()) else "_", head).split("\n")
    fits = {separator: _fit(sample, separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    return lines, best if any(fits[best]) else ","


def _rows(lines: Iterable[str], separator: str) -> Iterator[TextRow]:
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
            yield TextRow(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"row {line} cannot be split into cells ({error}); "
            "a quote must open and close a whole cell"
        ) from None


def _fit(sample: list[str], separator: str) -> tuple[float, ...]:
    """Score a separator. Each entry decides only between those that tie on the earlier ones.

    The best gives nothing but numbers. Beside columns of words, it gives the most rows of one
    length, then a header of that length. After that, a sign that is rare inside cells goes
    first, and then the largest share of numbers.
    """
    # Titles are at the top, so the later lines show the separator best.
    start = max(len(sample) // 2, len(sample) - _SAMPLE_LINES)
    rows = [_split(line, separator) for line in sample[start:]]
    lengths = [length for length, share in rows if length > 1 and share]
    if not lengths:
        return 0, 0, 0, 0, 0, sum(length > 1 for length, _ in rows)
    usual = mode(lengths)
    top = [_split(line, separator) for line in sample[:_SAMPLE_LINES]]
    return (
        fmean(length > 1 and share == 1 for length, share in rows) >= 0.5,
        lengths.count(usual),
        any(header == (usual, 0) and share for header, (_, share) in pairwise(top)),
        separator not in ", ",
        sum(share for length, share in rows if length > 1),
        len(lengths),
    )


def _split(line: str, separator: str) -> tuple[int, float]:
    """Count the line's cells, and give the share of numbers among the first that are filled."""
    if separator == " " and re.search("[,;|] ", line):
        return 1, 0
    cells = re.split(" +", line.strip(" ")) if separator == " " else line.split(separator)
    filled = list(islice(filter(None, map(str.strip, cells)), _SAMPLE_CELLS))
    return len(cells), sum(map(is_value, filled)) / max(len(filled), 1)
