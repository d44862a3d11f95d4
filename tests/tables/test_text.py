"""What is decided about a text file, and what is refused."""

import re

import pytest

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.read import read_covariance, read_training


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ('"","a","y"\n"1",1.5,2\n"2",-3,4\n', "index in column 1"),
        ('"a" "y"\n"1" 1.5 2\n"2" -3 4\n', "index in column 1"),
        ('"a","y"\n"Fiat 128",1.5,2\n"Valiant",-3,4\n', "index in column 1"),
        (",Unnamed: 0,a,y\n0,0,1.5,2\n1,1,-3,4\n", "index in column 'Unnamed: 0'"),
        ("a,y,Id\n1.5,2,107\n-3,4,31\n", "index in column 'Id'"),
        ("Report,,\n,,\nInputs,,Output\na,y\n1.5,2\n-3,4\n", "rows 1 to 3: 'Report'"),
        ("a,y\n1.5,2\n,\n-3,4\n", "Empty rows are skipped: 3."),
        (",a,y\n,1.5,2\n,-3,4\n", None),
        ("1.5,2,\n-3,4,\n", "Column 3 is empty"),
        ("a;y\n1,500;2\n-3,0;4\n", "Commas are read as decimal marks"),
        ("a\ty\n1.500\t2\n-3.000\t4\n", "The point in 1.500"),
        ("0,y\n1.5,2\n-3,4\n", "Row 1 numbers the columns"),
        ("a,price\n1.5,2\n-3,4\n", "labels are taken from column 'price'"),
        ("sep=:\na:y\n1.5:2\n-3:4\n", None),
        ("```csv\na,y\n１．５,+2.\n−3,4E0\n```\n", None),
        ('"a\n(kg)",y\n1.5,2\n-3,4\n', None),
    ],
)
def test_a_decision_is_noted(saved, text, note):
    table = read_training(saved(text))
    assert (table.x.tolist(), table.y.tolist()) == ([[1.5], [-3]], [2, 4])
    assert note in " ".join(table.notes) if note else not table.notes


@pytest.mark.parametrize(
    "text",
    [
        'a,y\n"1,234.5",1\n"15,000",2\n',
        "a;y\n1.234,5;1\n15.000;2\n",
        "a;y\n1\u202f234,5;1\n15\xa0000;2\n",
        "a;y\n1'234.5;1\n15'000;2\n",
    ],
)
def test_thousands_are_read_where_the_column_proves_them(saved, text):
    assert read_training(saved(text)).x.tolist() == [[1234.5], [15000]]


@pytest.mark.parametrize(
    ("name", "cells", "kept"),
    [("index", (1.33, 1.5, 1.7), True), ("id", (7, 7, 8), True), ("NO", (31, 12, 40), True),
     ("day", (1, 2, 3), True), ("No.", (1, 2, 3), False), ("index", (31, 12, 40), False)],
)  # fmt: skip
def test_an_index_is_told_from_an_input(saved, name, cells, kept):
    text = f"{name},a,y\n" + "".join(f"{cell},0.5,2\n" for cell in cells)
    assert (name in read_training(saved(text)).columns) == kept


