"""From a CSV-like text to a sheet: its separator, title, header and data."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from statistics import fmean, mode
from typing import Any

import numpy as np
import pandas as pd

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.sheet import (
    HEAD_ROWS,
    MAX_ROW_BYTES,
    Column,
    Sheet,
    check_size,
    is_number,
    is_placeholder,
    is_value,
    listed,
    tidy,
)

Rows = dict[int, list[str]]
"""The cells of each row, by the line on which it begins."""

# A tie goes to the first, since commas and spaces also occur inside cells.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 20
_QUOTED = re.compile(r'"(?<![^\n\t;|, ]")((?:[^"]|"")*+)"')
# Before version 3.1, pandas' default parser may be off in the last digit.
_EXACT = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


def from_text(text: str) -> Sheet:
    # Counting characters refuses a huge table long before splitting it would.
    check_size(rows=text.count("\n") - HEAD_ROWS)
    text = (re.sub("(?m)^```.*", "", text) if "```" in text else text).rstrip("\n \x1a")
    if declared := re.match(r'(?im)"?sep=([^"\n])"?[,;\t]*$', text):
        text = text[declared.end() :]
    separator = declared[1] if declared else _find_separator(text)
    gaps = (len(line.split()) - 1 for line in _lines(text) if '"' not in line)
    check_size(cells=sum(gaps) if separator == " " else text.count(separator))
    return from_rows(split(text, separator), separator, text)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer("(?m)^.*", text))


def split(text: str, separator: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """Give each row's line and cells. pandas' reader tells neither lines nor lengths of rows."""
    lines = (x.replace("\t", " ").strip() if separator == " " else x for x in _lines(text))
    # Unless it is strict, the reader lets a stray quote swallow the rest of the file.
    dialect |= {"delimiter": separator, "skipinitialspace": True, "strict": True}
    reader, line = csv.reader((line.rstrip(" ") + "\r" for line in lines), **dialect), 1
    try:
        for cells in reader:
            yield line, list(map(str.strip, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"row {line} cannot be split into cells ({error}); "
            "a quote must open and close a whole cell"
        ) from None


def from_rows(found: Iterator[tuple[int, list[str]]], separator: str, text: str = "") -> Sheet:
    """`text` is what the rows are split from, if anything."""
    filled = (row for row in found if any(row[1]))
    if not (head := dict(islice(filled, HEAD_ROWS))):
        raise ConfigError("the file is empty")
    check_size(columns=max(map(len, head.values())))
    notes: list[str] = []
    columns, width, start = _find_layout(head, notes)
    if not (rows := dict(islice(head.items(), start, None))):
        raise ConfigError("there are no rows of numbers, only a header or a title")
    if (cells := _read_plain(text, separator, rows, columns)) is None:
        rows.update(filled)
        cells = to_frame(rows, columns, width, separator)
        gaps = (range(a + 1 + "".join(rows[a]).count("\r"), b) for a, b in pairwise(rows))
        if skipped := [line for gap in gaps for line in gap]:
            notes.append(f"Empty rows are skipped: {listed(skipped)}.")
    return Sheet(cells, notes, separator)


def _read_plain(text: str, separator: str, top: Rows, columns: list[Column]) -> pd.DataFrame | None:
    """Let pandas parse a table with a whole row on each line and no doubt about its decimal point.

    Give None for any other, whose cells are then kept as text and judged one by one.
    """
    body = text.split("\n", min(top) - 1)[-1].encode()
    clear = separator in "\t| " and b"," not in body and re.search(rb"\.\d(?!\d\d\b)", body)
    if b'"' in body or not (separator == "," or clear):
        return None
    check_size(body.count(b"\n") + 1, len(top[min(top)]))
    stream, sep = io.BytesIO(body), r"\s+" if separator == " " else separator
    options = {"header": None, "na_filter": False, "skip_blank_lines": False, "low_memory": False}
    try:
        # The copy joins the columns into blocks, which a wide table needs for speed.
        cells = pd.read_csv(stream, sep=sep, **options, **_EXACT).copy()
        cells = tidy(cells.set_axis(cells.index + min(top)).set_axis(columns, axis=1))
    except (ValueError, OverflowError):
        return None
    # pandas fills a short row with empty cells, and reads 1e999 as inf.
    finite = np.isfinite(cells.select_dtypes(float).to_numpy(float)).all()
    return cells if finite and cells.iloc[:, -1].ne("").all() else None


def to_frame(rows: Rows, columns: list[Column], width: int, separator: str) -> pd.DataFrame:
    """Every row must reach `width`. Further `columns` have no name, and may hold remarks."""
    check_size(len(rows), len(columns))
    for line, row in rows.items():
        if len(row) < width or any(row[len(columns) :]):
            others = "other rows have" if columns[0].name is None else "the header has"
            advice = f"fill in the row up to {columns[width - 1]}, or remove it"
            if len(row) > width:
                advice = "every column needs a name and a number in each row"
                advice += ", and a number with a comma in it needs quotes" * (separator == ",")
            raise ConfigError(
                f"row {line} begins with {next(filter(None, row))[:40]!r} and has {_width(row)} "
                f"cell(s), but {others} {width}; {advice}"
            )
        row[len(columns) :] = [""] * (len(columns) - len(row))
    return pd.DataFrame(list(rows.values()), list(rows), columns, dtype=object)


def _width(row: list[str]) -> int:
    """Count the cells up to the last one that is filled."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1]), 0)


