"""The surrogate estimator against brute force, at sizes so small that its predictor is poor."""

import numpy as np
import pytest
from scipy import special

import bnn_equiv
from bnn_equiv.estimators.surrogate_predictor import Predictor
from bnn_equiv.execution.executor import forget_programs
from tests import channel_oracles as laws
from tests import wider_oracles
from tests.helpers import TINY, exhaustive
from tests.oracles import assert_agrees, brute_force
from tests.runs.test_channel_oracles import CHANNELS, plain
from tests.runs.test_wider_oracles import CASES

pytestmark = pytest.mark.thorough
# "own steps" has the sign activation too, and "all three" has two layers and side information.
CHANNELS = {name: x for name, x in CHANNELS.items() if name != "sign activation"}
CHANNELS["tanh"] = {"readout": "tanh"}, plain(np.tanh), "rotation"
CASES = {name: x for name, x in CASES.items() if name not in ("deep", "informed")}
CASES["three layers"] = {"p": (3, 2, 2)}, wider_oracles.gaussian(2), wider_oracles.Net((3, 2, 2))


def sound(command=bnn_equiv.compare, datasets=128, **options):
    sizes = TINY | {"test_points": 32} | options
    result = command(**sizes, estimator="surrogate", datasets=datasets)
    assert result.status == "ok", result.warnings
    return result


def assert_both_sides_agree(result, law, phi=np.tanh):
    for side, t in ("network", 0.0), ("glm", 1.0):
        known = laws.brute_force(law, phi, t=t, sets=600)
        known.pop("free_entropy_variance")
        for quantity, value in known.items():
            if estimate := result.estimates.get(f"{side}_{quantity}"):
                assert_agrees(estimate, value, max_se=0.012)


@pytest.mark.parametrize("name", exhaustive(CHANNELS, *CHANNELS.keys() - {"probit", "tanh"}))
def test_each_channel_matches_brute_force_along_the_path_and_the_learning_curve(name):
    options, law, _ = CHANNELS[name]
    phi = np.sign if "activation" in options else np.tanh
    result = sound(**options, datasets={"sign": 384, "own steps": 512}.get(name, 128))
    assert_both_sides_agree(result, law, phi)
    inner, early = result.path[1], result.learning_curve[1]
    known = laws.brute_force(law, phi, t=inner["t"], sets=300)
    assert_agrees(inner["free_entropy"], known["free_entropy"], max_se=0.02)
    known = laws.brute_force(law, phi, n=early["n"], sets=900)
    for quantity in "error", "free_entropy":
        assert_agrees(early[f"network_{quantity}"], known[quantity], max_se=0.03)


@pytest.mark.parametrize("name", exhaustive(CASES, *CASES.keys() - {"all three"}))
def test_depth_side_information_and_inputs_match_brute_force(name):
    options, inputs, net = CASES[name]
    result = sound(**options, datasets=256)
    for side in "network", "glm":
        row = wider_oracles.brute_force(inputs, 3, net._replace(glm=side == "glm"), sets=1200)
        for quantity, value in row.items():
            assert_agrees(result.estimates[f"{side}_{quantity}"], value, max_se=0.01)


def test_a_fixed_last_layer_with_an_even_part_matches_brute_force():
    result = sound(second_layer="ones", activation="relu", readout="tanh", precision="float64")
    relu = {"phi": lambda x: np.maximum(x, 0), "fixed": 1.0, "readout": np.tanh}
    for name, value in brute_force(2, 3, 3, 0.3, **relu, sets=600).items():
        assert_agrees(result.estimates[name], value, max_se=0.005)


@pytest.mark.exhaustive
def test_a_deep_linear_network_matches_its_quadrature_by_default():
    """Its scale is a product of few factors, so a rare record of f is ten times the others."""
    sizes = {"d": 20, "p": (12, 8), "n": 40, "noise": 0.1}
    result = bnn_equiv.compare(**sizes, activation="linear", datasets=384, quiet=True)
    assert (result.status, result.plan["estimator"]) == ("ok", "surrogate"), result.warnings
    for name, value in wider_oracles.deep_linear(20, (12, 8), 40, 0.1).items():
        assert_agrees(result.estimates[name], value, max_se=0.001)


@pytest.mark.parametrize("readout", ["tanh", "probit"])
def test_a_surrogate_that_is_wrong_on_purpose_costs_variance_and_no_bias(readout, monkeypatch):
    fit = Predictor.fit

    def misread(self, nodes, y):
        return fit(self, nodes, y.at[:, 0].multiply(-1))

    law = laws.binary(lambda s: special.ndtr(s / 0.3**0.5)) if readout == "probit" else None
    monkeypatch.setattr(Predictor, "fit", misread)
    forget_programs()
    try:
        result = sound(readout=readout, datasets=384, draws=64)
    finally:
        forget_programs()
    assert_both_sides_agree(result, law or plain(np.tanh))
    # With the sound surrogate, these records spread by less than 0.01.
    assert result.records["network_error"].std() > 0.03
