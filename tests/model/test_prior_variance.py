"""The model with a prior variance in each layer, against networks written out in NumPy."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats

from bnn_equiv import ConfigError, numpyro_model
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.model.kernels import wide_kernels
from bnn_equiv.model.network import Data, Model, Weights
from bnn_equiv.posteriors.posterior import Joint
from bnn_equiv.sampling import extensive
from tests.learners.test_regression import erf_moments

pytestmark = pytest.mark.usefixtures("float64")


def model_with(**options):
    return Model.from_config(resolve(None, options, SampleConfig))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"prior_variance": 2, "depth": 2}, (2, 2, 2)),
        ({"prior_variance": "0.5, 1/p", "p": 8}, (0.5, 0.125)),
        ({"prior_variance": np.array([3, 2, 1]), "p": (4, 5)}, (3, 2, 1)),
        ({"prior_variance": 2, "second_layer": "ones"}, (2, 1)),
    ],
)
def test_the_option_gives_each_layer_its_variance(options, expected):
    assert resolve(None, options, SampleConfig).prior_variances == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_variance": (1, 2, 3)}, "give one number, or 2"),
        ({"prior_variance": 0}, "prior_variance"),
        ({"prior_variance": "1,1/d"}, "expected one number"),
        ({"prior_variance": (1, 2), "teacher_p": (4, 4)}, "depth must be the same"),
    ],
)
def test_a_meaningless_prior_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        resolve(None, options, SampleConfig)


@pytest.mark.parametrize("seed", range(4))
def test_outputs_kernels_and_the_glm_follow_the_prior(seed):
    rng, depth = np.random.default_rng(seed), 1 + seed % 3
    variances, X = rng.uniform(0.2, 3, depth + 1), rng.normal(size=(5, 4)) / 2
    model = model_with(d=4, p=3, depth=depth, activation="erf", gain=0.8, prior_variance=variances)

    weights = model.unpack(rng.normal(size=model.unknowns(5)), 5)
    h = X
    for variance, W in zip(variances, weights.layers[:-1], strict=False):
        h = special.erf(0.8 * h @ (variance**0.5 * W).T) / np.sqrt(3)
    expected = h @ (variances[-1] ** 0.5 * weights.a)
    assert model.preoutput(weights, X) == pytest.approx(expected)
    assert model.for_actual_weights.preoutput(model.actual(weights), X) == pytest.approx(expected)

    K = tangent = X @ X.T
    slope, square = 1.0, np.ones((1, 1))
    for factor in 0.64 * variances[:-1]:
        K, slopes = erf_moments(factor * K)
        tangent = K + factor * slopes * tangent
        slope *= 2 * np.sqrt(factor / np.pi / (1 + 2 * factor * square.item()))
        square = erf_moments(factor * square)[0]
    np.testing.assert_allclose(wide_kernels(model, X, 5), variances[-1] * np.array([K, tangent]))
    assert model.rho == pytest.approx(variances[-1] ** 0.5 * slope)
    assert model.signal == pytest.approx(variances[-1] * square.item())


@pytest.mark.parametrize("second_layer", ["gaussian", "ones"])
def test_the_sites_of_the_numpyro_model_have_the_prior(second_layer):
    rng = np.random.default_rng(0)
    x, y, W, a = (rng.normal(size=shape) for shape in ((3, 2), 3, (4, 2), 4))
    sites, expected = {"W": W, "a": a}, stats.norm.logpdf(W, scale=3**0.5).sum()
    if second_layer == "ones":
        sites, a = {"W": W}, np.full(4, 0.5)
    else:
        expected += stats.norm.logpdf(a, scale=0.5).sum()
    expected += stats.norm.logpdf(y, np.tanh(x @ W.T / 2**0.5) @ a / 2, 0.1**0.5).sum()
    options = {"p": 4, "prior_variance": (3, "1/p"), "second_layer": second_layer}
    assert log_density(numpyro_model, (x, y), options, sites)[0] == pytest.approx(expected)


def test_the_force_of_the_extensive_sampler_follows_the_prior():
    rng = np.random.default_rng(1)
    model = model_with(d=4, p=3, second_layer="signs", prior_variance=(2.5, 0.3))
    X, y = rng.normal(size=(9, 4)) / 2, rng.normal(size=9)
    posterior = Joint(model, Data(X, y, X))
    q = model.pack(Weights((rng.normal(size=(3, 4)), np.ones(3)), np.ones(4), np.ones(9)))
    assert extensive.applies(model)
    value, gradient = jax.value_and_grad(posterior.log_likelihood)(q)
    found = extensive._blurred(posterior, 1e-6, q)
    assert float(found[0]) == pytest.approx(float(value))
    assert np.asarray(found[1]) == pytest.approx(np.asarray(gradient))
