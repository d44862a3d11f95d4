"""A table and no options of the model: the answer is good, or the run says that it is not."""

import json
import tarfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.commands.sample import command
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.diagnostics import mixing
from bnn_equiv.results.checkpoint import read_checkpoint, write_checkpoint
from bnn_equiv.results.migrations import as_queued
from tests.helpers import PLAIN, STORED, exhaustive
from tests.oracles import Known, assert_agrees, mean_of

LABELS = {
    "offset": lambda a, b, c, z: 0.9 + 0.4 * a + 0.1 * z,
    "three values": lambda a, b, c, z: np.digitize(a + 0.2 * z, [-0.5, 0.5]),
    "price": lambda a, b, c, z: 3e5 - 2e4 * a + 3e4 * b + 5e4 * c + 2e4 * z,
    "even": lambda a, b, c, z: (a**2 - 1) / 1.4 + 0.1 * z,
    "words": lambda a, b, c, z: np.where(a + 0.2 * z > 0, "yes", "no"),
}
SHORT = {"chains": 4, "draws": 100, "evidence": False, "quiet": True}
"""These fix the effort, so that no test depends on the clock."""


def tables(labels, seed=0, rows=80):
    normals = np.random.default_rng(seed).normal(size=(4, rows + 400))
    table = pd.DataFrame(normals[:3].T * [10, 1, 1e4] + [40, 4, 5e4], columns=["a", "b", "c"])
    table["y"] = LABELS[labels](*normals)
    return {"data": table[:rows], "predict": table[rows:]}


def rival(learner, data, predict):
    fitted = make_pipeline(StandardScaler(), learner).fit(data.iloc[:, :-1], data.iloc[:, -1])
    return getattr(fitted, "predict_proba", fitted.predict)(predict.iloc[:, :-1])


def fits(labels, seeds=4):
    for seed in range(seeds):
        given = tables(labels, seed)
        result = bnn_equiv.sample(**given, **SHORT)
        assert result.status == "ok", result.warnings
        yield given, result


@pytest.mark.thorough
@pytest.mark.parametrize("labels", exhaustive(["offset", "three values", "price"], "price"))
def test_nearly_linear_labels_are_predicted_within_a_tenth_of_ridge(labels):
    ratios = []
    for given, result in fits(labels):
        error = np.mean((given["predict"]["y"] - rival(RidgeCV(), **given)) ** 2)
        ratios.append(result.estimates["test_error"].value / error)
        assert ("fitted as numbers" in repr(result)) == (labels == "three values")
    assert np.mean(ratios) < 1.1


@pytest.mark.thorough
def test_an_even_function_is_learnt():
    assert np.mean([result.estimates["test_error"].value for _, result in fits("even")]) < 0.1


@pytest.mark.thorough
def test_the_noise_and_the_coverage_are_right_and_the_idle_inputs_are_found():
    results = [result for _, result in fits("offset", 8)]
    noises = [each.estimates["noise"] for each in results]
    pooled = Known(np.mean([x.value for x in noises]), np.linalg.norm([x.se for x in noises]) / 8)
    assert_agrees(pooled, Known(0.01), max_se=0.001)
    covered = mean_of([each.estimates["test_coverage"].value for each in results])
    assert_agrees(covered, Known(0.95), max_se=0.015)
    variances = [x.draws["variances"]["input_variance"].median(["chain", "draw"]) for x in results]
    assert all(each.idxmax() == "a" for each in variances)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_two_words_give_chances_as_good_as_logistic_regression():
    excesses = []
    for given, result in fits("words"):
        chances, yes = pd.DataFrame(result.predictions)["mean"], given["predict"]["y"] == "yes"
        assert chances.between(0, 1).all()
        theirs = rival(LogisticRegressionCV(), **given)[:, 1]
        excesses.append(result.estimates["test_error"].value - np.mean((yes - theirs) ** 2))
    assert np.mean(excesses) < 0.005


@pytest.mark.exhaustive
def test_the_manuals_table_is_predicted_as_well_as_by_ridge_and_covered():
    table = load_diabetes(as_frame=True, scaled=False).frame
    given = {"data": table[:342], "predict": table[342:]}
    result, y = bnn_equiv.sample(**given, **SHORT), given["predict"]["target"].to_numpy()
    mean, _, sd = pd.DataFrame(result.predictions).to_numpy().T
    errors, rivals = (y - mean) ** 2, (y - rival(RidgeCV(np.geomspace(1e-3, 1e4)), **given)) ** 2
    excess, covered = mean_of(errors - rivals), np.sum(abs(y - mean) <= 1.96 * sd)
    assert result.status == "ok"
    assert excess.value <= 2 * excess.se <= 0.1 * rivals.mean()
    assert stats.binomtest(covered, len(y), 0.95).pvalue > 0.01
    value, se = mean_of(errors)
    expected = value, np.hypot(se, result.monte_carlo_se["test_error"])
    assert np.allclose(list(result.estimates["test_error"].values()), expected)


