"""Stored files run no code and open no other file. Running `theirs.py` leaves a marker."""

import json
import pickle
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.cli.main import main
from bnn_equiv.model.activations import get_activation
from bnn_equiv.results.checkpoint import read_checkpoint
from bnn_equiv.results.folder import encode
from tests.helpers import STORED

SAMPLE = STORED.with_name("format_1_sample")
MARKER = Path("ran")
SOURCE = f"""
import jax.numpy as jnp

open("{MARKER}", "w").close()
f, other = jnp.tanh, jnp.sin
"""
NAMES = "theirs.py:f", "theirs:f"
ROWS = pd.DataFrame({"age": [40, 60], "dose": [0.01, -0.01], "mass": [900, 1200]})


@pytest.fixture(autouse=True)
def theirs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("theirs.py").write_text(SOURCE)
    ROWS.to_csv("rows.csv", index=False)
    yield
    sys.modules.pop("theirs", None)


def invoke(arguments):
    return CliRunner().invoke(main, shlex.split(arguments), catch_exceptions=False)


def store(folder, result, **options):
    """Write the result as a run with these options would have."""
    result = replace(result, config=result.config | options)
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "result.nc").write_bytes(encode(result))
    Path(folder, "result.json").write_text(f"{result.to_json()}\n")


@pytest.mark.parametrize("option", ["activation", "readout"])
@pytest.mark.parametrize("name", NAMES)
def test_stored_weights_ask_for_the_function_that_they_name(option, name):
    """The result has no fingerprint of it, since its author could leave that out."""
    store("fit", bnn_equiv.load(SAMPLE), **{option: name})
    with pytest.raises(ConfigError, match=f"{option}='{name}' in Python"):
        bnn_equiv.load("fit").predict(ROWS)
    done = invoke("sample --from fit --predict rows.csv")
    assert done.exit_code == 2
    assert f"--{option} {name} on the command line" in done.stderr
    assert not MARKER.exists()


def test_naming_one_function_does_not_run_the_other():
    store("fit", bnn_equiv.load(SAMPLE), activation=NAMES[0], readout=NAMES[1])
    with pytest.raises(ConfigError) as refusal:
        bnn_equiv.load("fit").predict(ROWS, activation=jnp.tanh)
    assert refusal.value.options == ("readout",)
    assert not MARKER.exists()


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("my $model.py:f", "--activation 'my $model.py:f'"),
        ("__main__:softsign", "--activation file.py:name"),
        ("script:<lambda>", "--activation file.py:name"),
    ],
)
def test_the_advice_can_be_pasted(name, advice):
    store("fit", bnn_equiv.load(SAMPLE), activation=name)
    assert advice in invoke("sample --from fit --predict rows.csv").stderr


def test_a_function_that_is_named_again_is_checked_and_predicts():
    """`f` is tanh, which the stored run had by its built-in name."""
    original = bnn_equiv.load(SAMPLE)
    expected = original.predict(ROWS).to_numpy()
    known = original.fingerprints | {"activation": get_activation(jnp.tanh).fingerprint}
    store("fit", replace(original, fingerprints=known), activation="elsewhere/mine.py:g")
    stored = bnn_equiv.load("fit")
    for given in *NAMES, jnp.tanh:
        assert stored.predict(ROWS, activation=given).to_numpy() == pytest.approx(expected)
    done = invoke("sample --from fit --predict rows.csv --activation theirs.py:f --json")
    replayed = pd.DataFrame(json.loads(done.stdout)["predictions"])
    assert replayed.to_numpy() == pytest.approx(expected)
    assert MARKER.exists()
    with pytest.raises(ConfigError, match="not the function that the run used"):
        stored.predict(ROWS, activation="theirs.py:other")


class Logistic(bnn_equiv.Channel):
    outcomes = (-1, 1)
    many_modes = False

    def log_likelihood(self, y, s, noise):
        return jax.nn.log_sigmoid(y * s / noise)


