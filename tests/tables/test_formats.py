"""Workbooks, Parquet, ARFF and packed files, which give what the clean CSV gives."""

import bz2
import contextlib
import datetime
import functools
import gzip
import io
import lzma
import random
import re
import sys
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data import sheet, sources
from bnn_equiv.data import text as text_rows
from bnn_equiv.data.read import read_rows, read_training

ROWS = [["b", "a", "y"], [1.234, 2, 0.5], [-3, 1e-7, 4]]
FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])
CSV = FRAME.to_csv(index=False).encode()
ARFF = "% A remark\n\n@RELATION r\n@attribute b real\n@attribute 'a' numeric\n"
ARFF += "@attribute y {0.5, 4}\n@data\n1.234,2,0.5\n% Another\n-3,1e-7,4\n"
SHEET = "xl/worksheets/sheet1.xml"


def zipped(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def workbook(rows, *, hidden=(), **others):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for name, other in others.items():
        book.create_sheet(name, 0).append(other)
        book[name].sheet_state = "hidden" if name in hidden else "visible"
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def edited(raw, pattern, replacement):
    """Change the sheet's XML to what other programs write."""
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[SHEET], changes = re.subn(pattern, replacement, members[SHEET])
    assert changes
    return zipped(members)


def with_cell(value):
    return workbook([*ROWS[:2], [-3, 1e-7, value]])


def with_stored(value):
    return edited(with_cell("=2*2"), rb"<v ?/>|<v></v>", b"<v>%d</v>" % value)


FILES = {
    "gzip": gzip.compress(CSV),
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zip": zipped({"data/": "", "data/t.csv": CSV, "__MACOSX/data/._t.csv": "\0"}),
    "parquet": FRAME.to_parquet(),
    "parquet with text": FRAME.astype({"y": str}).to_parquet(),
    "arff": ARFF.encode(),
    "arff with strings": ARFF.replace("real", "string").encode(),
    "packed arff": gzip.compress(ARFF.replace("\n", "\r\n").encode()),
    "xlsx": workbook(ROWS),
    "title and gaps": workbook([["Run", 7], [], *([None, None, *row] for row in ROWS), []]),
    "empty row": workbook([*ROWS[:2], [], ROWS[2]]),
    "numbers as text": workbook([ROWS[0], [1.234, " 2", "0,5"], [-3, "1e-7", "4"]]),
    "numbers and text": workbook([ROWS[0], [1.234, 2, 0.5], ["-3", 1e-7, 4]]),
    "other sheets": workbook(ROWS, About=["Measured in May"], Old=[1, 2], hidden=["Old"]),
    "formula": with_stored(4),
    "wrong extent": edited(workbook(ROWS), b'ref="A1:C3"', b'ref="A1:B2"'),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_numbers(saved, name):
    file = saved(FILES[name], "table.dat")
    table = read_training(file)
    assert (table.columns, table.target) == (("a", "b"), "y")
    assert (table.x.tolist(), table.y.tolist()) == ([[2, 1.234], [1e-7, -3]], [0.5, 4])
    assert read_rows(file)[0].tolist() == ROWS[1:]


@pytest.mark.parametrize(
    ("name", "rows"), [("arff", (8, 10)), ("title and gaps", (4, 5)), ("empty row", (2, 4))]
)
def test_rows_are_numbered_as_the_user_sees_them(saved, name, rows):
    assert read_training(saved(FILES[name])).rows == rows


def test_a_workbooks_unclear_points_are_noted(saved):
    notes = read_training(saved(FILES["other sheets"])).notes
    assert notes == ("The sheet 'Sheet' is read, not 'About'.",)
    assert "Every formula gives 0" in read_training(saved(with_stored(0))).notes[0]


DAY = datetime.datetime(2024, 1, 31)
MIXED = pd.DataFrame({"day": DAY, "a": [True, False], "note": ["u\nv", None], "y": ["p", "n"]})
MIXED_ARFF = "@relation r\n@attribute day date yyyy-MM-dd\n@attribute a {False,True}\n"
MIXED_ARFF += "@attribute note {'u, v',w}\n@attribute y {p,n}\n@data\n"
MIXED_ARFF += "2024-01-31,True,'u, v',p\n?,False,?,n\n"


@pytest.mark.parametrize(
    "content",
    [workbook([list(MIXED), [DAY, True, "u\nv", "p"], [DAY, False, "=A1", "n"]]),
     MIXED.to_parquet(), MIXED_ARFF],
    ids=["xlsx", "parquet", "arff"],
)  # fmt: skip
def test_dates_remarks_booleans_and_classes(saved, content):
    table = read_training(file := saved(content), drop=("day", "note"))
    assert (table.x.tolist(), table.y.tolist(), table.classes) == ([[1], [0]], [1, 0], ("n", "p"))
    with pytest.raises(ConfigError, match=r"column 'day'.*turn dates.*drop"):
        read_training(file, drop=("note",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell("=2*2"), "row 3, column 'y': '=2*2' is a formula with no stored value"),
        (with_cell("#DIV/0!"), "row 3, column 'y': '#DIV/0!' is a spreadsheet's error"),
        (with_cell(None), "row 3, column 'y': the value is missing"),
        (with_cell("4,5"), "two decimal marks are mixed"),
        (workbook(ROWS, Old=[1, 2]), "the sheets 'Old', 'Sheet' each hold numbers"),
        (workbook([]), "no visible sheet holds numbers"),
        (edited(workbook(ROWS), b"</sheetData>", b""), "this workbook is damaged"),
        (zipped({"mimetype": "", "content.xml": ""}), "save it as XLSX or CSV"),
        (zipped({"a.csv": CSV, "b.csv": CSV}), "'a.csv', 'b.csv'; unpack it"),
        (gzip.compress(CSV)[:-9], "this archive is damaged"),
        (gzip.compress(gzip.compress(CSV)), "compressed twice"),
        (FILES["parquet"][:-9], "this Parquet file is damaged"),
        (ARFF + "1,?,4\n", "row 11, column 'a': the value is missing"),
        (ARFF + "1,2,4,5\n", "row 11 begins with '1' and has 4 cell(s), but the header has 3"),
        (ARFF + "1,'2,4\n1,2',4\n", "row 11, column 'a': '2,4\\r1,2' has a quote that runs on"),
        (ARFF + "{0 1, 2 4}\n", "sparse"),
        (ARFF.replace("@data", ""), "no rows below @data"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_refusal_names_the_cause(saved, content, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read_training(saved(content))


@pytest.mark.parametrize(
    ("extra", "module"), [("xlsx", "openpyxl"), ("parquet", "pyarrow.parquet")]
)
def test_a_missing_library_names_its_extra(saved, monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=re.escape(f'pip install ".[{extra}]"')):
        read_training(saved(FILES[extra]))


def test_the_limit_on_bytes_holds_for_what_is_packed(saved, monkeypatch):
    large = b"0" * 2**21
    repeated = pd.DataFrame({"note": ["u" * 2**12] * 2**9, "y": 1.0})
    distinct = pd.DataFrame({"a": np.arange(2.0**18)})
    packed = [gzip.compress(large), bz2.compress(large), lzma.compress(large), zipped({"t": large})]
    packed += [edited(workbook(ROWS), b"<sheetData>", b"<sheetData>" + b" " * 2**21)]
    packed += [repeated.to_parquet(), distinct.to_parquet(compression="zstd")]
    monkeypatch.setattr(sources, "MAX_BYTES", 2**20)
    for content in packed:
        assert len(content) < 2**20
        with pytest.raises(ConfigError, match="1 MiB at most, uncompressed"):
            read_training(saved(content))


@pytest.mark.parametrize("name", ["gzip", "parquet", "arff", "xlsx"])
@pytest.mark.parametrize("unit", sheet.LIMITS)
def test_the_limits_on_the_shape_hold_for_each_format(saved, monkeypatch, name, unit):
    monkeypatch.setitem(sheet.LIMITS, unit, 1)
    with pytest.raises(ConfigError, match=f"1 {unit} at most"):
        read_training(saved(FILES[name]))


def refusal_and_peak(file):
    """Give the message, and the most bytes that Python held meanwhile."""
    tracemalloc.start()
    try:
        with pytest.raises(ConfigError) as refusal:
            read_training(file)
        return str(refusal.value), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def with_rows(markup):
    return edited(workbook(ROWS), b"</sheetData>", markup + b"</sheetData>")


SIZE = 2**24 + 2**10
PACK = functools.partial(gzip.compress, compresslevel=1)
LONG, MANY = "a row may have 100,000 columns and 8 MiB at most", "1,000,000 rows at most"
OVERSIZED = {
    "gzip": (lambda: PACK(b"1," * (SIZE // 2)), LONG),
    "bzip2": (lambda: bz2.compress(b"1," * 2**9) * (SIZE // 2**10), LONG),
    "xz": (lambda: lzma.compress(b"1," * (SIZE // 2), preset=0), LONG),
    "zip": (lambda: zipped({"t": b"1 " * (SIZE // 2)}), LONG),
    "utf-16": (lambda: PACK(("1," * (SIZE // 4)).encode("utf-16")), LONG),
    "arff": (lambda: PACK(ARFF.encode() + b"1," * (SIZE // 2)), LONG),
    "one cell": (lambda: PACK(CSV + b"1" * SIZE), LONG),
    "empty rows": (lambda: PACK(CSV + b"\r" * SIZE), MANY),
    "xlsx": (lambda: with_rows(b"<row>%s</row>" % (b"<c/>" * (SIZE // 4))), LONG),
    "xlsx, empty rows": (lambda: with_rows(b"<row/>" * (SIZE // 6)), MANY),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_oversized_rows_are_refused_before_they_are_split(saved, monkeypatch, name):
    """Unpacking may copy the bytes, but a list of the cells alone would take 4 times as many."""
    make, expected = OVERSIZED[name]
    monkeypatch.setattr(sources, "MAX_BYTES", SIZE + 2**16)  # So much is set aside to read a file.
    message, peak = refusal_and_peak(saved(make()))
    assert expected in message
    assert peak < 4 * SIZE


def test_the_rows_that_a_workbook_skips_count_as_rows(saved):
    with pytest.raises(ConfigError, match=MANY):
        read_training(saved(with_rows(b'<row r="2000000000"/>')))


def test_short_rows_are_not_padded_to_the_length_of_a_long_one(saved):
    text = "a,y\n0.5,1" + "," * 50_000 + "\n" + "0.5,1\n" * 2_000
    with pytest.raises(ConfigError, match="20,000,000 cells at most"):
        read_training(saved(text))


def test_cells_between_spaces_are_counted_before_they_are_kept(saved, monkeypatch):
    monkeypatch.setitem(sheet.LIMITS, "cells", 1000)
    monkeypatch.setattr(text_rows, "from_rows", None)
    with pytest.raises(ConfigError, match="1,000 cells at most"):
        read_training(saved(("11 " * 50 + "\n") * 50))


@pytest.mark.parametrize("line_end", ["\n", "\r", "\r\n"])
def test_rows_as_long_as_the_limit_are_read(saved, monkeypatch, line_end):
    """The separator is then found from the first rows alone."""
    values = np.random.default_rng(0).uniform(1, 9, size=(30, 40)).round(4)
    lines = [";".join(f"{x:.4f}".replace(".", ",") for x in row) for row in values]
    for module in sources, text_rows:
        monkeypatch.setattr(module, "MAX_ROW_BYTES", len(lines[0]))
    header = ";".join(f"x{k}" for k in range(40))
    file = saved(line_end.join(["A title", header, *lines]))
    assert read_rows(file)[0].tolist() == values.tolist()


def test_a_folder_of_parquet_parts_is_refused_with_a_remedy(tmp_path):
    (folder := tmp_path / "parts.parquet").mkdir()
    for row in range(2):
        FRAME[row : row + 1].to_parquet(folder / f"part-{row}.parquet", index=False)
    with pytest.raises(ConfigError, match=r"this is a folder.*read_parquet\(folder\).to_parquet"):
        read_training(folder)
    pd.read_parquet(folder).to_parquet(joined := tmp_path / "table.parquet")
    assert read_rows(joined)[0].tolist() == ROWS[1:]


@pytest.mark.parametrize("name", ["gzip", "xz", "zip", "parquet", "arff", "xlsx"])
def test_a_damaged_file_never_crashes_the_reader(saved, name):
    for seed in range(40):
        choose, raw = random.Random(seed), bytearray(FILES[name])
        raw[choose.randrange(len(raw))] = choose.choice(b"',\n0\0\xff")
        with contextlib.suppress(ConfigError):
            assert np.isfinite(read_training(saved(raw)).x).all()
