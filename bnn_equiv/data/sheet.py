"""The sheet that every source becomes: a DataFrame of cells, and how large it may be."""

import unicodedata
from collections.abc import Iterable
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
