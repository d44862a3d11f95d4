"""`sample` with depth, side information, structured inputs and a mismatch."""

import numpy as np
import pytest
from scipy import special, stats

import bnn_equiv
from tests.oracles import Known, assert_agrees

pytestmark = pytest.mark.thorough

SMALL = {"d": 2, "n": 4, "noise": 0.3, "test_points": 4, "keep_weights": 64, "quiet": True}


def dataset(result):
    X = result.draws["constant_data"]["x"].values / np.sqrt(2)
    return X, result.draws["observed_data"]["y"].values


def test_a_deep_student_of_another_teacher_matches_brute_force(tmp_path):
    x_new = np.array([[1.0, -0.5], [0.3, 2.0]])
    options = SMALL | {"test_points": None, "predict": x_new, "out": tmp_path}
    result = bnn_equiv.sample(**options, p=(3, 2), teacher_p=[1], covariance="power:1")
    assert result.status == "ok", result.warnings
    assert "log_evidence_upper" not in result.estimates
    (X, y), rng = dataset(result), np.random.default_rng(0)
    h = np.vstack([X, x_new / np.sqrt(2)]).T
    for shape in (3, 2), (2, 3):
        h = np.tanh(rng.normal(size=(200_000, *shape)) @ h) / np.sqrt(shape[0])
    s = np.einsum("kp,kpn->kn", rng.normal(size=(200_000, 2)), h)
    log_like = stats.norm.logpdf(y, s[:, :4], np.sqrt(0.3)).sum(axis=1)
    weights = special.softmax(log_like)
    se = np.sqrt(weights @ weights)
    log_z = Known(special.logsumexp(log_like, b=1 / len(s)), se)
    assert_agrees(result.estimates["log_evidence"], log_z, max_se=0.06)
    stored = bnn_equiv.load(tmp_path).predict(x_new)
    for k, mean in enumerate(weights @ s[:, 4:]):
        for found, most in (result.predictions[k], 0.03), (stored.iloc[k], 0.08):
            assert_agrees(Known(found["mean"], found["se"]), Known(mean, se / 2), max_se=most)
    assert result.draws["weights"]["W2"].dims == ("sample", "unit2", "unit")


def test_full_side_information_leaves_a_linear_regression():
    result = bnn_equiv.sample(**SMALL, p=3, side_information="inf")
    (X, y), W = dataset(result), result.draws["teacher"]["W"].values
    assert abs(result.draws["weights"]["W"].values - W).max() < 1e-5
    features = np.tanh(X @ W.T) / np.sqrt(3)
    exact = stats.multivariate_normal(cov=features @ features.T + 0.3 * np.eye(4)).logpdf(y)
    assert result.estimates["log_evidence"].value == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize("teacher", ["network", "glm"])
def test_the_glm_as_the_student_predicts_by_its_closed_form(teacher):
    x_new = np.array([[1.0, -0.5], [0.3, 2.0]])
    options = SMALL | {"test_points": None, "predict": x_new}
    result = bnn_equiv.sample(**options, p=3, student_model="glm", teacher_model=teacher)
    assert result.status == "ok", result.warnings
    (X, y), rho, floor = dataset(result), result.theory["rho"], 0.3 + result.theory["epsilon"]
    covariance = np.linalg.inv(np.eye(2) + rho**2 * X.T @ X / floor)
    for x, found in zip(rho * x_new / np.sqrt(2), result.predictions, strict=True):
        mean = Known(x @ covariance @ (rho * y @ X) / floor)
        assert_agrees(Known(found["mean"], found["se"]), mean, max_se=0.03)
        assert found["sd"] == pytest.approx(np.sqrt(floor + x @ covariance @ x), rel=0.05)
    assert ("v" in result.draws["teacher"]) == (teacher == "glm")
    assert len(result.predict(x_new)) == 2
