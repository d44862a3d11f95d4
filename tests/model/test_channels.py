from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from bnn_equiv import Channel, ConfigError
from bnn_equiv.problems.problem import Problem
from tests import channel_oracles as laws
from tests.helpers import make_model
from tests.oracles import Known, assert_agrees, mean_of

pytestmark = pytest.mark.usefixtures("float64")

LAWS = {
    "identity": laws.additive(lambda s: s, 0.3),
    "tanh": laws.additive(np.tanh, 0.3),
    "abs": laws.additive(abs, 0.3),
    "sign": laws.additive(np.sign, 0.3),
    "probit": laws.binary(lambda s: special.ndtr(s / np.sqrt(0.3))),
}


@pytest.mark.parametrize("flip", [0, 0.2, 1])
@pytest.mark.parametrize("readout", LAWS)
def test_a_channel_states_one_law_in_its_likelihood_labels_and_moments(readout, flip):
    model, law = (
        make_model(readout=readout, noise=0.3, flip=flip),
        laws.flipped(LAWS[readout], flip),
    )
    rng = np.random.default_rng(0)
    s = np.repeat([[-0.9], [0.2]], 40_000, axis=1)
    y = np.asarray(model.labels(jnp.asarray(s), *jnp.asarray(rng.normal(size=(2, *s.shape)))))
    np.testing.assert_allclose(np.exp(model.log_likelihood(y, s)), law.density(y, s), rtol=1e-9)
    for labels, mean, variance in zip(y, *model.moments(jnp.asarray(s[:, 0])), strict=True):
        assert_agrees(mean_of(labels), Known(mean), max_se=0.007)
        assert_agrees(mean_of((labels - float(mean)) ** 2), Known(variance), max_se=0.01)


def test_the_probit_likelihood_holds_far_into_its_tail():
    model = make_model(readout="probit", noise=1e-4)
    value, slope = jax.value_and_grad(model.log_likelihood, argnums=1)(1.0, -3.0)
    assert value == pytest.approx(stats.norm.logcdf(-300))
    assert slope == pytest.approx(3e4, rel=1e-4)


@pytest.mark.parametrize("t", [0.3, 1.0])
def test_a_coupled_teacher_is_a_prior_draw_with_the_same_linear_part(t):
    model = make_model(d=3, p=2, activation="linear")
    keys, X = jax.random.split(jax.random.key(0), 20_000), jnp.eye(3)

    def teachers(t):
        teacher = replace(model, t=t)
        return jax.vmap(Problem(3, 1, teacher, teacher, coupled=True).label, (0, None))(keys, X)[1]

    turned, plain = teachers(t), teachers(0.0)
    covariance = np.cov(jax.vmap(model.pack)(turned).T)
    assert abs(covariance - np.eye(len(covariance))).max() < 4 * np.sqrt(2 / len(keys))

    def direction(weights):
        return np.einsum("kp,kpd->kd", weights.a, weights.W) / np.hypot(*weights.a.T)[:, None]

    linear = np.sqrt(1 - t) * direction(turned) + np.sqrt(t) * turned.v
    np.testing.assert_allclose(linear, direction(plain), atol=1e-9)


class Laplace(Channel):
    many_modes = False

    def log_likelihood(self, y, s, noise):
        return -jnp.abs(y - s) - jnp.log(2.0)

    def labels(self, s, z, noise):
        return s - jnp.sign(z) * (jax.scipy.special.log_ndtr(-jnp.abs(z)) + jnp.log(2.0))

    def moments(self, s, noise):
        return s, 2.0


class Unnormalised(Laplace):
    def log_likelihood(self, y, s, noise):
        return -jnp.abs(y - s)


class WrongVariance(Laplace):
    def moments(self, s, noise):
        return s, 1.0


class InNumPy(Laplace):
    def log_likelihood(self, y, s, noise):
        return -np.abs(y - s) - np.log(2)


class Coin(Channel):
    outcomes = (0, 1)

    def log_likelihood(self, y, s, noise):
        return jax.nn.log_sigmoid((2 * y - 1) * s)


class WithoutOutcomes(Coin):
    outcomes = None


@pytest.mark.parametrize("readout", [Laplace, Laplace(), Coin])
def test_a_sound_channel_of_the_users_passes_its_trial(readout):
    model = make_model(readout=readout)
    expected = special.expit(0.7) if readout is Coin else 0.7
    assert model.moments(jnp.array([0.7]))[0] == pytest.approx(expected)
    assert model.fingerprints["readout"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"readout": Unnormalised}, "not the normalised law"),
        ({"readout": WrongVariance}, "moments is not"),
        ({"readout": InNumPy}, "JAX arrays"),
        ({"readout": WithoutOutcomes}, "needs labels"),
        ({"readout": Coin, "flip": 0.1}, "symmetric about 0"),
        ({"readout": dict}, "a function or a bnn_equiv.Channel"),
        ({"readout": jnp.cumsum}, "each element"),
        ({"readout": jnp.log}, "not finite"),
    ],
)
def test_a_faulty_one_is_refused_with_its_cause(options, cause):
    with pytest.raises(ConfigError, match=f"^readout: .*{cause}"):
        make_model(**options)


@pytest.mark.parametrize(
    ("function", "has_gradient", "many_modes"),
    [(jax.nn.relu, True, False), (jnp.cos, True, True), (jnp.round, False, False)],
)
def test_a_readout_of_the_users_is_searched_for_jumps_and_turns(function, has_gradient, many_modes):
    model = make_model(readout=function)
    assert (model.has_gradient, model.many_modes) == (has_gradient, many_modes)


def test_the_constants_of_an_activation_that_jumps_away_from_0():
    model = make_model(activation=lambda x: jnp.where(x > 0.3, 1.0, 0.0), gain=2)
    assert model.rho == pytest.approx(stats.norm.pdf(0.15), abs=1e-10)
    assert model.signal == pytest.approx(stats.norm.sf(0.15), abs=1e-10)
