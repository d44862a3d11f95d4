"""`compare` on every channel, against brute force."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import bnn_equiv
from tests import channel_oracles as laws
from tests.helpers import TINY, exhaustive
from tests.oracles import assert_agrees, mean_of

pytestmark = pytest.mark.thorough


class Logistic(bnn_equiv.Channel):
    outcomes = (-1, 1)
    many_modes = False

    def log_likelihood(self, y, s, noise):
        return jax.nn.log_sigmoid(y * s / noise)


def plain(f):
    return laws.additive(f, 0.3)


CHANNELS = {
    "abs": ({"readout": "abs"}, plain(abs), "rotation"),
    "sign": ({"readout": "sign"}, plain(np.sign), "guided"),
    "probit": (
        {"readout": "probit"},
        laws.binary(lambda s: special.ndtr(s / 0.3**0.5)),
        "rotation",
    ),
    "flip": ({"flip": 0.2}, laws.flipped(plain(lambda s: s), 0.2), "rotation"),
    "sign activation": ({"activation": "sign"}, plain(lambda s: s), "blocks"),
    "own channel": (
        {"readout": Logistic},
        laws.binary(lambda s: special.expit(s / 0.3)),
        "rotation",
    ),
    "own steps": ({"readout": jnp.round, "activation": "sign"}, plain(np.round), "blocks"),
}
LARGEST_SE = {"error": 0.01, "misclassification": 0.003}


@pytest.mark.parametrize("name", exhaustive(CHANNELS, "own steps", "sign activation"))
def test_each_channel_matches_brute_force(name):
    options, law, sampler = CHANNELS[name]
    result = bnn_equiv.compare(**TINY, **options, datasets=2048 if "flip" in options else 1024)
    assert (result.status, result.plan["sampler"]) == ("ok", sampler), result.warnings
    assert ("network_misclassification" in result.estimates) == (
        name in ("sign", "probit", "own channel")
    )

    phi = np.sign if "activation" in options else np.tanh
    for side, t in ("network", 0.0), ("glm", 1.0):
        known = laws.brute_force(law, phi, t=t)
        for quantity, value in known.items():
            if estimate := result.estimates.get(f"{side}_{quantity}"):
                assert_agrees(estimate, value, max_se=LARGEST_SE.get(quantity, 0.02))
        if result.plan["estimator"] == "annealing":
            lower, upper = (
                result.estimates[f"{side}_free_entropy_{k}"] for k in ("lower", "upper")
            )
            assert lower.value < result.estimates[f"{side}_free_entropy"].value < upper.value
    inner = result.path[1]
    known = laws.brute_force(law, phi, t=inner["t"], sets=400)["free_entropy"]
    assert_agrees(inner["free_entropy"], known, max_se=0.02)


def test_annealing_a_collapsed_posterior_matches_the_gp_estimator():
    annealed = bnn_equiv.compare(**TINY, estimator="annealing", datasets=4096)
    exact = bnn_equiv.compare(**TINY, datasets=256, seed=1)
    assert annealed.status == "ok", annealed.warnings
    for name in "free_entropy_gap", "error_gap":
        assert_agrees(annealed.estimates[name], exact.estimates[name], max_se=0.005)


@pytest.mark.exhaustive
def test_flips_with_little_noise_match_a_sum_over_all_flips():
    """The mode at −s is many nats deep here, and only the mirror move leads out of it."""
    sizes = {"d": 4, "n": 12, "noise": 0.05, "flip": 0.1}
    result = bnn_equiv.compare(
        **sizes, p=1, activation="linear", datasets=128, quiet=True, tempering="off"
    )
    assert result.records["glm/bracket"].mean() < 0.3
    assert_agrees(result.estimates["glm_free_entropy"], laws.flipped_glm(**sizes), max_se=0.03)


def test_bounds_that_stay_apart_make_a_run_unreliable():
    result = bnn_equiv.compare(**TINY | {"noise": 0.003}, readout="probit", rungs=1, datasets=64)
    assert result.status == "unreliable"
    assert any("ln Z are far apart" in warning for warning in result.warnings)
    lower, value, upper = (
        result.estimates[f"glm_free_entropy{k}"].value for k in ("_lower", "", "_upper")
    )
    assert lower < value < upper < 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"readout": "sign", "sampler": "nuts"}, "sampler, readout: nuts needs a gradient"),
        ({"activation": "sign", "sampler": "collapsed"}, "sampler, activation: .* use blocks"),
        ({"activation": "sign", "sampler": "guided"}, "sampler, activation: .* use blocks"),
        ({"flip": 0.1, "sampler": "collapsed"}, "sampler, flip: collapsed needs the identity"),
        ({"readout": "probit", "estimator": "general"}, "estimator: general needs a smooth"),
        ({"flip": 1.5}, "flip: expected a number up to 1"),
    ],
)
def test_a_meaningless_combination_is_refused(options, message):
    with pytest.raises(bnn_equiv.ConfigError, match=message):
        bnn_equiv.compare(**TINY, **options)


def test_the_error_bar_of_a_misclassification_holds_though_the_signs_are_noisy():
    """After one faint label y, a new one has the mean y (2/π) arcsin c, for their correlation c."""
    x, x_new = np.random.default_rng(0).normal(size=(2, 10**6, 2)) / np.sqrt(2)
    c = np.sum(x * x_new, 1) / np.sqrt((np.sum(x**2, 1) + 20) * (np.sum(x_new**2, 1) + 20))
    known = mean_of((1 - abs(2 / np.pi * np.arcsin(c))) / 2)
    options = TINY | {"n": 1, "noise": 20, "activation": "linear", "readout": "probit"}
    result = bnn_equiv.error(**options, datasets=2048)
    assert result.status == "ok", result.warnings
    assert any("too noisy for their signs" in warning for warning in result.warnings)
    alone = mean_of(result.records["glm_misclassification"])
    assert alone.value < known.value - 5 * alone.se, "the bias must be real"
    assert_agrees(result.estimates["glm_misclassification"], known, max_se=0.004)
    low, high = result.estimates["glm_misclassification"].interval
    assert low < known.value < high
