"""Keeping and leaving out columns, in the training data and in the data to predict on."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.read import read_training
from tests.tables.helpers import predict

TWO_LABELS = "X1,X2,Y1,Y2\n5,2,3,4\n1,6,7,8\n"
REMARKED = "b,note,a,y\n2,fine,1,3\n5,too warm,4,6\n"
REMARKS = ["Ann Lee", "took 3 of 4", "31.01.2024 10:00", "a, b; c|d", "1,2,3", "", "NA", "0.25"]
REMARKS += ['a 5" pipe', "two\nlines", "1,2\n3,4", "# 3", "1,5"]


@pytest.mark.parametrize(
    ("target", "choice"),
    [
        ("Y1", {"drop": ("y2",)}),
        (None, {"drop": (4,)}),
        (3, {"columns": ("2", " x1")}),
        ("Y1", {"columns": ("X1", "X2", "Y1")}),
    ],
)
def test_columns_are_chosen_by_name_or_number(saved, target, choice):
    table = read_training(saved(TWO_LABELS), target, **choice)
    assert (table.columns, table.target) == (("X1", "X2"), "Y1")
    assert (table.x.tolist(), table.y.tolist()) == ([[5, 2], [1, 6]], [3, 7])


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("note,a,Note,y\nu,1.5,v,2\nw,-3,,4\n", {"drop": ("note",)}),
        ("note,a,Note,y\nu,1.5,v,2\nw,-3,,4\n", {"columns": ("a",)}),
        ("a,a,y\n1.5,u,2\n-3,v,4\n", {"drop": (2,)}),
        ("a,y,\n1.5,2,u\n-3,4,v\n", {"drop": (3,)}),
        ("a,y,note\n1.5,2,\n-3,4,\n", {"drop": ("note",)}),
        ('a,"mass, dry",y\n1.5,7,2\n-3,8,4\n', {"drop": ("mass", " dry")}),
        ('"mass, dry",mass,y\n1.5,7,2\n-3,8,4\n', {"columns": ("mass", "dry")}),
        ("a;version;y\n1,5;1.2;2\n-3;1.25;4\n", {"drop": ("version",)}),
        ("Ann,1.5,Lee,2,\nBo,-3,Kim,4,late\n", {"drop": (1, 3, 5)}),
        ("1.5,,2\n-3,,4\n", {"drop": (2,)}),
    ],
)
def test_a_left_out_column_may_hold_anything(saved, text, choice):
    training = read_training(file := saved(text), **choice)
    for table in training, predict(training, file):
        assert (table.x.tolist(), table.y.tolist()) == ([[1.5], [-3]], [2, 4])


def test_remarks_disturb_neither_header_nor_separator_nor_decimal_mark(saved):
    for seed in range(300):
        choose = random.Random(seed)
        values = np.random.default_rng(seed).normal(size=(choose.randrange(2, 9), 3)).round(2)
        mark = choose.choice(".,")
        rows = [list("aby"), *([str(x).replace(".", mark) for x in row] for row in values)]
        for _ in range(choose.randrange(1, 5)):
            at, remarks = choose.randint(0, len(rows[0])), choose.sample(REMARKS, 2)
            for row in rows:
                row.insert(at, "my note" if row is rows[0] else choose.choice(remarks))
        stream = io.StringIO()
        stream.write(choose.choice(["", "Results of run 7\n\n"]))
        csv.writer(stream, delimiter=choose.choice(",;\t|")).writerows(rows)
        table = read_training(saved(stream.getvalue()), drop=("my note",))
        assert np.c_[table.x, table.y].tolist() == values.tolist(), f"seed {seed}"


def test_a_remark_of_several_lines_is_noted(saved):
    table = read_training(saved('a,note,y\n1,"u,2\n3,v",4\n5,w,6\n'), drop=("note",))
    assert (table.x.tolist(), table.rows) == ([[1], [5]], (2, 4))
    assert table.notes == ("A quoted cell spans several lines, in the row(s) 2.",)


def test_an_index_that_is_chosen_is_an_input(saved):
    table = read_training(saved("id,a,y\n1,5,2\n2,7,3\n3,4,9\n"), columns=("id",))
    assert (table.x.tolist(), table.notes) == ([[1], [2], [3]], ())


def test_columns_of_arrays_are_chosen():
    training = read_training(([[1, 2, 3], [4, 5, 6]], [7, 8]), drop=(2,))
    assert (training.x.tolist(), training.y.tolist()) == ([[1, 3], [4, 6]], [7, 8])
    for rows in [[1, 2, 3]], [[1, 3]]:
        assert predict(training, rows).x.tolist() == [[1, 3]]


@pytest.mark.parametrize(
    ("text", "choice", "message", "options"),
    [
        (REMARKED, {}, "'fine' is not a number.*out with drop", ("data",)),
        ("day,y\n2024-01-31,1\n", {}, "dates.*out with drop", ("data",)),
        ("a,y\n1,1\n2,2\n3O,3\n", {}, "such as %$", ("data",)),
        (REMARKED, {"drop": ("notes",)}, "Did you mean 'note'", ("drop",)),
        (REMARKED, {"columns": (5,)}, "from 1 to 4", ("columns",)),
        (REMARKED, {"columns": ("y",)}, "no input is left", ("columns",)),
        (REMARKED, {"drop": (1, 2, 3, 4)}, "no input is left", ("drop",)),
        (REMARKED, {"drop": ("y",), "target": 4}, "cannot be left out", ("drop", "target")),
        ("a,a,y\n1,2,3\n", {"columns": ("a",)}, "both called 'a'", ("data",)),
        ("a,y,y\n1,2,3\n", {"columns": ("a",), "target": "y"}, "both called 'y'", ("data",)),
        ("who,a,y\nAnn,1,2\nTotal,1,2\n", {"drop": (1,)}, "row 3.*summary", ("data",)),
    ],
)
def test_a_refusal_names_its_option(saved, text, choice, message, options):
    with pytest.raises(ConfigError, match=message) as caught:
        read_training(saved(text), **choice)
    assert caught.value.options == options


@pytest.mark.parametrize(
    ("source", "y"),
    [
        ("a,b\n1,2\n", None),
        ("NOTE,y,a,b\nlate,3,1,2\n", [3]),
        ("b,note,a,y\n2,,1,\n", None),
        (pd.DataFrame({"a": [1], "b": [2], "note": [None]}), None),
        ("2,1\n", None),
        ("2,1,3\n", [3]),
        ("2,late,1\n", None),
        ("2,late,1,3\n", [3]),
    ],
)
def test_left_out_columns_may_be_present_or_absent_to_predict(saved, source, y):
    training = read_training(saved(REMARKED), drop=("note",))
    table = predict(training, saved(source) if isinstance(source, str) else source)
    assert table.x.tolist() == [[1, 2]]
    assert table.y is None if y is None else table.y.tolist() == y


@pytest.mark.parametrize(("drop", "text"), [((1,), "5,2,3\n"), ((1, 2), "5,,3\n")])
def test_a_column_that_may_be_labels_or_left_out_is_refused(saved, drop, text):
    training = read_training(saved(TWO_LABELS), drop=drop)
    with pytest.raises(ConfigError, match="give the inputs alone or all the columns"):
        predict(training, saved(text))
