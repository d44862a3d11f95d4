"""What every source becomes before its cells are read as numbers, and how large it may be."""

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
