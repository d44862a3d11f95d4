"""The user's data to train on, and to predict on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.cells import to_numbers
from bnn_equiv.data.columns import (
    by_key,
    find_labels,
    match_names,
    match_positions,
    natural_order,
    without_row_names,
)
from bnn_equiv.data.sheet import Column, Sheet, name_key
from bnn_equiv.data.sources import naming_errors, to_sheet


class Table(NamedTuple):
    x: np.ndarray  # (rows, d), float64 and finite
    y: np.ndarray | None  # (rows,)
    columns: tuple[str, ...] | None  # the names of x's columns, if there was a header
    target: str | None
    rows: tuple[int, ...]  # each row's line in a text file, or else its position from 1
    notes: tuple[str, ...]  # what the reader decided, to be shown to the user
    # For each column of the training data in turn: its index in x, or None for the labels.
    file_order: tuple[int | None, ...]


def read_training(source: Any, target: str | int | None = None) -> Table:
    """Read inputs and labels from a path, a DataFrame or a pair (x, y).

    `target` is a column's name or its number from 1; by default it is the last. Named inputs are
    sorted by name, so that their order in the file changes no result.
    """
    with naming_errors(source, "data"):
        sheet = to_sheet(source)
        columns = without_row_names(sheet, {name_key(str(target))} if target else set())
        if sheet.has_header:
            by_key(columns)
        labels = find_labels(sheet, columns, target)
        if sheet.labels:
            columns = [*columns, labels]
        inputs = [column for column in columns if column is not labels]
        if not inputs:
            raise ConfigError(
                "there is one column of data only, and inputs and labels need two; "
                "separate cells with commas, semicolons, tabs, bars or spaces"
            )
        inputs.sort(key=natural_order)
        place = {column.position: at for at, column in enumerate(inputs)}
        return _table(sheet, inputs, labels, [place.get(column.position) for column in columns])


def read_inputs(
    source: Any,
    *,
    d: int,
    columns: Sequence[str] | None,
    target: str | None,
    file_order: Sequence[int | None] | None,
) -> Table:
    """Read inputs to predict on, in the training table's order, and their labels if any.

    The keywords are the training table's. Without a `file_order`, the labels come last.
    """
    with naming_errors(source, "predict"):
        sheet = to_sheet(source)
        found = without_row_names(sheet, {name_key(n) for n in (*(columns or ()), target) if n})
        file_order = file_order or [*range(d), None]
        if columns and sheet.has_header:
            inputs, labels = match_names(found, columns, target)
        else:
            inputs, labels = match_positions(sheet, found, columns, file_order)
        table = _table(sheet, inputs, sheet.labels or labels, file_order)
        return table._replace(columns=tuple(columns) if columns else None, target=target)


def _table(
    sheet: Sheet, inputs: list[Column], labels: Column | None, file_order: Sequence[int | None]
) -> Table:
    values = to_numbers(sheet, [*inputs, labels] if labels else inputs)
    return Table(
        x=np.ascontiguousarray(values[:, : len(inputs)]),
        y=values[:, -1].copy() if labels else None,
        columns=tuple(str(column.name) for column in inputs) if sheet.has_header else None,
        target=labels.name if labels else None,
        rows=tuple(sheet.rows),
        notes=tuple(sheet.notes),
        file_order=tuple(file_order),
    )
