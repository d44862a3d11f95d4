"""A seed means one dataset, to the library and to the commands, whatever JAX's settings are."""

from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bnn_equiv
from tests.helpers import TINY, thorough

SIZES = {name: value for name, value in TINY.items() if name != "quiet"}


@contextmanager
def other_settings():
    """Set for the whole process, as a user would, so that a run's threads see them too."""
    changes = {"jax_threefry_partitionable": False, "jax_numpy_rank_promotion": "raise"}
    before = {name: jax.config.values[name] for name in changes}
    try:
        for setting in changes.items():
            jax.config.update(*setting)
        yield
    finally:
        for setting in before.items():
            jax.config.update(*setting)


def seen(weights, teacher, data):
    return jnp.concatenate([data.X[0], data.y, data.X_test[-1], teacher.W[0], teacher.a])


def test_a_dataset_does_not_depend_on_the_settings_or_on_jit():
    problem = bnn_equiv.problem(**SIZES, covariance="power:1")

    def compiled():
        return jax.jit(lambda problem: problem.dataset(seed=5, index=3))(problem)

    expected = jax.tree.leaves(compiled())
    with other_settings():
        for dataset in compiled(), problem.dataset(seed=5, index=3):
            for found, each in zip(jax.tree.leaves(dataset), expected, strict=True):
                np.testing.assert_allclose(found, each, atol=1e-6)


def test_train_sees_the_dataset_under_any_settings():
    labels = []

    def spy(X, y):
        labels.append(np.array(y))
        return lambda X: np.zeros(len(X))

    with other_settings():
        bnn_equiv.train(**TINY, method=spy, bayes=False, seed=5, first_dataset=3, datasets=2)
    data, _ = bnn_equiv.problem(**SIZES).dataset(seed=5, index=4)
    np.testing.assert_allclose(labels[-1], data.y, atol=1e-5)


@pytest.mark.parametrize(
    ("command", "model", "run"),
    [
        thorough("error", {}, {"estimator": "general", "datasets": 2}),
        thorough("error", {"readout": "probit", "side_information": 1}, {"datasets": 2}),
        thorough("sample", {}, {"evidence": False, "draws": 20}),
    ],
)
def test_a_command_that_samples_sees_the_dataset_under_any_settings(command, model, run):
    with other_settings():
        result = getattr(bnn_equiv, command)(**TINY, **model, **run, seed=5, observables=seen)
    problem = bnn_equiv.problem(**SIZES, **model)
    datasets = [problem.dataset(seed=5, index=k) for k in range(run.get("datasets", 1))]
    expected = np.mean([seen(None, teacher, data) for data, teacher in datasets], axis=0)
    found = [result.estimates[f"seen[{k}]"]["value"] for k in range(len(expected))]
    np.testing.assert_allclose(found, expected, atol=1e-5)
