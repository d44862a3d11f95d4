"""Labels that are two words, and booleans."""

import re

import numpy as np
import pandas as pd
import pytest

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.read import read_training
from tests.tables.helpers import predict

FRAME = pd.DataFrame({"a": [0.5, 2.0], "b": [False, True], "y": [True, False]})


def labelled(*labels):
    return "a,y\n" + "".join(f"0.5,{label}\n" for label in labels)


@pytest.mark.parametrize(
    ("labels", "y", "classes"),
    [
        (("yes", "no", "YES"), [1, 0, 1], ("no", "YES")),
        (("YES", "yes", "no"), [1, 1, 0], ("no", "YES")),
        ((">50K", "<=50K"), [1, 0], ("<=50K", ">50K")),
    ],
)
def test_two_words_are_coded_in_alphabetical_order(saved, labels, y, classes):
    table = read_training(saved(labelled(*labels)))
    assert (table.y.tolist(), table.classes) == (y, classes)
    assert table.notes == (f"The class {classes[0]!r} is read as 0, and {classes[1]!r} as 1.",)


def test_a_first_row_with_a_class_is_no_header(saved):
    table = read_training(saved("0,1,no\n0.5,2,yes\n1.5,3,no\n"))
    assert (table.x.tolist(), table.y.tolist()) == ([[0, 1], [0.5, 2], [1.5, 3]], [0, 1, 0])


@pytest.mark.parametrize(
    "source",
    [
        FRAME,
        FRAME.astype({"b": "boolean"}),
        FRAME.to_csv(),
        FRAME.to_csv(index=False, header=False).upper(),
        (FRAME[["a", "b"]].values, FRAME["y"].values),
    ],
)
def test_booleans_are_0_and_1(saved, source):
    table = read_training(saved(source) if isinstance(source, str) else source)
    assert (table.x.tolist(), table.y.tolist()) == ([[0.5, 0], [2, 1]], [1, 0])
    assert "False is read as 0 and True as 1" in table.notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (labelled("yes", "no", "NA"), "row 4, column 'y': the value is missing ('NA')"),
        (labelled("yes", "?", "yes"), "has 1 value(s): 'yes' in row 2."),
        (labelled("True", ""), "row 3, column 'y': the value is missing (empty)"),
        (labelled("yes", "no", "yse"), "3 value(s): 'yes' in row 2, 'no' in row 3, 'yse' in row 4"),
        (labelled("O", "O", "1"), "'O' in row 2, '1' in row 4"),
        (labelled("1", "1", "l"), "row 4, column 'y': 'l' is not a number"),
        (labelled("1 kg", "2 kg"), "row 2, column 'y': '1 kg' is not a number"),
        ("a,y\nyes,1\nno,2\n", "'yes' is not a number"),
        ("a,y\nTrue,1\n0.5,2\n", "row 3, column 'a': '0.5' stands among True"),
        ("a,y\nTrue,1\nFalse,2\nTotal,3\n", "row 4, column 'a': 'Total' stands among True"),
        ("True,yes\nFalse,no\nTrue,yes\n", "looks like one of its values; add a header"),
    ],
)
def test_nothing_else_becomes_a_class(saved, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read_training(saved(text))


def test_labels_to_predict_on_get_the_training_datas_coding(saved):
    training = read_training(saved(labelled("yes", "no")))
    assert predict(training, saved(labelled("Yes"))).y.tolist() == [1]
    assert predict(training, ([0.5], np.array(["no"]))).y.tolist() == [0]
    assert predict(training, saved(labelled(""))).y is None
    with pytest.raises(ConfigError, match=r"row 3, column 'y': 'maybe' is not among.*'no', 'yes'"):
        predict(training, saved(labelled("no", "maybe")))
