"""A table with more columns than rows, which is sampled in the span of its rows."""

import numpy as np
import pytest

import bnn_equiv
from bnn_equiv.commands.sample.dataset import SPARE, Span, pays
from tests.channel_oracles import additive
from tests.helpers import PLAIN, make_model
from tests.oracles import Known, assert_agrees, mean_of
from tests.sample import exact
from tests.sample.test_oracles import assert_predicts

D, ROWS = 48, 4
OPTIONS = PLAIN | {"p": 3, "noise": 0.2, "quiet": True}


@pytest.fixture
def wide(monkeypatch):
    """x, y and x_new. Two new rows are in the span, and the others near it."""
    monkeypatch.setattr("bnn_equiv.commands.sample.dataset.LEAST_WEIGHTS", 0)
    monkeypatch.setattr("bnn_equiv.commands.sample.experiments.WATCHED_ROWS", 2)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, D))
    return x, np.array([1.0, -0.6, 0.3, -1.1]), 0.8 * x + 0.6 * rng.normal(size=x.shape)


@pytest.mark.parametrize("seed", range(3))
def test_rows_keep_their_lengths_and_their_products_with_the_span(seed):
    X, other = np.random.default_rng(seed).normal(size=(2, 3 + seed, D))
    X[-1] = X[0]
    inside, outside = map(Span.of(X).inputs, (X, other))
    assert outside @ inside.T == pytest.approx(other @ X.T)
    assert np.linalg.norm(outside, axis=1) == pytest.approx(np.linalg.norm(other, axis=1))


def test_rows_outside_the_span_point_different_ways():
    rng = np.random.default_rng(1)
    outside = Span.of(rng.normal(size=(ROWS, 500))).inputs(rng.normal(size=(400, 500)) / 500**0.5)
    # The mean of 400 independent unit vectors has a length near 1/20.
    assert np.linalg.norm(outside.mean(axis=0)) < 2 / 20


def test_whole_weights_keep_their_outputs_and_have_the_prior_elsewhere():
    rng = np.random.default_rng(0)
    X, W = rng.normal(size=(ROWS, D)), 5 + rng.normal(size=(4000, 3, ROWS + SPARE))
    span = Span.of(X)
    whole = span.weights({"W": W}, rng)["W"]
    assert whole @ X.T == pytest.approx(W @ span.inputs(X).T)
    unseen = whole @ np.linalg.svd(X)[2][ROWS:].T
    assert_agrees(mean_of(unseen.ravel() ** 2), Known(1), max_se=0.003)


def test_only_large_and_wide_tables_use_it():
    assert pays(make_model(d=5000, p=5000), 200)
    assert not pays(make_model(d=5000, p=5000), 4000)
    assert not pays(make_model(d=100, p=100), 10)


@pytest.mark.thorough
def test_the_answer_is_that_of_all_columns_and_a_run_goes_on_in_its_span(wide, tmp_path):
    x, y, x_new = wide
    options = OPTIONS | {"data": (x, y), "predict": x_new, "keep_weights": 1600, "out": tmp_path}
    bnn_equiv.sample(**options, target_se=0.1)
    result = bnn_equiv.sample(**options, target_se=0.03)
    with np.load(tmp_path / "checkpoint.npz") as checkpoint:
        assert b'"span"' in checkpoint["json"].tobytes()

    known = exact.brute_force(x, y, x_new, 3, additive(lambda s: s, 0.2))
    assert result.status == "ok"
    assert_agrees(result.estimates["log_evidence"], known.log_evidence, max_se=0.035)
    for predictions in result.predictions, result.predict(x_new).to_dict("records"):
        assert_predicts(predictions, known.means, max_se=0.025)
    assert result.draws["weights"]["W"].shape == (1600, 3, D)


@pytest.mark.thorough
def test_a_linear_networks_spread_is_exact_off_the_span_too(wide):
    x, y, x_new = wide
    options = OPTIONS | {"activation": "linear", "evidence": False, "draws": 2000}
    result = bnn_equiv.sample(data=(x, y), predict=x_new, **options)
    known = exact.linear_network(x, y, x_new, 3, 0.2)
    assert_predicts(result.predictions, known.means, max_se=0.01)
    # A sd from 16,000 draws has a relative standard error near 0.6%.
    assert [each["sd"] for each in result.predictions] == pytest.approx(known.sds, rel=0.025)


@pytest.mark.exhaustive
def test_a_sampled_noise_and_sampled_biases_leave_the_span_exact(wide, monkeypatch):
    x, y, x_new = wide
    options = {"data": (x, y), "predict": x_new, "p": 3, "prior_variance": (1, "auto")}
    options |= {"standardize": False, "evidence": False, "draws": 1200, "keep_weights": 32}
    spanned = bnn_equiv.sample(**options, quiet=True)
    monkeypatch.setattr("bnn_equiv.commands.sample.dataset.LEAST_WEIGHTS", 10**9)
    whole = bnn_equiv.sample(**options, seed=1, quiet=True)
    means = [Known(each["mean"], each["se"]) for each in whole.predictions]
    assert_predicts(spanned.predictions, means, max_se=0.02)
    assert spanned.draws["weights"]["W"].shape == (32, 3, D)
