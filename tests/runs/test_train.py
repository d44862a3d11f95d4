"""`train` from end to end."""

import json
import os
import signal
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner

import bnn_equiv
from bnn_equiv.cli.main import main
from bnn_equiv.config.sample import METHODS
from bnn_equiv.execution.executor import Executor
from bnn_equiv.learners.bayes import ByProcess
from bnn_equiv.runs import signals
from tests.helpers import TINY
from tests.oracles import Known, assert_agrees

RELU = {"d": 16, "alpha": 4, "activation": "relu", "quiet": True}


def own_ridge(X, y):
    w = np.linalg.solve(X.T @ X + 0.5 * np.eye(X.shape[1]), y @ X)
    X[:] = 0
    return lambda X_new: X_new @ w


def test_the_bayes_error_is_right_and_a_learner_has_that_plus_its_excess():
    seen = []

    def spy(X, y):
        seen.append(y.copy())
        return own_ridge(X, y)

    result = bnn_equiv.train(**TINY, method=[spy, "ridge"], penalty=0.5, datasets=512)
    assert result.status == "ok", result.warnings
    assert result.plan["bayes"]["estimator"] == "gp"
    records, estimates, with_bayes = result.records, result.estimates, np.array(seen[-512:])
    # Plain Monte Carlo over 40,000 prior draws.
    assert_agrees(estimates["network_error"], Known(0.4589, 0.0013), max_se=0.002)
    assert estimates["excess_error"].value > 8 * estimates["excess_error"].se
    assert records["spy_error"].to_numpy() == pytest.approx(records["ridge_error"])
    assert records["ridge_excess"].to_numpy() == pytest.approx(records["ridge_distance"])

    seen.clear()
    alone = bnn_equiv.train(**TINY, method=[spy, "ridge"], penalty=0.5, datasets=8192, bayes=False)
    assert "network_error" not in alone.estimates
    np.testing.assert_array_equal(seen[-8192:][:512], with_bayes)
    assert_agrees(estimates["ridge_error"], alone.estimates["ridge_error"], max_se=0.005)


def test_a_bayes_error_below_the_noise_is_unreliable(monkeypatch):
    """The sizes are those of the test above, whose programs it reuses."""
    reduce = ByProcess.reduce
    monkeypatch.setattr(ByProcess, "reduce", lambda *x: {k: y / 2 for k, y in reduce(*x).items()})
    result = bnn_equiv.train(**TINY, penalty=0.5, datasets=128)
    assert result.status == "unreliable"
    assert "network_error is" in result.warnings[0]
    assert "cannot be below 0.3" in result.warnings[0]


def test_with_relu_the_linear_learners_fit_an_intercept():
    """0.239 is the GLM's limit. Without an intercept, the offset adds its variance 1/2π."""
    options = RELU | {"method": "ridge,gamp", "bayes": False, "datasets": 256}
    new, old = (bnn_equiv.train(**options, intercept=x).estimates for x in (True, False))
    for name in "ridge_error", "gamp_error":
        assert new[name].value == pytest.approx(0.24, abs=0.015)
        assert new[name].se < 0.004
        assert old[name].value > 0.24 + 1 / (2 * np.pi) - 4 * old[name].se > 0.3


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("options", "estimator"),
    [
        (RELU, "gp"),
        (RELU | {"d": 8, "readout": "probit", "bias_variance": 0.3}, "surrogate"),
        (TINY | {"activation": "relu", "readout": "tanh"}, "general"),
    ],
    ids=["gp", "surrogate", "general"],
)
def test_the_bayes_error_is_as_sharp_as_that_of_error(options, estimator):
    methods = {"method": "gamp,ridge"}
    found = bnn_equiv.train(**options, **methods, datasets=48)
    sharp = bnn_equiv.error(**options, datasets=48, seed=1)
    assert (found.status, found.plan["bayes"]["estimator"]) == ("ok", estimator), found.warnings
    assert sharp.plan["estimator"] == estimator
    known = sharp.estimates["network_error"]
    assert_agrees(found.estimates["network_error"], known, max_se=np.hypot(1.5, 1) * known.se)
    alone = bnn_equiv.train(**options, **methods, datasets=1024, seed=2, bayes=False)
    for name in "gamp_error", "ridge_error":
        known = alone.estimates[name]
        assert_agrees(found.estimates[name], known, max_se=0.015)