@pytest.mark.thorough
def test_a_fit_that_fails_is_unreliable_by_its_loss_or_its_coverage():
    given = tables("offset")
    assert "times the noise" in repr(bnn_equiv.sample(**given, **SHORT, noise=1e-3, gain=1e-6))
    shifted = given["predict"].assign(y=given["predict"]["y"] + 0.3)
    result = bnn_equiv.sample(**given | {"predict": shifted}, **SHORT)
    assert (result.status, "intervals hold only" in result.warnings[0]) == ("unreliable", True)


@pytest.mark.thorough
def test_a_run_goes_on_under_a_longer_limit_and_another_stamp_and_its_weights_predict(tmp_path):
    given = tables("offset")
    run = partial(bnn_equiv.sample, **given, evidence=False, keep_weights=64, out=tmp_path)
    first = run(time_limit=1e-3, chains=4)
    assert (first.status, first.draws["weights"]["noise"].shape) == ("unreliable", (64,))
    checkpoint = read_checkpoint(tmp_path)
    checkpoint.state["stamp"] = "earlier"
    write_checkpoint(tmp_path, checkpoint)
    second = run(target_rel_se=0.05, chains=4)
    assert second.status == "ok"
    assert first.plan["draws"] < second.plan["warmup"] < second.plan["draws"] / 2
    replayed = bnn_equiv.sample(from_=tmp_path, predict=given["predict"])
    own, theirs = (pd.DataFrame(each.predictions) for each in (second, replayed))
    assert np.sqrt(np.mean(((own["mean"] - theirs["mean"]) / own["sd"]) ** 2)) < 0.1
    assert (theirs["sd"] / own["sd"]).mean() == pytest.approx(1, abs=0.06)


def verdict(*, apart=0.0, drift=0.0, falling=0.0):
    """Of 8 chains at 50 rows with the spread 1, whose R-hat is large."""
    rng, time = np.random.default_rng(0), np.linspace(0, 2, 100)
    values = apart * rng.normal(size=(8, 1, 50)) + 0.1 * rng.normal(size=(8, 100, 50))
    values += drift * time[:, None]
    draws = {"monitor": values, "log_likelihood": 80 * falling * time + rng.normal(size=(8, 100))}
    se = values.mean(axis=1).std(axis=0, ddof=1) / 8**0.5
    found = {"frozen": 0, "acceptance": 0.8, "divergences": 0, "rhat": 2, "ess": 10, "steps": 1e4}
    (finding,) = mixing.findings(found | mixing.shares(draws, se, np.ones(50), 80))
    return finding


def test_chains_in_different_modes_pass_only_if_their_average_is_settled_and_precise():
    assert not verdict(apart=0.4).serious
    assert "true weights are unknown" in verdict(apart=0.4).text
    for case, cause in (
        ({"apart": 1}, "disagree"),
        ({"drift": 0.4}, "drift"),
        ({"falling": 0.4}, "drift"),
    ):
        assert (verdict(**case).serious, cause in verdict(**case).text) == (True, True)


@pytest.mark.parametrize(
    ("labels", "readout"),
    [
        (["no", "yes"], "probit"),
        ([True, False], "probit"),
        ([-1, 1], "probit"),
        ([1, 2], "identity"),
    ],
)
def test_the_labels_choose_the_readout_and_any_option_wins(labels, readout):
    table = pd.DataFrame({"x": np.arange(8.0), "y": labels * 4})
    config = command.prepare(resolve(None, {"data": table}, SampleConfig)).config
    noise = 1 if readout == "probit" else "auto"
    assert (config.readout, config.noise, config.p, config.standardize) == (
        readout,
        noise,
        50,
        True,
    )
    fixed = PLAIN | {"data": table, "noise": 0.1, "width_ratio": 1}
    config = command.prepare(resolve(None, fixed, SampleConfig)).config
    assert (config.readout, config.auto, config.p) == ("identity", [], 1)


def test_old_work_on_a_table_is_never_taken_for_the_new_models(tmp_path, monkeypatch):
    with tarfile.open(STORED.with_name("release_0143523.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    given = {"data": "train.csv", "predict": "test.csv", "keep_weights": 20}
    for folder in "table", "table_checkpoint":
        with pytest.raises(ConfigError, match="go on with its own values"):
            bnn_equiv.sample(**given, out=folder)
    stored = json.loads((tmp_path / "table/result.json").read_text())["config"]
    queued = command.prepare(resolve(None, as_queued(given, {}), SampleConfig)).config
    for name in "p", "noise", "prior_variance", "readout", "standardize":
        assert getattr(queued, name) == stored[name]
    assert queued.bias_variance == 0