def test_row_names_that_restart_are_noted(saved):
    table = read_training(saved("row.names,a,y\n1,5,2\n2,7,3\n1,4,9\n"))
    assert table.x.tolist() == [[5, 1], [7, 2], [4, 1]]
    assert table.notes == ("The column 'row.names' looks like an index, but is read as data.",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\na,y\n1,2\n\n3,\n", "row 6, column 'y': the value is missing (empty)"),
        ("a,y\n1,x\nz,2\n", "row 2, column 'y': 'x' is not a number"),
        ("NA,NA\n1,2\n", "row 1, column 1: the value is missing"),
        (",2,3\n4,5,6\n", "row 1, column 1: the value is missing"),
        ("#DIV/0!,2\n1,2\n", "row 1, column 1: '#DIV/0!' is a spreadsheet's error"),
        ("a,y\n1e999,2\n", "row 2, column 'a': '1e999' is not finite"),
        ("a,y\n1,2\nnan,nan\n", "row 3, column 'a': the value is missing ('nan')"),
        ("a,y\n1_000,2\n", "'1_000' is not a number"),
        ("a,y\n10²,2\n", "'10²' is not a number"),
        ("a,y\n5%,2\n", "without words, units or signs"),
        ("a,y\n2024-01-31,2\n", "turn dates and times into numbers"),
        ("a,y\nkg,m\n1,2\n", "keep one header row only"),
        ("400,410,octane\n1.5,2,3\n", "If this row is the header"),
        ("a,y\n1,2\n# 3,4\n5,6\n", "row 3, column 'a'"),
        ("a,b,y\n1,2,3\n4,5\n", "row 3 begins with '4' and has 2 cell(s), but the header has 3"),
        ("7\n1,2,3\n4,5,6\n", "row 1 begins with '7' and has 1 cell(s)"),
        ("a,y\n1,5,2,5\n3,5,4,5\n", "a number with a comma in it needs quotes"),
        ("a,y\n7,5,2\n3,5,4\n", "the header has 2"),
        (
            'id,a,y\n"p,1,2\nq",3,4\nr,5,6\n',
            "row 2, column 'id': 'p,1,2\\rq' has a quote that runs on",
        ),
        ('a,y\n1,2\n"3,4\n5,6\n', "row 3 cannot be split"),
        ("a;y\n1,234;2\n", "write the column as 1234 or as 1,2340"),
        ("a;y\n1.234;2\n", "row 2, column 'a': '1.234' may have a thousands separator"),
        ("a;y\n1.234;2,5\n", "'1.234' may have a thousands separator"),
        ('a,y\n"1,234",2\n0.5,3\n', "'1,234' may have a thousands separator"),
        ("a;y\n1.5;2\n3;4,5\n", "mixed (row 2, column 'a': '1.5', but row 3, column 'y': '4,5')"),
        ("0,1\n0.5,2\n", "may be a header or data"),
        ("0,5,2\n1,7,3\n2,4,9\n", "may be an index or an input"),
        ("id,a,y\n1,5,2\n2,7,3\nTotal,12,5\n", "row 4, column 'id': 'Total' suggests a summary"),
        (",a,y\n0.5,1,2\n", "column 1 has no name"),
        ("a,,y\n1,2,3\n", "column 2 has no name"),
        ("a,A,y\n1,2,3\n", "columns 1 and 2 are both called 'A'"),
        ("y\n1\n2\n", "one column of data only"),
        ("a,y\n", "no rows of numbers"),
        (" \n,,\n", "empty"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(saved, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as caught:
        read_training(file := saved(text))
    assert caught.value.options == ("data",)
    assert caught.value.reason.startswith(f"{file}: ")


def test_long_serial_numbers_are_an_index(saved):
    table = read_training(saved("id,a,y\n9007199254740992,0.5,1\n9007199254740993,1.5,2\n"))
    assert table.columns == ("a",)


def test_a_short_row_is_refused_although_the_last_column_is_left_out(saved):
    with pytest.raises(ConfigError, match="row 3 begins with '4' and has 2 cell"):
        read_training(saved("a y note\n1.5 2 u\n4 5\n"), drop=("note",))


@pytest.mark.parametrize("first", ["about 2.5", "(2.5)", "~2.5"])
def test_a_damaged_first_number_of_a_spectrum_is_no_header(saved, first):
    assert read_covariance(saved("PM2.5\n0.25\n1.5\n"), None)[0].tolist() == [0.25, 1.5]
    with pytest.raises(ConfigError, match=re.escape(f"{first!r} may be a number")):
        read_covariance(saved(f"{first}\n0.25\n1.5\n"), None)
