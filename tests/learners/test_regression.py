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
from tests.learners.helpers import (
    KEY,
    WITH_OFFSETS,
    dataset,
    fit,
    glm_mean,
    make_settings,
    ridge,
    rms,
)
from tests.oracles import Known, assert_agrees

pytestmark = pytest.mark.usefixtures("float64")
TRAIN_RIDGE = jax.jit(partial(learn, regression.ridge))
INPUTS = dataset(5, 6, test=0).X


@pytest.mark.parametrize("n", [4, 12])
def test_ridge_at_a_given_penalty_solves_the_normal_equations(n):
    data = dataset(n, 6)
    assert fit("ridge", data, penalty=0.7).predictions[0] == pytest.approx(ridge(data, 0.7))


@pytest.mark.parametrize("n", [4, 12])
@pytest.mark.parametrize("options", WITH_OFFSETS, ids=str)
def test_ridge_is_the_posterior_mean_of_the_glm(options, n):
    data = dataset(n, 6)
    data = data._replace(y=data.y + 1)
    expected = glm_mean(make_model(d=6, **options), data)
    assert fit("ridge", data, **options).predictions[0] == pytest.approx(expected)


def test_with_signs_ridge_has_the_kernel_of_the_labels():
    """For probit, E yy′ = (2/π) arcsin(K/(Eφ² + Δ)), which is expanded about x·x′ = 0."""
    X, y, X_new = dataset(12, 6)
    y, shared, total = np.sign(y + 0.5), 1 / (2 * np.pi), 0.5 + 0.1
    constant = 2 / np.pi * np.arcsin(shared / total)
    slope = 2 / np.pi * 0.25 / np.sqrt(total**2 - shared**2)
    weights = np.linalg.solve(constant + slope * X @ X.T + (1 - constant - slope) * np.eye(12), y)
    found = fit("ridge", Data(X, y, X_new), activation="relu", readout="probit").predictions[0]
    assert found == pytest.approx((constant + slope * X_new @ X.T) @ weights, abs=1e-6)


def test_with_signs_ridge_starts_from_the_mean_label_of_a_known_offset():
    options = {"activation": "relu", "readout": "probit", "second_layer": "ones", "p": 4}
    mean, variance = 2 / np.sqrt(2 * np.pi), 0.5 - 1 / (2 * np.pi)
    expected = special.erf(mean / np.sqrt(2 * (variance + 0.1)))
    assert make_settings("ridge", **options).offset == pytest.approx(expected)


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
    "options",
    [
        {"bias_variance": (0.5, 0.2, 0.3), "prior_variance": (1.5, 0.7, 0.8), "gain": 1.2},
        thorough({"activation": "relu", "bias_variance": (0.2, 0.1, 0.4)}),
        thorough({"activation": "sin", "second_layer": "ones"}),
    ],
    ids=str,
)
def test_they_are_the_empirical_kernels_of_a_wide_network(options):
    model = make_model(d=6, p=(400, 400), **options)

    def empirical(key):
        *hidden, a = normals(key, *model.hidden_shapes, model.last_shape)
        a = a if model.learns_last_layer else jnp.ones_like(a)
        slopes = jax.jacrev(lambda hidden: model.features(hidden, INPUTS) @ a)(tuple(hidden))
        K = model.features(hidden, INPUTS) @ model.features(hidden, INPUTS).T
        ntk = sum(jnp.tensordot(each, each, ((1, 2), (1, 2))) for each in slopes)
        return jnp.stack([K, ntk + model.learns_last_layer * K])

    found = np.asarray(jax.lax.map(empirical, jax.random.split(KEY, 60)))
    se = found.std(axis=0, ddof=1) / np.sqrt(60)
    assert (abs(found.mean(axis=0) - np.array(wide_kernels(model, INPUTS, 5))) < 4 * se).all()
    assert se.max() < 0.02


@pytest.mark.parametrize(
    "options", [{}, {"bias_variance": 0.5, "prior_variance": (2, 0.5)}], ids=str
)
def test_random_features_approach_the_nngp_as_p_grows(options):
    data = dataset(20, 5)
    limit = fit("nngp", data, **options).predictions
    narrow, wide = (
        fit("random-features", data, p=p, penalty=0.1, **options).predictions for p in (50, 20_000)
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


def test_the_renormalised_kernel_leaves_the_bias_of_the_output_as_it_is():
    """Given Q = χ²_p/p, a linear network with biases is a Gaussian process."""
    X, y, X_new = dataset(40, 30)
    data, p, qs = Data(X, 4 * y + 5, X_new), 150, np.linspace(0.6, 2, 281)
    kernels = [q * (np.vstack([X, X_new]) @ X.T + 0.3) + 2 for q in qs]
    covariances = [K[:40] + np.eye(40) for K in kernels]
    like = [stats.multivariate_normal.logpdf(data.y, cov=C) for C in covariances]
    posterior = special.softmax(like + stats.chi2.logpdf(p * qs, p))
    means = [K[40:] @ np.linalg.solve(C, data.y) for K, C in zip(kernels, covariances, strict=True)]

    options = {"p": p, "activation": "linear", "noise": 1, "bias_variance": (0.3, 2)}
    found, plain = (fit(method, data, **options) for method in ("renormalised-kernel", "nngp"))
    assert found.found["Q"] == pytest.approx(posterior @ qs, rel=0.01)
    exact = posterior @ means
    assert rms(found.predictions - exact) < 0.03 * rms(plain.predictions - exact)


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
