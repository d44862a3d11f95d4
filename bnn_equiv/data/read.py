"""The user's tables: data to train on, the same columns in a table to predict on, and the rows of
inputs and the covariances, which have no labels."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.columns import (
    LeftOut,
    by_key,
    check_data,
    check_left_out,
    find_columns,
    find_labels,
    left_out_by_name,
    left_out_by_place,
    match_names,
    match_positions,
    natural_order,
    without,
    without_row_names,
)
from bnn_equiv.data.sheet import (
    Cells,
    Sheet,
    coded,
    find_classes,
    is_blank,
    is_worded,
    name_key,
    to_numbers,
)
from bnn_equiv.data.sources import to_sheet


class Table(NamedTuple):
    x: np.ndarray  # (rows, d), float64 and finite
    y: np.ndarray | None  # (rows,)
    columns: tuple[str, ...] | None  # the names of x's columns, if there was a header
    target: str | None
    rows: tuple[int, ...]  # each row's line in a text file or a workbook, or its position from 1
    notes: tuple[str, ...]  # what the reader decided, to be shown to the user
    # For each column of the training data that is read: its index in x, or None for the labels.
    file_order: tuple[int | None, ...]
    classes: tuple[str, ...] | None = None  # the words that the labels 0 and 1 stand for
    left_out: tuple[LeftOut, ...] = ()  # of the training data

    @property
    def layout(self) -> dict[str, Any]:
        """These keywords make `read_inputs` read as this table was read. Results store them."""
        layout = {"columns": self.columns, "target": self.target, "file_order": self.file_order}
        rare = {"classes": self.classes, "left_out": self.left_out}
        return layout | {key: value for key, value in rare.items() if value}


@contextmanager
def _naming_errors(source: Any, option: str) -> Iterator[None]:
    """Add the file and the option to an error."""
    try:
        yield
    except ConfigError as error:
        file = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
        raise ConfigError(file + error.reason, *(error.options or [option])) from None


def read_training(
    source: Any,
    target: str | int | None = None,
    *,
    columns: Sequence[str | int] | None = None,
    drop: Sequence[str | int] | None = None,
) -> Table:
    """Read inputs and labels from a path, a DataFrame, or arrays x and y.

    `target` is a column's name or its number from 1; by default it is the last that is not
    dropped. `columns` gives the inputs to keep in the same way, and `drop` those to leave out.
    Named inputs are sorted by name, so that their order in the file changes no result.
    """
    with _naming_errors(source, "data"):
        # Training needs labels, so a list of two is never two rows.
        whole = to_sheet(tuple(source) if isinstance(source, list) and len(source) == 2 else source)
        sheet, labels, left_out = _select(whole, target, columns, drop)
        inputs = sorted(without(sheet.columns, [labels]), key=natural_order)
        if not inputs:
            raise _no_inputs(columns, drop)
        place = {column.position: at for at, column in enumerate(inputs)}
        order = [place.get(c.position) for c in (*sheet.columns, *filter(None, [sheet.labels]))]
        classes = find_classes(sheet, labels)
        table = _table(sheet, inputs, labels, order, classes, droppable=True)
        return table._replace(left_out=left_out)


def _select(
    whole: Sheet,
    target: str | int | None,
    columns: Sequence[str | int] | None,
    drop: Sequence[str | int] | None,
) -> tuple[Sheet, Cells, tuple[LeftOut, ...]]:
    """Give the sheet with only the columns that are read, its labels, and what is left out."""
    every = [*whole.columns, *filter(None, [whole.labels])]
    chosen = find_columns(every, columns or (), "columns")
    blank = [Cells(None, position, np.empty(0)) for position in whole.blank]
    standing = sorted([*whole.columns, *blank], key=lambda column: column.position)
    dropped = without(find_columns(standing, drop or (), "drop"), blank)
    if not (rest := without(whole.columns, dropped)):
        raise _no_inputs(columns, drop)
    if dropped and target and not without(find_columns(every, [target], "target"), dropped):
        raise ConfigError(f"the labels, {target!r}, cannot be left out", "drop", "target")
    keep = {column.key for column in chosen}
    named = keep | {name_key(str(target))} if target else keep
    found = without_row_names(whole._replace(columns=rest), named)
    unchosen = without(found, chosen) if columns else []
    labels = find_labels(whole._replace(columns=without(rest, unchosen)), found, target)
    left_out = dropped + without(unchosen, [labels])
    check_left_out(whole, left_out)
    read = without(found, left_out)
    check_data(whole, read, named if whole.has_header else keep)
    if whole.has_header:
        by_key(read)
    places = sorted({c.position for c in (*found, *dropped)})
    place = {position: at for at, position in enumerate(places)}
    kept = {LeftOut(c.name, c.position, place[c.position], is_worded(c)) for c in left_out}
    return whole._replace(columns=read), labels, tuple(sorted(kept, key=lambda each: each.place))


def _no_inputs(columns: object, drop: object) -> ConfigError:
    if columns or drop:
        return ConfigError("no input is left beside the labels", "columns" if columns else "drop")
    return ConfigError(
        "there is one column of data only, and inputs and labels need two; "
        "separate cells with commas, semicolons, tabs, bars or spaces"
    )


def read_inputs(
    source: Any,
    *,
    d: int,
    columns: Sequence[str] | None,
    target: str | None,
    file_order: Sequence[int | None] | None,
    classes: Sequence[str] | None = None,
    left_out: Sequence[Sequence[Any]] = (),
) -> Table:
    """Read inputs to predict on, in the training table's order, and their labels if any.

    The keywords are the training table's `layout`. Without a `file_order`, the labels come last.
    """
    with _naming_errors(source, "predict"):
        whole = to_sheet(source)
        known = tuple(LeftOut(*each) for each in left_out)
        used = {name_key(name) for name in (*(columns or ()), target) if name}
        order = file_order or [*range(d), None]
        if by_name := bool(columns) and whole.has_header:
            unused = left_out_by_name(whole, known, used)
            found = without_row_names(whole._replace(columns=without(whole.columns, unused)), used)
        else:
            found = without_row_names(whole, used)
            unused = left_out_by_place(whole, found, known, order, worded_labels=bool(classes))
        check_left_out(whole, unused)
        sheet = whole._replace(columns=without(found, unused))
        check_data(whole, sheet.columns, used if whole.has_header else set())
        if by_name:
            inputs, labels = match_names(sheet.columns, columns or (), target)
        else:
            inputs, labels = match_positions(sheet, sheet.columns, columns, order)
        if (labels := sheet.labels or labels) and is_blank(labels):
            sheet.notes.append(f"The labels in {labels} are blank, so nothing is scored.")
            labels = None
        table = _table(sheet, inputs, labels, order, classes, droppable=False)
        names = tuple(columns) if columns else None
        return table._replace(columns=names, target=target, left_out=known)


def _table(
    sheet: Sheet,
    inputs: list[Cells],
    labels: Cells | None,
    file_order: Sequence[int | None],
    classes: Sequence[str] | None,
    *,
    droppable: bool,
) -> Table:
    numeric = [*inputs, labels] if labels and not classes else inputs
    values = to_numbers(sheet, numeric, droppable=droppable)
    if labels and classes:
        values = np.column_stack([values, coded(sheet, labels, classes)])
    return Table(
        x=np.ascontiguousarray(values[:, : len(inputs)]),
        y=values[:, -1].copy() if labels else None,
        columns=tuple(str(column.name) for column in inputs) if sheet.has_header else None,
        target=labels.name if labels else None,
        rows=tuple(sheet.rows),
        notes=tuple(sheet.notes),
        file_order=tuple(file_order),
        classes=tuple(classes) if classes else None,
    )


def read_rows(source: Any) -> tuple[np.ndarray, list[str]]:
    """Read a table whose columns are all inputs, with notes of what the reader decided."""
    with _naming_errors(source, "inputs"):
        rows, notes = _numbers(source)
        _check_scale(np.mean(np.minimum(abs(rows), 1e100) ** 2), "the rows' mean square")
    return rows, notes


def read_covariance(
    source: Any, d: int | None, rounding: float = 1e-5
) -> tuple[np.ndarray, np.ndarray]:
    """Give the numbers as they stand, and the symmetric root. Its shape is (d,) for a spectrum,
    which is one row or one column, and (d, d) for a matrix. A matrix that was printed may be off
    by the share `rounding` of its largest entry."""
    with _naming_errors(source, "covariance"):
        given = _numbers(source)[0]
        rows, columns = given.shape
        if rows != columns and 1 not in given.shape:
            raise ConfigError(
                f"it has the wrong size, {rows} × {columns}; give a square matrix, or a spectrum "
                "as one column"
            )
        if d not in (None, max(rows, columns)):
            raise ConfigError(f"it has the wrong size, {rows} × {columns}, for d = {d}")
        _check_scale(abs(given).max(), "its largest entry")
        if 1 in given.shape:
            return given.ravel(), _roots(given.ravel(), 0.0)
        slack = rounding * abs(given).max()
        if (skew := abs(given - given.T)).max() > slack:
            i, j = np.unravel_index(skew.argmax(), skew.shape)
            raise ConfigError(
                f"it is not symmetric: entry ({i + 1}, {j + 1}) is {given[i, j]:g}, and entry "
                f"({j + 1}, {i + 1}) is {given[j, i]:g}"
            )
        values, vectors = np.linalg.eigh((given + given.T) / 2)
        return given, vectors * _roots(values, slack * np.sqrt(rows)) @ vectors.T


def digest(values: np.ndarray) -> list[float]:
    """Make a fingerprint of these numbers."""
    content = hashlib.sha256((values + 0.0).tobytes()).digest()
    return [*map(float, values.shape), *map(float, content[:12])]


def _numbers(source: Any) -> tuple[np.ndarray, list[str]]:
    sheet = to_sheet(source, alone=True)
    check_left_out(sheet, [])
    if not (columns := without_row_names(sheet, set())):
        raise ConfigError("there is no column of data")
    check_data(sheet, columns, set())
    return to_numbers(sheet, columns), sheet.notes


def _roots(eigenvalues: np.ndarray, slack: float) -> np.ndarray:
    if (least := eigenvalues.min()) < -max(slack, 1e-12 * eigenvalues.max()):
        raise ConfigError(f"it is not positive semi-definite: it has the eigenvalue {least:.3g}")
    return np.sqrt(np.maximum(eigenvalues, 0))


def _check_scale(size: float, what: str) -> None:
    if not 1e-12 <= size <= 1e12:
        raise ConfigError(f"{what} is {size:.3g}; scale it to about 1")
