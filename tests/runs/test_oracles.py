"""`compare` from end to end, against answers that used no Markov chain."""

import numpy as np
import pytest

import bnn_equiv
from bnn_equiv.formulas.finite_glm import finite_glm
from tests import oracles
from tests.helpers import ROOT, TINY, thorough
from tests.oracles import Known, assert_agrees

# Plain Monte Carlo over 40,000 prior draws, at d = 2, p = 3, n = 3 with the tanh activation.
IDENTITY_ROW = {
    "network_error": Known(0.4589, 0.0013),
    "glm_error": Known(0.5127, 0.0023),
    "network_free_entropy": Known(-1.1068, 0.0020),
    "glm_free_entropy": Known(-1.1360, 0.0027),
    "free_entropy_gap": Known(0.0292, 0.0016),
}
TANH_ROW = {
    "network_error": Known(0.1726, 0.0006),
    "glm_error": Known(0.1958, 0.0008),
    "network_free_entropy": Known(-0.6705, 0.0020),
    "glm_free_entropy": Known(-0.6980, 0.0022),
    "free_entropy_gap": Known(0.0275, 0.0012),
}


def compare(*file, **options):
    result = bnn_equiv.compare(*file, **{"quiet": True} | options)
    assert result.status == "ok", result.warnings
    return result


def assert_row(result, row):
    for name, known in row.items():
        assert_agrees(result.estimates[name], known, max_se=0.0012 + 1.3 * known.se)


@pytest.mark.parametrize("sampler", ["collapsed", *map(thorough, ["rotation", "hmc", "nuts"])])
def test_each_sampler_matches_brute_force(sampler):
    file = [ROOT / "configs" / "nuts.toml"] if sampler == "nuts" else []
    result = compare(*file, **TINY, datasets=512, sampler=None if file else sampler)
    assert result.plan["sampler"] == sampler
    assert_row(result, IDENTITY_ROW)


@pytest.mark.thorough
def test_the_tanh_readout_matches_brute_force():
    result = compare(**TINY | {"noise": 0.1}, readout="tanh", datasets=4096)
    assert_row(result, TANH_ROW)
    entropy = np.log(2 * np.pi * np.e * 0.1) / 2
    for side in "network", "glm":
        value, se = TANH_ROW[f"{side}_free_entropy"]
        information = result.estimates[f"{side}_mutual_information"]
        assert_agrees(information, Known(-value - entropy, se), max_se=0.004)


@pytest.mark.thorough
def test_so_do_sites():
    result = compare(**TINY | {"noise": 0.1}, readout="tanh", sampler="sites", datasets=3072)
    assert result.plan["sampler"] == "sites"
    assert_row(result, TANH_ROW)


@pytest.mark.thorough
def test_the_general_estimators_match_brute_force_the_closed_form_and_the_gp_ones():
    general = compare(**TINY, sampler="rotation", estimator="general", datasets=4096)
    assert_row(general, IDENTITY_ROW)
    exact = finite_glm(3, 2, general.theory["rho"], general.theory["epsilon"], 0.3)
    assert general.estimates["glm_error"].se > 0
    assert_agrees(general.estimates["glm_error"], Known(exact.error), max_se=0.002)

    gp = compare(**TINY, datasets=1024, seed=1)
    for one, other in zip(general.path[1:-1], gp.path[1:-1], strict=True):
        for key in "free_entropy", "df_dt", "A1", "A2", "A3":
            assert_agrees(one[key], other[key], max_se=0.002 if key == "free_entropy" else 0.02)
        assert_agrees(one["B"], Known(0), max_se=0.02)


@pytest.mark.thorough
def test_a_linear_network_matches_its_quadrature_along_the_whole_path():
    sizes = {"d": 10, "p": 5, "n": 20, "noise": 0.1}
    result = compare(**sizes, activation="linear", datasets=1536)
    assert_agrees(result.estimates["free_entropy_gap"], Known(0.0177, 0.0004), max_se=0.0008)
    for name, known in oracles.linear_network(**sizes, datasets=20_000).items():
        assert_agrees(result.estimates[name], known, max_se=0.0007)

    def gap(t):
        return oracles.linear_network(**sizes, t=t, datasets=16_000)["free_entropy_gap"]

    assert (result.path[0]["t"], result.path[-1]["t"]) == (0, 1)
    glm = result.path[-1]["free_entropy"]
    assert glm.se == 0
    for point in result.path[1:-1]:
        value, se = gap(point["t"])
        assert_agrees(point["free_entropy"], Known(glm.value + value, se), max_se=0.0005)
    # The oracle uses the same random numbers at every t, so its differences are precise.
    middle = result.path[2]
    slope = (gap(middle["t"] + 0.01).value - gap(middle["t"] - 0.01).value) / 0.02
    assert_agrees(middle["df_dt"], Known(slope), max_se=0.003)


@pytest.mark.thorough
def test_a_noise_that_float32_would_get_wrong():
    sizes = {"d": 4, "p": 8, "n": 40, "noise": 1e-6}
    result = compare(**sizes, activation="linear", datasets=96, t_nodes=6)
    assert result.plan["precision"] == "float64"
    known = oracles.linear_network(**sizes, datasets=20_000)["free_entropy_gap"]
    assert_agrees(result.estimates["free_entropy_gap"], known, max_se=0.002)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("activation", "gain", "second_layer"), [("relu", 1, "ones"), ("sin", 1.5, "gaussian")]
)
def test_other_models_match_brute_force(activation, gain, second_layer):
    result = compare(
        **TINY, activation=activation, gain=gain, second_layer=second_layer, datasets=512
    )
    phi = oracles.ACTIVATIONS[activation]
    fixed = 1.0 if second_layer == "ones" else None
    row = oracles.brute_force(2, 3, 3, 0.3, lambda x: phi(gain * x), fixed=fixed)
    for name, known in row.items():
        assert_agrees(result.estimates[name], known, max_se=0.005)


@pytest.mark.thorough
def test_a_posterior_whose_modes_the_chains_cannot_cross_is_unreliable():
    """Here chains from the teacher alone give an error that is a fifth too small."""
    model = {"d": 2, "p": 1, "n": 4, "activation": "sin", "gain": 2, "noise": 0.03}
    result = bnn_equiv.error(**model, datasets=256, quiet=True)
    assert result.status == "unreliable"
    assert any("settle apart" in warning for warning in result.warnings)
    bias = result.diagnostics["network"]["split:network_error"]
    assert -result.estimates["network_error"].se < bias < -result.records["network_error"].sem()
