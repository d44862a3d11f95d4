"""What commit 0143523 stored opens whole, and its unfinished runs keep their finished work.

`tests/data/release_0143523.tar.xz` must never be made anew. It has runs with ReLU and on a table,
made with the defaults of that release. The options below must go on naming those models.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnn_equiv
from bnn_equiv.results.checkpoint import read_checkpoint, records_from_data
from tests.helpers import PLAIN, STORED
from tests.oracles import Known, assert_agrees

RELU = {"d": 2, "p": 3, "n": 3, "activation": "relu", "intercept": False, "quiet": True}
TABLE = {"data": "train.csv", "predict": "test.csv", "keep_weights": 20, "quiet": True}
OLD_TABLE = TABLE | PLAIN | {"noise": 0.1, "width_ratio": 1}


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    with tarfile.open(STORED.with_name("release_0143523.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def finished_records(folder):
    return records_from_data(read_checkpoint(Path(folder)).state["records"])


@pytest.mark.parametrize("name", ["relu", "table", "standardized", "train", "theory"])
def test_a_result_opens_whole_prints_and_can_be_saved_again(name):
    result = bnn_equiv.load(name)
    stored = json.loads(Path(name, "result.json").read_text())
    stored["config"] |= {"intercept": False} if stored["config"]["activation"] == "relu" else {}
    assert result.to_dict() == stored
    result.save("copy")
    copy = bnn_equiv.load("copy")
    assert repr(copy) == repr(result)
    pd.testing.assert_frame_equal(copy.records, result.records, check_exact=True)
    assert result.draws is None or copy.draws.identical(result.draws)


@pytest.mark.parametrize("name", ["table", "standardized"])
def test_stored_weights_predict_what_they_did(name):
    found = bnn_equiv.load(name).predict("test.csv")
    np.testing.assert_allclose(found, pd.read_csv(f"{name}_predictions.csv"), rtol=1e-9)


def test_a_sweep_opens_with_its_finished_and_its_unfinished_point():
    sweep, stored = bnn_equiv.load("sweep"), pd.read_csv("sweep/summary.csv")
    assert [each.state for each in sweep.standings] == ["ok", "partial"]
    (finished,) = sweep.results.values()
    assert finished.estimates["error_gap"].value == pytest.approx(stored["error_gap"][0], rel=1e-12)


@pytest.mark.thorough
def test_a_sweep_goes_on():
    (before,) = bnn_equiv.load("sweep").results.values()
    kept = finished_records(next(Path("sweep").rglob("checkpoint.npz")).parent)
    grid = {"noise": [0.3, 0.5]}
    sweep = bnn_equiv.sweep(job="error", **RELU, datasets=80, grid=grid, out="sweep")
    first, second = sweep.results.values()
    assert first.to_dict() == before.to_dict()
    assert (second.status, len(kept), len(second.records)) == ("ok", 32, 80)
    pd.testing.assert_frame_equal(second.records[list(kept)][:32], kept, check_exact=True)


@pytest.mark.thorough
def test_compare_goes_on_from_its_checkpoint():
    kept = finished_records("relu_checkpoint")
    found = bnn_equiv.compare(**RELU, noise=0.3, datasets=80, out="relu_checkpoint")
    assert (found.status, len(kept), len(found.records)) == ("ok", 32, 80)
    pd.testing.assert_frame_equal(found.records[list(kept)][:32], kept, check_exact=True)


@pytest.mark.thorough
def test_sample_goes_on_from_its_checkpoint():
    """Its chains had ended, and its annealing had begun. A new pilot may ask for more draws, which
    then follow the stored ones and move each prediction only as far as their noise allows."""
    whole = bnn_equiv.load("table")
    found = bnn_equiv.sample(**OLD_TABLE, target_se=0.1, target_rel_se=0.05, out="table_checkpoint")
    assert found.draws["weights"].to_dataset().equals(whole.draws["weights"].to_dataset())
    old, new = (each.draws["posterior"]["loss"].to_numpy() for each in (whole, found))
    np.testing.assert_array_equal(new[:, : old.shape[1]], old)
    before, after = (pd.DataFrame(each.predictions) for each in (whole, found))
    added = np.sqrt(1 - old.shape[1] / new.shape[1])
    assert (abs(after["mean"] - before["mean"]) <= 4 * added * before["se"] + 1e-7).all()
    known = Known(*whole.estimates["log_evidence"].values())
    assert_agrees(found.estimates["log_evidence"], known, max_se=0.1)