def _find_layout(head: Rows, notes: list[str]) -> tuple[list[Column], int, int]:
    """Give the columns, how many of them each row must reach, and the first row of data from 0."""
    lines, rows = list(head), list(head.values())
    numeric = [row for row in rows if not _is_comment(row) and any(map(is_number, row))] or rows
    length = mode(map(len, reversed(numeric)))
    width = max(_width(row) for row in numeric if len(row) == length)
    later = zip(*rows[len(rows) // 2 :][-5:], strict=False)
    numbers = [at for at, cells in enumerate(later) if all(map(is_number, cells))]
    first = next((at for at, row in enumerate(rows) if _is_data(row, width, numbers)), len(rows))
    at = _header_among(rows[:first], rows[first:], width)
    if at is None and rows[first:] and _numbers_the_columns(lines[first], *rows[first:]):
        at = first
        notes.append(f"Row {lines[at]} numbers the columns, and is not read as data.")
    if titles := lines[: first if at is None else at]:
        where = f"rows {titles[0]} to {titles[-1]}" if titles[1:] else f"row {titles[0]}"
        title = next(filter(None, rows[0]))[:40]
        notes.append(f"The text above the table is ignored ({where}: {title!r}).")
    start = first if at is None else at + 1
    if at is None or (names := _names(rows[at], width)) == list(map(str, range(width))):
        return [Column(position + 1) for position in range(length)], width, start
    if len(rows[at]) < length and len(names) == width - 1 and _has_row_names(rows[start:], width):
        names.insert(0, "")
    spare = [""] * (len(rows[at]) - _width(rows[at]))
    return [Column(*each) for each in enumerate(names + spare, 1)], len(names), start


def _is_comment(row: list[str]) -> bool:
    if not row[0].startswith("#") or is_placeholder(row[0]):
        return False
    return bool(re.match("#($|[# ])", row[0])) or not any(map(is_number, row))


def _is_data(row: list[str], width: int, numeric: list[int]) -> bool:
    """A damaged row counts as data too, so that it is reported and not taken for a title.

    `numeric` lists the cells that are numbers in later rows, whatever words stand beside them.
    """
    if len(numeric) > 1 and all(at < len(row) and is_number(row[at]) for at in numeric):
        return True
    if _is_comment(row):
        return False
    numbers = sum(map(is_number, filled := list(filter(None, row))))
    damaged = all(is_placeholder(cell) or re.match(r"[+-]?\d+[.,]\d", cell) for cell in filled)
    return damaged or numbers > len(filled) / 2 or (numbers > 0 and _width(row) >= width)


def _names(row: list[str], width: int) -> list[str]:
    """Give the header's cells, without the # that `numpy.savetxt` puts before them."""
    names = [" ".join(cell.split()) for cell in row[: _width(row)]]
    if names[0] == "#" and len(names) == width + 1:
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]


def _header_among(above: list[list[str]], data: list[list[str]], width: int) -> int | None:
    """Find the first row that names every column, or else the last if it is more than a title."""
    used = [at for at in range(width) if any(at < len(row) and row[at] for row in data)]
    for at, row in enumerate(above):
        names = _names(row, width)
        complete = len(names) == width and all(names[column] for column in used[1:])
        if complete and (at == len(above) - 1 or not _is_comment(row)):
            return at
    if above and sum(map(bool, above[-1])) > 1 and not _is_comment(above[-1]):
        return len(above) - 1
    return None


def _numbers_the_columns(line: int, row: list[str], *below: list[str]) -> bool:
    """Tell whether the row is pandas' header for an array: 0, 1, 2, ..., and perhaps some names."""
    numbers = [cell for cell in row if is_number(cell)]
    if not numbers or numbers != [str(number) for number in range(len(numbers))]:
        return False
    words = [cell for cell in row if cell and not is_number(cell)]
    cells = {cell for other in below for cell in other}
    # A word that comes again is a class or a remark, and not a name.
    if any(is_placeholder(word) or word in cells for word in words) or "" in row[1 : _width(row)]:
        return False
    fractions = any(re.search("[.,]", cell) and is_number(cell) for cell in cells)
    if fractions and (words or not row[0] or len(numbers) > 2):
        return True
    if words or len(numbers) < 2:
        return False
    raise ConfigError(
        f"row {line} counts 0, 1, ... and may be a header or data; "
        "put a row of names in its place, or above it if it is data"
    )


def _has_row_names(data: list[list[str]], width: int) -> bool:
    """R's `write.table` gives its row names no cell in the header."""
    names = [row[0] for row in data]
    counted = names == [str(number + 1) for number in range(len(names))]
    worded = not any(is_number(name) or is_placeholder(name) for name in names)
    return (counted or worded) and all(_width(row) == width for row in data)


def _find_separator(text: str) -> str:
    # Of very long lines, a few are enough.
    top = text[: text.find("\n", MAX_ROW_BYTES)] if "\n" in text[MAX_ROW_BYTES:] else text
    head = "\n".join(islice((line for line in _lines(top) if line.strip(" \t,;|")), HEAD_ROWS))
    # What stands between quotes says nothing about the separator.
    sample = _QUOTED.sub(lambda cell: "0" if is_value(cell[1].strip()) else "_", head).split("\n")
    fits = {separator: _fit(sample, separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    return best if any(fits[best]) else ","


def _fit(sample: list[str], separator: str) -> tuple[float, ...]:
    """Score a separator. Each entry decides only between those that tie on the earlier ones.

    The best gives nothing but numbers. Beside columns of words, it gives the most rows of one
    length, then a header of that length. After that, a sign that is rare inside cells goes
    first, and then the largest share of numbers.
    """
    # Titles are at the top, so the later lines show the separator best.
    start = max(len(sample) // 2, len(sample) - _SAMPLE_LINES)
    rows = [_count(line, separator) for line in sample[start:]]
    lengths = [length for length, share in rows if length > 1 and share]
    if not lengths:
        return 0, 0, 0, 0, 0, sum(length > 1 for length, _ in rows)
    usual = mode(lengths)
    top = [_count(line, separator) for line in sample[:_SAMPLE_LINES]]
    return (
        fmean(length > 1 and share == 1 for length, share in rows) >= 0.5,
        lengths.count(usual),
        any(header == (usual, 0) and share for header, (_, share) in pairwise(top)),
        separator not in ", ",
        sum(share for length, share in rows if length > 1),
        len(lengths),
    )


def _count(line: str, separator: str) -> tuple[int, float]:
    """Count the line's cells, and give the share of numbers among the first that are filled."""
    if separator == " " and re.search("[,;|] ", line):
        return 1, 0
    cells = re.split(" +", line.strip(" ")) if separator == " " else line.split(separator)
    filled = list(islice(filter(None, map(str.strip, cells)), 200))
    return len(cells), sum(map(is_value, filled)) / max(len(filled), 1)
