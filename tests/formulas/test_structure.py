"""The formulas for spectra, orthogonal inputs and random features, against linear algebra."""

import numpy as np
import pytest
from scipy import special

import bnn_equiv
from tests import wider_oracles as known
from tests.oracles import gaussian_mean


def theory(**options):
    result = bnn_equiv.theory(**options, quiet=True)
    assert result.status == "ok"
    return result.theory


@pytest.mark.parametrize("seed", range(3))
def test_a_spectrum_matches_a_large_linear_model(seed):
    rng, d, n = np.random.default_rng(seed), 400, 200 + 200 * seed
    spectrum = (1 + seed) * rng.exponential(size=d) * (rng.random(d) < 0.8)
    found = theory(covariance=spectrum, alpha=n / d, depth=2)
    rho, epsilon = known.Net((1, 1), mean_square=spectrum.mean()).constants()
    assert (found["rho"], found["epsilon"]) == pytest.approx((rho, epsilon))
    X = rng.normal(size=(n, d)) * np.sqrt(spectrum / d)
    precision = np.eye(d) + rho**2 * X.T @ X / (0.1 + epsilon)
    lacking = np.mean(spectrum * np.diag(np.linalg.inv(precision)))
    entropy = np.linalg.slogdet(precision)[1] / n + np.log(2 * np.pi * np.e * (0.1 + epsilon))
    assert found["error"] == pytest.approx(0.1 + epsilon + rho**2 * lacking, rel=0.005)
    assert found["overlap"] == pytest.approx(spectrum.mean() - lacking, rel=0.005)
    assert found["free_entropy"] == pytest.approx(-entropy / 2, abs=0.003)


@pytest.mark.parametrize("readout", ["probit", "tanh"])
def test_a_flat_spectrum_is_a_gain(readout):
    flat, gain = theory(covariance=[4, 4], readout=readout), theory(gain=2, readout=readout)
    for key in "error", "free_entropy", "mutual_information":
        assert flat[key] == pytest.approx(gain[key], abs=1e-6)


def test_without_noise_only_the_rank_of_the_covariance_must_be_learnt():
    options = {"covariance": [1, 2, 0, 0], "activation": "linear", "noise": 0}
    before, after = theory(**options, alpha=[0.45, 0.55])["error"]
    assert before > 0.01
    assert after == 0


def test_orthogonal_inputs_give_independent_labels():
    found = theory(inputs="orthogonal", alpha=0.5)
    signal = gaussian_mean(lambda z: np.tanh(z) ** 2)
    assert found["free_entropy"] == pytest.approx(-np.log(2 * np.pi * np.e * (signal + 0.1)) / 2)
    assert found["error"] == pytest.approx(signal + 0.1 - 0.5 * found["rho"] ** 4 / (signal + 0.1))

    # A sign moves the mean of its direction by √(2/π) of the part of s that is linear.
    signs = theory(inputs="orthogonal", alpha=0.5, readout="probit")
    q = 0.5 * 2 / np.pi * found["rho"] ** 2 / (signal + 0.1)
    sure = found["rho"] ** 2 * q
    ratio = np.sqrt(sure / (2 * (signal + 0.1 - sure)))
    assert signs["error"] == pytest.approx(1 - gaussian_mean(lambda z: special.erf(ratio * z) ** 2))
    assert signs["free_entropy"] == pytest.approx(-np.log(2))


@pytest.mark.parametrize("p", [150, 600])
def test_random_features_match_a_large_regression(p):
    found = theory(d=300, p=p, alpha=1.5, side_information="inf")
    for key, value in known.random_features(300, p, 450, 0.1, 8).items():
        assert found[f"random_features_{key}"] == pytest.approx(value.value, rel=0.01)
