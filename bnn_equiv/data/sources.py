"""From whatever the user gives as a table to a sheet. A file's content says what it is."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.lib.npyio import NpzFile

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.resolve import UNICODE, decode, read_bytes
from bnn_equiv.data.formats import from_workbook, is_arff, read_arff, read_parquet, reading
from bnn_equiv.data.rows import from_text
from bnn_equiv.data.sheet import (
    MAX_BYTES,
    Cells,
    Sheet,
    check_bytes,
    check_rows,
    check_size,
    is_number,
    listed,
)

# Latin-1 takes the bytes that Windows-1252 lacks. A wrong code page garbles accents, but no digit.
ENCODINGS = [*UNICODE, "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_SPREADSHEET = "this spreadsheet is not in XLSX format, or has a password; save it as XLSX or CSV"
_SAVE = "numpy.savez(file, x=x, y=y)"
_OTHER_FORMATS = {
    (b"\xd0\xcf\x11\xe0",): _SPREADSHEET,
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): (
        "this file is compressed twice, or in a format that is not read; unpack it first"
    ),
    (b"\x93NUMPY",): f"this is a single NumPy array; save the data with {_SAVE}",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        f"this is a pickle, which is never opened; save the data as CSV or with {_SAVE}"
    ),
    (b"ARROW1", b"\x89HDF", b"MATLAB 5.0 MAT", b"SQLite format", b"%PDF"): (
        f"this binary format is not read; save the data as CSV or with {_SAVE}"
    ),
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml", b'{"', b"[{", b"[[", b"{\n", b"[\n"): (
        "this is HTML, XML or JSON; save the table as CSV"
    ),
}


def to_sheet(source: Any, *, alone: bool = False) -> Sheet:
    """`alone` says that no labels are expected, so that one array of any name will do."""
    if isinstance(source, str | os.PathLike):
        return _from_file(source, alone=alone)
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    if isinstance(source, NpzFile):
        if source.zip is None:
            raise ConfigError("this NPZ file is closed; give its path, or load it again")
        return _from_npz(source.zip, alone=alone)
    if isinstance(source, Mapping):
        return _from_named(list(source), source.__getitem__, alone=alone)
    return _from_arrays(*source) if _is_pair(source) and not alone else _from_arrays(source)


def _is_pair(source: Any) -> bool:
    """A list of two may also be two rows, so it is a pair only if its first entry has rows."""
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    x = source[0]
    nested = isinstance(x, tuple | list) and any(map(pd.api.types.is_list_like, x[:1]))
    return isinstance(source, tuple) or nested or getattr(x, "ndim", 0) > 1


def _from_file(file: str | os.PathLike[str], *, alone: bool) -> Sheet:
    if os.path.isdir(os.path.expanduser(file)):  # noqa: PTH111, PTH112
        raise ConfigError(
            "this is a folder, and a table must be one file. If it holds the parts of a Parquet "
            'table, join them with pandas.read_parquet(folder).to_parquet("table.parquet")'
        )
    check_bytes(len(raw := read_bytes(file, MAX_BYTES)))
    with reading("this archive"):
        raw = _unpacked(raw)
    if raw.startswith(_ZIP):
        return _from_zip(raw, alone)
    if raw.startswith(b"PAR1\x15"):
        return _from_frame(read_parquet(raw))
    if alone and raw.startswith(b"\x93NUMPY"):
        with reading("this array"):
            return _from_arrays(_array(io.BytesIO(raw), "x"))
    for starts, reason in _OTHER_FORMATS.items():
        if raw.startswith(starts):
            raise ConfigError(reason)
    if raw.startswith(b"ustar", 257) and b"\0" in raw[:257]:
        raise ConfigError("this is a tar archive; unpack it first")
    check_rows(raw, b"\n", b"\r")
    if (text := decode(raw, ENCODINGS)) is None:
        raise ConfigError(
            "this is neither text nor NPZ, XLSX or Parquet: it holds NUL bytes; "
            f"remove them, or save the data as UTF-8 CSV or with {_SAVE}"
        )
    if not is_arff(text):
        return from_text(text)
    frame, rows = read_arff(text)
    return _from_frame(frame)._replace(rows=rows)


def _from_npz(archive: zipfile.ZipFile, *, alone: bool) -> Sheet:
    def load(key: str) -> np.ndarray:
        with reading("this archive"), archive.open(f"{key}.npy") as stream:
            return _array(stream, key)

    keys = [member.removesuffix(".npy") for member in _members(archive)]
    return _from_named(keys, load, alone=alone)


def _unpacked(raw: bytes) -> bytes:
    """Give the one file that is packed in these bytes, or else the bytes themselves."""
    for start, opened in _COMPRESSED.items():
        if re.match(start, raw):
            return _bounded(opened(io.BytesIO(raw)))
    if raw.startswith(_ZIP):
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            members = _members(archive)
            if len(members) == 1 and not members[0].endswith(".npy"):
                return _bounded(archive.open(members[0]))
    return raw


def _bounded(stream: IO[bytes]) -> bytes:
    with stream:
        check_bytes(len(raw := stream.read(MAX_BYTES + 1)))
    return raw


def _members(archive: zipfile.ZipFile) -> list[str]:
    """List the files of an archive that is small enough, without those that macOS adds."""
    check_bytes(sum(member.file_size for member in archive.infolist()))
    return [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$|\.DS_Store", name)]


def _from_zip(raw: bytes, alone: bool) -> Sheet:
    with reading("this archive"):
        archive = zipfile.ZipFile(io.BytesIO(raw))
    members = _members(archive)
    if "mimetype" in members or "xl/workbook.bin" in members:
        raise ConfigError(_SPREADSHEET)
    if "[Content_Types].xml" in members:
        return from_workbook(archive, raw)
    if not all(member.endswith(".npy") for member in members):
        raise ConfigError(f"this is a zip archive of {listed(members)}; unpack it, and give one")
    return _from_npz(archive, alone=alone)


def _array(stream: IO[bytes], name: str) -> np.ndarray:
    try:
        return np.lib.format.read_array(stream, allow_pickle=False)
    except ValueError as error:
        raise ConfigError(
            f"{name} is damaged or holds Python objects, which are never unpickled ({error}); "
            f"save it as numpy.asarray({name}, float)"
        ) from None


def _from_named(keys: list[Any], load: Callable[[Any], Any], *, alone: bool) -> Sheet:
    """Read the arrays that are called x and y, and load no other."""
    if alone and len(keys) == 1:
        return _from_arrays(load(keys[0]))
    x, y = ([key for key in keys if str(key).lower() == name] for name in "xy")
    for name, found in ("x", x), ("y", y):
        if len(found) > 1:
            raise ConfigError(f"the arrays {listed(found)} could each be {name}; keep one")
    if not x:
        raise ConfigError(
            f"no array is called x; found {listed(keys) or 'none'}. "
            "Call the inputs x and the labels y, as numpy.savez(file, x=x, y=y) does"
        )
    sheet = _from_arrays(*map(load, x + y))
    if unused := [key for key in keys if key not in x + y]:
        sheet.notes.append(f"Only x and y are read, not {listed(unused)}.")
    return sheet


def _from_frame(frame: pd.DataFrame) -> Sheet:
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