@pytest.mark.thorough
def test_only_the_result_that_a_run_returns_keeps_its_functions():
    """A channel's values depend on the noise, which `auto` samples."""
    x = np.random.default_rng(0).normal(size=(8, 2))
    own = {"activation": lambda x: x / (1 + jnp.abs(x)), "readout": Logistic}
    options = {"p": 2, "noise": "auto", "draws": 50, "keep_weights": 32, "evidence": False}
    made = bnn_equiv.sample(data=(x, [1, -1] * 4), **own, **options, out="fit", quiet=True)
    assert made.draws["weights"]["noise"].std() > 0
    found = made.predict(x)
    for copy in bnn_equiv.load("fit"), pickle.loads(pickle.dumps(made)):
        with pytest.raises(ConfigError, match=r"activation, readout: .* never runs code"):
            copy.predict(x)
        pd.testing.assert_frame_equal(copy.predict(x, **own), found)
    # Both estimate the same means: the run from all draws, and `predict` from those that it kept.
    means = pd.DataFrame(made.predictions)["mean"]
    assert (abs(found["mean"] - means) < 5 * found["se"]).all()


@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
@pytest.mark.parametrize("option", ["activation", "readout"])
def test_showing_a_result_or_a_sweep_runs_nothing(option):
    """With built-in functions, these figures solve the theory anew from the stored options."""
    own = {option: NAMES[0], "observables": {"f": NAMES[0]}}
    store("fit", bnn_equiv.load(SAMPLE), **own)
    run = bnn_equiv.load(STORED)
    run = replace(run, theory=run.theory | {"error_gap": -0.01})
    store("run", run, **own)
    store("larger", run, **own, n=2 * run.config["n"])
    sweep = bnn_equiv.load(shutil.copytree(STORED.with_name("format_1_sweep"), "sweep"))
    for point, result in sweep.results.items():
        store(f"sweep/points/{point}", result, **own)
    manifest = json.loads(Path("sweep/sweep.json").read_text())
    for point in manifest["points"]:
        point["options"] |= own
    Path("sweep/sweep.json").write_text(json.dumps(manifest))

    assert "posterior" in bnn_equiv.load("fit").to_arviz()
    for folder in "fit", "run", "sweep":
        result = bnn_equiv.load(folder)
        assert repr(result)
        result.save(f"{folder}_copy")
    assert bnn_equiv.sweep("sweep", status=True).counts == sweep.counts
    for quantity in "network_error", "error_gap":
        assert bnn_equiv.report("run", "larger", x="alpha", y=quantity).plot().has_data()
    assert bnn_equiv.load("sweep").plot().has_data()
    assert not MARKER.exists()


class Marking:
    """Unpickling it leaves the marker."""

    def __reduce__(self):
        return MARKER.touch, ()


def test_nothing_is_unpickled():
    objects = np.array([[Marking()]])
    np.savez("checkpoint.npz", bnn_equiv_format=1, json=objects)
    np.savez("table.npz", x=objects, y=[1])
    np.save("rows.npy", objects)
    Path("table.pkl").write_bytes(pickle.dumps(objects))
    with pytest.raises(ConfigError, match="is no checkpoint"):
        read_checkpoint(Path())
    for file in "table.npz", "table.pkl":
        with pytest.raises(ConfigError, match="pickle"):
            bnn_equiv.sample(data=file)
    with pytest.raises(ConfigError, match="pickle"):
        bnn_equiv.problem(inputs="rows.npy")
    assert not MARKER.exists()
    np.load("rows.npy", allow_pickle=True)
    assert MARKER.exists()


def test_an_array_that_lies_in_another_file_is_refused():
    shutil.copytree(SAMPLE, "fit")
    np.ones(4).tofile(other := Path("other.bin").resolve())
    with h5py.File("fit/result.nc", "r+") as file:
        file["observed_data"].create_dataset("z", (4,), float, external=[(other, 0, 32)])
    with pytest.raises(ConfigError, match="is no result of bnn_equiv"):
        bnn_equiv.load("fit")
