"""The intercept's constants and the biased network's kernel, against closed forms and draws."""

import math

import jax
import numpy as np
import pytest

import bnn_equiv
from bnn_equiv.formulas.finite_glm import finite_glm
from bnn_equiv.model.kernels import kernel_table, network_moments
from tests.oracles import Known, assert_agrees, mean_of


def glm(**options):
    return bnn_equiv.problem(d=4, **options).student.glm


@pytest.mark.parametrize("depth", [1, 2, 5])
@pytest.mark.parametrize("bias", [0, 0.3])
def test_relu_follows_the_arccosine_kernel(depth, bias):
    shared, slope, square, gain = 0.0, 1.0, 1.0, 1.3
    for _ in range(depth):
        angle, square = math.acos((shared + bias) / (square + bias)), gain**2 * (square + bias) / 2
        shared = square * (math.sin(angle) + (math.pi - angle) * math.cos(angle)) / math.pi
        slope *= gain**2 * (math.pi - angle) / (2 * math.pi)
    found = glm(activation="relu", gain=gain, depth=depth, bias_variance=bias)
    expected = slope, square - shared - slope, shared + bias
    assert (found.rho**2, found.epsilon, found.intercept**2) == pytest.approx(expected, rel=1e-8)


def test_an_odd_activation_has_no_intercept_and_a_fixed_last_layer_knows_its_own():
    assert glm(depth=3) == glm(depth=3, intercept=False)
    assert glm(depth=3).intercept is None
    fixed = glm(activation="relu", p=9, second_layer="ones")
    assert (fixed.intercept, fixed.offset) == (None, pytest.approx(3 / math.sqrt(2 * math.pi)))
    assert glm(activation="relu", intercept=False).epsilon == pytest.approx(1 / 4)


@pytest.mark.parametrize(("n", "d"), [(5, 3), (3, 5), (4, 4), (1, 3), (3, 1)])
def test_the_finite_glm_with_an_intercept_is_linear_regression(n, d):
    X = np.random.default_rng(0).normal(size=(50_000, n, d)) / math.sqrt(d)
    G = np.insert(0.7 * X, 0, 0.6, axis=2)
    covariance = np.linalg.inv(np.eye(d + 1) + G.mT @ G / 0.3)
    errors = 0.3 + np.diagonal(covariance, axis1=1, axis2=2) @ [0.36, *[0.49 / d] * d]
    entropies = (math.log(2 * math.pi * math.e * 0.3) - np.linalg.slogdet(covariance)[1] / n) / 2
    for found, drawn in zip(
        finite_glm(n, d, 0.7, 0.1, 0.2, 0.6), (errors, -entropies), strict=True
    ):
        assert_agrees(Known(found), mean_of(drawn), max_se=0.001)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_the_kernel_holds_the_biases_and_the_prior_variances(activation):
    options = {"prior_variance": (0.5, 2), "bias_variance": (0.4, 0.2), "gain": 1.2}
    model = bnn_equiv.problem(d=6, p=3, activation=activation, **options).student
    rng = np.random.default_rng(0)
    X, W = rng.normal(size=(3, 6)) / math.sqrt(6), rng.normal(size=(400_000, 7))
    inputs = 1.2 * (0.5**0.5 * W[:, 1:] @ X.T + 0.4**0.5 * W[:, :1])
    units = np.tanh(inputs) if activation == "tanh" else inputs.clip(0)
    found = jax.jit(network_moments, static_argnums=3)(model, kernel_table(model, 3), X, 3)
    for i, j in zip(*np.triu_indices(3), strict=True):
        drawn = mean_of(0.2 + 2 * units[:, i] * units[:, j])
        assert_agrees(Known(float(found.covariance[i, j])), drawn, max_se=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bias_variance": (1, 1, 1)}, "give one number, or 2"),
        ({"bias_variance": -1}, "from 0 up"),
        ({"bias_variance": (1, 1), "second_layer": "ones"}, "a fixed last layer has no bias"),
        ({"bias_variance": 1, "side_information": 1}, "without biases"),
        ({"bias_variance": (1, 1), "teacher_p": (3, 3)}, "its depth must be the same"),
    ],
)
def test_biases_that_make_no_sense_are_refused(options, cause):
    with pytest.raises(bnn_equiv.ConfigError, match=f"bias_variance.*{cause}"):
        bnn_equiv.problem(**options)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_network_whose_depth_leaves_only_the_offset(intercept):
    problem = bnn_equiv.problem(d=4, activation="hermite:1,0.1", depth=12, intercept=intercept)
    assert problem.student.signal == pytest.approx(1 / 0.99)
    assert problem.student.epsilon == pytest.approx(0 if intercept else 1 / 0.99)
    assert problem.condition() > problem.n / 0.1
