import jax
import numpy as np
import pytest
from scipy import special

from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.replica import Evolution
from bnn_equiv.learners import gamp
from bnn_equiv.model.network import Data
from tests.helpers import make_model, thorough
from tests.learners.helpers import WITH_OFFSETS, dataset, fit, glm_mean, ridge, rms
from tests.oracles import Known, assert_agrees, mean_of

pytestmark = pytest.mark.usefixtures("float64")
CHANNELS = [("identity", 0), ("probit", 0.1), ("tanh", 0), ("sign", 0), ("abs", 0), ("abs", 0.2)]


@pytest.mark.parametrize(("readout", "flip"), CHANNELS)
def test_the_scores_match_a_dense_grid(readout, flip):
    model, rng = make_model(readout=readout, flip=flip), np.random.default_rng(0)
    omega, V, z = rng.normal(size=8), rng.uniform(0.05, 1, 8), rng.normal(size=(3, 8))
    y = model.labels(omega + np.sqrt(V) * z[0], z[1], z[2])
    s = np.linspace(-12, 12, 48_000)[:, None] + np.zeros(8)
    fits = np.asarray(model.log_likelihood(np.broadcast_to(y, s.shape), s))
    weights = special.softmax(fits - (s - omega) ** 2 / (2 * V), axis=0)
    mean = np.sum(weights * s, axis=0)
    exact = (mean - omega) / V, (1 - np.sum(weights * (s - mean) ** 2, axis=0) / V) / V
    np.testing.assert_allclose(jax.jit(gamp.scores)(model, y, omega, V), exact, atol=5e-3)


@pytest.mark.parametrize(
    ("readout", "flip"), [*CHANNELS[:2], *(thorough(*x) for x in CHANNELS[2:5])]
)
def test_it_follows_its_state_evolution_step_by_step(readout, flip):
    """`abs` learns nothing from an overlap of 0, so every run sets out from a hint of the truth."""
    model, rng, d, n = make_model(readout=readout, flip=flip), np.random.default_rng(1), 400, 1200
    step, overlaps = jax.jit(gamp.iterate), []
    for _ in range(24):
        X, (v, hint), z = (
            rng.normal(size=(n, d)) / 20,
            rng.normal(size=(2, d)),
            rng.normal(size=(3, n)),
        )
        v *= 20 / np.linalg.norm(v)
        y = model.labels(model.rho * X @ v + np.sqrt(model.epsilon) * z[0], z[1], z[2])
        state = gamp.Messages(0.2 * v + 0.4 * hint, np.full(d, 0.8), np.zeros(n), 0.0)
        overlaps.append([(state := step(model, X, y, state)).mean @ v / d for _ in range(5)])
    evolution = Evolution(GLMLaw(model.channel, model.rho, model.epsilon, 0.1, flip), 12)
    q_hat = 0.25
    for found in np.transpose(overlaps):
        q_hat = evolution.next(n / d, q_hat)
        assert_agrees(mean_of(found), Known(q_hat / (1 + q_hat)), max_se=0.02)


@pytest.mark.parametrize("damping", [0, 0.7])
def test_with_the_identity_readout_it_ends_at_optimal_ridge(damping):
    data, model = dataset(80, 40), make_model()
    found = fit("gamp", data, damping=damping)
    assert found.converged
    exact = ridge(data, (0.1 + model.epsilon) / model.rho**2)
    assert found.predictions[-1] == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("options", WITH_OFFSETS, ids=str)
def test_it_learns_an_intercept_and_knows_an_offset(options):
    data = dataset(80, 40)
    data = data._replace(y=data.y + 1)
    found = fit("gamp", data, **options)
    assert found.converged
    expected = glm_mean(make_model(d=40, **options), data)
    assert found.predictions[-1] == pytest.approx(expected, abs=1e-6)


def test_with_signs_and_an_intercept_it_is_near_the_posterior_mean_of_the_glm():
    """The reference weights draws from the prior by their likelihood."""
    options, rng = (
        {"activation": "relu", "readout": "probit", "noise": 0.5},
        np.random.default_rng(0),
    )
    X, y, X_new = dataset(16, 8)
    data, shared = Data(X, np.sign(y + 0.5), X_new), 1 / (2 * np.pi)
    s = 0.5 * rng.normal(size=(50_000, 8)) @ np.vstack([X, X_new]).T
    s = (s + np.sqrt(shared) * rng.normal(size=(len(s), 1))) / np.sqrt(0.5 + 0.25 - shared)
    weights = special.softmax(special.log_ndtr(data.y * s[:, :16]).sum(axis=1))
    exact = weights @ (2 * special.ndtr(s[:, 16:]) - 1)
    found, without = (fit("gamp", data, **options, intercept=x) for x in (True, False))
    assert found.converged
    assert rms(found.predictions[-1] - exact) < 0.02 < rms(without.predictions[-1] - exact) / 5


def test_inputs_that_share_a_mean_make_it_diverge_and_it_says_so():
    data = dataset(80, 40)
    assert fit("gamp", data._replace(X=data.X + 1), damping=0).diverged
