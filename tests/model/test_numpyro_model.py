import pickle
from functools import partial

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro.distributions import Exponential
from numpyro.infer import HMC, MCMC, NUTS, Predictive, log_likelihood
from numpyro.infer.util import log_density
from scipy import special, stats

from bnn_equiv import ConfigError, numpyro_model
from tests.helpers import make_model
from tests.oracles import assert_agrees, mean_of

rng = np.random.default_rng(0)
x, y, x_new = rng.normal(size=(3, 2)), np.array([0.9, -0.4, 0.6]), np.array([[1.0, -2.0]])


@pytest.mark.usefixtures("float64")
def test_the_joint_density_is_the_models():
    shapes = {"W": (4, 2), "a": 4, "v": 2, "xi": 3}
    sites = {name: np.random.default_rng(1).normal(size=shape) for name, shape in shapes.items()}
    options = {"p": 4, "t": 0.25, "noise": 0.2, "readout": "tanh"}
    model, X = make_model(), x / np.sqrt(2)
    network = np.tanh(X @ sites["W"].T) @ sites["a"] / 2
    glm = model.rho * X @ sites["v"] + np.sqrt(model.epsilon) * sites["xi"]
    expected = stats.norm.logpdf(y, np.tanh(np.sqrt(0.75) * network + glm / 2), np.sqrt(0.2)).sum()
    expected += sum(stats.norm.logpdf(value).sum() for value in sites.values())
    assert log_density(numpyro_model, (x, y), options, sites)[0] == pytest.approx(expected)


@pytest.mark.thorough
def test_numpyros_own_mcmc_finds_the_bayes_predictor():
    mcmc = MCMC(NUTS(numpyro_model), num_warmup=300, num_samples=6000, progress_bar=False)
    mcmc.run(jax.random.key(0), x, y, p=3, noise=0.3)
    draws = mcmc.get_samples()
    assert set(draws) == {"W", "a", "mean"}
    predictive = Predictive(numpyro_model, draws, return_sites=["mean"])
    predictions = np.asarray(predictive(jax.random.key(1), x_new, p=3, noise=0.3)["mean"])

    prior = np.random.default_rng(2).normal(size=(30, 10_000, 3, 3))
    hidden = np.tanh(prior[..., :2] @ np.vstack([x, x_new]).T / np.sqrt(2))
    s = np.einsum("...p,...pn->...n", prior[..., 2], hidden) / np.sqrt(3)
    weights = special.softmax(-((y - s[..., :3]) ** 2).sum(-1) / 0.6, axis=1)
    known = mean_of((weights * s[..., 3]).sum(1))
    assert_agrees(mean_of(predictions.reshape(30, -1).mean(1)), known, max_se=0.015)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((y,), {}, "x: "),
        ((x, y[:, None]), {}, "y: "),
        ((x,), {"t": 2}, "t: "),
        ((x,), {"noise": 0}, "noise: "),
        ((x, [1.0, np.nan, 0.0]), {}, "y: some values are missing"),
        ((x, ["a", "b", "a"]), {}, "y: expected a regular array of real numbers"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(ConfigError, match=message):
        numpyro_model(*arguments, **options)


SITES = {"W": rng.normal(size=(4, 2)), "a": rng.normal(size=4)}
S = np.tanh(x @ SITES["W"].T / np.sqrt(2)) @ SITES["a"] / 2
SIGNS = np.array([1.0, -1.0, -1.0])
TERMS = {
    "probit": special.log_ndtr(SIGNS * S / np.sqrt(0.1)),
    "sign": stats.norm.logpdf(SIGNS, np.sign(S), np.sqrt(0.1)),
}


def terms(labels, **options):
    return log_likelihood(numpyro_model, SITES, x, labels, batch_ndims=0, p=4, **options)["y"]


@pytest.mark.parametrize("readout", TERMS)
def test_each_row_has_its_term_however_its_label_is_written(readout):
    zero_one = [1, 0, 0]
    frame = pd.Series(zero_one, index=[7, 5, 6])
    for labels in SIGNS, zero_one, frame, frame > 0, frame.astype("Int64"):
        np.testing.assert_allclose(terms(labels, readout=readout), TERMS[readout], rtol=1e-4)
    for labels in SIGNS, zero_one:
        found = jax.jit(partial(terms, readout=readout))(labels)
        np.testing.assert_allclose(found, TERMS[readout], rtol=1e-4)


def test_an_impossible_label_is_refused_or_spoils_the_density():
    with pytest.raises(ConfigError, match=r"y\[2\] is 2"):
        terms([1, 0, 2], readout="probit")
    with pytest.raises(ConfigError, match=r"y\[1\] is 0"):
        terms([1, 0, -1], readout="probit")
    found = jax.jit(partial(terms, readout="probit"))(np.array([1, 0, 2]))
    assert not np.isfinite(found[2])


@pytest.mark.usefixtures("float64")
def test_the_noise_can_have_a_prior():
    def model():
        numpyro_model(x, y, p=4, noise=numpyro.sample("noise", Exponential()))

    def density(noise):
        return log_density(model, (), {}, SITES | {"noise": noise})[0]

    slope = np.sum((y - S) ** 2 / (2 * 0.3**2) - 1 / (2 * 0.3)) - 1
    assert jax.jit(jax.grad(density))(0.3) == pytest.approx(slope)


@pytest.mark.parametrize("t", [0.0, 0.5, 1.0])
def test_traced_arguments_give_the_same_density(t):
    sites = (SITES if t < 1 else {}) | ({"v": y[:2], "xi": y} if t > 0 else {})
    options = {"p": 4, "t": t, "noise": 0.3, "flip": 0.0}

    def density(options):
        return log_density(numpyro_model, (x, y), options, sites)[0]

    traced, fixed = jax.jit(density)(options), jax.jit(lambda: density(options))()
    np.testing.assert_allclose(traced, fixed, rtol=1e-5)


def test_a_handler_of_the_model_can_be_pickled():
    assert pickle.loads(pickle.dumps(numpyro.handlers.trace(numpyro_model))).fn is numpyro_model


@pytest.mark.thorough
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("options", [{"p": 4, "t": 0.0, "noise": 0.3}, {"p": (4, 2), "t": 0.5}])
@pytest.mark.exhaustive
def test_traced_arguments_give_the_same_chain_and_it_can_be_pickled(options):
    def draws(**how):
        kernel = HMC(numpyro_model, step_size=0.1, trajectory_length=0.5)
        mcmc = MCMC(kernel, num_warmup=0, num_samples=5, progress_bar=False, **how)
        mcmc.run(jax.random.key(0), x, list(y), **options)
        return pickle.loads(pickle.dumps(mcmc)).get_samples()

    plain, jitted = draws(), draws(jit_model_args=True)
    assert plain.keys() == jitted.keys()
    assert plain["mean"].std(axis=0).all()
    for name in plain:
        np.testing.assert_allclose(jitted[name], plain[name], atol=1e-9)
