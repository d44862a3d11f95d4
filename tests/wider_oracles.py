"""Independent answers for depth, side information, structured inputs and mismatch, in NumPy."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from tests.oracles import gaussian_mean, mean_of


class Net(NamedTuple):
    widths: tuple
    phi: object = np.tanh
    noise: float = 0.3
    readout: object = None
    sigma: float = 0.0
    glm: bool = False
    mean_square: float = 1.0

    def constants(self):
        rho, m = 1.0, self.mean_square
        for _ in self.widths:
            sd = np.sqrt(m)
            rho *= gaussian_mean(lambda z, sd=sd: z * self.phi(sd * z)) / sd
            m = gaussian_mean(lambda z, sd=sd: self.phi(sd * z) ** 2)
        return rho, max(m - rho**2 * self.mean_square, 0)

    def sampler(self):
        """A function that draws many networks which share one piece of side information."""
        rho, epsilon = self.constants()

        def draw(rng, X, count):
            if self.glm:
                s = rho * rng.normal(size=(count, X.shape[1])) @ X.T
                s += np.sqrt(epsilon) * rng.normal(size=s.shape)
            else:
                h, sigma = X.T, self.sigma
                for fan_in, width in pairwise((X.shape[1], *self.widths)):
                    seen = np.sqrt(1 + sigma) * rng.normal(size=(width, fan_in))
                    rest = rng.normal(size=(count, width, fan_in)) / np.sqrt(1 + sigma)
                    h = self.phi((np.sqrt(sigma) * seen / (1 + sigma) + rest) @ h) / np.sqrt(width)
                s = np.einsum("kp,kpn->kn", rng.normal(size=h.shape[:2]), h)
            return self.readout(s) if self.readout else s

        return draw


@cache
def brute_force(inputs, n, student, teacher=None, *, sets=1200, draws=1500):
    """The student's error and free entropy, by weighting draws from its prior.

    `inputs(rng, n, test)` gives raw rows. The first-order bias of a finite sum is taken out.
    """
    rng, own, other = np.random.default_rng(3), student.sampler(), teacher and teacher.sampler()
    noise, errors, free_entropies, sizes = (teacher or student).noise, [], [], []
    for _ in range(sets):
        x = inputs(rng, n, 4)
        X = x / np.sqrt(x.shape[1])
        f = own(rng, X, draws + 50)
        teachers, students = other(rng, X, 50) if teacher else f[:50], f[50:]
        y = teachers[:, :n] + np.sqrt(noise) * rng.normal(size=(50, n))
        fits = students[:, :n]
        distances = (y**2).sum(1)[:, None] - 2 * y @ fits.T + (fits**2).sum(1)
        log_like = -(distances / student.noise + n * np.log(2 * np.pi * student.noise)) / 2
        top = log_like.max(axis=1)
        like = np.exp(log_like - top[:, None])
        weights = like / like.sum(axis=1, keepdims=True)
        share, means = (weights**2).sum(1), weights @ students[:, n:]
        free_entropies.append(np.mean(top + np.log(like.mean(axis=1)) + share / 2) / n)
        scatter = weights**2 @ students[:, n:] ** 2 - means * (
            2 * weights**2 @ students[:, n:] - share[:, None] * means
        )
        errors.append(noise + np.mean((means - teachers[:, n:]) ** 2 - scatter))
        sizes.append(np.median(1 / share))
    assert np.median(sizes) > 150, "too few effective draws for brute force"
    return {"error": mean_of(errors), "free_entropy": mean_of(free_entropies)}


def gaussian(d, root=None):
    return lambda rng, n, test: (
        rng.normal(size=(n + test, d)) @ (np.eye(d) if root is None else root)
    )


def deep_linear(d, widths, n, noise, datasets=6000):
    """The gaps of a deep linear network with n ≥ d. Given Q = Π χ²_p/p it is a GLM whose weights
    have the variance Q, and the law of ln Q is a convolution."""
    rng, log_q = np.random.default_rng(4), np.linspace(-6, 6, 241)
    prior = 1.0 * (abs(log_q) < 1e-9)
    for p in widths:
        prior = np.convolve(prior, special.softmax(p / 2 * (log_q - np.exp(log_q))), "same")
    q, prior = np.exp(log_q[prior > 1e-12]), prior[prior > 1e-12]
    X = rng.normal(size=(datasets, n, d)) / np.sqrt(d)
    spectrum = np.linalg.eigvalsh(X.mT @ X)
    true_q = np.prod([rng.chisquare(p, (datasets, 1)) / p for p in widths], axis=0)
    y = rng.normal(size=spectrum.shape) * np.sqrt(true_q * spectrum + noise)
    variances = q[:, None] * spectrum[:, None] + noise
    log_dets = np.log(variances).sum(-1)
    log_like = -(log_dets + (y[:, None] ** 2 / variances).sum(-1)) / 2
    log_like -= special.logsumexp(log_like, b=prior, axis=1, keepdims=True)
    posterior = prior * np.exp(log_like)
    entropy = (log_dets @ prior - np.log(spectrum + noise).sum(1)) / 2
    means = q[:, None] * (np.sqrt(spectrum) * y)[:, None] / variances
    spread = means - np.einsum("bq,bqi->bi", posterior, means)[:, None]
    error = (q[:, None] * noise / variances).mean(-1) @ prior
    error += np.einsum("bq,bqi->b", posterior, spread**2) / d
    return {
        "free_entropy_gap": mean_of(-(entropy + (posterior * log_like).sum(1)) / n),
        "error_gap": mean_of(error - (noise / (spectrum + noise)).mean(1)),
    }


def random_features(d, p, n, noise, datasets):
    """With tanh features that are known, the last layer is Bayesian linear regression."""
    rng = np.random.default_rng(5)
    X = rng.normal(size=(datasets, n + 64, d)) / np.sqrt(d)
    features = np.tanh(X @ rng.normal(size=(datasets, d, p))) / np.sqrt(p)
    seen, new = features[:, :n], features[:, n:]
    precision = np.eye(p) + seen.mT @ seen / noise
    error = noise + np.sum(new @ np.linalg.inv(precision) * new, axis=2).mean(axis=1)
    entropy = np.linalg.slogdet(precision)[1] / n + np.log(2 * np.pi * np.e * noise)
    return {"error": mean_of(error), "free_entropy": mean_of(-entropy / 2)}
