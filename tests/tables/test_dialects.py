"""However a table is saved, it is read as the same numbers or refused."""

import contextlib
import io
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.read import read_inputs, read_training

CLEAN = Path(__file__).parents[1] / "data" / "tables" / "clean.csv"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]


def random_cells(seed):
    generator = np.random.default_rng(seed)
    shape = generator.integers(1, 8), generator.integers(2, 13)
    values = generator.normal(size=shape) * 10.0 ** generator.integers(-6, 7, size=shape[1])
    return values, [[repr(value) for value in row] for row in values.tolist()]


def in_a_random_dialect(rows, choose, *, header):
    separator = choose.choice(",;\t| ")
    mark = choose.choice(".,")
    quote = '"' if separator == mark or choose.random() < 0.3 else ""
    between = separator + choose.choice(["", " "])
    end = choose.choice(["", separator])
    lines = [
        between.join(quote + cell.replace(".", mark) + quote for cell in row) + end for row in rows
    ]
    for _ in range(choose.randrange(3)):
        lines.insert(choose.randrange(len(lines) + 1), choose.choice(["", "  ", separator * 2]))
    titles = [[], ["Résultats", ""]] + header * [["# Exported: 2024-05-01", "# rows: 7"]]
    ending = choose.choice(["\n", "\r\n", "\r"])
    text = ending.join(choose.choice(titles) + lines) + choose.choice(["", ending])
    return text.encode(choose.choice(ENCODINGS))


@pytest.mark.parametrize(
    ("name", "cell", "encoding"),
    [
        ("prix €", "-1’234.5", "cp1252"),
        ("x²", "-1234.5", "cp1252"),
        ("σ", "−1234.5", "utf-8"),
        ("€", "-1\u202f234,5", "utf-8"),
        ("温度", "−1234.5", "utf-16"),
    ],
)
def test_a_short_table_is_not_taken_for_another_encoding(saved, name, cell, encoding):
    table = read_training(saved(f"{name}|y\n{cell}|2\n".encode(encoding)))
    assert (table.columns, table.x.tolist()) == ((name,), [[-1234.5]])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_its_byte_order_mark(saved, encoding):
    text = "größe,y\n1.5,2\n"
    assert read_training(saved(f"\ufeff{text}".encode(encoding))).columns == ("größe",)
    with pytest.raises(ConfigError, match=r"without a byte-order mark.*UTF-8"):
        read_training(saved(text.encode(encoding)))


@pytest.mark.parametrize(
    "header",
    ["、温度,y".encode("shift_jis"), b"\xef\xbb\xbfgr\xf6\xdfe,y", b"# coding: cp1251\n\xec,y"],
)
def test_a_header_in_another_code_page_leaves_the_numbers_alone(saved, header):
    table = read_training(saved(header + b"\n1.5,2\n-3,4\n"))
    assert (table.x.tolist(), table.y.tolist()) == ([[1.5], [-3]], [2, 4])


def test_the_clean_file():
    table = read_training(CLEAN)
    assert (table.columns, table.target) == (("age", "Body mass", "x2", "x10"), "y")
    assert table.x[1].tolist() == [2.25, 2200.125, -0.5, 4]
    assert table.y.tolist() == [0.25, -1.5, 0.002, 3.5, -0.875]
    assert (table.rows, table.notes) == ((2, 3, 4, 5, 6), ())
    assert json.dumps(table.file_order) == "[0, 1, 3, 2, null]"


def test_named_columns_survive_any_dialect_order_and_case(saved):
    for seed in range(200):
        choose = random.Random(seed)
        values, cells = random_cells(seed)
        names = [f"x{at}" for at in range(1, values.shape[1])] + ["größe"]
        rows = [[choose.choice([name, name.upper()]) for name in names], *cells]
        order = choose.sample(range(len(names)), len(names))
        rows = [[row[at] for at in order] for row in rows]
        if choose.random() < 0.4:
            rows = [[str(at or "ID"), *row] for at, row in enumerate(rows)]
        file = saved(in_a_random_dialect(rows, choose, header=True))
        table = read_training(file, "Größe")
        assert_array_equal(np.c_[table.x, table.y], values, err_msg=f"seed {seed}")


def test_headerless_columns_survive_any_dialect(saved):
    for seed in range(200):
        values, cells = random_cells(seed)
        table = read_training(saved(in_a_random_dialect(cells, random.Random(seed), header=False)))
        assert_array_equal(np.c_[table.x, table.y], values, err_msg=f"seed {seed}")
        assert (table.columns, table.target) == (None, None)


def test_a_bad_cell_is_refused_wherever_it_is(saved):
    for seed in range(200):
        choose = random.Random(seed)
        _, cells = random_cells(seed)
        header = choose.random() < 0.5
        row, column = choose.randrange(len(cells)), choose.randrange(len(cells[0]))
        cells[row][column] = choose.choice(["NA", "nan", "inf", "?", "#N/A", "oops", "1e999"])
        names = [[f"x{at}" for at in range(len(cells[0]))]] * header
        with pytest.raises(ConfigError, match=r"row \d+"):
            read_training(saved(in_a_random_dialect(names + cells, choose, header=header)))


def test_a_damaged_file_never_crashes_the_reader(saved):
    archive = io.BytesIO()
    np.savez_compressed(archive, x=np.eye(3), y=np.ones(3))
    for seed in range(600):
        choose = random.Random(seed)
        raw = bytearray([CLEAN.read_bytes(), archive.getvalue(), b"1,2\n3,4\n"][seed % 3])
        for _ in range(choose.randrange(1, 4)):
            at = choose.randrange(len(raw) + 1)
            raw[at : at + choose.choice([1, 1, 1, 40])] = [choose.choice(b'",;\t \n#.-0e\0\xff')]
        with contextlib.suppress(ConfigError):
            assert np.isfinite(read_training(saved(raw)).x).all()
        with contextlib.suppress(ConfigError):
            table = read_inputs(saved(raw), d=1, columns=None, target=None, file_order=None)
            assert table.x.shape == (len(table.rows), 1)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("options", [{}, {"index": False}, {"sep": ";", "decimal": ","}])
def test_what_pandas_writes(saved, named, options):
    values = np.random.default_rng(0).normal(size=(6, 3))
    frame = pd.DataFrame(values, index=[5, 3, 9, 0, 1, 7], columns=list("abc") if named else None)
    table = read_training(saved(frame.to_csv(**options)))
    assert_array_equal(np.c_[table.x, table.y], values)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_what_numpy_writes(tmp_path, delimiter):
    values = np.random.default_rng(0).normal(size=(1500, 3))
    np.savetxt(tmp_path / "t.txt", values, delimiter=delimiter, header=delimiter.join("bay"))
    table = read_training(tmp_path / "t.txt")
    assert (table.columns, table.rows[-1]) == (("a", "b"), 1501)
    assert_array_equal(np.c_[table.x, table.y], values[:, [1, 0, 2]])


@pytest.mark.parametrize("form", ["%r", "%.25e", "%.3f"])
def test_each_number_is_the_nearest_float(saved, form):
    """Fingerprints depend on the last bit."""
    generator = np.random.default_rng(0)
    values = generator.normal(size=(2000, 2)) * 10.0 ** generator.integers(-30, 30, (2000, 2))
    cells = [[form % value for value in row] for row in values.tolist()]
    table = read_training(saved("a,y\n" + "\n".join(map(",".join, cells))))
    assert np.c_[table.x, table.y].tolist() == [list(map(float, row)) for row in cells]
