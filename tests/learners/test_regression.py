from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import bnn_equiv
from bnn_equiv.learners import regression
from bnn_equiv.learners.learner import learn
from bnn_equiv.model.kernels import wide_kernels
from bnn_equiv.model.network import Data
from bnn_equiv.numerics.arrays import normals
from tests.helpers import make_model, thorough
from tests.learners.helpers import KEY, dataset, fit, make_settings, ridge, rms
from tests.oracles import Known, assert_agrees

pytestmark = pytest.mark.usefixtures("float64")
TRAIN_RIDGE = jax.jit(partial(learn, regression.ridge))
INPUTS = dataset(5, 6, test=0).X


@pytest.mark.parametrize("n", [4, 12])
def test_ridge_at_a_given_penalty_solves_the_normal_equations(n):
    data = dataset(n, 6)
    assert fit("ridge", data, penalty=0.7).predictions[0] == pytest.approx(ridge(data, 0.7))


@pytest.mark.thorough
def test_optimal_ridge_meets_the_replica_error_as_d_grows():
    small, large = (
        bnn_equiv.train(d=d, bayes=False, datasets=count, quiet=True)
        for d, count in ((4, 4000), (200, 48))
    )
    limit = Known(0.208640)
    assert_agrees(large.estimates["test_error"], limit, max_se=0.003)
    value, se = small.estimates["test_error"].values()
    assert abs(value - limit.value) > 3 * se


def erf_moments(K):
    widths = np.outer(1 + 2 * np.diag(K), 1 + 2 * np.diag(K))
    return 2 / np.pi * np.arcsin(2 * K / np.sqrt(widths)), 4 / np.pi / np.sqrt(widths - 4 * K**2)


def relu_moments(K):
    lengths = np.sqrt(np.outer(np.diag(K), np.diag(K)))
    angle = np.arccos(np.clip(K / lengths, -1, 1))
    both = lengths * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / (2 * np.pi)
    return both, (np.pi - angle) / (2 * np.pi)


@pytest.mark.parametrize(
    ("activation", "moments"),
    [("erf", erf_moments), ("relu", relu_moments), (lambda x: jax.lax.erf(x), erf_moments)],
    ids=["erf", "relu", "the series"],
)
def test_the_kernels_match_the_closed_forms_of_williams_and_of_cho_and_saul(activation, moments):
    K = tangent = INPUTS @ INPUTS.T
    for _ in range(3):
        K, slopes = moments(1.2**2 * K)
        tangent = K + 1.2**2 * slopes * tangent
    found = wide_kernels(make_model(depth=3, gain=1.2, activation=activation), INPUTS, 3)
    np.testing.assert_allclose(found, [K[:, :3], tangent[:, :3]], rtol=1e-6)


@pytest.mark.parametrize(
    ("activation", "second_layer"), [("tanh", "gaussian"), thorough("sin", "ones")]
)
def test_they_are_the_empirical_kernels_of_a_wide_network(activation, second_layer):
    model = make_model(d=6, p=(400, 400), activation=activation, second_layer=second_layer)

    def empirical(key):
        *hidden, a = normals(key, *model.hidden_shapes, (400,))
        a = a if model.learns_last_layer else jnp.ones_like(a)
        slopes = jax.jacrev(lambda hidden: model.features(hidden, INPUTS) @ a)(tuple(hidden))
        K = model.features(hidden, INPUTS) @ model.features(hidden, INPUTS).T
        ntk = sum(jnp.tensordot(each, each, ((1, 2), (1, 2))) for each in slopes)
        return jnp.stack([K, ntk + model.learns_last_layer * K])

    found = np.asarray(jax.lax.map(empirical, jax.random.split(KEY, 60)))
    se = found.std(axis=0, ddof=1) / np.sqrt(60)
    assert (abs(found.mean(axis=0) - np.array(wide_kernels(model, INPUTS, 5))) < 4 * se).all()
    assert se.max() < 0.02


def test_random_features_approach_the_nngp_as_p_grows():
    data = dataset(20, 5)
    limit = fit("nngp", data).predictions
    narrow, wide = (
        fit("random-features", data, p=p, penalty=0.1).predictions for p in (50, 20_000)
    )
    assert rms(wide - limit) < 0.15 * rms(narrow - limit) < 0.05 * rms(limit)


@pytest.mark.parametrize("widths", [(150,), (200, 100)], ids=str)
def test_the_renormalised_kernel_is_the_exact_linear_network(widths):
    """Given Q = Π χ²_p/p the network is a GLM, so its posterior mean is a mean over Q."""
    rng = np.random.default_rng(1)
    X, X_new = rng.normal(size=(2, 150, 150)) / np.sqrt(150)
    data = Data(X, 3 * X @ rng.normal(size=150) + rng.normal(size=150), X_new)
    values, vectors = np.linalg.eigh(X @ X.T)
    log_q, y = np.linspace(-3, 3, 601), data.y @ vectors
    prior = 1.0 * (abs(log_q) < 1e-9)
    for p in widths:
        prior = np.convolve(prior, special.softmax(p / 2 * (log_q - np.exp(log_q))), "same")
    q = np.exp(log_q)[:, None]
    like = stats.norm.logpdf(y, 0, np.sqrt(q * values + 1)).sum(axis=1)
    posterior = special.softmax(like + np.log(prior + 1e-300))
    exact = X_new @ X.T @ vectors @ (posterior @ (q * y / (q * values + 1)))

    options = {"p": widths, "activation": "linear", "noise": 1}
    found, plain = (fit(method, data, **options) for method in ("renormalised-kernel", "nngp"))
    assert found.found["Q"] == pytest.approx(posterior @ q[:, 0], rel=0.01)
    assert rms(found.predictions - exact) < 0.01 * rms(plain.predictions - exact)


def test_validation_chooses_on_the_last_quarter_and_then_trains_on_all():
    penalties, chosen = np.geomspace(0.01, 100, 9), set()
    settings = replace(make_settings("ridge", d=6), candidates={"penalty": penalties})
    for seed in range(6):
        X, y, _ = data = dataset(20, 6, seed)
        errors = [rms(ridge(Data(X[:15], y[:15], X[15:]), each) - y[15:]) for each in penalties]
        found = TRAIN_RIDGE(settings, KEY, data)
        chosen.add(best := penalties[np.argmin(errors)])
        assert found.found["penalty"] == best
        np.testing.assert_allclose(found.predictions[0], ridge(data, best))
    assert len(chosen) > 2
