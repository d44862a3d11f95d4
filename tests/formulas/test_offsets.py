"""The limit of a GLM with a known offset or an intercept."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import entr, expit, ndtr

import bnn_equiv
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.replica import Replica
from bnn_equiv.formulas.summary import summarise
from bnn_equiv.model.channels import CHANNELS, get_channel
from tests.formulas import own
from tests.formulas.test_replica import on_a_grid, solve
from tests.helpers import make_model, make_problem


def theory(**options):
    result = bnn_equiv.theory(**options, quiet=True)
    assert result.status == "ok"
    return result.theory


@pytest.mark.parametrize(
    ("readout", "flip"),
    [*((name, 0.15) for name in CHANNELS), ("abs", 0), (own.bump, 0.1), (own.BiasedLogit, 0)],
)
def test_a_known_offset_against_plain_grids(readout, flip):
    model, offset = make_model(readout=readout, flip=flip, noise=0.2, gain=1.5), -0.68
    found = solve(readout, 3, 0.2, flip, model.rho, model.epsilon, offset=offset)
    coarse, fine = (on_a_grid(model, 3, found["overlap"], step, offset) for step in (0.04, 0.02))
    for key in fine:
        between_edges = key == "misclassification" and readout is own.BiasedLogit
        expected = (4 * fine[key] - coarse[key]) / 3
        assert found[key] == pytest.approx(expected, abs=0.02**2 / 4 if between_edges else 1e-6)


@pytest.mark.parametrize(
    ("mine", "built_in", "noise", "flip"),
    [
        (jnp.abs, "abs", 0.05, 0.0),
        (jnp.tanh, "tanh", 0.0, 0.2),
        (own.step, "sign", 0.3, 0.0),
        (own.step, "sign", 0.0, 0.1),
        (own.Gaussian, "identity", 0.05, 0.1),
    ],
)
def test_a_users_copy_of_a_shifted_channel_matches_the_closed_form(mine, built_in, noise, flip):
    (found,), (closed,) = (
        solve(each, 2, noise, flip, offset=0.9)["branches"] for each in (mine, built_in)
    )
    if mine is own.step:
        del closed["misclassification"]
    assert found == pytest.approx(closed, abs=1e-7)


@pytest.mark.parametrize("readout", ["tanh", "abs"])
def test_with_an_offset_no_noise_is_the_limit_of_little_noise(readout):
    none, little = (solve(readout, 2, noise, epsilon=0.3, offset=0.5) for noise in (0.0, 1e-9))
    for key, tolerance in ("overlap", 1e-6), ("error", 1e-6), ("free_entropy", 3e-4):
        assert none[key] == pytest.approx(little[key], abs=tolerance)


def by_iteration(chance, rho, epsilon, offset, intercept, alpha):
    """Iterate state evolution at each b, for labels ±1 whose chance of +1 is a function of s."""
    (z, w), (b, weights) = hermegauss(60), hermegauss(40)
    w, q, shifts = w / w.sum(), np.full(40, 0.5), offset + intercept * b
    for _ in range(60):
        omega = shifts[:, None] + rho * np.sqrt(q)[:, None] * z
        sd = np.sqrt(rho**2 * (1 - q) + epsilon)[:, None]
        P = chance(omega[..., None] + sd[..., None] * z)
        Z, slope = P @ w, P @ (w * z) / sd
        q = 1 - 1 / (1 + alpha * rho**2 * (slope**2 / (Z * (1 - Z) + 1e-14)) @ w)
    f = (q + np.log1p(-q)) / (2 * alpha) - (entr(Z) + entr(abs(1 - Z))) @ w
    P = chance(shifts[:, None] + math.sqrt(rho**2 + epsilon) * z)
    values = {"overlap": q, "error": 4 * Z * (1 - Z) @ w, "free_entropy": f}
    values["mutual_information"] = -f - (entr(P) + entr(1 - P)) @ w
    return {key: x @ weights / weights.sum() for key, x in values.items()}


@pytest.mark.parametrize(
    ("readout", "chance", "offset"),
    [
        ("probit", lambda s: ndtr(s / math.sqrt(0.2)), 0.0),
        ("probit", lambda s: ndtr(s / math.sqrt(0.2)), -0.5),
        (own.BiasedLogit, lambda s: expit(3 * s - 0.4), 0.3),
    ],
)
def test_the_mean_over_the_intercept_against_plain_iteration(readout, chance, offset):
    found = solve(readout, 2, 0.2, rho=0.5, epsilon=0.1, offset=offset, intercept=0.6)
    expected = by_iteration(chance, 0.5, 0.1, offset, 0.6, 2)
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert len(found["branches"]) == 1


@pytest.mark.parametrize("intercept", [1e-3, 0.4, 30])
def test_the_mean_over_the_intercept_has_a_closed_form_if_nothing_else_is_learnt(intercept):
    """To a student who knows b alone, the intercept is the known part of s."""
    found = solve("probit", 1, 0.1, rho=0.0, epsilon=0.4, intercept=intercept)
    share = intercept**2 / (intercept**2 + 0.5)
    assert found["error"] == pytest.approx(2 / math.pi * math.acos(share), rel=1e-6)
    wrong = math.acos(math.sqrt(share)) / math.pi
    assert found["misclassification"] == pytest.approx(wrong, abs=1e-6)


def test_an_intercept_lets_an_even_channel_learn_below_its_threshold():
    assert solve("abs", 0.3, 0.0)["overlap"] == 0
    assert solve("abs", 0.3, 0.0, intercept=0.5)["overlap"] > 0.05


def test_a_transition_within_the_range_of_the_intercept_is_not_averaged():
    glm = GLMLaw(get_channel("abs", 0), 1.0, 0.0, 0.0, intercept=0.5)
    with pytest.raises(ArithmeticError, match="range of the intercept"):
        Replica(glm).solve(1.1)


def test_relu_has_the_limit_of_its_glm_without_the_mean():
    """The error E solves a quadratic, since q̂ = αρ²/E and E = Δ + ε + ρ²/(1 + q̂)."""
    for intercept, mean, expected in (True, 1 / math.sqrt(2 * math.pi), 0.281), (False, 0, 0.471):
        values, _ = summarise(make_problem(d=16, alpha=2, activation="relu", intercept=intercept))
        floor = 0.1 + 0.25 - mean**2
        assert values["error"] == pytest.approx(max(np.roots([1, 0.25 - floor, -0.5 * floor])))
        assert round(values["error"], 3) == expected
        assert values["intercept"] == pytest.approx(mean)
        assert "offset" not in values


def test_a_fixed_last_layer_has_a_known_offset():
    values = theory(activation="relu", second_layer="ones", p=8, readout="probit")
    offset = math.sqrt(8 / (2 * math.pi))
    assert (values["offset"], values["intercept"]) == pytest.approx((offset, 0))
    expected = by_iteration(lambda s: ndtr(s / 0.1**0.5), 0.5, values["epsilon"], offset, 0, 2)
    assert values["error"] == pytest.approx(expected["error"], abs=1e-6)


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"activation": "relu"}, "expected to vanish"),
        ({"bias_variance": 0.5}, "expected to vanish"),
        ({"activation": "relu", "intercept": False}, "does not vanish"),
        ({"activation": "relu", "covariance": "power:1"}, "need not vanish"),
    ],
)
def test_the_warning_says_whether_the_gap_vanishes(options, ending):
    (warning,) = summarise(make_problem(**options))[1]
    assert ending in warning


def test_a_prior_variance_is_a_gain_and_a_unit_of_the_labels():
    scaled, plain = theory(prior_variance=[4, 9], noise=0.9), theory(gain=2)
    assert scaled["overlap"] == pytest.approx(plain["overlap"])
    assert scaled["error"] == pytest.approx(9 * plain["error"])
    scaled = theory(prior_variance=[4, 9], noise=0.9, side_information="inf")
    plain = theory(gain=2, side_information="inf")
    assert scaled["random_features_error"] == pytest.approx(9 * plain["random_features_error"])


@pytest.mark.parametrize("option", ["prior_variance", "bias_variance", "temperature"])
@pytest.mark.parametrize("model", ["extensive", "committee"])
def test_the_other_models_refuse_another_prior(model, option):
    with pytest.raises(ConfigError) as error:
        theory(model=model, **{option: 2})
    assert option in error.value.options


@pytest.mark.parametrize("option", ["prior_variance", "bias_variance"])
def test_a_result_leaves_out_the_theories_of_the_standard_prior(option):
    committee = {"d": 4, "p": 2, "n": 64, "activation": "sign", "second_layer": "ones"}
    keys = {"extensive_error", "noiseless_overlap_self"}
    assert keys <= summarise(make_problem(**committee))[0].keys()
    assert not keys & summarise(make_problem(**committee, **{option: 2}))[0].keys()


def test_random_relu_features_match_a_large_regression():
    rng, d, p, n, errors = np.random.default_rng(0), 300, 150, 450, []
    for _ in range(8):
        features = (rng.normal(size=(n + 500, d)) @ rng.normal(size=(d, p))).clip(0) / (
            d * p
        ) ** 0.5
        seen, new = features[:n], features[n:]
        errors.append(
            0.1 + np.sum(new @ np.linalg.inv(np.eye(p) + seen.T @ seen / 0.1) * new) / 500
        )
    found = theory(d=d, p=p, n=n, activation="relu", side_information="inf")
    assert found["random_features_error"] == pytest.approx(np.mean(errors), rel=0.01)


@pytest.mark.exhaustive
@pytest.mark.parametrize("readout", ["probit", "tanh"])
def test_the_sampled_glm_is_near_the_limit(readout):
    """The GLM's own term in 1/d is allowed for with 1/d."""
    options = {"d": 64, "p": 4, "bias_variance": 0.5, "readout": readout, "student_model": "glm"}
    result = bnn_equiv.error(**options, datasets=1024, quiet=True)
    value, se = (getattr(result.estimates["glm_error"], key) for key in ("value", "se"))
    assert se < 0.01
    assert abs(value - result.theory["error"]) < 3 * se + value / 64
