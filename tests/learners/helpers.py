"""One method on one dataset."""

import math
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sample import TrainConfig, key_of
from bnn_equiv.learners.learner import learn
from bnn_equiv.learners.trainer import LEARNERS, settings_for
from bnn_equiv.model.network import Data
from bnn_equiv.problems.building import build_problem

KEY = jax.random.key(0)
WITH_OFFSETS = [
    {"activation": "relu"},
    {"activation": "relu", "intercept": False},
    {"activation": "relu", "second_layer": "ones"},
    {"activation": "hermite:0.5,0,1"},
    {"depth": 2, "bias_variance": 0.5, "prior_variance": 2},
]


def make_settings(method, **options):
    config = resolve(None, options, TrainConfig)
    return settings_for(method, config, build_problem(config, None).student)


def fit(method, data, *, marks=None, **options):
    n, d = data.X.shape
    settings = make_settings(method, d=d, n=n, **options)
    settings = settings if marks is None else replace(settings, marks=np.array(marks))
    train = jax.jit(partial(learn, LEARNERS[key_of(method)].fit))
    return jax.tree.map(np.asarray, train(settings, KEY, data))


def dataset(n, d, seed=0, test=50):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n + test, d)) / math.sqrt(d)
    return Data(X[:n], np.tanh(X[:n] @ rng.normal(size=d)) + 0.3 * rng.normal(size=n), X[n:])


def ridge(data, penalty):
    X, y, X_new = data
    return X_new @ np.linalg.solve(X.T @ X + penalty * np.eye(X.shape[1]), y @ X)


def glm_mean(model, data):
    """The GLM's posterior mean with the identity readout, as a Gaussian process's."""
    glm, (X, y, X_new) = model.glm, data
    seen, new = ((glm.intercept or 0) ** 2 + glm.rho**2 * rows @ X.T for rows in (X, X_new))
    noise = (glm.epsilon + model.noise) * np.eye(len(y))
    return glm.offset + new @ np.linalg.solve(seen + noise, y - glm.offset)


def rms(x):
    return np.sqrt(np.mean(np.square(x)))
