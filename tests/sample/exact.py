"""The evidence and the predictions of one dataset, in plain NumPy and with no Markov chain."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tests.channel_oracles import prior_draws
from tests.oracles import Known


class Answer(NamedTuple):
    log_evidence: Known
    means: list[Known]
    sds: np.ndarray | None = None


def linear_network(x, y, x_new, p, noise):
    """Given Q = χ²_p/p the labels are N(0, Q XXᵀ + ΔI), which leaves a quadrature over ln Q."""
    X, X_new = x / np.sqrt(x.shape[1]), x_new / np.sqrt(x.shape[1])
    log_q, step = np.linspace(-60 / p - 3, 5, 4000, retstep=True)
    q = np.exp(log_q)[:, None]
    spectrum, U = np.linalg.eigh(X @ X.T)
    variances, cross = q * spectrum.clip(0) + noise, X_new @ X.T @ U
    log_joint = stats.norm.logpdf(y @ U, scale=np.sqrt(variances)).sum(axis=1)
    log_joint += stats.gamma.logpdf(q[:, 0], p / 2, scale=2 / p) + log_q + np.log(step)
    means = (q * (y @ U) / variances) @ cross.T
    spreads = noise + q * (X_new**2).sum(axis=1) - (q**2 / variances) @ cross.T**2
    weights = special.softmax(log_joint)
    mean = weights @ means
    sds = np.sqrt(weights @ (spreads + (means - mean) ** 2))
    return Answer(Known(special.logsumexp(log_joint)), list(map(Known, mean)), sds)


def brute_force(x, y, x_new, p, law, *, t=0.0, phi=np.tanh, draws=400_000):
    """By weighting draws from the prior. t = 1 is the GLM."""
    X = np.vstack([x, x_new]) / np.sqrt(x.shape[1])
    return weighted(*prior_draws(np.random.default_rng(5), [X], p, phi, t, draws), y, law)


def weighted(s, y, law):
    """From draws of the prior's s at the training rows, and then at the new ones."""
    draws, n = len(s), len(y)
    likelihood = law.density(y, s[:, :n]).prod(axis=1)
    weights, predictions = likelihood / likelihood.sum(), law.mean(s[:, n:])
    assert 1 / np.sum(weights**2) > 2000, "too few effective draws for brute force"
    mean = weights @ predictions
    errors = np.sqrt(weights**2 @ (predictions - mean) ** 2)
    log_evidence = Known(np.log(likelihood.mean()), np.sqrt(draws) * weights.std())
    return Answer(log_evidence, list(map(Known, mean, errors)))


def tiny_dataset(law, *, n=5, rows=4):
    """x, y and x_new with d = 2. The labels come from no network."""
    rng = np.random.default_rng(6)
    x = rng.normal(size=(n + rows, 2))
    return x[:n], law.draw(x[:n] @ [0.8, -0.5], rng), x[n:]
