"""The change of variables against dense linear algebra, and the sites against quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import multivariate_normal, norm
from scipy import stats

from bnn_equiv.model.network import Data
from bnn_equiv.posteriors.preconditioned import Preconditioned, fit_sites
from bnn_equiv.problems.problem import Problem
from tests.helpers import make_model

pytestmark = pytest.mark.usefixtures("float64")


@jax.jit
def fast_and_dense(problem, key):
    model, n, keys = problem.student, problem.n, jax.random.split(key, 3)
    data, teacher = problem.draw_from(*keys[:2])
    sites, hidden = Preconditioned.build(model, data), teacher.W.size

    def dense(q):
        def preoutput(b):
            return model.preoutput(model.unpack(jnp.concatenate([q[:hidden], b]), n), data.X)

        b, spreads = q[hidden:-n], jnp.sqrt(sites.variances)
        B = jax.jacfwd(preoutput)(b)
        C = B @ B.T + jnp.diag(sites.variances)
        s = B @ (b + B.T @ jnp.linalg.solve(C, sites.targets - B @ b - spreads * q[-n:]))
        ratios = model.log_likelihood(data.y, s) - norm.logpdf(sites.targets, s, spreads)
        return multivariate_normal.logpdf(sites.targets, jnp.zeros(n), C) + ratios.sum()

    q = sites.start(teacher, keys[2])
    back = [model.pack(sites.weights(each)) for each in (q, sites.position(teacher))]
    return (*sites.evaluate(q), *back), (*jax.value_and_grad(dense)(q), *2 * [model.pack(teacher)])


@pytest.mark.parametrize("readout", ["tanh", "probit"])
def test_likelihood_gradient_and_the_way_back_to_the_teacher(readout):
    model, rng = make_model(d=3, p=4, readout=readout), np.random.default_rng(0)
    for seed, t in enumerate([0.0, 1.0, *rng.uniform(size=4).tolist()]):
        problem = Problem(5, 1, model, model).at(t, float(10 ** rng.uniform(-3, 1)))
        for fast, dense in zip(*fast_and_dense(problem, jax.random.key(seed)), strict=True):
            np.testing.assert_allclose(fast, dense, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("noise", [0.1, 1e-4])
def test_a_lone_site_gives_the_posterior_its_mean_and_variance(noise):
    model, X = make_model(d=1, readout="tanh", noise=noise), jnp.ones((1, 1))
    (target,), (variance,) = fit_sites(model, Data(X, jnp.array([0.6]), X))
    s = np.linspace(-6, 6, 200_001)
    weights = stats.norm.pdf(s, scale=model.signal**0.5) * stats.norm.pdf(
        0.6, np.tanh(s), noise**0.5
    )
    mean, spread = np.average(s, weights=weights), np.cov(s, aweights=weights, ddof=0)
    posterior = 1 / (1 / variance + 1 / model.signal)
    assert posterior * target / variance == pytest.approx(mean, rel=0.002)
    assert posterior == pytest.approx(spread, rel=0.02)
