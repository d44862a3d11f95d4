"""From a frame or arrays in memory to a sheet."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.cells import is_number
from bnn_equiv.data.sheet import Cells, Sheet, check_size, listed


def from_named(keys: list[Any], load: Callable[[Any], Any], *, alone: bool) -> Sheet:
    """Read the arrays that are called x and y, and load no other."""
    if alone and len(keys) == 1:
        return from_arrays(load(keys[0]))
    x, y = ([key for key in keys if str(key).lower() == name] for name in "xy")
    for name, found in ("x", x), ("y", y):
        if len(found) > 1:
            raise ConfigError(f"the arrays {listed(found)} could each be {name}; keep one")
    if not x:
        raise ConfigError(
            f"no array is called x; found {listed(keys) or 'none'}. "
            "Call the inputs x and the labels y, as numpy.savez(file, x=x, y=y) does"
        )
    sheet = from_arrays(*map(load, x + y))
    if unused := [key for key in keys if key not in x + y]:
        sheet.notes.append(f"Only x and y are read, not {listed(unused)}.")
    return sheet


def from_frame(frame: pd.DataFrame) -> Sheet:
    _check_extent(frame.shape)
    if frame.columns.nlevels > 1:
        raise ConfigError("the columns have several levels of names; give each column one name")
    numbered = list(frame.columns) == list(range(frame.shape[1]))
    columns = [
        Cells(None if numbered else " ".join(str(name).split()), at + 1, _cells(series))
        for at, (name, series) in enumerate(frame.items())
    ]
    notes = []
    if named := [name for name in frame.index.names if name is not None]:
        notes.append(f"The frame's index {named[0]!r} is no input; reset_index() makes it one.")
    names = [column.name or "" for column in columns]
    if all(map(is_number, names)) and "." in "".join(names):
        notes.append("The columns' names are numbers; if they are data, read with header=None.")
    return Sheet(columns, range(1, len(frame) + 1), notes)


def from_arrays(x: Any, y: Any = None) -> Sheet:
    """The inputs have shape (rows, d), or (rows,) for one column, and the labels (rows,)."""
    sheet = from_frame(_as_frame(x, "x"))._replace(is_array=True)
    if y is None:
        return sheet
    labels = _as_frame(y, "y")
    if labels.shape != (len(sheet.rows), 1):
        raise ConfigError(
            f"x has shape {np.shape(x)} and y has shape {np.shape(y)}; "
            "x needs one row a sample, and y one label a row"
        )
    indexed = all(isinstance(part, pd.DataFrame | pd.Series) for part in (x, y))
    if indexed and not x.index.equals(y.index):
        raise ConfigError(
            "x and y have different indexes; align them, or pass y.to_numpy() to pair by position"
        )
    name = labels.columns[0] if isinstance(labels.columns[0], str) else "y"
    return sheet._replace(labels=Cells(name, len(sheet.columns) + 1, _cells(labels.iloc[:, 0])))


def _as_frame(values: Any, name: str) -> pd.DataFrame:
    if isinstance(values, pd.DataFrame | pd.Series):
        return pd.DataFrame(values)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name} is not an array with rows of one length: {error}") from None
    if array.dtype.names and array.ndim == 1:
        raise ConfigError(f"{name} is a structured array; pass pandas.DataFrame({name}) instead")
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufOUT":
        raise ConfigError(
            f"{name} must be an array of real numbers with one row a sample, but it is "
            f"{type(values).__name__} with shape {array.shape} and dtype {array.dtype}"
        )
    _check_extent((*array.shape, 1)[:2])
    if array.dtype.kind in "iuf":
        array = array.astype(np.float64)
    if np.ma.is_masked(values):
        array = np.where(np.ma.getmaskarray(values), np.nan, array.astype(object))
    return pd.DataFrame(array)


def _check_extent(shape: tuple[int, ...]) -> None:
    if 0 in shape:
        raise ConfigError(f"there are no numbers: the shape is {shape}")
    check_size(*shape)


def _cells(series: pd.Series) -> np.ndarray:
    if series.dtype.kind == "b" and not series.hasnans:
        return series.to_numpy(dtype=bool)
    if series.dtype.kind in "iuf":
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    # Whatever else a cell holds is read as it prints, by the rules for text files.
    printed = [str(cell).strip().replace("\n", " ") for cell in series]
    return np.array(printed, dtype=np.dtypes.StringDType())
