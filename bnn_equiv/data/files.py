"""From a path to a sheet. The content, not the extension, says what kind of file it is."""

import io
import os
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.text import decode
from bnn_equiv.data.arrays import from_arrays
from bnn_equiv.data.delimited import from_text
from bnn_equiv.data.sheet import MAX_BYTES, Sheet, check_bytes, listed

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


def from_file(file: str | os.PathLike[str], *, alone: bool = False) -> Sheet:
    raw = _read_bytes(Path(file))
    if raw.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _from_npz(raw, alone)
    if alone and raw.startswith(b"\x93NUMPY"):
        try:
            return from_arrays(_array(partial(io.BytesIO, raw), "x"))
        except _DAMAGE as error:
            raise ConfigError(f"this array is damaged ({error}); save or copy it again") from None
    for starts, reason in _OTHER_FORMATS.items():
        if raw.startswith(starts):
            raise ConfigError(reason)
    try:
        text = decode(raw, guess=True)
    except ValueError:
        raise ConfigError(
            f"this is neither text nor NPZ; save the data as UTF-8 CSV or with {_SAVE}"
        ) from None
    return from_text(text)


def _read_bytes(file: Path) -> bytes:
    try:
        with file.expanduser().open("rb") as stream:
            check_bytes(os.fstat(stream.fileno()).st_size)
            raw = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read this file: {error.strerror}") from None
    except RuntimeError:
        raise ConfigError("cannot read this file: its home folder is unknown") from None
    check_bytes(len(raw))  # a pipe has no size until it is read
    return raw


def _from_npz(raw: bytes, alone: bool) -> Sheet:
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            keys = _keys(archive)
            if alone and len(keys) == 1:
                return from_arrays(_load(archive, keys, keys[0].lower()))
            x, y = (_load(archive, keys, name) for name in "xy")
    except _DAMAGE as error:
        raise ConfigError(f"this archive is damaged ({error}); save or copy it again") from None
    if x is None:
        raise ConfigError(f"no array is called x; found {listed(keys) or 'none'}. Use {_SAVE}")
    sheet = from_arrays(x, y)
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
