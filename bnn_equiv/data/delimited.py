"""From a CSV-like text to a sheet."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.header import Layout, find_layout
from bnn_equiv.data.records import Record, records, split_lines
from bnn_equiv.data.sheet import Column, Sheet, check_shape, check_size, listed

_HEAD_RECORDS = 200
_BATCH_RECORDS = 1000


def from_text(text: str) -> Sheet:
    # Counting characters refuses a huge table long before splitting it would.
    check_size(rows=text.count("\n") - _HEAD_RECORDS)
    lines, separator = split_lines(text)
    check_size(cells=0 if separator == " " else text.count(separator))
    empty: list[int] = []
    filled = _without_empty(records(lines, separator), empty)
    head = list(islice(filled, _HEAD_RECORDS))
    if not head:
        raise ConfigError("the file is empty")
    notes: list[str] = []
    layout = find_layout(head, notes)
    check_shape(sum(map(bool, lines)) - layout.start, layout.width)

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
