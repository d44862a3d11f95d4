"""Independent answers for any channel, in plain NumPy and with no Markov chain."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tests.oracles import gaussian_mean, mean_of


class Law(NamedTuple):
    """Of a label given s."""

    draw: Callable
    density: Callable
    mean: Callable


def additive(f, noise):
    return Law(
        lambda s, rng: f(s) + np.sqrt(noise) * rng.normal(size=s.shape),
        lambda y, s: np.exp(-((y - f(s)) ** 2) / (2 * noise)) / np.sqrt(2 * np.pi * noise),
        f,
    )


def binary(chance):
    """`chance` is that of the label +1."""
    return Law(
        lambda s, rng: np.where(rng.random(s.shape) < chance(s), 1.0, -1.0),
        lambda y, s: (1 - y) / 2 + y * chance(s),
        lambda s: 2 * chance(s) - 1,
    )


def flipped(law, flip):
    return Law(
        lambda s, rng: law.draw(s, rng) * np.where(rng.random(s.shape) < flip, -1, 1),
        lambda y, s: (1 - flip) * law.density(y, s) + flip * law.density(-y, s),
        lambda s: (1 - 2 * flip) * law.mean(s),
    )


def prior_draws(rng, X, p, phi, t, count):
    """s at the rows of X, for `count` draws of all weights."""
    rho = gaussian_mean(lambda z: z * phi(z)) if t else 0
    epsilon = max(gaussian_mean(lambda z: phi(z) ** 2) - rho**2, 0) if t else 0

    def draw(X):
        hidden = phi(rng.normal(size=(count * p, X.shape[1])) @ X.T).reshape(count, p, -1)
        network = np.einsum("kp,kpn->kn", rng.normal(size=(count, p)), hidden) / np.sqrt(p)
        glm = rho * rng.normal(size=(count, X.shape[1])) @ X.T
        glm += np.sqrt(epsilon) * rng.normal(size=glm.shape)
        return np.sqrt(1 - t) * network + np.sqrt(t) * glm

    return map(draw, X)


def brute_force(law, phi=np.tanh, *, t=0.0, d=2, p=3, n=3, sets=1200, teachers=30, draws=1000):
    """Each quantity with the teacher left out of the sums over prior draws and with it counted
    in. The two err by as much in opposite directions, to first order, and are averaged."""
    rng = np.random.default_rng(3)
    inputs = rng.normal(size=(sets, n + 8, d)) / np.sqrt(d)
    rows, sizes = [], []
    for s in prior_draws(rng, inputs, p, phi, t, teachers + draws):
        own, others = s[:teachers], s[teachers:]
        y = law.draw(own, rng)
        like = np.prod([law.density(y[:, k, None], others[:, k]) for k in range(n)], axis=0)
        fit = law.density(y[:, :n], own[:, :n]).prod(axis=1)
        total, weighted = like.sum(1), like @ law.mean(others[:, n:])
        totals = np.array([total, total + fit])
        means = np.array([weighted, weighted + fit[:, None] * law.mean(own[:, n:])])
        means /= totals[..., None]
        log_z = np.log(totals / [[draws], [draws + 1]]).mean(axis=0) / n
        wrong = np.mean(np.sign(means) * np.sign(y[:, n:]) < 0) + np.mean(means == 0) / 2
        error, information = np.mean((means - y[:, n:]) ** 2), np.mean(np.log(fit) / n - log_z)
        rows.append([error, wrong, log_z.mean(), information, np.mean(log_z**2)])
        sizes.append(np.median(total**2 / np.maximum((like**2).sum(1), 1e-300)))
    assert np.median(sizes) > 60, "too few effective draws for brute force"
    *columns, squares = np.transpose(rows)
    f = columns[2]
    columns.append(squares - 2 * f * f.mean() + f.mean() ** 2)
    names = "error", "misclassification", "free_entropy", "mutual_information"
    return dict(zip((*names, "free_entropy_variance"), map(mean_of, columns), strict=True))


def paired_gaps(law, sets, *, d=2, p=3, n=3, teachers=200, draws=400, seed=6):
    """Both gaps by the same sums as `brute_force`. Each network has a GLM with the same linear part
    and the same label noise, so that the gaps are sharper than either side."""
    rng, count = np.random.default_rng(seed), teachers + draws
    rho = gaussian_mean(lambda z: z * np.tanh(z))
    epsilon = gaussian_mean(lambda z: np.tanh(z) ** 2) - rho**2

    def losses(s, noise_seed):
        own, others = s[:teachers], s[teachers:].astype(np.float32)
        y, truth = law.draw(own[:, :n], np.random.default_rng(noise_seed)), law.mean(own[:, n:])
        like = 1
        for label, values in zip(y.T.astype(np.float32), others.T, strict=False):
            like = like * law.density(label[:, None], values)
        fit = law.density(y, own[:, :n]).prod(axis=1)
        total, weighted = like.sum(1), like @ law.mean(others[:, n:])
        totals = np.array([total, total + fit])
        means = np.array([weighted, weighted + fit[:, None] * truth]) / totals[..., None]
        labels = law.draw(own[:, n:], np.random.default_rng(noise_seed + 1))
        error = np.mean((means - truth) ** 2) + np.mean((labels - truth) ** 2)
        return np.array([error, np.log(totals / [[draws], [draws + 1]]).mean() / n])

    gaps = []
    for noise_seed in rng.integers(2**60, size=sets):
        X = rng.normal(size=(n + 8, d)) / np.sqrt(d)
        W, a = rng.normal(size=(count, p, d)), rng.normal(size=(count, p))
        hidden = np.tanh(W.reshape(-1, d) @ X.T).reshape(count, p, -1)
        network = np.einsum("kp,kpn->kn", a, hidden) / np.sqrt(p)
        v = np.einsum("kp,kpd->kd", a / np.linalg.norm(a, axis=1, keepdims=True), W)
        glm = rho * v @ X.T + np.sqrt(epsilon) * rng.normal(size=network.shape)
        gaps.append(losses(network, noise_seed) - losses(glm, noise_seed))
    names = "error_gap", "free_entropy_gap"
    return dict(zip(names, map(mean_of, np.transpose(gaps)), strict=True))


def probit_gaps(sets, *, noise=0.3, d=2, p=3, draws=200, seed=8):
    """Both gaps at n = 3 from orthant probabilities. Given the hidden layer, a label is the sign of
    a Gaussian, so only W and X are sampled. A jackknife removes the bias of order 1/draws."""
    rng, y = np.random.default_rng(seed), np.array(list(product([1.0, -1.0], repeat=3)))
    rho = gaussian_mean(lambda z: z * np.tanh(z))
    epsilon = gaussian_mean(lambda z: np.tanh(z) ** 2) - rho**2

    def losses(moments):
        training, test, all_four = np.split(moments.mean(axis=0), [3, 6])
        chance = (1 + y.prod(axis=1, keepdims=True) * y @ training) / 8
        agreement = (y @ test + y.prod(axis=1, keepdims=True) * all_four) / 8
        error = 1 - np.sum(agreement**2 / chance, axis=0)
        return np.array([error, np.sum(chance * np.log(chance), axis=0) / 3]).mean(axis=1)

    gaps = []
    for _ in range(sets // 50):
        X = rng.normal(size=(50, 4, d)) / np.sqrt(d)
        hidden = np.tanh(X @ rng.normal(size=(draws, 50, d, p)))
        network = _sign_moments(hidden @ hidden.mT / p + noise * np.eye(4))
        glm = _sign_moments(rho**2 * (X @ X.mT)[None] + (epsilon + noise) * np.eye(4))
        halves = np.mean([losses(half) for half in np.split(network, 2)], axis=0)
        gaps.append(2 * losses(network) - halves - losses(glm))
    return dict(
        zip(("error_gap", "free_entropy_gap"), map(mean_of, np.transpose(gaps)), strict=True)
    )


def _sign_moments(covariance):
    """For the signs y₀, y₁, y₂ and y* of four Gaussians, give E y₁y₂, E y₂y₀, E y₀y₁, each E yⱼy*,
    and E y₀y₁y₂y*, along the second axis. The last is Plackett's integral, along a path that scales
    the correlations with y* from 0."""
    sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    r = np.moveaxis(covariance / sd[..., None] / sd[..., None, :], (-2, -1), (0, 1))
    turns, all_four = ((0, 1, 2), (1, 2, 0), (2, 0, 1)), 0
    for (j, a, b), (t, weight) in product(turns, np.transpose(special.roots_sh_legendre(6))):
        left = 1 - (t * r[3, j]) ** 2
        u, v = ((t * r[3, k] - t * r[3, j] * r[j, k]) / np.sqrt(left) for k in (a, b))
        partial = r[a, b] - r[j, a] * r[j, b] - u * v
        partial /= np.sqrt((1 - r[j, a] ** 2 - u**2) * (1 - r[j, b] ** 2 - v**2))
        all_four += weight * r[3, j] / np.sqrt(left) * np.arcsin(partial) * 2 / np.pi
    pairs = np.arcsin([*(r[a, b] for _, a, b in turns), *r[3, :3]])
    return np.stack([*pairs, all_four], axis=1) * 2 / np.pi


def abs_glm_error(n, noise, datasets):
    """The Bayes error of y = |v·x|/√d + √Δ Z at d = n, by a sum over the signs of the n values of
    s. Given the signs, v is Gaussian and cut off where an s changes sign."""
    rng = np.random.default_rng(4)
    signs, errors = np.array(list(product([1.0, -1.0], repeat=n))), []
    for _ in range(datasets):
        X, X_new = (rng.normal(size=(rows, n)) / np.sqrt(n) for rows in (n, 32))
        y = abs(X @ rng.normal(size=n)) + np.sqrt(noise) * rng.normal(size=n)
        covariance = np.linalg.inv(np.eye(n) + X.T @ X / noise)
        centres = (signs * y) @ X @ covariance / noise
        log_weights = stats.multivariate_normal.logpdf(signs * y, cov=X @ X.T + noise * np.eye(n))
        v = centres[:, None] + rng.normal(size=(64, n)) @ np.linalg.cholesky(covariance).T
        allowed = (np.sign(v @ X.T) == signs[:, None]).all(axis=-1)
        weights = special.softmax(log_weights)[:, None] * allowed
        weights, predictions = weights.ravel() / weights.sum(), abs(v.reshape(-1, n) @ X_new.T)
        errors.append(noise + np.mean(weights @ predictions**2 - (weights @ predictions) ** 2))
    return mean_of(errors)


def flipped_glm(d, n, noise, flip, datasets=3000):
    """f of the linear GLM with flips: Z is a sum of Gaussians over all 2ⁿ patterns of flips."""
    rng = np.random.default_rng(5)
    signs = np.array(list(product((1.0, -1.0), repeat=n)))
    log_prior = np.where(signs < 0, np.log(flip), np.log1p(-flip)).sum(axis=1)
    values = []
    for _ in range(datasets):
        X = rng.normal(size=(n, d)) / np.sqrt(d)
        y = X @ rng.normal(size=d) + np.sqrt(noise) * rng.normal(size=n)
        y *= np.where(rng.random(n) < flip, -1, 1)
        covariance = X @ X.T + noise * np.eye(n)
        forms = np.sum((signs * y) @ np.linalg.inv(covariance) * (signs * y), axis=1)
        log_det = np.linalg.slogdet(2 * np.pi * covariance)[1]
        values.append((special.logsumexp(log_prior - forms / 2) - log_det / 2) / n)
    return mean_of(np.array(values))
