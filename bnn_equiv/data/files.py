"""From whatever the user gives as a table to a sheet. A file's content says what it is."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.lib.npyio import NpzFile

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.resolve import UNICODE, decode, read_bytes
from bnn_equiv.data.arrays import from_arrays, from_frame, from_named
from bnn_equiv.data.formats import from_arff, from_parquet, from_workbook, is_arff, reading
from bnn_equiv.data.records import from_text
from bnn_equiv.data.sheet import MAX_BYTES, Sheet, check_bytes, check_rows, listed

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


def from_file(file: str | os.PathLike[str], *, alone: bool) -> Sheet:
    """`alone` says that no labels are expected, so that one array of any name will do."""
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
        return from_parquet(raw)
    if alone and raw.startswith(b"\x93NUMPY"):
        with reading("this array"):
            return from_arrays(_array(io.BytesIO(raw), "x"))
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
    return from_arff(text) if is_arff(text) else from_text(text)


def from_npz(archive: zipfile.ZipFile, *, alone: bool) -> Sheet:
    def load(key: str) -> np.ndarray:
        with reading("this archive"), archive.open(f"{key}.npy") as stream:
            return _array(stream, key)

    keys = [member.removesuffix(".npy") for member in _members(archive)]
    return from_named(keys, load, alone=alone)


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
    return from_npz(archive, alone=alone)


def _array(stream: IO[bytes], name: str) -> np.ndarray:
    try:
        return np.lib.format.read_array(stream, allow_pickle=False)
    except ValueError as error:
        raise ConfigError(
            f"{name} is damaged or holds Python objects, which are never unpickled ({error}); "
            f"save it as numpy.asarray({name}, float)"
        ) from None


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
        return from_file(source, alone=alone)
    if isinstance(source, pd.DataFrame):
        return from_frame(source)
    if isinstance(source, NpzFile):
        if source.zip is None:
            raise ConfigError("this NPZ file is closed; give its path, or load it again")
        return from_npz(source.zip, alone=alone)
    if isinstance(source, Mapping):
        return from_named(list(source), source.__getitem__, alone=alone)
    return from_arrays(*source) if _is_pair(source) and not alone else from_arrays(source)


def _is_pair(source: Any) -> bool:
    """A list of two may also be two rows, so it is a pair only if its first entry has rows."""
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    x = source[0]
    nested = isinstance(x, tuple | list) and any(map(pd.api.types.is_list_like, x[:1]))
    return isinstance(source, tuple) or nested or getattr(x, "ndim", 0) > 1
