"""The user's rows of inputs and covariances: tables with no labels."""

import hashlib
from typing import Any

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.cells import to_numbers
from bnn_equiv.data.columns import check_data, check_left_out, without_row_names
from bnn_equiv.data.files import naming_errors, to_sheet

ROUNDING = 1e-5
"""A matrix that was printed may be off by this share of its largest entry."""
MEAN_SQUARES = 1e-12, 1e12


def read_rows(source: Any) -> tuple[np.ndarray, list[str]]:
    """Read a table whose columns are all inputs, with notes of what the reader decided."""
    with naming_errors(source, "inputs"):
        rows, notes = _numbers(source)
        _check_scale(np.mean(np.minimum(abs(rows), 1e100) ** 2), "the rows' mean square")
    return rows, notes


def read_covariance(source: Any, d: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Give the numbers as they stand, and the symmetric root. Its shape is (d,) for a spectrum,
    which is one row or one column, and (d, d) for a matrix."""
    with naming_errors(source, "covariance"):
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
        slack = ROUNDING * abs(given).max()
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
    if not MEAN_SQUARES[0] <= size <= MEAN_SQUARES[1]:
        raise ConfigError(f"{what} is {size:.3g}; scale it to about 1")
