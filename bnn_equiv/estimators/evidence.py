"""ln Z of a dataset from annealing (Neal 2001; Grosse, Ghahramani and Adams 2015).

The log weight of a chain annealed forward, from the prior, is below ln Z on average. That of a
chain annealed in reverse, from a posterior draw, is above it. Both hold however badly it mixes.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bnn_equiv.records.averaging import Estimate
from bnn_equiv.sampling.replicas import Replicas

WIDE = 4.0
"""Chance seldom puts the bounds more nats apart. Past that, the midpoint cannot be trusted."""


def log_weights(replicas: Replicas) -> np.ndarray:
    """Of shape (dataset, chain), for chains that were annealed in one direction."""
    work = replicas.summary.work.sum(axis=-1)
    return -work if replicas.schedule.reverse else work


class Bracket(NamedTuple):
    """One number a dataset, from a few chains each way. On average, ln Z lies between the two."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, forward: np.ndarray, reverse: np.ndarray) -> "Bracket":
        return cls(_tightened(forward), -_tightened(-reverse))

    @property
    def value(self) -> np.ndarray:
        return (self.lower + self.upper) / 2


def _tightened(weights: np.ndarray) -> np.ndarray:
    """The reverse weights' law is the forward one's, tilted by its exponential. So with a sixth of
    the variance added on each side, the midpoint errs only by the fifth cumulant (Hummer 2001).
    The cap keeps it a bound, and stops a chain that was trapped in a poor mode from raising it."""
    cap = logsumexp(weights, axis=1) - np.log(weights.shape[1])
    return np.minimum(weights.mean(axis=1) + weights.var(axis=1, ddof=1) / 6, cap)


def jackknifed(forward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each dataset, the log of its few chains' mean weight, which is below ln Z on average,
    and the same without its bias of first order."""
    chains = forward.shape[1]
    lower = logsumexp(forward, axis=1) - np.log(chains)
    without = logsumexp(forward[:, None], b=(1 - np.eye(chains)) / (chains - 1), axis=2)
    return lower, chains * lower - (chains - 1) * without.mean(axis=1)


def log_mean_exp(weights: np.ndarray) -> Estimate:
    """ln Z from many forward log weights on one dataset, by the delta method. The small bias of
    a logarithm, half its variance, is taken out."""
    variance = len(weights) * softmax(weights).var(ddof=1)
    value = logsumexp(weights) - np.log(len(weights)) + variance / 2
    return Estimate(float(value), float(np.sqrt(variance)))


def effective_runs(weights: np.ndarray) -> float:
    return float(1 / np.sum(softmax(weights) ** 2))
