"""The limit of a mismatched student, against regressions on simulated data."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import softmax

import bnn_equiv
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.formulas.summary import summarise
from tests.formulas.test_offsets import theory
from tests.helpers import make_problem
from tests.oracles import gaussian_mean


def constants(phi, variance=1.0):
    """μ₀, ρ and ε of a network whose last layer has this variance."""
    mean, rho = gaussian_mean(phi), gaussian_mean(lambda z: z * phi(z))
    epsilon = gaussian_mean(lambda z: phi(z) ** 2) - mean**2 - rho**2
    return variance**0.5 * mean, variance**0.5 * rho, variance * epsilon


def relu(z):
    return np.maximum(z, 0)


def ridge(X, y, glm, noise):
    """The posterior mean of the slopes and then the offset."""
    scales = np.append(np.full(X.shape[1], glm[1]), glm[0])
    A = np.column_stack([X, np.ones(len(X))]) * scales
    return scales * np.linalg.solve(A.T @ A + (glm[2] + noise) * np.eye(len(scales)), A.T @ y)


def assert_near(samples, expected):
    """A term in 1/d is allowed for with 1%."""
    se = np.std(samples) / len(samples) ** 0.5
    assert se < 0.03 * expected
    assert abs(np.mean(samples) - expected) < 3 * se + 0.01 * expected


TANH, SPECTRUM = constants(np.tanh), np.linspace(0, 2, 200)


@pytest.mark.parametrize(
    ("options", "student", "teacher"),
    [
        ({"teacher_noise": 0.5}, TANH, TANH),
        ({"teacher_gain": 3, "covariance": SPECTRUM}, TANH, constants(lambda z: np.tanh(3 * z))),
        (
            {"teacher_prior_variance": [1, 4], "activation": "relu"},
            *(constants(relu, x) for x in (1, 4)),
        ),
        (
            {"teacher_activation": "relu", "teacher_prior_variance": [1, 0.2]},
            TANH,
            constants(relu, 0.2),
        ),
        ({"temperature": 0.25}, constants(lambda z: np.tanh(z / 2), 0.25), TANH),
    ],
)
def test_the_glm_against_ridge_regression(options, student, teacher):
    rng, d, n, errors, excesses = np.random.default_rng(0), 200, 300, [], []
    noise, c = options.get("teacher_noise", 0.1), options.get("covariance", np.ones(d))
    # Every b² is 1, since the mean of a squared error depends only on the mean of b².
    for _ in range(60):
        X = rng.normal(size=(n, d)) * np.sqrt(c / d)
        truth = np.append(teacher[1] * rng.normal(size=d), teacher[0])
        y = X @ truth[:-1] + truth[-1] + (teacher[2] + noise) ** 0.5 * rng.normal(size=n)
        own = ridge(X, y, student, 0.1 * options.get("temperature", 1))
        errors.append(teacher[2] + noise + (own - truth) ** 2 @ np.append(c / d, 1))
        excesses.append((own - ridge(X, y, teacher, noise)) ** 2 @ np.append(c / d, 1))
    found = theory(**options, d=d, n=n)
    assert_near(errors, found["error"])
    assert_near(excesses, found["excess_error"])


@pytest.mark.parametrize("p", [50, 400])
def test_a_linear_network_against_its_exact_posterior(p):
    """Given Q = |a|²/p it is a GLM, and pQ has a χ² law."""
    rng, d, n, errors, norms = np.random.default_rng(1), 200, 300, [], []
    Q = np.geomspace(0.1, 30, 400)[:, None]
    for _ in range(60):
        X, v = rng.normal(size=(n, d)) / d**0.5, rng.normal(size=d)
        c, U = np.linalg.eigh(X.T @ X)
        pull = U.T @ X.T @ (X @ v + 0.6**0.5 * rng.normal(size=n))
        terms = Q * pull**2 / (0.1 * (Q * c + 0.1)) - np.log(Q * c + 0.1)
        chances = softmax((terms.sum(axis=1) + p * (np.log(Q) - Q)[:, 0]) / 2)
        errors.append(0.6 + np.mean((U @ (chances @ (Q * pull / (Q * c + 0.1))) - v) ** 2))
        norms.append(chances @ Q[:, 0])
    found = theory(activation="linear", teacher_noise=0.6, d=d, p=p, n=n)
    assert_near(errors, found["network_error"])
    assert_near(norms, found["network_Q"])
    assert found["network_Q"] > 1.1


def test_a_student_who_is_wrong_only_in_width_is_optimal_in_the_limit():
    found, bayes = theory(teacher_p=8, alpha=[0, 2]), theory(alpha=[0, 2])["error"]
    assert found["error"] == found["network_error"] == pytest.approx(bayes)
    assert found["excess_error"] == found["network_excess_error"] == [0, 0]
    assert found["network_Q"] == [1, 1]


def test_a_measurement_has_the_same_values():
    options = {"d": 8, "n": 24, "temperature": 0.5, "teacher_activation": "relu"}
    found, expected = summarise(make_problem(**options))[0], theory(**options)
    for key in "error", "excess_error", "network_error", "network_excess_error", "network_Q":
        assert found[key] == expected[key]


@pytest.mark.parametrize("options", [{"depth": 2}, {"bias_variance": 1}, {"student_model": "glm"}])
def test_some_students_have_only_the_glms_limit(options):
    found, _ = summarise(make_problem(teacher_noise=0.5, **options))
    assert "excess_error" in found
    assert "network_error" not in found


@pytest.mark.parametrize(
    "options",
    [
        {"readout": "tanh"},
        {"flip": 0.1},
        {"inputs": "orthogonal", "alpha": 1},
        {"activation": "relu", "intercept": False},
        {"activation": "relu", "second_layer": "ones"},
    ],
)
def test_other_students_are_refused_or_left_out(options):
    with pytest.raises(ConfigError, match="measure it with error"):
        theory(teacher_noise=0.5, **options)
    assert "error" not in summarise(make_problem(teacher_noise=0.5, **options))[0]


def test_the_table_and_the_figure_do_not_call_it_bayes():
    result, ax = bnn_equiv.theory(temperature=2, alpha=[1, 2]), Figure().subplots()
    result.plot(ax)
    assert "Bayes" not in result.text()
    assert [line.get_label() for line in ax.lines] == [
        "replica formula, d → ∞",
        "limit of the network",
    ]
