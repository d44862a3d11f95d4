"""Independent answers for a student who is unlike the teacher, in NumPy with no Markov chain."""

from typing import NamedTuple

import numpy as np
from scipy import special

from tests.oracles import gaussian_mean, mean_of


class Prior(NamedTuple):
    """A tanh network whose weights have these variances, or its equivalent GLM."""

    p: int = 3
    hidden: float = 1.0
    last: float = 1.0
    glm: bool = False

    def sampler(self):
        """A function that gives s at the rows of X, for `count` draws of the weights."""
        gain, scale = np.sqrt(self.hidden), np.sqrt(self.last)
        rho = gaussian_mean(lambda z: z * np.tanh(gain * z))
        epsilon = gaussian_mean(lambda z: np.tanh(gain * z) ** 2) - rho**2

        def draw(rng, X, count):
            if self.glm:
                s = rho * rng.normal(size=(count, X.shape[1])) @ X.T
                return scale * (s + np.sqrt(epsilon) * rng.normal(size=s.shape))
            units = np.tanh(gain * rng.normal(size=(count * self.p, X.shape[1])) @ X.T)
            a = scale * rng.normal(size=(count, self.p, 1)) / np.sqrt(self.p)
            return np.sum(a * units.reshape(count, self.p, -1), axis=1)

        return draw


def brute_force(law, student, teacher, temperature, *, d=2, n=3, sets=600, draws=1200):
    """By weighting draws from each prior. The `student` is the prior to the power 1/T already.

    Each posterior mean is found twice, from separate draws, so that no square holds their noise.
    """
    rng, rows, sizes = np.random.default_rng(7), [], []
    own, other = student.sampler(), teacher.sampler()

    def posterior(y, s, power):
        like = np.prod([law.density(y[:, k, None], s[:, k]) for k in range(n)], axis=0) ** power
        weights, values = like / like.sum(axis=1, keepdims=True), law.mean(s[:, n:])
        share, mean = np.sum(weights**2, axis=1), weights @ values
        sizes.append(np.median(1 / share))
        # A ratio of sums and a logarithm each have a bias of first order, which is taken out.
        mean += weights**2 @ values - share[:, None] * mean
        return mean, np.log(like.mean(axis=1)) + (share - 1 / draws) / 2

    for _ in range(sets):
        X = rng.normal(size=(n + 6, d)) / np.sqrt(d)
        y = law.draw(other(rng, X, 24), rng)
        twice = [posterior(y, own(rng, X, draws), 1 / temperature) for _ in range(2)]
        means, log_z = zip(*twice, strict=True)
        bayes = [posterior(y, other(rng, X, draws), 1)[0] for _ in range(2)]
        error, excess = (np.prod(np.array(means) - x, axis=0).mean() for x in (y[:, n:], bayes))
        rows.append([error, excess, np.mean(log_z) / n])
    assert np.median(sizes) > 60, "too few effective draws for brute force"
    names = "error", "excess_error", "free_entropy"
    return dict(zip(names, map(mean_of, np.transpose(rows)), strict=True))


def linear_excess(d, n, student, teacher, datasets=20_000):
    """For two linear networks, each given as (p, noise, temperature), and n ≥ d. Given
    Q = χ²_p/p either is a ridge regression, which leaves a quadrature over Q. A temperature
    multiplies the noise, and the variance of each of the two layers."""
    rng, log_q = np.random.default_rng(8), np.linspace(-14, 3.5, 70)
    X = rng.normal(size=(datasets, n, d)) / np.sqrt(d)
    spectrum, q = np.linalg.eigvalsh(X.mT @ X)[:, None], np.exp(log_q)[:, None]
    true_q = rng.chisquare(teacher[0], (datasets, 1, 1)) / teacher[0]
    y = rng.normal(size=spectrum.shape) * np.sqrt(true_q * spectrum + teacher[1])

    def mean_weights(p, noise, T):
        variances = T**2 * q * spectrum + T * noise
        fits = p * (log_q - q[:, 0]) - np.sum(np.log(variances) + y**2 / variances, axis=-1)
        chances = special.softmax(fits / 2, axis=1)[..., None]
        return np.sum(chances * T**2 * q * np.sqrt(spectrum) * y / variances, axis=1)

    return mean_of(np.mean((mean_weights(*student) - mean_weights(*teacher)) ** 2, axis=1))


def collapsed_excess(student, teacher, noise, temperature, *, d=2, n=3, sets=500, draws=400):
    """For the identity readout, with the last layer integrated out. Unlike `brute_force` it holds
    where the labels lie far out in the student's prior, as they do for a cold one."""
    rng, other, rows = np.random.default_rng(9), teacher.sampler(), []

    def posterior_mean(prior, noise, X, y):
        F = np.tanh(np.sqrt(prior.hidden) * X @ rng.normal(size=(draws, d, prior.p)))
        K = prior.last * F @ F[:, :n].mT / prior.p
        C = K[:, :n] + noise * np.eye(n)
        r = np.linalg.solve(C, y[None])
        fits = -np.sum(r * y, axis=1) - np.linalg.slogdet(C)[1][:, None]
        return np.sum(special.softmax(fits / 2, axis=0)[:, None] * (K[:, n:] @ r), axis=0)

    for _ in range(sets):
        X = rng.normal(size=(n + 6, d)) / np.sqrt(d)
        y = other(rng, X[:n], 24).T + np.sqrt(noise) * rng.normal(size=(n, 24))
        first, second = (
            posterior_mean(student, temperature * noise, X, y)
            - posterior_mean(teacher, noise, X, y)
            for _ in range(2)
        )
        rows.append(np.mean(first * second))
    return mean_of(rows)
