"""Depth, side information and structured inputs from end to end, against independent answers."""

import math

import numpy as np
import pytest
from scipy import special

import bnn_equiv
from tests import wider_oracles as known
from tests.helpers import ROOT, TINY, exhaustive
from tests.oracles import Known, assert_agrees, mean_of
from tests.wider_oracles import Net

pytestmark = pytest.mark.thorough

COVARIANCE = np.array([[2.4, 0.9], [0.9, 0.6]])
FACTOR = np.linalg.cholesky(COVARIANCE).T
ROWS = np.random.default_rng(0).exponential(size=(9, 2))


def sound(command, **options):
    result = command(**TINY | options)
    assert result.status == "ok", result.warnings
    return result


def mixture(rng, n, test):
    means = 1.5 / np.sqrt(2) * rng.normal(size=(2, 2))
    return means[rng.integers(2, size=n + test)] + rng.normal(size=(n + test, 2)) @ FACTOR


def orthogonal(rng, n, test):
    new = rng.normal(size=(test, 3))
    return np.sqrt(3) * np.vstack([np.eye(n, 3), new / np.linalg.norm(new, axis=1)[:, None]])


CASES = {
    "deep": ({"p": "3,2", "gain": 1.5}, known.gaussian(2), Net((3, 2), lambda x: np.tanh(1.5 * x))),
    "informed": ({"side_information": 2}, known.gaussian(2), Net((3,), sigma=2)),
    "mixture": (
        {"inputs": "mixture", "separation": 1.5, "covariance": COVARIANCE, "activation": "erf"},
        mixture,
        Net((3,), special.erf, mean_square=1.5 + 1.5**2 / 2),
    ),
    "rows": (
        {"inputs": ROWS, "test_points": 4},
        lambda rng, n, test: rng.permutation(ROWS)[: n + test],
        Net((3,), mean_square=np.mean(ROWS**2)),
    ),
    "rademacher": (
        {"inputs": "rademacher", "activation": "erf"},
        lambda rng, n, test: rng.choice([-1.0, 1.0], (n + test, 2)),
        Net((3,), special.erf),
    ),
    "orthogonal": ({"inputs": "orthogonal", "d": 3}, orthogonal, Net((3,))),
    "all three": (
        {"p": (3, 2), "side_information": 1, "covariance": COVARIANCE},
        known.gaussian(2, FACTOR),
        Net((3, 2), sigma=1, mean_square=1.5),
    ),
}


@pytest.mark.parametrize("name", exhaustive(CASES, "rows", "mixture", "orthogonal", "rademacher"))
def test_a_tiny_model_matches_brute_force(name):
    options, inputs, net = CASES[name]
    more = 4 if name == "rows" else 1  # Its rows differ most in length.
    result = sound(bnn_equiv.compare, **options, datasets=2048 * more)
    for side in "network", "glm":
        row = known.brute_force(inputs, 3, net._replace(glm=side == "glm"), sets=1200 * more)
        for quantity, value in row.items():
            assert_agrees(result.estimates[f"{side}_{quantity}"], value, max_se=0.007)


@pytest.mark.parametrize(
    "method",
    [{"sampler": "nuts"}, {"sampler": "crank"}, {"sampler": "sites"}, {"estimator": "annealing"}],
    ids=str,
)
def test_so_do_the_other_samplers_on_all_three(method):
    options, inputs, net = CASES["all three"]
    command = bnn_equiv.compare if "estimator" in method else bnn_equiv.error
    result = sound(command, **options, **method, datasets=2048)
    for quantity, value in known.brute_force(inputs, 3, net).items():
        if quantity == "error" or "estimator" in method:
            assert_agrees(result.estimates[f"network_{quantity}"], value, max_se=0.008)


@pytest.mark.exhaustive
def test_a_deep_linear_network_matches_its_quadrature():
    result = sound(
        bnn_equiv.compare, d=20, p=(12, 8), n=40, noise=0.1, activation="linear", datasets=1536
    )
    for name, value in known.deep_linear(20, (12, 8), 40, 0.1).items():
        assert_agrees(result.estimates[name], value, max_se=0.003)


@pytest.mark.exhaustive
def test_side_information_leads_from_the_plain_model_to_random_features():
    results = [
        sound(bnn_equiv.compare, side_information=sigma, datasets=1024)
        for sigma in (1e-12, 1, 6, 1e6, math.inf)
    ]
    # Plain Monte Carlo over the prior of the model without side information.
    assert_agrees(results[0].estimates["network_error"], Known(0.4589, 0.0013), max_se=0.002)
    for quantity, value in known.random_features(2, 3, 3, 0.3, 40_000).items():
        for result in results[-2:]:
            assert_agrees(result.estimates[f"network_{quantity}"], value, max_se=0.003)
    errors = np.column_stack([each.records["network_error"] for each in results[:4]])
    falls = -np.diff(errors)
    assert (falls.mean(axis=0) > 3 * falls.std(axis=0) / np.sqrt(len(falls))).all()
    assert results[-1].config["side_information"] == "inf" in results[-1].to_json()


@pytest.mark.exhaustive
def test_the_sampled_glm_meets_the_replica_formula_for_a_power_law():
    sizes = {"d": 200, "p": 8, "n": 200, "noise": 0.1, "covariance": "power:1"}
    result = sound(bnn_equiv.error, **sizes, estimator="general", datasets=48)
    found, limit = result.estimates["glm_error"], result.theory["error"]
    assert 0 < found.se < 0.005 * limit
    assert abs(found.value - limit) < 3 * found.se + 0.01 * limit
    assert limit < 0.9 * bnn_equiv.theory(alpha=1).theory["error"]


@pytest.mark.exhaustive(sliced=False)
def test_the_committee_specialises():
    """Aubin et al. (2018) have 0.240 and 0.240 at α = 1, and 0.824 and 0.058 at α = 4."""
    sweep = bnn_equiv.sweep(ROOT / "configs" / "committee.toml", quiet=True)
    alike, specialised = sweep.results.values()
    for result, row in (alike, (0.240, 0.240)), (specialised, (0.824, 0.058)):
        for name, value in zip(("overlap_self", "overlap_cross"), row, strict=True):
            # The reported error bar is wider, by the doubt about which unit is which.
            assert_agrees(mean_of(result.records[name]), Known(value), max_se=0.05)
    assert alike.status == "ok", alike.warnings
    # At α = 4 many chains from the prior never find the teacher's units, which must be said.
    assert any("settle apart" in text for text in specialised.warnings)
