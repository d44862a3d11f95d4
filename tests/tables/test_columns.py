"""Choosing the labels, and matching the data to predict on with the training data."""

import json

import numpy as np
import pandas as pd
import pytest

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.read import read_inputs, read_training
from tests.tables.helpers import predict

NAMED = "id,x10,Price,x2\n1,10,-1,2\n2,30,-3,4\n"


@pytest.fixture
def training(saved):
    return read_training(saved(NAMED), "price")


@pytest.mark.parametrize("target", ["Price", " PRICE ", 3, "3", np.int64(3)])
def test_the_target_is_a_name_or_the_number_in_the_file(saved, target):
    table = read_training(saved(NAMED), target)
    assert (table.columns, table.target) == (("x2", "x10"), "Price")
    assert (table.x.tolist(), table.y.tolist()) == ([[2, 10], [4, 30]], [-1, -3])


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        (NAMED, "prise", "Did you mean 'price'"),
        (NAMED, 0, "a number from 2 to 4"),
        (NAMED, True, "name or number"),
        ("5,2\n3,4\n", "y", "without a header"),
        ("y,a\n1,2\n", None, "column 'y', by its name, or in column 'a'"),
        ("0,1,2,y\n0.5,1,2,3\n", "2", "the name of column 3 and the number of column '1'"),
    ],
)
def test_a_doubtful_target_is_refused(saved, text, target, message):
    with pytest.raises(ConfigError, match=message) as caught:
        read_training(saved(text), target)
    assert caught.value.options == ("target",)


@pytest.mark.parametrize(
    ("source", "y"),
    [
        ("X2,X10\n5,50\n", None),
        (",price,x10,x2\n17,-5,50,5\n", [-5]),
        ("x2,price,x10\n5,,50\n", None),
        ("x2,x10,price\n5,50,NA\n", None),
        (([[50, 5]], [np.nan]), None),
        ([[[50, 5]], [-5]], [-5]),
        ({"x": [[50, 5]]}, None),
        ("50,5\n", None),
        ("50,-5,5\n", [-5]),
        (pd.DataFrame({"x2": [5], "PRICE": [-5], "x10": [50]}), [-5]),
        (np.array([[50, 5]]), None),
        (([[50, 5]], [-5]), [-5]),
    ],
)
def test_inputs_are_matched_by_name_or_by_the_training_files_order(saved, training, source, y):
    table = predict(training, saved(source) if isinstance(source, str) else source)
    assert (table.x.tolist(), table.columns) == ([[5, 50]], ("x2", "x10"))
    assert table.y is None if y is None else table.y.tolist() == y


def test_a_list_of_two_rows_is_no_pair(training):
    assert predict(training, [[50, 5], [60, 6]]).x.tolist() == [[5, 50], [6, 60]]


def test_blank_labels_are_noted(saved, training):
    table = predict(training, saved("x2,x10,price\n5,50,\n6,60,\n"))
    assert table.notes == ("The labels in column 'price' are blank, so nothing is scored.",)


def test_a_layout_of_three_keywords_is_read(saved):
    stored = json.loads('{"columns": ["a", "b"], "target": "y", "file_order": [1, null, 0]}')
    table = read_inputs(saved("2,3,1\n"), d=2, **stored)
    assert (table.x.tolist(), table.y.tolist()) == ([[1, 2]], [3])


def test_matching_by_position_is_noted(training):
    assert "order: 'x10', 'x2'" in predict(training, np.ones((1, 2))).notes[0]


def test_an_input_that_looks_like_an_index_stays_an_input(saved):
    training = read_training(saved("index,y\n1.33,1\n1.5,2\n"))
    assert predict(training, saved("index\n1\n2\n3\n")).x.tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x2,x11,note\n1,2,ok\n", "missing 'x10'; surplus 'x11', 'note'"),
        ("x2,x10,price\n1,2,3\n1,2,\n", "row 3, column 'price': the value is missing"),
        ("1,2,3,4\n", r"4 column\(s\), but the training data has 2 input\(s\), or 3"),
        (np.ones((2, 3)), r"3 column\(s\), but the training data has 2 input\(s\); give"),
    ],
)
def test_other_columns_are_refused(saved, training, source, message):
    with pytest.raises(ConfigError, match=message) as caught:
        predict(training, saved(source) if isinstance(source, str) else source)
    assert caught.value.options == ("predict",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\n1,5\n-2,25\n", "may be one number"),
        ("0,0.5\n1,0.7\n2,0.1\n", "may be an index"),
        ("y,x\n1,2\n", "may be in column 'y', by its name"),
    ],
)
def test_a_second_column_is_not_taken_for_labels_when_in_doubt(saved, text, message):
    with pytest.raises(ConfigError, match=message):
        predict(read_training(([1, 2], [3, 4])), saved(text))
