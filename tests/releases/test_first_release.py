"""What commit 57ac519 stored opens whole, and its interrupted runs finish with their work kept.

`tests/data/release_57ac519.tar.xz` has a result of every command, estimator and sampler, and some
checkpoints from the middle of their chains. It must never be made anew.
"""

import shutil
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

import bnn_equiv
from bnn_equiv.records.averaging import failed
from bnn_equiv.results.checkpoint import read_checkpoint, records_from_data
from tests.helpers import STORED, TINY, exhaustive
from tests.oracles import Known, assert_agrees

MANY = TINY | {"precision": "float64", "datasets": 44}
SAMPLE = TINY | {"keep_weights": 20, "test_points": 5, "target_se": 0.05, "target_rel_se": 0.02}
METHODS = "ridge,gamp,random-features,nngp,ntk,renormalised-kernel,erm,sgd,mean-field"
INTERRUPTED = {
    "gp": ("compare", MANY),
    "general": ("compare", MANY | {"readout": "tanh"}),
    "annealing": ("compare", MANY | {"readout": "probit"}),
    "tempering": ("compare", MANY | {"readout": "abs", "datasets": 12}),
    "mismatch": ("compare", MANY | {"teacher_p": 5, "datasets": 12, "batch_size": 4}),
    "train_mismatch": ("train", MANY | {"teacher_p": 5, "datasets": 20, "batch_size": 4}),
}
FINISHED = {
    "gp_covariance": ("compare", MANY | {"activation": "erf", "covariance": "power:1"}),
    "gep": ("gep", {"d": 8, "datasets": 12, "quiet": True}),
    "train": ("train", MANY | {"method": METHODS, "steps": 50, "datasets": 8, "n": 6}),
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(STORED.with_name("release_57ac519.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_like(found, stored):
    """Both are of one problem, though their draws may differ."""
    assert not failed(found.records).any()
    for name, estimate in stored.estimates.items():
        known = Known(estimate.value, estimate.se + 1e-7)  # An exact value has its rounding.
        assert_agrees(found.estimates[name], known, max_se=3 * known.se)


def test_every_result_opens_prints_and_can_be_saved_again(release, tmp_path):
    folders = list(release.iterdir())
    assert len(folders) == 20
    for folder in folders:
        result = bnn_equiv.load(folder)
        result.save(tmp_path / folder.name)
        copy = bnn_equiv.load(tmp_path / folder.name)
        assert (repr(copy), copy.to_dict()) == (repr(result), result.to_dict())
        pd.testing.assert_frame_equal(copy.records, result.records, check_exact=True)


@pytest.mark.thorough
@pytest.mark.parametrize("name", exhaustive(INTERRUPTED, "general", "tempering", "mismatch"))
def test_an_interrupted_run_finishes_with_its_records(name, release, tmp_path):
    command, options = INTERRUPTED[name]
    shutil.copy(release / name / "checkpoint.npz", tmp_path)
    checkpoint = read_checkpoint(tmp_path)
    found = getattr(bnn_equiv, command)(**options, out=tmp_path)
    assert_like(found, stored := bnn_equiv.load(release / name))
    assert found.status == stored.status, found.warnings
    assert len(found.records) == options["datasets"]
    assert found.timing["run_s"] > checkpoint.run_s
    if "records" in checkpoint.state:
        kept = records_from_data(checkpoint.state["records"])
        pd.testing.assert_frame_equal(found.records[list(kept)][:32], kept, check_exact=True)


@pytest.mark.thorough
@pytest.mark.parametrize("name", exhaustive(FINISHED, "train"))
def test_a_finished_run_is_extended(name, release, tmp_path):
    command, options = FINISHED[name]
    stored = bnn_equiv.load(shutil.copytree(release / name, tmp_path / name))
    more = options | {"datasets": options["datasets"] + 4, "out": tmp_path / name}
    found = getattr(bnn_equiv, command)(**more)
    assert_like(found, stored)
    assert len(found.records) == more["datasets"]
    pd.testing.assert_frame_equal(found.records[:-4], stored.records, check_exact=True)


def test_compare_goes_on_with_default_options(tmp_path):
    shutil.copytree(STORED.with_name("format_1_checkpoint"), tmp_path, dirs_exist_ok=True)
    with zipfile.ZipFile(tmp_path / "checkpoint.npz") as archive:
        assert all(b"'descr': '|O'" not in archive.read(name)[:128] for name in archive.namelist())
    kept = records_from_data(read_checkpoint(tmp_path).state["records"])
    found = bnn_equiv.compare(**TINY, datasets=40, out=tmp_path)
    assert_like(found, bnn_equiv.compare(**TINY, datasets=40))
    pd.testing.assert_frame_equal(found.records[:32], kept, check_exact=True)


@pytest.mark.parametrize("phase", ["annealing", pytest.param("chains", marks=pytest.mark.thorough)])
def test_sample_keeps_its_draws_and_its_annealing_runs(phase, release, tmp_path):
    folder, options = STORED.with_name("format_1_sample_checkpoint"), SAMPLE
    if phase == "chains":
        folder, options = release / "sample", SAMPLE | {"precision": "float64", "batch_size": 2}
    shutil.copy(folder / "checkpoint.npz", tmp_path)
    before = read_checkpoint(tmp_path).state
    found = bnn_equiv.sample(**options, out=tmp_path)
    after, runs = read_checkpoint(tmp_path).state, "network annealed at noise 0.3"
    losses = before["walk"]["draws"]["kept"]["loss"]
    np.testing.assert_array_equal(found.draws["posterior"]["loss"][:, : losses.shape[1]], losses)
    for kept, now in zip(before.get(runs, []), after[runs], strict=False):
        np.testing.assert_array_equal(now[: len(kept)], kept)
    fresh = bnn_equiv.sample(**options).estimates
    for name in "log_evidence", "test_error":
        assert_agrees(found.estimates[name], fresh[name], max_se=2 * fresh[name].se)
