"""From whatever the user gives as a table to a sheet. A file's content says what it is."""

import io
import math
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import IO, Any

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from numpy.lib.npyio import NpzFile
from pandas.io.common import get_handle

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.resolve import read_bytes
from bnn_equiv.data.sheet import (
    LIMITS,
    MAX_ROW_BYTES,
    Column,
    Sheet,
    check_size,
    is_number,
    is_value,
    listed,
    tidy,
)
from bnn_equiv.data.text import from_rows, from_text, split, to_frame

MAX_BYTES = 2**28
# Latin-1 takes the bytes that Windows-1252 lacks. A wrong code page garbles accents, but no digit.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
# The library ranks encodings as prose. With no sample to rank, it takes the first that fits.
_UNRANKED: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": math.inf}
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSED = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY": "bz2", rb"\xfd7zXZ": "xz"}
_SAVE = "save it as XLSX or CSV in UTF-8, or with numpy.savez(file, x=x, y=y)"
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an XLS workbook, or one with a password",
    rb"\x1f\x8b|BZh9|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed twice, or with zstd or 7z",
    rb"(?s).{256}\0ustar": "a tar archive",
    rb"\x93NUMPY": "a single NumPy array",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"ARROW1|\x89HDF|MATLAB 5.0 MAT|SQLite format|%PDF": "Arrow, HDF5, MATLAB, SQLite or PDF",
    rb'(?i)<!doctype|<html|<\?xml|\{["\n]|\[[{\[\n]': "HTML, XML or JSON",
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
        return _from_zip(source.zip, alone=alone)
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
    _check_bytes(len(raw := read_bytes(file, MAX_BYTES)))
    with _reading("this archive"):
        _check_bytes(len(raw := _unpacked(raw)))
        if raw.startswith(_ZIP):
            return _from_zip(zipfile.ZipFile(io.BytesIO(raw)), alone=alone)
    if raw.startswith(b"PAR1\x15"):
        return _from_frame(_read_parquet(raw))
    if alone and raw.startswith(b"\x93NUMPY"):
        return _from_arrays(_array(io.BytesIO(raw), "x"))
    for start, what in _OTHER_FORMATS.items():
        if re.match(start, raw):
            raise ConfigError(f"this file is {what}, and is not read; {_SAVE}")
    _check_rows(raw, b"\n", b"\r")
    found = from_bytes(raw, cp_isolation=_ENCODINGS, preemptive_behaviour=False, **_UNRANKED)
    text = str(found.best()).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise ConfigError(
            "this is neither text nor NPZ, XLSX or Parquet: it holds NUL bytes, as UTF-16 does "
            f"without a byte-order mark; {_SAVE}"
        )
    return _from_arff(text) if re.match(r"(?i)(?:\s|%.*)*+@relation\s", text) else from_text(text)


def _unpacked(raw: bytes) -> bytes:
    """Give the one file that is packed in these bytes, up to a byte past the limit."""
    if raw.startswith(_ZIP):
        members = _members(archive := zipfile.ZipFile(io.BytesIO(raw)))
        if len(members) == 1 and not members[0].endswith(".npy"):
            return archive.open(members[0]).read(MAX_BYTES + 1)
    method = next((name for start, name in _COMPRESSED.items() if re.match(start, raw)), None)
    with get_handle(io.BytesIO(raw), "rb", compression=method, is_text=False) as file:
        return file.handle.read(MAX_BYTES + 1)


