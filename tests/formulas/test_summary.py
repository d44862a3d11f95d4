import json
import math

import jax.numpy as jnp
import pytest

from bnn_equiv.formulas.summary import summarise
from bnn_equiv.numerics import host
from tests.helpers import make_problem


@pytest.mark.parametrize(
    ("n", "expected"),
    [(16, (0.373443, -0.996628, 0.728982)), (64, (0.208640, -0.817668, 0.550022))],
)
def test_reference_values(n, expected):
    theory, _ = summarise(make_problem(n=n, d=32))
    found = theory["error"], theory["free_entropy"], theory["mutual_information"]
    assert found == pytest.approx(expected, abs=1e-6)


def test_the_identity_readout_calls_no_compiled_function(monkeypatch):
    monkeypatch.setattr(host, "_compiled", None)
    assert "error" in summarise(make_problem(n=64, flip=0.1))[0]


def test_an_even_activation_leaves_the_glm_only_its_mean_to_learn():
    for intercept, learnt in (False, 0), (True, 2 / math.pi):
        theory, _ = summarise(make_problem(n=64, activation=abs, intercept=intercept))
        assert (theory["overlap"], theory["error"]) == pytest.approx((0, 1.1 - learnt))


def test_a_second_branch_is_reported():
    theory, _ = summarise(
        make_problem(n=110, d=100, activation="linear", readout="abs", noise=1e-4)
    )
    assert theory["gamp_overlap"] < theory["overlap"]
    assert json.loads(json.dumps(theory, allow_nan=False)) == theory


@pytest.mark.parametrize("readout", [lambda s: jnp.sin(1e5 * s), lambda s: jnp.exp(s**2)])
def test_a_formula_that_cannot_be_resolved_is_absent(readout):
    theory, warnings = summarise(make_problem(n=64, readout=readout, activation="linear"))
    assert "error" not in theory
    assert "left out" in warnings[0]


def test_the_rates():
    theory, _ = summarise(make_problem(n=16, d=16, p=4))
    assert theory["rate_2023"] == pytest.approx(math.sqrt(2 * (4 + 1 / 4 + 1 / 4)))
    assert theory["rate_2025"] == pytest.approx((1 + 2 + 4) / 2)


@pytest.mark.parametrize(
    ("options", "broken_2023", "broken_2025"),
    [
        ({"readout": "tanh"}, None, None),
        ({"flip": 0.1}, "unbounded", None),
        ({"activation": "relu"}, "not odd", "not smooth"),
        ({"activation": "hermite:0,1,0,1"}, "unbounded derivative", "unbounded derivative"),
        ({"second_layer": "ones"}, "second layer", "second layer"),
        ({"activation": lambda x: x**3}, "not known", "not known"),
        ({"readout": "abs"}, "unbounded", "readout is not odd"),
        ({"readout": "sign"}, "readout is not smooth", "readout is not smooth"),
        ({"readout": "probit"}, "Gaussian noise", "Gaussian noise"),
        ({"readout": jnp.arctan}, "not known", "not known"),
    ],
)
def test_broken_assumptions_are_named(options, broken_2023, broken_2025):
    theory, warnings = summarise(make_problem(n=64, **options))
    for reasons, word in (
        (theory["outside_2023"], broken_2023),
        (theory["outside_2025"], broken_2025),
    ):
        assert (word in " ".join(reasons)) if word else (reasons == [])
    assert bool(warnings) == bool(broken_2025)


def test_a_polynomial_is_not_said_to_lack_smoothness():
    theory, _ = summarise(make_problem(n=64, activation="hermite:0,1,0,1"))
    assert theory["outside_2025"] == ["the activation has an unbounded derivative"]
