"""Intercepts, biases and temperatures from end to end, against brute force."""

import pytest

import bnn_equiv
from calibration.oracle import NAMES, Oracle
from tests.oracles import assert_agrees

pytestmark = pytest.mark.thorough

SIZES = {"d": 2, "p": [3], "n": 3, "noise": 0.3}
RELU, BIASES = {"activation": "relu", "gain": 1.5}, {"bias_variance": 0.6}
CASES = {
    "a mean": (RELU, {}),
    "biases and signs": (BIASES | {"readout": "probit"}, {"estimator": "surrogate"}),
    "biases": (BIASES, {}),
    "a mean and signs": (RELU | {"readout": "probit"}, {}),
    "a mean and a surrogate": (RELU | {"readout": "tanh"}, {"estimator": "surrogate"}),
    "a mean on the plain path": (RELU | {"readout": "tanh"}, {"sampler": "sites"}),
    "few features": (RELU | BIASES | {"p": [2], "d": 1, "n": 4}, {"estimator": "general"}),
    "two layers": (RELU | BIASES | {"p": [3, 2], "readout": "tanh"}, {"estimator": "surrogate"}),
    "a known offset": (RELU | {"second_layer": "ones"}, {"sampler": "extensive"}),
    "a known and a learnt offset": (RELU | BIASES | {"second_layer": "ones"}, {}),
    "both and signs": (
        RELU | BIASES | {"second_layer": "ones", "readout": "probit"},
        {"sampler": "blocks", "datasets": 4096},
    ),
    "no gradient": (BIASES | {"activation": "sign", "readout": "sign"}, {"sampler": "blocks"}),
    "cold": (
        {"activation": "relu", "bias_variance": 0.2, "temperature": 0.7, "readout": "tanh"},
        {"datasets": 4096},
    ),
    "hot signs": (RELU | {"temperature": 2, "readout": "probit"}, {}),
    "the mean as noise": (RELU | BIASES | {"intercept": False}, {}),
}


TIERS = {"a mean": (), "biases and signs": (), "two layers": pytest.mark.exhaustive(sliced=False)}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=TIERS.get(x, pytest.mark.exhaustive)) for x in CASES]
)
def test_a_tiny_model_matches_brute_force(name):
    model, method = SIZES | CASES[name][0], {"datasets": 1024} | CASES[name][1]
    result = bnn_equiv.compare(**model, **method, quiet=True)
    assert result.status == "ok", result.warnings
    for quantity, known in Oracle(model).solve(dict.fromkeys(NAMES, 0.002)).items():
        assert_agrees(result.estimates[quantity], known, max_se=0.012)