@pytest.mark.thorough
def test_no_learner_beats_bayes_and_those_of_the_network_beat_zero():
    at_n_like_d = [name for name in METHODS if name != "gamp-rie"]
    result = bnn_equiv.train(d=40, method=at_n_like_d, quiet=True)
    assert result.status == "ok", result.warnings
    records, bayes = result.records, result.estimates["network_error"].value
    assert len(records) == 24
    for name in result.plan["methods"]:
        value, se = result.estimates[f"{name}_excess"].values()
        assert value > -3 * se > -0.06
        gain = records["zero_error"] - records[f"{name}_error"]
        assert name == "mean_field" or gain.mean() > 4 * gain.sem()
    assert result.estimates["ridge_error"].value < 1.08 * bayes


@pytest.mark.thorough
def test_on_labels_scaled_by_3_the_renormalised_kernel_beats_the_nngp():
    methods = "renormalised-kernel,nngp"
    result = bnn_equiv.train(
        d=16, noise=1, teacher_readout=lambda s: 3 * s, method=methods, datasets=48
    )
    assert result.status == "ok", result.warnings
    assert result.plan["scored_by"] == "teacher"
    closer = result.records["nngp_distance"] - result.records["renormalised_kernel_distance"]
    assert closer.mean() > 4 * closer.sem()
    assert closer.mean() > result.estimates["nngp_distance"].value / 2


def test_a_method_that_diverges_says_so_and_spares_the_others():
    line = "train --d 4 --method sgd --method ridge --learning-rate 1e3 --no-bayes --json --quiet"
    line += " --datasets 150 --steps 100 --chains 3"
    done = CliRunner().invoke(main, line.split())
    result = json.loads(done.stdout)
    assert (done.exit_code, result["status"]) == (3, "unreliable")
    assert "sgd diverged on 150 of the datasets" in result["warnings"][0]
    assert any("chains is for nothing" in text for text in result["warnings"])
    assert set(result["estimates"]) == {"ridge_error", "zero_error"}


def test_a_time_limit_still_leaves_two_datasets_for_an_error_bar(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    result = bnn_equiv.train(d=4, batch_size=1, time_limit=1e-6, bayes=False, quiet=True)
    assert len(result.records) == 2
    assert result.estimates["test_error"].se > 0


@pytest.mark.thorough
def test_a_sweep_survives_a_signal_and_its_report_draws_both_figures(tmp_path):
    calls = []

    def mean(X, y):
        calls.append(len(calls))
        if len(calls) == 16:
            os.kill(os.getpid(), signal.SIGTERM)
        return lambda X_new: np.full(len(X_new), y.mean())

    options = {"job": "train", "grid": {"alpha": [1, 3]}, "d": 4, "bayes": False, "quiet": True}
    options |= {
        "method": ["gamp", mean],
        "datasets": 20,
        "batch_size": 2,
        "out": tmp_path / "sweep",
    }
    with pytest.raises(SystemExit, match="75"):
        bnn_equiv.sweep(**options)
    assert list(tmp_path.glob("sweep/points/*/checkpoint.npz"))
    sweep = bnn_equiv.sweep(**options)
    whole = bnn_equiv.sweep(**options | {"out": None})
    assert sweep.records.equals(whole.records)
    for name, stored in sweep.results.items():
        assert stored.curves == whole.results[name].curves
        assert stored.curves["gamp"][-1]["test_error"] == stored.estimates["gamp_error"]

    report = bnn_equiv.report(tmp_path / "sweep")
    assert list(report.drawings) == ["learners", "curves"]
    lines = {each.get_label(): each[0] for each in report.figure("learners").axes[0].containers}
    assert lines["GAMP"].get_ydata() == pytest.approx(sweep.records["gamp_error"])
    assert len(report.figure("curves").axes[0].containers) == 4


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"method": "rigde"}, "Did you mean 'ridge'"),
        ({"method": "ridge,ntk,ridge"}, "two of them"),
        ({"method": []}, "at least one"),
        ({"method": "mine.py:network"}, "cannot be a learner's"),
        ({"method": "sgd", "activation": "sign"}, "needs a gradient"),
        ({"method": "mean-field", "depth": 2}, "one hidden layer"),
        ({"method": "ntk", "n": 1}, "none to validate on"),
        ({"method": lambda X, y: 1}, "must map"),
        ({"method": lambda X, y: lambda X_new: X_new}, "gave shape"),
        ({"overlaps": True, "bayes": False}, "posterior's draws"),
        ({"observables": {"ridge_error": len}}, "is taken"),
        ({"method": "nngp", "activation": "relu", "second_layer": "ones"}, "Gaussian last layer"),
        ({"method": "renormalised-kernel", "depth": 2, "bias_variance": 1}, "between hidden"),
        ({"t_nodes": 2}, "no path"),
    ],
)
def test_bad_input_names_its_cause(options, reason):
    with pytest.raises(bnn_equiv.ConfigError, match=reason):
        bnn_equiv.train(**options)


