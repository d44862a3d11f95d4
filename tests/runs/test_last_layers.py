"""The fixed last layers `signs` and `known`, against brute force."""

import jax
import numpy as np
import pytest
from scipy import stats

import bnn_equiv
from bnn_equiv.sampling.blocks import groups_of, terms_of
from tests import oracles
from tests.helpers import TINY, make_model, thorough
from tests.oracles import assert_agrees

SIZES = stats.halfnorm.ppf([1 / 6, 3 / 6, 5 / 6])
LAYERS = {"signs": np.array([1, -1, 1]), "known": SIZES * [1, -1, 1] / np.sqrt(np.mean(SIZES**2))}
H23 = "hermite:0.3,0.4,0.2,0.05"
PHI = {
    "relu": oracles.ACTIVATIONS["relu"],
    H23: lambda x: 0.3 + 0.4 * x + 0.2 * (x * x - 1) + 0.05 * x * (x * x - 3),
}


def test_the_known_layer_follows_the_normal_law():
    a = make_model(p=1001, second_layer="known").fixed_layer
    assert np.mean(a**2) == pytest.approx(1)
    assert stats.kstest(a, "norm").statistic < 0.002
    assert make_model(p=1, second_layer="known").fixed_layer == pytest.approx([1])


@pytest.mark.parametrize("name", LAYERS)
def test_every_form_of_the_posterior_and_numpyro_use_the_layer(name):
    from numpyro.infer.util import log_density

    with jax.enable_x64(True):
        problem = bnn_equiv.problem(d=2, p=3, n=5, activation="relu", second_layer=name)
        data, teacher = problem.dataset()
        X, y, W = map(np.asarray, (data.X, data.y, teacher.W))
        s = np.maximum(X @ W.T, 0) @ LAYERS[name] / np.sqrt(3)
        expected = stats.norm.logpdf(y, s, 0.1**0.5).sum()
        assert np.asarray(teacher.a) == pytest.approx(LAYERS[name])
        joint, collapsed = (problem.posterior(data, form) for form in ("joint", "collapsed"))
        for each in joint, collapsed:
            assert each.log_likelihood(each.position(teacher)) == pytest.approx(expected)
        groups = groups_of(joint.model, joint.unpack(joint.position(teacher)))
        terms = terms_of(joint.model, groups, data.X)
        assert np.asarray(terms.sum(axis=0)) == pytest.approx(s)
        options = {"p": 3, "activation": "relu", "second_layer": name}
        density = log_density(bnn_equiv.numpyro_model, (X * 2**0.5, y), options, {"W": W})[0]
        assert density == pytest.approx(expected + stats.norm.logpdf(W).sum())


@pytest.mark.parametrize(
    ("name", "activation", "readout", "estimator"),
    [
        thorough("signs", "relu", "identity", "gp"),
        thorough("known", H23, "tanh", "general"),
        pytest.param("known", "relu", "identity", "gp", marks=pytest.mark.exhaustive),
        pytest.param("known", "relu", "tanh", "surrogate", marks=pytest.mark.exhaustive),
        pytest.param("signs", "relu", "identity", "general", marks=pytest.mark.exhaustive),
    ],
)
def test_a_tiny_network_matches_brute_force(name, activation, readout, estimator):
    options = {"activation": activation, "readout": readout, "estimator": estimator}
    result = bnn_equiv.compare(**TINY, second_layer=name, datasets=2048, **options)
    f = np.tanh if readout == "tanh" else np.positive
    row = oracles.brute_force(2, 3, 3, 0.3, PHI[activation], fixed=LAYERS[name], readout=f)
    for key, known in row.items():
        assert_agrees(result.estimates[key], known, max_se=0.008)


@pytest.mark.exhaustive(sliced=False)
def test_the_known_layers_gaps_meet_their_prediction():
    """Its fourth moment enters the prediction only with a nonlinear readout."""
    options = {"d": 48, "readout": "probit", "second_layer": "known", "quiet": True}
    result = bnn_equiv.compare(**options, datasets=1024)
    for key in "error_gap", "free_entropy_gap":
        predicted = result.theory[key]
        assert_agrees(result.estimates[key], oracles.Known(predicted), max_se=abs(predicted) / 8)
