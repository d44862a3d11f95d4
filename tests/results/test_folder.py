import errno
import json
import os
import pickle
import shutil
from dataclasses import replace

import h5py
import pandas as pd
import pytest
import xarray as xr

from bnn_equiv import ConfigError, SaveError, load
from tests.helpers import STORED


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def other_problem(result):
    return replace(result, config=result.config | {"noise": 9.0})


def test_a_result_of_format_1_opens_whole(stored):
    assert stored.to_dict() == json.loads((STORED / "result.json").read_text())
    assert len(stored.records) == 32
    assert stored.records["error_gap"].mean() == pytest.approx(stored.estimates["error_gap"].value)
    assert stored.environment["device"]["platform"] == "cpu"
    assert {"bnn_equiv", "jax", "numpyro"} <= stored.environment["versions"].keys()


def test_a_round_trip_changes_nothing(stored, tmp_path):
    folder = tmp_path / "a new" / "folder's $name"
    stored.save(folder)
    assert set(contents(folder)) == {"result.nc", "result.json", "figure.png"}
    for copy in load(folder), load(folder / "result.nc"), pickle.loads(pickle.dumps(stored)):
        assert copy.to_dict() == stored.to_dict()
        assert repr(copy) == repr(stored)
        pd.testing.assert_frame_equal(copy.records, stored.records, check_exact=True)


def test_another_problem_needs_overwrite_which_spares_other_files(stored, tmp_path):
    stored.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match="differs in noise"):
        other_problem(stored).save(tmp_path)
    with pytest.raises(ConfigError, match="more datasets"):
        replace(stored, records=stored.records[:5]).save(tmp_path)
    assert contents(tmp_path) == before
    other_problem(stored).save(tmp_path, overwrite=True)
    assert load(tmp_path).config["noise"] == 9
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["result.nc", "result.json", "figure.png"])
def test_a_users_file_with_one_of_our_names_is_never_replaced(stored, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ConfigError, match=name):
        stored.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_file_that_a_notebook_holds_open_can_be_replaced(stored, tmp_path):
    stored.save(tmp_path)
    with xr.open_dataset(tmp_path / "result.nc", engine="h5netcdf") as held:
        other_problem(stored).save(tmp_path, overwrite=True)
        assert held["records"].to_numpy().shape == stored.records.shape
    assert load(tmp_path).config["noise"] == 9


def test_a_full_disk_harms_neither_the_old_result_nor_the_new(stored, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    stored.save(tmp_path)
    before, new = contents(tmp_path), other_problem(stored)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SaveError, match="No space") as caught:
        new.save(tmp_path, overwrite=True)
    assert caught.value.result is new
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "damage", ["empty", "cut", "one bit of a record", "one digit of an estimate"]
)
def test_a_damaged_file_is_an_error_not_a_number(stored, tmp_path, damage):
    content = bytearray((STORED / "result.nc").read_bytes())
    if damage == "one bit of a record":
        content[content.index(stored.records["error_gap"].to_numpy()[3].tobytes())] ^= 1
    elif damage == "one digit of an estimate":
        content[content.index(repr(stored.estimates["error_gap"].value).encode()) + 5] ^= 1
    else:
        del content[0 if damage == "empty" else len(content) // 2 :]
    (tmp_path / "result.nc").write_bytes(content)
    with pytest.raises(ConfigError, match="damaged"):
        load(tmp_path)


def test_a_missing_or_newer_result_is_named(tmp_path):
    with pytest.raises(ConfigError, match="No such file"):
        load(tmp_path)
    shutil.copy(STORED / "result.nc", tmp_path)
    with h5py.File(tmp_path / "result.nc", "r+") as file:
        file.attrs["bnn_equiv_format"] = 99
    with pytest.raises(ConfigError, match="version 99; upgrade"):
        load(tmp_path)
