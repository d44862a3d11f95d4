"""Each of the fast forms against dense linear algebra and automatic differentiation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bnn_equiv.numerics.arrays import split_vector
from bnn_equiv.posteriors.collapsed import Collapsed
from bnn_equiv.problems.problem import Problem
from tests.helpers import make_model

FORMS = {
    "n×n": ((6,), 4, "gaussian"),
    "p×p, dense GLM": ((2,), 5, "gaussian"),
    "p×p, low-rank GLM": ((4,), 9, "gaussian"),
    "ones": ((4,), 9, "ones"),
    "two hidden layers": ((4, 3), 5, "gaussian"),
}


@jax.jit
def fast_and_dense(problem):
    model, n = problem.student, problem.n
    data, teacher = problem.draw_from(*jax.random.split(jax.random.key(0)))
    posterior = Collapsed.build(model, data)
    q = posterior.position(teacher)
    hidden, linear = q.size, model.unknowns(n) - q.size

    def preoutput(q, rest, X):
        weights = model.unpack(jnp.concatenate([q, rest]), n)
        return model.preoutput(
            weights if X is data.X else weights._replace(xi=jnp.zeros(len(X))), X
        )

    def linear_model(q):
        """s = offset + design @ (a, v, ξ)."""
        zeros = jnp.zeros(linear)
        return preoutput(q, zeros, data.X), jax.jacfwd(preoutput, 1)(q, zeros, data.X)

    def log_likelihood(q):
        offset, design = linear_model(q)
        covariance = design @ design.T + model.noise * jnp.eye(n)
        return jax.scipy.stats.multivariate_normal.logpdf(data.y, offset, covariance)

    offset, design = linear_model(q)
    covariance = jnp.linalg.inv(jnp.eye(linear) + design.T @ design / model.noise)
    mean = covariance @ design.T @ (data.y - offset) / model.noise
    dense = (
        *jax.value_and_grad(log_likelihood)(q),
        preoutput(q, mean, data.X_test),
        mean,
        covariance,
    )

    # A completed draw is affine in its standard normals, which gives its mean and covariance.
    def completed(prior):
        prior = split_vector(prior, posterior.completion_shapes)
        return model.pack(posterior.complete(q, given, prior))[hidden:]

    given, zeros = posterior.given(q), jnp.zeros(model.p + model.d + 2 * n)
    root = jax.jacfwd(completed)(zeros)
    fast = *posterior.evaluate(q), posterior.predict(q), completed(zeros), root @ root.T
    return fast, dense


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("form", FORMS)
def test_likelihood_gradient_prediction_and_completion(form):
    widths, n, second_layer = FORMS[form]
    model = make_model(d=3, p=widths, second_layer=second_layer)
    rng = np.random.default_rng(0)
    for t in 0.0, 1.0, *rng.uniform(size=4).tolist():
        problem = Problem(n, 2, model, model).at(t, float(10 ** rng.uniform(-3, 1)))
        for fast, dense in zip(*fast_and_dense(problem), strict=True):
            np.testing.assert_allclose(fast, dense, rtol=1e-7, atol=1e-9)