def test_a_time_limit_lets_the_first_round_end():
    options = {"d": 4, "method": "ridge", "bayes": False, "batch_size": 16, "quiet": True}
    hurried = bnn_equiv.train(**options, time_limit=1e-3).records
    assert len(hurried) >= 16
    assert hurried.equals(bnn_equiv.train(**options, datasets=len(hurried)).records)


def test_a_few_datasets_on_which_a_learner_stops_short_widen_its_error_bar():
    """It is given the steps that all but the slowest of the datasets need."""
    options = TINY | {"method": "erm", "penalty": 0.1, "bayes": False, "datasets": 128}
    whole = bnn_equiv.train(**options)
    steps = int(whole.records["erm.steps"].quantile(0.97))
    cut = bnn_equiv.train(**options, steps=steps)
    errors, short = cut.records["erm_error"], cut.records["erm.unconverged"] > 0
    assert (whole.status, cut.status) == ("ok", "ok")
    assert 0 < short.sum() <= 4
    assert any("had not converged" in warning for warning in cut.warnings)
    bias = errors.mean() - errors[~short].mean()
    for name in "erm_error", "test_error":
        assert cut.estimates[name].se == pytest.approx(np.hypot(errors.sem(), bias), rel=1e-9)
        assert whole.estimates[name].se == pytest.approx(whole.records[name].sem(), rel=1e-9)
    assert cut.estimates["erm_error"].se > errors.sem()


def test_a_signal_keeps_the_fits_of_the_round_under_way(tmp_path, monkeypatch):
    options = TINY | {"method": "ridge,gamp", "bayes": False, "datasets": 4, "batch_size": 4}
    compile_, trained = Executor._compile, []

    def counted(name, program, *arguments):
        trained.append(name)
        return program(*arguments)

    def watched(executor):
        compile_(executor)
        for name, program in executor.programs.items():
            executor.programs[name] = partial(counted, name, program)
            executor.programs[name].out_tree = program.out_tree

    expected = bnn_equiv.train(**options)
    monkeypatch.setattr(Executor, "_compile", watched)
    with monkeypatch.context() as patch:
        patch.setattr(signals, "pending", lambda: "ridge" in trained)
        patch.setattr(signals, "check", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            bnn_equiv.train(**options, out=tmp_path)
    assert bnn_equiv.train(**options, out=tmp_path).records.equals(expected.records)
    assert (trained.count("ridge"), trained.count("gamp")) == (1, 1)


@pytest.mark.parametrize(("activation", "kinked"), [("relu", True), ("hermite:0,1,0.3", False)])
def test_only_a_kink_excuses_a_descent_that_ends_with_a_gradient(activation, kinked, monkeypatch):
    monkeypatch.setattr(
        "bnn_equiv.learners.regression.ROUNDING", 0.0
    )  # No gradient is small enough.
    options = {"method": "erm", "penalty": 1.0, "bayes": False, "datasets": 2, "d": 1, "n": 2}
    result = bnn_equiv.train(**TINY | options, activation=activation)
    assert result.status == ("ok" if kinked else "unreliable")
    assert any("stopped at a kink" in text for text in result.warnings) == kinked
