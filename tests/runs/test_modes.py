"""With `abs` at d = n = 6 and little noise, each of the 64 sign patterns is a mode. One sine unit
has several modes in a few of its datasets."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import bnn_equiv
from tests.channel_oracles import abs_glm_error
from tests.oracles import assert_agrees, mean_of

pytestmark = pytest.mark.thorough

MODEL = {"d": 6, "n": 6, "activation": "linear", "readout": "abs", "noise": 0.01, "quiet": True}


def test_tempering_finds_the_sum_over_sign_patterns():
    result = bnn_equiv.error(**MODEL, datasets=96)
    assert result.status == "ok", result.warnings
    assert "excursion" in result.plan["stages"]["glm"]
    assert_agrees(result.estimates["glm_error"], abs_glm_error(6, 0.01, 1000), max_se=0.011)


def test_without_it_the_error_is_too_small_and_the_run_says_so():
    result = bnn_equiv.error(**MODEL, datasets=32, tempering="off", warmup=20, draws=40)
    assert result.estimates["glm_error"].value < 0.15
    assert result.status == "unreliable"
    assert any("Set tempering to on" in warning for warning in result.warnings)


def sine_unit(n, noise, datasets=10_000):
    """Give the Bayes error and the free entropy of y = sin(wx) + noise, on a grid over w."""
    rng, w, rows = np.random.default_rng(0), np.linspace(-6, 6, 1201)[:, None], []
    log_prior = np.log(softmax(-(w[:, 0] ** 2) / 2))
    for teacher in rng.normal(size=datasets):
        x, z, x_new = rng.normal(size=(3, n))
        misses = np.sin(teacher * x) + np.sqrt(noise) * z - np.sin(w * x)
        log_joint = log_prior - np.sum(misses**2, axis=1) / (2 * noise)
        posterior, outputs = softmax(log_joint), np.sin(w * x_new)
        error = noise + np.mean(posterior @ outputs**2 - (posterior @ outputs) ** 2)
        log_z = logsumexp(log_joint) + z @ z / 2
        rows.append((error, log_z / n - np.log(2 * np.pi * np.e * noise) / 2))
    return [mean_of(column) for column in np.transpose(rows)]


def test_error_bars_hold_where_a_few_datasets_have_modes_that_chains_do_not_cross():
    unit = {"d": 1, "p": 1, "second_layer": "ones", "activation": "sin", "quiet": True}
    runs = [
        bnn_equiv.compare(**unit, n=2, noise=0.03, estimator="general", datasets=128, seed=seed)
        for seed in range(8)
    ]
    error, free_entropy = sine_unit(2, 0.03)
    alone = mean_of(np.concatenate([run.records["network_error"] for run in runs]))
    assert alone.value < error.value - 5 * np.hypot(alone.se, error.se), "the bias must be real"
    for run in runs:
        assert any("settle apart" in warning for warning in run.warnings)
        assert_agrees(run.estimates["network_error"], error, max_se=0.1)
        assert_agrees(run.estimates["network_free_entropy"], free_entropy, max_se=0.15)
