"""From a file, a frame or arrays to a sheet. A file's content, not its name, says what it is."""

import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pandas as pd

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.text import UNICODE, decode, read_bytes
from bnn_equiv.data.cells import is_number
from bnn_equiv.data.delimited import from_text
from bnn_equiv.data.sheet import MAX_BYTES, Column, Sheet, check_bytes, check_size, listed

# Latin-1 takes the bytes that Windows-1252 lacks. A wrong code page garbles accents, but no digit.
ENCODINGS = [*UNICODE, "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
_SPREADSHEET = "this is a spreadsheet; save the sheet as CSV"
_SAVE = "numpy.savez(file, x=x, y=y)"
_OTHER_FORMATS = {
    (b"\xd0\xcf\x11\xe0",): _SPREADSHEET,
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): (
        "this file is compressed; unpack it first"
    ),
    (b"\x93NUMPY",): f"this is a single NumPy array; save the data with {_SAVE}",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        f"this is a pickle, which is never opened; save the data as CSV or with {_SAVE}"
    ),
    (b"PAR1\x15", b"ARROW1", b"\x89HDF", b"MATLAB 5.0 MAT", b"SQLite format", b"%PDF"): (
        f"this binary format is not read; save the data as CSV or with {_SAVE}"
    ),
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml", b'{"', b"[{", b"[[", b"{\n", b"[\n"): (
        "this is HTML, XML or JSON; save the table as CSV"
    ),
}
# zipfile raises RuntimeError for a password, and NumPy allocates the shape that a header claims.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError, TokenError)


@contextmanager
def naming_errors(source: Any, option: str) -> Iterator[None]:
    """Add the file and the option to an error."""
    try:
        yield
    except ConfigError as error:
        file = f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""
        raise ConfigError(file + error.reason, *(error.options or [option])) from None


def to_sheet(source: Any, *, alone: bool = False) -> Sheet:
    """`alone` says that no labels are expected, so that one array of any name will do."""
    if isinstance(source, str | os.PathLike):
        return _from_file(source, alone=alone)
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    is_pair = isinstance(source, tuple) and len(source) == 2 and not alone
    return _from_arrays(*source) if is_pair else _from_arrays(source)


def _from_file(file: str | os.PathLike[str], *, alone: bool = False) -> Sheet:
    check_bytes(len(raw := read_bytes(file, MAX_BYTES)))
    if raw.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _from_npz(raw, alone)
    if alone and raw.startswith(b"\x93NUMPY"):
        try:
            return _from_arrays(_array(partial(io.BytesIO, raw), "x"))
        except _DAMAGE as error:
            raise ConfigError(f"this array is damaged ({error}); save or copy it again") from None
    for starts, reason in _OTHER_FORMATS.items():
        if raw.startswith(starts):
            raise ConfigError(reason)
    if (text := decode(raw, ENCODINGS)) is None:
        raise ConfigError(
            f"this is neither text nor NPZ; save the data as UTF-8 CSV or with {_SAVE}"
        )
    return from_text(text)


def _from_npz(raw: bytes, alone: bool) -> Sheet:
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            keys = _keys(archive)
            if alone and len(keys) == 1:
                return _from_arrays(_load(archive, keys, keys[0].lower()))
            x, y = (_load(archive, keys, name) for name in "xy")
    except _DAMAGE as error:
        raise ConfigError(f"this archive is damaged ({error}); save or copy it again") from None
    if x is None:
        raise ConfigError(f"no array is called x; found {listed(keys) or 'none'}. Use {_SAVE}")
    sheet = _from_arrays(x, y)
    if unused := [key for key in keys if key.lower() not in ("x", "y")]:
        sheet.notes.append(f"Only x and y are read, not {listed(unused)}.")
    return sheet


def _keys(archive: zipfile.ZipFile) -> list[str]:
    members = archive.namelist()
    if "[Content_Types].xml" in members or "mimetype" in members:
        raise ConfigError(_SPREADSHEET)
    if not all(member.endswith(".npy") for member in members):
        raise ConfigError(f"this is a zip archive of {listed(members)}; unpack it first")
    check_bytes(sum(member.file_size for member in archive.infolist()))
    return [member.removesuffix(".npy") for member in members]


def _load(archive: zipfile.ZipFile, keys: list[str], name: str) -> np.ndarray | None:
    found = [key for key in keys if key.lower() == name]
    if len(found) > 1:
        raise ConfigError(f"the arrays {listed(found)} could each be {name}; keep one")
    if not found:
        return None
    return _array(partial(archive.open, f"{found[0]}.npy"), found[0])


def _array(opened: Callable[[], IO[bytes]], name: str) -> np.ndarray:
    try:
        with opened() as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except ValueError as error:
        raise ConfigError(
            f"{name} is damaged or holds Python objects, which are never unpickled ({error}); "
            f"save it as numpy.asarray({name}, float)"
        ) from None


def _from_frame(frame: pd.DataFrame) -> Sheet:
    _check_extent(frame.shape)
    if frame.columns.nlevels > 1:
        raise ConfigError("the columns have several levels of names; give each column one name")
    numbered = list(frame.columns) == list(range(frame.shape[1]))
    columns = [
        Column(None if numbered else " ".join(str(name).split()), at + 1, _cells(series))
        for at, (name, series) in enumerate(frame.items())
    ]
    notes = []
    if named := [name for name in frame.index.names if name is not None]:
        notes.append(f"The frame's index {named[0]!r} is no input; reset_index() makes it one.")
    names = [column.name or "" for column in columns]
    if all(map(is_number, names)) and "." in "".join(names):
        notes.append("The columns' names are numbers; if they are data, read with header=None.")
    return Sheet(columns, range(1, len(frame) + 1), notes)


def _from_arrays(x: Any, y: Any = None) -> Sheet:
    """The inputs have shape (rows, d), or (rows,) for one column, and the labels (rows,)."""
    sheet = _from_frame(_as_frame(x, "x"))._replace(is_array=True)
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
    return sheet._replace(labels=Column(name, len(sheet.columns) + 1, _cells(labels.iloc[:, 0])))


def _as_frame(values: Any, name: str) -> pd.DataFrame:
    if isinstance(values, pd.DataFrame | pd.Series):
        return pd.DataFrame(values)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name} is not an array with rows of one length: {error}") from None
    if array.dtype.names and array.ndim == 1:
        raise ConfigError(f"{name} is a structured array; pass pandas.DataFrame({name}) instead")
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufOU":
        raise ConfigError(
            f"{name} must be an array of real numbers with one row a sample, but it is "
            f"{type(values).__name__} with shape {array.shape} and dtype {array.dtype}"
        )
    _check_extent((*array.shape, 1)[:2])
    if array.dtype.kind in "biuf":
        array = array.astype(np.float64)
    if np.ma.is_masked(values):
        array = np.where(np.ma.getmaskarray(values), np.nan, array)
    return pd.DataFrame(array)


def _check_extent(shape: tuple[int, ...]) -> None:
    if 0 in shape:
        raise ConfigError(f"there are no numbers: the shape is {shape}")
    check_size(*shape)


def _cells(series: pd.Series) -> np.ndarray:
    if series.dtype.kind in "biuf":
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    # Whatever else a cell holds is read as it prints, by the rules for text files.
    printed = [str(cell).strip().replace("\n", " ") for cell in series]
    return np.array(printed, dtype=np.dtypes.StringDType())
