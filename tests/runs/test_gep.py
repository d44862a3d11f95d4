import numpy as np
import pytest
from scipy import integrate, special, stats

import bnn_equiv
from bnn_equiv.commands.gep import approximation_errors, energy_distance
from tests.helpers import make_model
from tests.oracles import Known, assert_agrees, mean_of


def test_the_energy_distance_is_unbiased_on_paired_samples():
    z = np.random.default_rng(0).normal(size=(4000, 2, 20))
    found = [energy_distance(a, 0.5 + a + b) for a, b in z]
    exact = integrate.quad(lambda x: (special.ndtr(x) - stats.norm.cdf(x, 0.5, 2**0.5)) ** 2, -9, 9)
    assert_agrees(mean_of(found), Known(2 * exact[0]), max_se=0.003)


def test_the_three_errors_match_the_closed_forms_of_erf():
    X = np.random.default_rng(1).normal(size=(12, 8)) / np.sqrt(8)
    gram, rho = X @ X.T, 2 / np.sqrt(3 * np.pi)
    widths = 1 + 2 * np.diag(gram)
    kernel = 2 / np.pi * np.arcsin(2 * gram / np.sqrt(np.outer(widths, widths)))
    exact = {
        "derivative_error": 2 / np.sqrt(np.pi * widths) - rho,
        "square_error": np.diag(kernel) - 2 / np.pi * np.arcsin(2 / 3),
        "covariance_error": (kernel - rho**2 * gram)[np.triu_indices(12, 1)],
    }
    found = approximation_errors(make_model(activation="erf"), X)
    assert found == pytest.approx({name: abs(x).mean() for name, x in exact.items()})


def test_one_sign_unit_is_as_far_from_its_stand_in_as_a_coin_from_a_normal():
    result = bnn_equiv.gep(d=400, p=1, activation="sign", second_layer="ones", test_points=500)
    across = integrate.quad(lambda z: abs(z - 1) * stats.norm.pdf(z), -9, 9, points=[1])[0]
    exact = Known(2 * across - 1 - 2 / np.sqrt(np.pi))
    assert_agrees(result.estimates["preoutput_distance"], exact, max_se=0.003)


@pytest.mark.parametrize("intercept", [True, False])
def test_relus_errors_match_the_arccosine_kernel_with_and_without_its_mean(intercept):
    X = np.random.default_rng(1).normal(size=(12, 8)) / np.sqrt(8)
    gram, mean = X @ X.T, intercept / np.sqrt(2 * np.pi)
    lengths = np.sqrt(np.outer(np.diag(gram), np.diag(gram)))
    angle = np.arccos(np.clip(gram / lengths, -1, 1))
    kernel = lengths * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / (2 * np.pi)
    model = make_model(activation="relu", second_layer="ones", intercept=intercept)
    found = approximation_errors(model, X, mean)
    assert found["square_error"] == pytest.approx(abs(np.diag(gram) - 1).mean() / 2)
    left = (kernel - mean**2 - gram / 4)[np.triu_indices(12, 1)]
    assert found["covariance_error"] == pytest.approx(abs(left).mean(), rel=1e-4)


def test_a_relu_network_meets_its_stand_in_only_if_that_has_the_offset():
    """Without it, s has the mean μ₀b and the variance 1/2 − μ₀², and the stand-in 0 and 1/2."""
    options = {"d": 256, "activation": "relu", "test_points": 512, "n": 2, "quiet": True}
    near, far = (bnn_equiv.gep(**options, intercept=x) for x in (True, False))
    assert (near.theory["epsilon"], far.theory["epsilon"]) == pytest.approx(
        (0.25 - 0.5 / np.pi, 0.25)
    )
    assert_agrees(near.estimates["preoutput_distance"], Known(0), max_se=0.001)
    limit = np.sqrt(2 / np.pi) * (1 - np.sqrt(1 - 1 / np.pi))
    assert_agrees(far.estimates["preoutput_distance"], Known(limit), max_se=0.03)


@pytest.mark.parametrize("name", ["bias_variance", "prior_variance"])
def test_other_priors_are_refused(name):
    with pytest.raises(bnn_equiv.ConfigError, match=f"{name}: the principle is stated for"):
        bnn_equiv.gep(**{name: 2})


def test_a_run_can_be_extended(tmp_path):
    options = {"d": 4, "test_points": 64, "quiet": True}
    bnn_equiv.gep(**options, datasets=3, out=tmp_path)
    extended = bnn_equiv.gep(**options, datasets=9, out=tmp_path)
    assert extended.records.equals(bnn_equiv.gep(**options, datasets=9).records)


def test_a_sweep_shows_the_rates(tmp_path):
    options = {"job": "gep", "grid": {"d": [16, 256]}, "p": 4, "test_points": 256, "n": 16}
    sweep = bnn_equiv.sweep(**options, datasets=32, quiet=True)
    report = bnn_equiv.report(sweep, out=tmp_path / "gep.png")
    exponents = {fit["quantity"]: fit["exponent"] for fit in report.fits}
    assert_agrees(exponents["derivative_error"], Known(-0.5), max_se=0.03)
    assert_agrees(exponents["covariance_error"], Known(-1), max_se=0.05)
