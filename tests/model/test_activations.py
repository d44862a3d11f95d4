import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from bnn_equiv import ConfigError
from bnn_equiv.numerics.host import evaluate
from tests.helpers import make_model
from tests.oracles import ACTIVATIONS, gaussian_mean


@pytest.mark.parametrize(
    ("activation", "rho", "root_epsilon"),
    # Cui, Krzakala, Zdeborová 2023, and Loureiro et al., GCMProject.
    [("tanh", 0.605706, 0.165576), ("erf", 2 / math.sqrt(3 * math.pi), 0.200364)],
)
def test_published_constants(activation, rho, root_epsilon):
    model = make_model(activation=activation)
    assert (model.rho, math.sqrt(model.epsilon)) == pytest.approx((rho, root_epsilon), abs=1e-6)


@pytest.mark.parametrize("gain", [0.1, 1, 2.5, 20])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_constants_match_adaptive_quadrature(name, gain):
    phi, model = ACTIVATIONS[name], make_model(activation=name, gain=gain)
    rho = gaussian_mean(lambda z: z * phi(gain * z))
    mean = gaussian_mean(lambda z: phi(gain * z))
    epsilon = gaussian_mean(lambda z: (phi(gain * z) - mean - rho * z) ** 2)
    found = model.rho, model.epsilon, model.glm.intercept or 0
    assert found == pytest.approx((rho, epsilon, mean), rel=1e-8, abs=1e-12)


def test_a_users_activation_may_have_kinks_anywhere():
    model = make_model(activation=lambda x: jnp.clip(x, -0.7, 0.7))
    assert model.rho == pytest.approx(math.erf(0.7 / math.sqrt(2)), abs=1e-6)


def test_a_users_function_that_has_changed_is_not_served_from_a_cache():
    threshold = 1.0

    def phi(x):
        return jnp.where(x > threshold, 1.0, 0.0)

    first, again = make_model(activation=phi), make_model(activation=phi)
    threshold = 1.02
    second = make_model(activation=phi)
    assert first.activation == again.activation != second.activation
    assert (first.rho, second.rho) == pytest.approx(stats.norm.pdf([1, 1.02]), abs=5e-4)
    assert not np.allclose(first.activation.fingerprint, second.activation.fingerprint)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.tanh, "jax.numpy"),
        (math.tanh, "jax.numpy"),
        (lambda x, y: x, "TypeError"),
        (lambda x: x - x.mean(), "each element"),
        (jnp.sum, "each element"),
        (jnp.log, "not finite"),
        (lambda x: 0 * x, "non-zero mean square"),
        (lambda x: jnp.exp(x**2), "finite, non-zero mean square"),
    ],
)
def test_an_unusable_activation_is_refused(function, message):
    with pytest.raises(ConfigError, match=f"activation.*{message}"):
        make_model(activation=function)


@pytest.mark.parametrize("seed", range(4))
def test_a_hermite_series_is_numpys_and_has_its_constants(seed):
    rng = np.random.default_rng(seed)
    series = rng.normal(size=2 + 3 * seed)
    model = make_model(activation="hermite:" + ",".join(map(str, series)))
    x = rng.normal(size=20)
    expected = np.polynomial.hermite_e.hermeval(x, series)
    assert evaluate(model.activation.function, x) == pytest.approx(expected, rel=1e-9)
    variances = series**2 * special.factorial(np.arange(len(series)))
    assert model.rho == pytest.approx(series[1], rel=1e-8)
    assert model.epsilon == pytest.approx(variances[2:].sum(), rel=1e-8)
    assert model.glm.intercept == pytest.approx(abs(series[0]), rel=1e-8)


def test_equal_hermite_series_are_one_activation():
    found = {
        make_model(activation=x).activation for x in ("hermite:0,1,.5", " Hermite:-0, 1.0,5e-1,0")
    }
    assert [each.name for each in found] == ["hermite:0,1,0.5"]


@pytest.mark.parametrize(
    ("series", "words"),
    [
        ("", "one number"),
        ("1", "degree 0"),
        ("0,1,x", "'x'"),
        ("0,1,inf", "finite"),
        ("1," * 11 + "1", "degree 11"),
    ],
)
def test_a_bad_hermite_series_is_refused(series, words):
    with pytest.raises(ConfigError, match=words):
        make_model(activation=f"hermite:{series}")
