"""On log weights whose law is known: if w is −Gamma(k, θ), then Z = (1 + θ)^−k and the reverse
weights are −Gamma(k, θ/(1 + θ))."""

import numpy as np
import pandas as pd
import pytest

from bnn_equiv.estimators.evidence import Bracket, log_mean_exp
from bnn_equiv.records import averaging
from tests.oracles import Known, assert_agrees, mean_of

SHAPE, SCALE = 8, 0.35
LOG_Z = -SHAPE * np.log1p(SCALE)


def weights(rng, *shape):
    return -rng.gamma(SHAPE, SCALE, shape), -rng.gamma(SHAPE, SCALE / (1 + SCALE), shape)


def test_the_third_cumulant_is_taken_out_of_the_midpoint():
    forward, reverse = weights(np.random.default_rng(0), 100_000, 2)
    bracket, midpoint = Bracket.of(forward, reverse), mean_of((forward + reverse).mean(axis=1) / 2)
    assert LOG_Z - midpoint.value > 20 * midpoint.se
    assert_agrees(mean_of(bracket.value), Known(LOG_Z), max_se=0.002)


@pytest.mark.parametrize("chains", [2, 8])
@pytest.mark.parametrize("depth", [10, 1000])
def test_chains_in_a_poor_mode_leave_the_bounds_true(chains, depth):
    """A tenth of the forward chains is lost, so the rest stand for a Z that is 10/9 as large."""
    rng = np.random.default_rng(3)
    forward, reverse = weights(rng, 100_000, chains)
    bracket = Bracket.of(forward - depth * (rng.random(forward.shape) < 0.1), reverse)
    log_z = LOG_Z + np.log(0.9)
    assert bracket.lower.mean() < log_z < bracket.upper.mean()
    assert abs(np.median(bracket.value) - log_z) < 0.15


def test_the_variance_of_ln_z_excludes_the_noise_of_annealing():
    rng = np.random.default_rng(1)
    truths = rng.normal(scale=0.5, size=(40_000, 1))
    bracket = Bracket.of(*(truths + each for each in weights(rng, 40_000, 2)))
    columns = {"glm.forward": bracket.lower, "glm.reverse": bracket.upper}
    found = averaging.estimates(pd.DataFrame(columns | {"audited": True}))
    assert bracket.value.var() > 0.4
    assert_agrees(found["glm_free_entropy_variance"], Known(0.25), max_se=0.004)


def test_many_forward_weights_give_ln_z_with_an_honest_error():
    runs = [log_mean_exp(each) for each in weights(np.random.default_rng(2), 4000, 64)[0]]
    values, errors = np.array([(each.value, each.se) for each in runs]).T
    assert_agrees(mean_of(values), Known(LOG_Z), max_se=0.002)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=4 / np.sqrt(8000))
