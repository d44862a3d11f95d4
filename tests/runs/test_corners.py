"""Small models whose records are skewed, or whose mean comes from rare inputs."""

from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from scipy import stats

import bnn_equiv
from bnn_equiv.records.averaging import SHORT_RUN, Scatter, average
from calibration.oracle import Oracle
from tests.oracles import Known, assert_agrees, linear_network, mean_of

pytestmark = pytest.mark.thorough
LINEAR = {"d": 4, "activation": "linear", "quiet": True}


def test_rare_singular_rademacher_inputs_are_met():
    """Up to its sign a row is one of 8, so we sum over how often each occurs."""
    n, noise = 16, 1e-5
    rows = np.array([(1, *x) for x in product((1, -1), repeat=3)]) / 2
    choices = np.array(list(combinations_with_replacement(range(8), n)), np.int8)
    counts = np.stack([(choices == k).sum(axis=1) for k in range(8)], axis=1)
    eigenvalues = np.linalg.eigvalsh(np.einsum("ck,ki,kj->cij", counts, rows, rows)).clip(0)
    chances = stats.multinomial(n, np.full(8, 1 / 8)).pmf(counts)
    exact = noise + chances @ np.mean(noise / (noise + eigenvalues), axis=1)
    assert_agrees(Known(exact), Known(5.86e-5, 0.24e-5), max_se=0.3e-5)

    result = bnn_equiv.error(**LINEAR, p=32, n=n, inputs="rademacher", noise=noise, datasets=512)
    assert_agrees(result.estimates["glm_error"], Known(exact), max_se=0.9e-5)


def test_ill_conditioned_inputs_of_a_power_law_are_met():
    variances = 1 / np.arange(1, 5) / np.mean(1 / np.arange(1, 5))
    X = np.random.default_rng(0).normal(size=(400_000, 4, 4)) * np.sqrt(variances / 4)
    covariances = np.linalg.inv(np.eye(4) + X.mT @ X / 1e-4)
    known = mean_of(1e-4 + np.einsum("kii,i->k", covariances, variances) / 4)
    options = {"p": 32, "n": 4, "covariance": "power:1", "noise": 1e-4, "datasets": 128, "seed": 5}
    result = bnn_equiv.error(**LINEAR, **options)
    assert_agrees(result.estimates["glm_error"], known, max_se=0.0003)


@pytest.fixture(scope="module")
def one_unit():
    """The error of a linear network at d = 4, p = 1, n = 6."""
    X = np.random.default_rng(0).normal(size=(100_000, 6, 4)) / 2
    glm = mean_of(0.1 + np.mean(0.1 / (0.1 + np.linalg.eigvalsh(X.mT @ X)), axis=1))
    gap = linear_network(4, 1, 6, 0.1)["error_gap"]
    return Known(glm.value + gap.value, np.hypot(glm.se, gap.se))


def test_eight_datasets_that_happen_to_agree_get_the_pilots_spread(one_unit):
    result = bnn_equiv.error(**LINEAR, p=1, n=6, datasets=8, first_dataset=824)
    found = result.estimates["network_error"]
    assert abs(found.value - one_unit.value) > 10 * result.records["network_error"].sem()
    assert_agrees(found, one_unit, max_se=0.04)


def test_the_intervals_of_skewed_records_cover_at_any_count(one_unit):
    records = bnn_equiv.error(**LINEAR, p=1, n=6, datasets=4096).records["network_error"]
    assert_agrees(mean_of(records), one_unit, max_se=0.002)
    assert records.skew() < -3
    for count in 4, 16, 64, 128:
        runs = np.random.default_rng(count).choice(records, (2000, count + 32))
        pilots = [Scatter.of(x[count:]) if count < SHORT_RUN else None for x in runs]
        low, high = np.transpose([x.interval for x in map(average, runs[:, :count], pilots)])
        assert np.mean((low < records.mean()) & (records.mean() < high)) > 0.93


def test_records_that_differ_only_by_rounding_get_an_error_bar_that_covers_it():
    """With n = d orthogonal inputs, every direction is seen once."""
    options = {"d": 2, "n": 2, "inputs": "orthogonal", "noise": 0.0028, "gain": 0.97}
    result = bnn_equiv.error(**LINEAR | options, p=3, datasets=128)
    assert result.plan["precision"] == "float32"
    exact = 0.0028 + 1 / (1 / 0.97**2 + 1 / 0.0028)
    assert_agrees(result.estimates["glm_error"], Known(exact), max_se=1e-7)


@pytest.mark.exhaustive
def test_two_datasets_of_a_fast_sine_get_an_honest_error_bar():
    options = {"d": 1, "p": 1, "n": 4, "activation": "sin", "gain": 3, "noise": 0.01}
    result = bnn_equiv.compare(**options, datasets=2, quiet=True)
    found, chains = result.estimates["network_error"], result.diagnostics["network"]
    known = Oracle(options | {"p": [1]}).solve({"network_error": 0.001})
    assert_agrees(known["network_error"], Known(0.0387, 0.0015), max_se=0.003)
    # The spread must hold by itself, apart from the bias of any chains that settle apart.
    spread = (found.se**2 - chains["split:network_error"] ** 2) ** 0.5
    assert_agrees(Known(found.value, spread), known["network_error"], max_se=0.1)
    assert found.interval[0] < known["network_error"].value < found.interval[1]


def test_a_plain_estimator_allows_for_ill_conditioned_inputs_that_it_has_not_met():
    """A calibration found this run, in which none of 39 sets of inputs is near to singular."""
    options = {"d": 8, "p": [2, 2], "n": 8, "activation": "linear", "noise": 2.9e-4, "gain": 2.1}
    result = bnn_equiv.error(**options, datasets=7, seed=340559, quiet=True)
    known = Oracle(options).solve({"network_error": 0.005})["network_error"]
    assert known.value > 5 * result.records["network_error"].max()
    assert_agrees(result.estimates["network_error"], known, max_se=0.15)
