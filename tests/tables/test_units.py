"""Standardizing, and what is said of values far from the model's scale."""

import re

import numpy as np
import pandas as pd
import pytest

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.read import read_training
from bnn_equiv.data.units import Units, check_table, far_rows
from tests.tables.helpers import predict

A, Y = np.random.default_rng(0).normal(size=(2, 80))


def table(c, y=Y):
    return read_training(pd.DataFrame({"a": A, "c": c, "y": y}))


@pytest.mark.parametrize("common", [False, True])
@pytest.mark.parametrize("size", [1e-20, 1, -1e6])
def test_a_column_that_varies_by_rounding_alone_is_a_constant(size, common):
    training = table(np.tile([0.3, 0.1 + 0.2], 40) * size)
    units = Units.standardizing(training, labels=True, common=common)
    X = units.inputs(training.x) * np.sqrt(2)
    assert abs(X[:, 1]).max() < 1e-8
    assert X[:, 0].var() == pytest.approx(2 if common else 1)
    queries = predict(training, [[0, 0.31 * size]])
    check_table(queries, units, None, "predict")


@pytest.mark.parametrize("c", [1e-20 * A, 1.7e9 + 0.01 * A])
def test_a_small_spread_is_no_constant(c):
    units = Units.standardizing(training := table(c), labels=True)
    assert units.inputs(training.x)[:, 1].var() == pytest.approx(1 / 2)


def test_rows_far_outside_a_columns_range_are_named(saved):
    training = table(np.eye(80)[7] * 1e-4)
    units = Units.standardizing(training, labels=True)
    queries = predict(training, saved("a,c\n0,0.01\n3,0.0001\n\n0,-0.02\n"))
    (warning,) = far_rows(training, queries, units)
    assert "column 'c', 0 to 0.0001, as far as -0.02" in warning
    assert warning.endswith("row(s) 2, 5.")
    assert far_rows(training, training, units) == []
    assert far_rows(training, queries, Units.plain(2)) == []


@pytest.mark.parametrize(
    ("training", "message"),
    [
        (table(A, np.tile([0.3, 0.1 + 0.2], 40)), "column 'y': the labels do not vary"),
        (table(1e200 * A), "column 'c': the values are too large or too small"),
        (table(1e-200 * A), "column 'c': the values are too large or too small"),
        (table(A, 1e200 * Y), "column 'y': the values are too large or too small"),
        (read_training((np.c_[A, 1e200 * A], Y)), "input 2: the values are too large"),
    ],
)
def test_what_cannot_be_standardized_is_named(training, message):
    with pytest.raises(ConfigError, match=message):
        Units.standardizing(training, labels=True)


@pytest.mark.parametrize(
    ("training", "outcomes", "message"),
    [
        (table(np.eye(80)[2] * 1e9), None, "row 3, column 'c': 1e+09 is far beyond"),
        (table(A, np.eye(80)[4] * 1e9), None, "row 5, column 'y': 1e+09 is far beyond"),
        (table(A, 1 + np.eye(80)[4]), (-1, 1), "row 5, column 'y': this readout gives -1, 1"),
    ],
)
def test_a_refused_value_is_named(training, outcomes, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        check_table(training, Units.plain(2), outcomes, "data")
