"""`sample` as a user calls it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.cli.main import main
from bnn_equiv.commands.sample import command
from bnn_equiv.commands.sample.chains import Chains
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.execution.executor import Executor
from bnn_equiv.execution.sampler import Sampler
from tests.helpers import NEWER_SCORES, PLAIN
from tests.oracles import Known, assert_agrees
from tests.sample.tables import FLAGS, HELD_OUT, INPUTS, OPTIONS, TRAINING

QUICK = OPTIONS | {"evidence": False}


def invoke(*arguments):
    return CliRunner().invoke(main, ["sample", *map(str, arguments)], catch_exceptions=False)


def files(tables):
    return "--data", tables["data"], "--predict", tables["predict"]


@pytest.fixture(scope="module")
def plain(tables):
    return bnn_equiv.sample(**tables, **QUICK)


def test_json_and_the_folder_hold_the_python_result(tables, plain, tmp_path):
    done = invoke(*files(tables), *FLAGS, "--no-evidence", "--json", "--out", tmp_path)
    data = json.loads(done.stdout)
    assert done.exit_code == 0
    assert (data["predictions"], data["estimates"]) == (plain.predictions, plain.estimates)
    assert data["estimates"].keys() == {"test_error", "test_coverage", *NEWER_SCORES}
    assert data["monte_carlo_se"].keys() == {"test_error", "test_coverage", *NEWER_SCORES}
    assert bnn_equiv.load(tmp_path).to_dict() == data
    table = pd.read_csv(tmp_path / "predictions.csv", index_col="row")
    assert table.to_dict("records") == list(map(pytest.approx, plain.predictions))


@pytest.mark.parametrize("run", [{"d": 3, "n": 14, "student_model": "glm"}, {"data": TRAINING}])
def test_one_unit_has_no_limit_on_a_table_or_as_a_glm(run):
    unit = {"p": 1, "second_layer": "ones", "activation": "linear", "weights": "rademacher"}
    job = command.prepare(resolve(None, unit | PLAIN | {"noise": 0.5} | run, SampleConfig))
    theory, warnings = command.theory_of(job, job.problem.student)
    assert (theory.keys(), warnings) == ({"rho", "epsilon", "intercept"}, [])


def test_a_run_without_a_folder_points_to_no_file(plain):
    text = replace(plain, predictions=2 * plain.predictions).text()
    assert "and 2 more, under predictions in the JSON" in text
    assert ".csv" not in text
    stored = replace(plain, predictions=2 * plain.predictions, config=plain.config | {"out": "a"})
    assert "and 2 more, in predictions.csv" in stored.text()


def test_predictions_keep_the_index_of_a_frame_so_that_they_align_with_it(fitted):
    shuffled = HELD_OUT.set_axis(range(len(HELD_OUT))).iloc[::-1]
    beside = shuffled.assign(mean=fitted.predict(shuffled)["mean"]).sort_index()
    assert beside["mean"].tolist() == pytest.approx([x["mean"] for x in fitted.predictions])


def test_with_no_teacher_there_is_no_upper_bound(fitted):
    assert "log_evidence_upper" not in fitted.estimates
    assert "teacher" not in fitted.draws
    assert "no certified upper bound" in repr(fitted)


def test_npz_and_another_order_of_columns_change_nothing(plain, tmp_path):
    names = sorted(INPUTS)
    np.savez(tmp_path / "train.npz", x=TRAINING[names], y=TRAINING["y"])
    np.savez(tmp_path / "test.npz", x=HELD_OUT[names])
    packed = bnn_equiv.sample(data=tmp_path / "train.npz", predict=tmp_path / "test.npz", **QUICK)
    shuffled = TRAINING[["dose", "y", "mass", "age"]].rename(columns={"y": "price"})
    named = bnn_equiv.sample(data=shuffled, target="price", predict=HELD_OUT[INPUTS], **QUICK)
    assert packed.predictions == named.predictions == plain.predictions
    assert packed.estimates == {}


def test_the_scale_warning_comes_before_any_work(tables, monkeypatch):
    def interrupt(executor):
        raise KeyboardInterrupt

    monkeypatch.setattr(Executor, "compile", interrupt)
    assert "scale" not in invoke(*files(tables), *FLAGS).stderr
    for noise in 0.1, "auto":
        printed = invoke(*files(tables), "--noise", noise, "--no-standardize").stderr
        assert "inputs' scale is far" in printed
        assert "labels' scale is far" in printed
    assert "leaves the labels alone" in invoke(*files(tables), *FLAGS, "--readout", "abs").stderr


@pytest.mark.parametrize(
    ("flags", "warning"), [(("--draws", 3), "too short"), (("--step-size", 300), "never moved")]
)
def test_bad_chains_are_stored_but_unreliable(tables, tmp_path, flags, warning):
    keep = "--keep-weights", 8, "--out", tmp_path
    done = invoke(*files(tables), *FLAGS, "--no-evidence", *flags, *keep)
    replayed = invoke("--from", tmp_path, "--predict", tables["predict"])
    for each in done, replayed:
        assert each.exit_code == 3
        assert warning in each.stderr
        assert "Only 8 draws of the weights" in each.stderr
        assert "status: unreliable" in each.stdout


def test_a_step_of_the_pilots_that_proves_too_long_is_halved(tables, plain, monkeypatch):
    step, run = plain.plan["stages"]["network"]["step_size"], Chains.run

    def sticking(chains, *arguments):
        sampled = run(chains, *arguments)
        sampled.diagnostics["frozen"] = float(chains.tuning.step_size >= step)
        return sampled

    monkeypatch.setattr(Chains, "run", sticking)
    result = bnn_equiv.sample(**tables, **QUICK)
    assert result.status == "ok"
    assert result.plan["stages"]["network"]["step_size"] == step / 2


def test_a_time_limit_ends_the_run_with_a_warning(tables):
    result = bnn_equiv.sample(**tables, **OPTIONS, target_se=1e-4, time_limit=0.01)
    assert result.status == "ok"
    assert any("Target missed" in text for text in result.warnings)


def test_a_folder_keeps_its_problem_and_never_loses_work(tables, fitted, tmp_path):
    folder = shutil.copytree(fitted.config["out"], tmp_path / "copy")
    options = OPTIONS | {"keep_weights": 1600, "out": folder}
    again = bnn_equiv.sample(data=TRAINING, predict=HELD_OUT, **options)
    assert (again.estimates, again.predictions) == (fitted.estimates, fitted.predictions)
    with pytest.raises(ConfigError, match="differs in data"):
        bnn_equiv.sample(data=TRAINING[::-1], predict=HELD_OUT, **options)


def test_stored_weights_predict_with_no_sampling(tables, fitted, tmp_path, monkeypatch):
    monkeypatch.delattr(Sampler, "__init__")
    folder = fitted.config["out"]
    done = invoke("--from", folder, "--predict", tables["predict"], "--json", "--out", tmp_path)
    data, stored = json.loads(done.stdout), bnn_equiv.load(folder)
    assert done.exit_code == 0
    assert data["estimates"]["log_evidence"] == fitted.estimates["log_evidence"]
    assert "predicted from 1600 stored draws" in repr(bnn_equiv.load(tmp_path))
    for inputs in HELD_OUT[INPUTS[::-1]], HELD_OUT[INPUTS].to_numpy():
        assert stored.predict(inputs).to_dict("records") == data["predictions"]
    assert stored.draws["weights"]["W"].shape == (1600, 3, 3)


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "older result"])
def test_stored_weights_drop_the_warnings_about_the_rows_of_their_run(tables, tmp_path, listed):
    hurried = {"keep_weights": 8, "target_rel_se": 1e-6, "time_limit": 0.01}
    stored = bnn_equiv.sample(**tables, **QUICK, **hurried)
    assert any("Target missed" in text for text in stored.plan["warnings_of_rows"])
    if not listed:
        del stored.plan["warnings_of_rows"]
    stored.save(tmp_path)
    warnings = "".join(bnn_equiv.sample(from_=tmp_path, predict=tables["predict"]).warnings)
    assert ("Only 8 draws" in warnings, "Target missed" in warnings) == (True, False)


def test_stored_weights_refuse_what_they_cannot_do(tables, fitted, plain):
    source = {"from_": fitted.config["out"], "predict": tables["predict"]}
    with pytest.raises(ConfigError, match="replace the stored weights"):
        bnn_equiv.sample(**source, out=Path(source["from_"]) / ".", overwrite=True)
    with pytest.raises(ConfigError, match="not the function"):
        bnn_equiv.sample(**source, activation="tanh")
    with pytest.raises(ConfigError, match="missing 'age'"):
        fitted.predict(HELD_OUT.drop(columns="age"))
    with pytest.raises(ConfigError, match="no weights"):
        plain.predict(HELD_OUT)


@pytest.mark.thorough
def test_an_observable_is_averaged_over_the_posterior(tables):
    def unseen(weights, teacher, data):
        """Of a linear network's W, the labels see only aᵀW. The rest keeps its prior."""
        seen = jnp.sum((weights.a @ weights.W) ** 2) / jnp.sum(weights.a**2)
        return jnp.stack([jnp.sum(weights.W**2) - seen, teacher is None])

    result = bnn_equiv.sample(**tables, **QUICK, observables=[unseen], draws=200)
    assert_agrees(result.estimates["unseen[0]"], Known(6), max_se=0.15)
    assert result.estimates["unseen[1]"] == {"value": 1, "se": 0}
    assert result.draws["posterior"]["unseen"].shape == (8, 200, 2)
    assert "unseen_dim_0" in result.draws["posterior"].coords


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--noise auto", "--noise, --data: this needs data"),
        ("--standardize", "--standardize, --data: this needs data"),
        ("--keep-weights 1", "keep at least 2"),
        ("--from nowhere", "give the inputs"),
        ("--from nowhere --predict test.csv", "--from: cannot read nowhere"),
        ("--from nowhere --predict test.csv --seed 1", "the stored result settles this"),
        ("--data nothing.csv", "--data: nothing.csv"),
        ("--data train.csv --d 4", "14 rows of 3 inputs"),
        ("--data train.csv --target mas", "no column 'mas'"),
        ("--data train.csv --test-points 5", "--test-points"),
        ("--data train.csv --predict classes.csv", "surplus 'x'"),
        ("--data classes.csv --readout probit", "4, column 'y': this readout gives 0, 1; got 2"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(
    tables, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(shutil.copytree(tables["data"].parent, tmp_path / "here"))
    Path("classes.csv").write_text("x,y\n0.5,0\n-1.5,1\n0.25,2\n")
    done = invoke(*arguments.split(), "--out", "result")
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
    assert not Path("result").exists()


@pytest.mark.parametrize(("scale", "noise", "end"), [(1e4, 1e-6, "the data"), (1, 1e-12, r"\d\)")])
def test_data_too_sharp_for_float64_is_refused(scale, noise, end):
    x = np.random.default_rng(0).normal(size=(6, 2))
    with pytest.raises(ConfigError, match=f"even for float64.*{end}$"):
        bnn_equiv.sample(data=(scale * x, x[:, 0]), noise=noise, **PLAIN, quiet=True)


def _hollow(u):
    return jnp.where(u == 0, 0, (1 - jnp.cos(u)) / u)


@pytest.mark.parametrize("option", ["activation", "readout"])
def test_a_row_of_zeros_at_which_the_gradient_is_nan_is_refused_before_any_work(
    option, monkeypatch
):
    monkeypatch.delattr(Executor, "compile")
    x = np.random.default_rng(0).normal(size=(8, 2))
    x[2] = 0
    message = f"row 3 of the inputs is all zeros, and the {option} or its gradient is NaN"
    with pytest.raises(ConfigError, match=message):
        bnn_equiv.sample(data=(x, x[:, 0]), standardize=False, **{option: _hollow})
    with pytest.raises(ConfigError, match=message):
        bnn_equiv.error(inputs=x, n=4, **{option: _hollow})
