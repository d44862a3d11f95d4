"""Every control variate has mean 0, on models that are far from the one that suggested it."""

import numpy as np
import pytest

from bnn_equiv.estimators import errors, gp, path
from bnn_equiv.problems.cases import NETWORK
from bnn_equiv.sampling.schedule import Schedule
from tests.helpers import make_sampler, sample_at
from tests.oracles import mean_of

pytestmark = pytest.mark.thorough

SIZES = {"d": 5, "p": 4, "n": 7, "noise": 0.2}
MODELS = {
    "tanh readout": {"readout": "tanh", "gain": 1.5},
    "kinks and a fixed layer": {"readout": "tanh", "activation": "relu", "second_layer": "ones"},
}


def assert_centred(columns):
    for column in columns.T:
        mean = mean_of(column)
        assert abs(mean.value) < 4 * mean.se < 0.06 * column.std()


def chains(sampler, t, datasets=8000):
    return sample_at(sampler, Schedule(10, 6, 8), datasets=datasets, step_size=0.15, t=t)


@pytest.mark.parametrize("name", ["tanh readout", "kinks and a fixed layer"])
def test_those_of_the_general_estimators(name):
    sampler = make_sampler(**SIZES, **MODELS[name])
    for t in 0.0, 1.0:
        values = errors.controls(chains(sampler, t))
        assert values.shape[1] == errors.CONTROLS
        assert_centred(values[:, values.std(axis=0) > 1e-6])

    inner, t = chains(sampler, 0.3), np.full(8000, 0.3)
    slope, design = path.path_slope(inner, t)
    unturned = path.terms(inner, NETWORK.at(0.3))["df_dt"] * 2 * np.sqrt(0.3 * 0.7)
    assert_centred(np.column_stack([slope - unturned, design[:, design.std(axis=0) > 1e-6]]))


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_those_of_the_gp_estimator_follow_the_noise_and_have_no_posterior_mean(activation):
    sampler = make_sampler(d=16, n=12, activation=activation)
    for name, t in ("monitor", 0.0), ("delta", 0.3):
        run = sample_at(sampler, Schedule(5, 6, 6), datasets=5000, step_size=0.3, t=t)
        means = run.summary.mean
        one, other = np.moveaxis(means[f"{name}_controls"], 1, 0)
        squares, overlaps = np.sum(one * other, -1), np.sum(one * means[name][:, 1:], -1)
        assert_centred(run.weight[:, None] * np.hstack([squares, overlaps]))
        controlled = gp.controlled_means(run, name, gp.fit_controls(run, name))
        assert controlled.var(axis=1).mean() < 0.8 * means[name].var(axis=1).mean()


def test_they_remove_most_of_the_variance_of_the_error():
    sampler = make_sampler(d=16, readout="tanh", estimator="general")
    both = chains(sampler, 0.0, 600)
    pilot, run = both.select(np.arange(100)), both.select(np.arange(100, 600))
    coefficients = errors.coefficients_of(pilot)
    plain, controlled = (errors.error_parts(run, x)["excess"] for x in ({}, coefficients))
    assert controlled.var() < plain.var() / 3
