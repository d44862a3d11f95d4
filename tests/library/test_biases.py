"""Biases and the intercept in the library and in the NumPyro model, against a network by hand."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats

import bnn_equiv
from bnn_equiv import ConfigError, numpyro_model
from tests.helpers import exhaustive

pytestmark = pytest.mark.usefixtures("float64")

RELU = {"activation": "relu", "gain": 1.3, "noise": 0.2, "prior_variance": 1.5, "p": 3}
MODELS = {
    "two layers": RELU | {"p": (3, 2), "bias_variance": (0.3, 0, 0.7), "readout": "probit"},
    "a fixed last layer": RELU | {"bias_variance": 0.3, "second_layer": "ones"},
    "no biases": RELU,
    "no intercept": RELU | {"bias_variance": 0.3, "intercept": False},
}
NAMES = exhaustive(MODELS, "no biases", "no intercept")


def by_hand(weights, X):
    *biases, output_bias = weights.biases or [0] * len(weights.layers)
    for W, bias in zip(weights.layers, biases, strict=False):
        X = np.maximum(1.3 * (X @ np.asarray(W).T + np.asarray(bias)), 0) / np.sqrt(len(W))
    return X @ weights.a + output_bias


@pytest.mark.parametrize("name", NAMES)
def test_weights_and_positions_round_trip_under_jit_and_vmap(name):
    problem = bnn_equiv.problem(d=2, n=4, **MODELS[name])

    def trip(key):
        data, teacher = problem.draw(key)
        posterior = problem.posterior(data, form="joint")
        again = posterior.weights(posterior.position(teacher))
        return teacher, again, data.X_test, problem.teacher_prediction(teacher, data)

    found = jax.jit(jax.vmap(trip))(jax.random.split(jax.random.key(0), 2))
    teacher, again, X_test, truth = jax.tree.map(lambda x: np.asarray(x[1]), found)
    jax.tree.map(np.testing.assert_allclose, again, teacher)
    s = by_hand(teacher, X_test)
    assert truth == pytest.approx(special.erf(s / np.sqrt(0.4)) if name == "two layers" else s)


@pytest.mark.parametrize("name", NAMES)
def test_numpyros_density_is_the_posteriors(name):
    """Its sites are the actual weights, so the two differ by a constant."""
    options, rng = MODELS[name], np.random.default_rng(0)
    x, y = rng.normal(size=(4, 2)), np.array([1.0, -1, 1, 1])
    posterior = bnn_equiv.problem(d=2, **options).posterior((x, y), form="joint", t=0.4)

    def difference(q):
        weights = posterior.weights(q)
        *hidden, output = weights.biases or [None]
        sites = dict(zip(["W", "W2"], weights.layers[:-1], strict=False))
        sites |= dict(zip(["bias", "bias2"], hidden, strict=False)) | {"output_bias": output}
        sites |= {"a": weights.a, "v": weights.v, "xi": weights.xi, "b": weights.b}
        density = log_density(numpyro_model, (x, y), options | {"t": 0.4}, sites)[0]
        return density - posterior.logdensity(q)

    assert np.ptp(jax.jit(jax.vmap(difference))(rng.normal(size=(5, posterior.size)))) < 1e-9


def test_a_known_offset_needs_the_width_untraced():
    options = {"activation": "relu", "second_layer": "ones", "t": 1.0}
    with pytest.raises(ConfigError, match="p: the GLM's offset needs its value"):
        jax.jit(lambda p: numpyro_model(np.ones((1, 2)), p=p, **options))(3)


@pytest.mark.exhaustive
def test_the_collapsed_form_draws_the_outputs_bias_from_its_conditional_law():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(6, 2)), 2 + rng.normal(size=6)
    posterior = bnn_equiv.problem(d=2, **RELU, bias_variance=0.3).posterior((x, y))
    q, keys = rng.normal(size=posterior.size), jax.random.split(jax.random.key(0), 4000)
    drawn = jax.jit(jax.vmap(lambda key: posterior.weights(key=key, q=q)))(keys)
    W, bias = np.asarray(drawn.W[0]), np.asarray(drawn.biases[0][0])
    F = np.maximum(1.3 * (x @ W.T / np.sqrt(2) + bias), 0) / np.sqrt(3)
    covariance = 1.5 * F @ F.T + 0.3 + 0.2 * np.eye(6)
    expected = stats.multivariate_normal.logpdf(y, cov=covariance) - q @ q / 2
    assert posterior.logdensity(q) == pytest.approx(expected)
    pull = np.linalg.solve(covariance, np.full(6, 0.3))
    law = stats.norm(pull @ y, np.sqrt(0.3 - 0.3 * pull.sum()))
    assert stats.kstest(drawn.biases[1], law.cdf).pvalue > 0.001
