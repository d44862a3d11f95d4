"""Learners whose weights are not Gaussian."""

from itertools import product

import numpy as np
import pytest

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.model.network import Data
from bnn_equiv.records.averaging import average
from tests.learners.helpers import dataset, fit, glm_mean, make_settings, ridge
from tests.oracles import Known, assert_agrees

pytestmark = pytest.mark.usefixtures("float64")
UNIT = {"p": 1, "second_layer": "ones", "activation": "linear"}
BINARY = {"weights": "rademacher", "readout": "sign", "noise": 1e-4}
SPARSE = {"weights": "sparse:0.25", "noise": 1e-4}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "alpha", "max_se"),
    [(BINARY, 1.35, 0.02), (BINARY, 1.65, 1e-6), (SPARSE, 0.34, 0.03), (SPARSE, 0.5, 1e-5)],
    ids=str,
)
def test_gamp_follows_its_branch_on_both_sides_of_its_transition(model, alpha, max_se):
    """The transitions are at 1.493 and 0.420. At 1.35 the Bayes predictor is already exact."""
    options = {"method": "gamp", "bayes": False, "datasets": 16, "quiet": True}
    result = bnn_equiv.train(d=2000, alpha=alpha, **UNIT, **model, **options)
    limit = bnn_equiv.theory(model="perceptron", alpha=alpha, quiet=True, **model).theory
    assert result.status == "ok"
    typical = average(result.records["gamp_error"].to_numpy())
    assert_agrees(typical, Known(limit["gamp_error"], 1e-9), max_se=max_se)


@pytest.mark.parametrize(("model", "alpha"), [(BINARY, 2.1), (SPARSE, 0.56)], ids=str)
def test_past_its_transition_gamps_error_bar_allows_for_rare_failures(model, alpha):
    """A few datasets in a hundred defeat it at this size, so a short run often meets none."""
    options = {"d": 100, "alpha": alpha, "method": "gamp", "bayes": False, "quiet": True}
    errors = bnn_equiv.train(**options, **UNIT, **model, datasets=240).records["gamp_error"]
    failures = np.flatnonzero(errors > 0.01)
    first = failures[np.argmax(np.diff(failures) > 12)] + 1
    lucky = bnn_equiv.train(**options, **UNIT, **model, first_dataset=int(first), datasets=12)
    assert lucky.records["gamp_error"].max() < 0.01
    for found in lucky.estimates["gamp_error"], lucky.estimates["test_error"]:
        assert 2 * found.value < errors.mean() < found.interval[1]
        assert found.se < 0.1


def labelled(w, n, readout=lambda s: s):
    X, _, X_new = dataset(n, len(w))
    return Data(X, readout(X @ w), X_new), readout(X_new @ w)


def test_gamp_finds_binary_weights_from_signs_and_keeps_them():
    data, truth = labelled(np.random.default_rng(1).choice([-1, 1], 200), 400, np.sign)
    found = fit("gamp", data, **UNIT, **BINARY)
    assert found.converged
    assert found.predictions[-1] == pytest.approx(truth, abs=1e-3)


def test_gamp_finds_sparse_weights_and_a_gaussian_bias_from_fewer_equations():
    rng = np.random.default_rng(1)
    data, truth = labelled(
        2 * rng.normal(size=200) * (rng.random(200) < 0.25), 140, lambda s: s + 1
    )
    found = fit("gamp", data, bias_variance=[1, 0], **UNIT, **SPARSE | {"noise": 1e-8})
    assert found.converged
    assert found.predictions[-1] == pytest.approx(truth, abs=1e-3)


def test_for_a_wide_network_gamp_keeps_the_gaussian_prior():
    data, model = dataset(80, 40), make_settings("gamp", d=40).model
    found = fit("gamp", data, weights="rademacher")
    assert found.predictions[-1] == pytest.approx(glm_mean(model, data), abs=1e-6)


def test_gamp_fits_no_noise_to_a_unit_with_another_law():
    X, y, _ = dataset(20, 4)
    with pytest.raises(ConfigError, match="only for Gaussian weights"):
        bnn_equiv.train(data=(X, y), predict=(X, y), method="gamp", weights="rademacher", **UNIT)


def test_descent_moves_the_weights_themselves():
    data = dataset(40, 10)
    found = fit(
        "sgd", data, weights="rademacher", penalty=0.3, learning_rate=2, minibatch=40, **UNIT
    )
    assert found.predictions[-1] == pytest.approx(ridge(data, 0.3), abs=1e-4)


@pytest.mark.exhaustive
def test_the_bayes_predictor_of_a_tiny_unit_is_a_sum_over_its_weights():
    result = bnn_equiv.train(d=6, n=6, datasets=16, quiet=True, **UNIT, **BINARY)
    problem, weights = bnn_equiv.problem(d=6, n=6, **UNIT, **BINARY), [*product([-1, 1], repeat=6)]
    assert (result.status, result.plan["bayes"]["estimator"]) == ("ok", "exact")
    for index, record in result.records.iterrows():
        X, y, X_new = map(np.asarray, problem.dataset(0, index)[0])
        fitting = [w for w in weights if (np.sign(X @ w) == np.sign(y)).all()]
        mean = np.sign(fitting @ X_new.T).mean(axis=0)
        own = ridge(Data(X, y, X_new), result.diagnostics["ridge"]["penalty"])
        assert record["network_error"] == pytest.approx(1e-4 + np.mean(1 - mean**2), abs=1e-5)
        assert record["ridge_distance"] == pytest.approx(np.mean((own - mean) ** 2), abs=1e-5)
