"""NPZ files, arrays, frames, other formats, and the size limits."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import table as option
from bnn_equiv.data import sources
from bnn_equiv.data.read import read_training

X = np.arange(6.0).reshape(3, 2)
Y = np.array([1.0, -1.0, 1.0])


def npz(*unnamed, **arrays):
    np.savez_compressed(stream := io.BytesIO(), *unnamed, **arrays)
    return stream.getvalue()


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"X": np.asfortranarray(X, ">f4"), "Y": Y[:, None].astype(np.int8)},
        {"X": X, "y": Y, "about": np.array({"never": "opened"})},
    ],
)
def test_npz(saved, arrays):
    table = read_training(saved(npz(**arrays), "table.dat"))
    assert_array_equal(table.x, X, strict=True)
    assert_array_equal(table.y, Y, strict=True)
    assert (table.columns, table.rows) == (None, (1, 2, 3))
    assert ("'about'" in "".join(table.notes)) == ("about" in arrays)


@pytest.mark.parametrize(
    "source",
    [[X, Y], [X.tolist(), Y.tolist()], {"X": X, "y": Y}, np.load(io.BytesIO(npz(x=X, y=Y)))],
)
def test_arrays_in_a_list_a_dict_or_an_open_npz_file(source):
    table = read_training(option(source))
    assert_array_equal(np.c_[table.x, table.y], np.c_[X, Y])


def test_a_closed_npz_file_is_refused():
    (arrays := np.load(io.BytesIO(npz(x=X, y=Y)))).close()
    with pytest.raises(ConfigError, match="is closed"):
        read_training(arrays)


def test_npz_is_never_unpickled(saved, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    with pytest.raises(ConfigError, match="never unpickled"):
        read_training(saved(npz(x=np.array([Touch()]), y=Y)))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npz(X, Y), "found 'arr_0', 'arr_1'"),
        (npz(x=X, labels=Y), "no labels.*'labels'"),
        (npz(x=X, X=X, y=Y), "one array must be called x.*found 'x', 'X', 'y'"),
        (npz(x=X.T, y=Y), r"x has shape \(2, 3\) and y has shape \(3,\)"),
        (npz(x=X, y=Y)[:-30], "damaged"),
        (pickle.dumps(X), "pickle"),
        (b'[{"a": 1, "y": 2}]', "JSON"),
        (X.tobytes(), "neither text nor NPZ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_file_is_refused_with_the_remedy(saved, content, message):
    with pytest.raises(ConfigError, match=message):
        read_training(saved(content))


@pytest.mark.parametrize(
    ("name", "message"), [("absent.csv", "cannot read this file"), (".", "this is a folder")]
)
def test_an_unreadable_path(tmp_path, name, message):
    with pytest.raises(ConfigError, match=message):
        read_training(tmp_path / name)


def test_a_frame_of_mixed_types():
    frame = pd.DataFrame(
        {"Unnamed: 0": [4, 2], "d": [True, False], "c": ["0,5", "2"], "b": [3, 4], "a": [5, 6]}
    ).astype({"b": "Int64", "a": "category"})
    table = read_training(frame.assign(y=[0.1, 0.2]))
    assert (table.columns, table.x.tolist()) == (tuple("abcd"), [[5, 3, 0.5, 1], [6, 4, 2, 0]])


def test_a_pair_keeps_its_names_and_shares_no_memory():
    table = read_training((pd.DataFrame(X, columns=["y", "x"]), Y))
    assert table.columns == ("x", "y")
    assert_array_equal(table.x, X[:, ::-1])
    assert not np.shares_memory(table.y, Y)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((X, [1, np.inf, 2]), "row 2, column 'y': 'inf' is not finite"),
        ((np.ma.masked_equal(X, 5), Y), "row 3, column 2: the value is missing"),
        (([[1, None]], [1]), "row 1, column 2: the value is missing"),
        ((X + 1j, Y), "real numbers"),
        ((np.ones((3, 2, 2)), Y), r"shape \(3, 2, 2\)"),
        (([[1, 2], [3]], [1, 2]), "rows of one length"),
        ((X[:0], Y[:0]), "no numbers"),
        ({"a": Y, "y": Y}, "must be called x.*found 'a', 'y'"),
        (X, "give both x and y"),
        ((pd.DataFrame(X), pd.Series(Y, index=[2, 1, 0])), "different indexes"),
        ((pd.DataFrame({"a": Y + 1, "y": Y}), Y), "remove column 'y' from x"),
        (pd.DataFrame({"a": pd.array([1, None]), "y": 1}), "row 2, column 'a': .* missing"),
        (pd.DataFrame({"a": pd.to_datetime(["2024-01-31"]), "y": 1}), "dates"),
    ],
)
def test_bad_arrays_are_refused(source, message):
    with pytest.raises(ConfigError, match=message):
        read_training(source)


def test_size_limits(saved, monkeypatch):
    with pytest.raises(ConfigError, match="1,000,000 rows at most"):
        read_training(saved("1,2\n" * 1_000_300))
    with pytest.raises(ConfigError, match="100,000 columns at most"):
        read_training(saved("1," * 100_001))
    with pytest.raises(ConfigError, match="20,000,000 cells at most"):
        read_training((np.broadcast_to(0.0, (10**6, 21)), Y))
    monkeypatch.setattr(sources, "MAX_BYTES", 2**20)
    for content in [b"0" * (2**20 + 1), npz(x=np.zeros(2**18), y=Y)]:
        with pytest.raises(ConfigError, match="1 MiB at most, uncompressed"):
            read_training(saved(content))


def test_reading_needs_no_jax():
    code = "import sys, bnn_equiv.data.read; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
