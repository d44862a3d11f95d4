"""Chains on the public core, ours and other libraries', against exact answers."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import special

import bnn_equiv
from tests.helpers import thorough
from tests.oracles import Known, assert_agrees, linear_network, mean_of

D, P, N, NOISE = 2, 1, 3, 0.3


def glm_error():
    X = np.random.default_rng(0).normal(size=(200_000, N, D)) / np.sqrt(D)
    return mean_of(NOISE + (NOISE / (np.linalg.eigvalsh(X.mT @ X) + NOISE)).mean(1))


@pytest.mark.parametrize(
    ("form", "t", "make_key", "x64"),
    [
        ("joint", 0.0, jax.random.key, False),
        thorough("collapsed", 0.0, jax.random.PRNGKey, False),
        thorough("collapsed", 0.3, jax.random.key, True),
    ],
)
def test_chains_over_datasets_give_the_linear_networks_exact_error(form, t, make_key, x64):
    """A posterior draw misses the teacher by twice the Bayes predictor's squared error. A chain
    that stayed at its start would give the noise alone."""

    def error(problem, key):
        keys = jax.random.split(key, 22)
        data, teacher = problem.draw(keys[0])
        posterior = problem.posterior(data, form=form)
        kernel = bnn_equiv.split_hmc(posterior, step_size=0.1, steps=12)
        state = kernel.init(posterior.position(teacher))
        state, _ = jax.lax.scan(lambda state, key: kernel.step(key, state), state, keys[2:])
        weights = posterior.weights(state.position, keys[1])
        return NOISE + jnp.mean((slope(weights) - slope(teacher)) ** 2) / 2

    def slope(weights):
        return np.sqrt((1 - t) / P) * weights.a @ weights.W + np.sqrt(t) * weights.v

    with jax.enable_x64(x64):
        problem = bnn_equiv.problem(d=D, p=P, n=N, noise=NOISE, activation="linear").at(t)
        keys = jax.random.split(make_key(0), 16_000)
        errors = np.asarray(jax.jit(jax.vmap(error, (None, 0)))(problem, keys))
    assert errors.dtype == (np.float64 if x64 else np.float32)
    gap, glm = linear_network(D, P, N, NOISE, t, datasets=20_000)["error_gap"], glm_error()
    exact = Known(glm.value + gap.value, np.hypot(glm.se, gap.se))
    assert_agrees(mean_of(errors), exact, max_se=0.006)


x, y, x_new = np.array([[0.8], [-1.5], [0.3]]), np.array([0.9, -1.2, 0.1]), np.array([[2.0]])


def bayes_predictor():
    """Of one tanh unit on one input, by quadrature over both weights."""
    w, a = np.meshgrid(*2 * [np.linspace(-7, 7, 401)])
    s = a * np.tanh(np.vstack([x, x_new])[:, :, None] * w)
    misfit = ((y[:, None, None] - s[:3]) ** 2).sum(0) / NOISE
    return Known(np.sum(special.softmax(-(misfit + w**2 + a**2) / 2) * s[3]))


def with_blackjax(posterior, q):
    nuts = blackjax.nuts(posterior.logdensity, 0.3, jnp.ones(posterior.size))
    keys = jax.random.split(jax.random.key(0), 6000)

    def step(state, key):
        return nuts.step(key, state)[0], state.position

    return jax.lax.scan(step, nuts.init(q), keys)[1]


def with_numpyro(posterior, q):
    nuts = NUTS(potential_fn=lambda q: -posterior.logdensity(q))
    mcmc = MCMC(nuts, num_warmup=300, num_samples=6000, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params=q)
    return mcmc.get_samples()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("sample", "form"), [(with_blackjax, "collapsed"), (with_numpyro, "joint")]
)
def test_another_library_finds_the_bayes_predictor(sample, form):
    posterior = bnn_equiv.problem(d=1, p=1, noise=NOISE).posterior((x, y), form=form)
    draws = sample(posterior, jnp.ones(posterior.size))
    predictions = np.asarray(jax.jit(jax.vmap(lambda q: posterior.predict(q, x_new)))(draws))
    assert_agrees(mean_of(predictions.reshape(30, -1).mean(1)), bayes_predictor(), max_se=0.012)
