"""Results of format version 1 stay readable. The stored files must never be made anew."""

import json

import numpy as np
import pandas as pd
import pytest

from bnn_equiv import load
from tests.helpers import STORED

SAMPLE, THEORY = (STORED.with_name(f"format_1_{command}") for command in ("sample", "theory"))


@pytest.mark.parametrize("folder", [SAMPLE, THEORY], ids=["sample", "theory"])
def test_a_stored_result_opens_whole_and_can_be_saved_again(folder, tmp_path):
    result = load(folder)
    assert result.to_dict() == json.loads((folder / "result.json").read_text())
    result.save(tmp_path)
    copy = load(tmp_path / "result.json")
    assert repr(copy) == repr(result)
    pd.testing.assert_frame_equal(copy.records, result.records, check_exact=True)
    assert result.draws is None or copy.draws.identical(result.draws)


def test_stored_weights_still_predict_in_the_users_units():
    result = load(SAMPLE)
    weights, constants = result.draws["weights"], result.draws["constant_data"]
    x, y = constants["x"].values, result.draws["observed_data"]["y"].values
    X = (x - x.mean(axis=0)) / x.std(axis=0) / np.sqrt(3)
    features = np.tanh(weights["W"].values @ X.T) / np.sqrt(3)
    means = np.einsum("kp,kpn->n", weights["a_mean"].values, features) / 32
    found = result.predict(pd.DataFrame(x, columns=["age", "dose", "mass"]))
    assert found["mean"].to_numpy() == pytest.approx(y.mean() + y.std() * means)
    assert {"posterior", "predictions", "sample_stats", "held_out"} < set(result.draws.children)