def _members(archive: zipfile.ZipFile) -> list[str]:
    """List the files of an archive that is small enough, without those that macOS adds."""
    _check_bytes(sum(member.file_size for member in archive.infolist()))
    return [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$|\.DS_Store", name)]


def _from_zip(archive: zipfile.ZipFile, *, alone: bool) -> Sheet:
    members = _members(archive)
    if "xl/workbook.xml" in members:
        with _reading("this workbook", "xlsx"):
            return _from_workbook(archive)
    if not all(member.endswith(".npy") for member in members):
        raise ConfigError(
            f"this is a zip archive of {listed(members)}; unpack it, and give one. "
            "If it is a spreadsheet, save it as XLSX or CSV"
        )
    keys = [member.removesuffix(".npy") for member in members]
    return _from_named(keys, lambda key: _array(archive.open(f"{key}.npy"), key), alone=alone)


def _array(stream: IO[bytes], name: str) -> np.ndarray:
    try:
        return np.lib.format.read_array(stream, allow_pickle=False)
    except Exception as error:
        raise ConfigError(
            f"{name} is damaged or holds Python objects, which are never unpickled ({error}); "
            f"save it as numpy.asarray({name}, float)"
        ) from None


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise ConfigError(
            f"a data file may have {MAX_BYTES >> 20} MiB at most, uncompressed; use a part of it"
        )


def _check_rows(raw: bytes, *marks: bytes) -> None:
    """Refuse rows that are far too long or too many, before anything is decoded or split.

    Rows are set off by one of the `marks`. The bounds are lenient, and refuse no table that is
    within the limits: a mark's bytes may also be part of something else.
    """
    check_size(rows=max(map(raw.count, marks)) // 2)
    for end in range(MAX_ROW_BYTES, len(raw), MAX_ROW_BYTES):
        if all(raw.find(mark, end - MAX_ROW_BYTES, end + 1) < 0 for mark in marks):
            raise ConfigError(
                f"a row may have {LIMITS['columns']:,} columns and {MAX_ROW_BYTES >> 20} MiB at "
                "most; put each sample in a row of its own, or use a part of the table"
            )


@contextmanager
def _reading(what: str, extra: str = "") -> Iterator[None]:
    """Report a library's failure as the file's. A damaged file can raise nearly any exception."""
    try:
        yield
    except ConfigError:
        raise
    except ImportError:
        raise ConfigError(
            f'{what} needs a library; run pip install ".[{extra}]" in the package\'s folder, '
            "or save the table as CSV"
        ) from None
    except Exception as error:
        raise ConfigError(f"{what} is damaged ({error}); save or copy it again") from None


def _read_parquet(raw: bytes) -> pd.DataFrame:
    with _reading("this Parquet file", "parquet"):
        parquet = import_module("pyarrow.parquet")
        about = parquet.read_metadata(io.BytesIO(raw))
        check_size(about.num_rows, about.num_columns)
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        check_size(cells=sum(chunk.num_values for chunk in chunks))
        _check_bytes(sum(chunk.total_uncompressed_size for chunk in chunks))
        # The metadata counts a repeated text once, so texts stay categories until they are sized.
        file = parquet.ParquetFile(io.BytesIO(raw), read_dictionary=range(about.num_columns))
        frame = file.read().to_pandas()
    counts = (texts.value_counts() for _, texts in frame.select_dtypes("category").items())
    _check_bytes(sum(len(str(text)) * times for each in counts for text, times in each.items()))
    return frame


def _from_arff(text: str) -> Sheet:
    """Below its attributes, an ARFF file is a CSV file."""
    header, body = [*re.split("(?im)^@data.*", text, maxsplit=1), ""][:2]
    names = re.findall(r"""(?im)^[ \t]*@attribute\s+('.*?'|".*?"|[^\s{]+)""", header)
    columns = [Column(at, name.strip("'\"")) for at, name in enumerate(names, 1)]
    body = "\n" * header.count("\n") + re.sub("(?m)^%.*", "", body)
    separator, quote = "," if "," in body else "\t", "'" if "'" in body else '"'
    check_size(body.count("\n") - header.count("\n") - 1, cells=body.count(separator))
    found = split(body, separator, quotechar=quote, escapechar="\\")
    rows = {line: cells for line, cells in found if any(cells)}
    if not columns or not rows or "\n{" in body:
        raise ConfigError("this ARFF file has no rows below @data, or sparse ones; save it as CSV")
    return Sheet(to_frame(rows, columns, len(columns), separator), [], ",")


def _from_workbook(archive: zipfile.ZipFile) -> Sheet:
    # A sheet is sized by its tags, since openpyxl takes seconds for each million of them.
    for xml in map(archive.read, archive.namelist()):
        markup = xml[xml.find(b"sheetData") : xml.rfind(b"sheetData")]
        _check_rows(markup, b"<row", b":row")
        check_size(cells=markup.count(b"<c"))
    sheets = _visible_sheets(archive.fp, stored=False)
    texts = {name: set(map(_printed, cells.to_numpy().flat)) for name, cells in sheets.items()}
    names = [name for name in sheets if any(is_value(x) or _is_formula(x) for x in texts[name])]
    if len(names) != 1:
        found = f"the sheets {listed(names)} each hold" if names else "no visible sheet holds"
        raise ConfigError(f"{found} numbers; leave one such sheet visible, or save it as CSV")
    cells = sheets.pop(name := names[0])
    others = [other for other in sheets if any(texts[other])]
    notes = [f"The sheet {name!r} is read, not {listed(others)}."] if others else []
    if (formulas := cells.map(_is_formula).to_numpy()).any():
        stored = _visible_sheets(archive.fp, stored=True)[name]
        cells = stored.where(stored.notna(), cells)
        # A program that writes formulas without computing them may store 0 for each.
        if (cells.to_numpy()[formulas] == 0).all():
            notes.append("Every formula gives 0; if that is wrong, recalculate and save the sheet.")
    sheet = from_rows(enumerate((list(map(_printed, row)) for row in cells.to_numpy()), 1), "\t")
    # A column of real numbers has no decimal mark that could clash with another column's.
    data = cells.to_numpy()[sheet.cells.index - 1]
    real = [c for c in sheet.columns if {*map(type, data[:, c.position - 1])} <= {int, float}]
    return Sheet(sheet.cells.astype(dict.fromkeys(real, float)), notes + sheet.notes, "\t")


def _visible_sheets(stream: Any, *, stored: bool) -> dict[str, pd.DataFrame]:
    """Read each formula's stored value, or else its text. Empty cells are None."""
    # openpyxl's warnings are about styles and extensions, which hold no data.
    with (
        warnings.catch_warnings(action="ignore"),
        pd.ExcelFile(stream, "openpyxl", engine_kwargs={"data_only": stored}) as file,
    ):
        visible = (sheet for sheet in file.book.worksheets if sheet.sheet_state == "visible")
        return {sheet.title: pd.DataFrame(_values(sheet), dtype=object) for sheet in visible}


def _values(worksheet: Any) -> Iterator[list[Any]]:
    """`ExcelFile.parse` would lose errors such as #DIV/0!, and fill a gap of any size."""
    # Some programs state too small an extent, and the rest of the sheet would be lost.
    worksheet.reset_dimensions()
    width = size = 0
    for row, cells in enumerate(worksheet.iter_rows(), 1):
        # This type is left only where a formula's stored value is the empty text.
        values = ["" if x.data_type == "str" else getattr(x.value, "text", x.value) for x in cells]
        while values and values[-1] is None:
            values.pop()
        # A sheet may be formatted down to its last row, which is a little past the limit.
        check_size(row // 2, width := max(width, len(values)), cells=row * max(width, len(cells)))
        _check_bytes(size := size + sum(len(x) for x in values if isinstance(x, str)))
        yield values


def _is_formula(value: Any) -> bool:
    return isinstance(value, str) and bool(re.match(r"=[^=\s]", value))


def _printed(value: Any) -> str:
    """The zero after a fraction shows that the point in 1.234 is a decimal mark."""
    text = "" if value is None else " ".join(str(value).strip().splitlines())
    return text + "0" * (isinstance(value, float) and text[-4:-3] == "." and "e" not in text)


def _from_named(keys: list[Any], load: Callable[[Any], Any], *, alone: bool) -> Sheet:
    """Read the arrays that are called x and y, and load no other."""
    if alone and len(keys) == 1:
        return _from_arrays(load(keys[0]))
    x, y = ([key for key in keys if str(key).lower() == name] for name in "xy")
    if len(x) != 1 or len(y) > 1:
        raise ConfigError(
            "one array must be called x, and at most one y, as by numpy.savez(file, x=x, y=y); "
            f"found {listed(keys) or 'none'}"
        )
    sheet = _from_arrays(*map(load, x + y))
    if unused := [key for key in keys if key not in x + y]:
        sheet.notes.append(f"Only x and y are read, not {listed(unused)}.")
    return sheet


def _from_frame(frame: pd.DataFrame) -> Sheet:
    if frame.empty:
        raise ConfigError(f"there are no numbers: the shape is {frame.shape}")
    check_size(*frame.shape)
    if frame.columns.nlevels > 1:
        raise ConfigError("the columns have several levels of names; give each column one name")
    names = [" ".join(str(name).split()) for name in frame]
    numbered = list(frame) == list(range(len(names)))
    columns = [Column(at, None if numbered else name) for at, name in enumerate(names, 1)]
    cells = tidy(frame.set_axis(range(1, len(frame) + 1)).set_axis(columns, axis=1))
    notes = []
    if named := [name for name in frame.index.names if name is not None]:
        notes.append(f"The frame's index {named[0]!r} is no input; reset_index() makes it one.")
    if all(map(is_number, names)) and "." in "".join(names):
        notes.append("The columns' names are numbers; if they are data, read with header=None.")
    return Sheet(cells, notes)


def _from_arrays(x: Any, y: Any = None) -> Sheet:
    """The inputs have shape (rows, d), or (rows,) for one column, and the labels (rows,)."""
    sheet = _from_frame(_as_frame(x, "x"))._replace(is_array=True)
    if y is None:
        return sheet
    labels = _as_frame(y, "y")
    if labels.shape != (len(sheet.cells), 1):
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
    column = Column(len(sheet.columns) + 1, name)
    cells = _from_frame(labels).cells.set_axis([column], axis=1)
    return sheet._replace(cells=pd.concat([sheet.cells, cells], axis=1), labels=column)


def _as_frame(values: Any, name: str) -> pd.DataFrame:
    if isinstance(values, pd.DataFrame | pd.Series):
        return pd.DataFrame(values)
    try:
        array = np.asanyarray(values)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name} is not an array with rows of one length: {error}") from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufOUT":
        raise ConfigError(
            f"{name} must be an array of real numbers with one row a sample, but it is "
            f"{type(values).__name__} with shape {array.shape} and dtype {array.dtype}"
        )
    check_size(*array.shape)
    # pandas reads a masked cell as missing.
    return pd.DataFrame(array.astype(np.float64) if array.dtype.kind in "iuf" else array)
