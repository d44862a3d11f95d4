"""The user's tables: data to train on, the same columns in a table to predict on, and the rows of
inputs and the covariances, which have no labels."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.columns import Layout, LeftOut, Roles, all_inputs, choose, match
from bnn_equiv.data.sheet import Sheet, coded, is_blank, to_numbers
from bnn_equiv.data.sources import to_sheet


@dataclass(frozen=True, kw_only=True)
class Table(Layout):
    x: np.ndarray  # (rows, d), float64 and finite
    y: np.ndarray | None  # (rows,)
    rows: tuple[int, ...]  # each row's line in a text file or a workbook, or its position from 1
    notes: tuple[str, ...] = ()  # what the reader decided, to be shown to the user

    @property
    def layout(self) -> dict[str, Any]:
        """These keywords make `read_inputs` read as this table was read. Results store them."""
        return {each.name: getattr(self, each.name) for each in fields(Layout)}

    @property
    def digest(self) -> list[float]:
        return digest(self.x if self.y is None else np.column_stack([self.x, self.y]))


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
        sheet = to_sheet(tuple(source) if isinstance(source, list) and len(source) == 2 else source)
        return _table(sheet, *choose(sheet, target, columns or (), drop or ()), droppable=True)


def read_inputs(source: Any, *, d: int, **stored: Any) -> Table:
    """Read inputs to predict on, in the training table's order, and their labels if any.

    `stored` is the training table's `layout`. Without a `file_order`, the labels come last.
    """
    given: Any = {k: tuple(x) if isinstance(x, list) else x for k, x in stored.items() if x}
    given["left_out"] = tuple(LeftOut(*each) for each in given.get("left_out", ()))
    layout = Layout(given.pop("file_order", (*range(d), None)), **given)
    with _naming_errors(source, "predict"):
        sheet = to_sheet(source)
        inputs, labels = match(sheet, layout)
        if (labels := sheet.labels or labels) and is_blank(sheet.cells[labels]):
            sheet.notes.append(f"The labels in {labels} are blank, so nothing is scored.")
            labels = None
        return _table(sheet, (inputs, labels), layout, droppable=False)


def _table(sheet: Sheet, roles: Roles, layout: Layout, *, droppable: bool) -> Table:
    inputs, labels = roles
    numeric = [*inputs, labels] if labels and not layout.classes else inputs
    values = to_numbers(sheet, numeric, droppable=droppable)
    x, y = values[:, : len(inputs)].copy(), values[:, -1].copy() if labels else None
    if labels and layout.classes:
        y = coded(sheet, labels, layout.classes)
    rows = tuple(sheet.cells.index.tolist())
    return Table(x=x, y=y, rows=rows, notes=tuple(sheet.notes), **vars(layout))


def read_rows(source: Any) -> tuple[np.ndarray, list[str]]:
    """Read a table whose columns are all inputs, with notes of what the reader decided."""
    with _naming_errors(source, "inputs"):
        sheet = to_sheet(source, alone=True)
        rows = to_numbers(sheet, all_inputs(sheet))
        _check_scale(np.mean(np.minimum(abs(rows), 1e100) ** 2), "the rows' mean square")
    return rows, sheet.notes


def read_covariance(
    source: Any, d: int | None, rounding: float = 1e-5
) -> tuple[np.ndarray, np.ndarray]:
    """Give the numbers as they stand, and the symmetric root. Its shape is (d,) for a spectrum,
    which is one row or one column, and (d, d) for a matrix. A matrix that was printed may be off
    by the share `rounding` of its largest entry."""
    with _naming_errors(source, "covariance"):
        sheet = to_sheet(source, alone=True)
        given = to_numbers(sheet, all_inputs(sheet))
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


def _roots(eigenvalues: np.ndarray, slack: float) -> np.ndarray:
    if (least := eigenvalues.min()) < -max(slack, 1e-12 * eigenvalues.max()):
        raise ConfigError(f"it is not positive semi-definite: it has the eigenvalue {least:.3g}")
    return np.sqrt(np.maximum(eigenvalues, 0))


def _check_scale(size: float, what: str) -> None:
    if not 1e-12 <= size <= 1e12:
        raise ConfigError(f"{what} is {size:.3g}; scale it to about 1")
