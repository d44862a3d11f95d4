"""Independent chains on one posterior give unbiased products of posterior means.

The square of one chain's mean would be too large by that mean's variance.
"""

from typing import NamedTuple

import jax
import numpy as np

from bnn_equiv.sampling.schedule import Schedule
from bnn_equiv.sampling.summary import ChainSummary, Statistics


class Replicas(NamedTuple):
    """Replicas are finished chains on the host, in float64, with leading axes (dataset, chain)."""

    summary: ChainSummary
    teacher: Statistics
    """These are the teacher's own statistics, with leading axis (dataset,)."""
    schedule: Schedule

    @property
    def weight(self) -> np.ndarray:
        """A mean over datasets of anything below must give each this importance weight."""
        return self.teacher["weight"]

    def select(self, rows: np.ndarray) -> "Replicas":
        summary, teacher = jax.tree.map(lambda x: x[rows], (self.summary, self.teacher))
        return Replicas(summary, teacher, self.schedule)

    def product(self, first: str, second: str) -> np.ndarray:
        """Estimate ⟨first⟩·⟨second⟩ over the last axis. Their shapes are (k,) and (..., k)."""
        u, v = self.summary.mean[first], self.summary.mean[second]
        chains = u.shape[1]
        others = u.sum(axis=1, keepdims=True) - u
        return np.einsum("dck,dc...k->d...", others, v) / (chains * (chains - 1))

    def variance(self, name: str) -> np.ndarray:
        """Estimate ⟨x²⟩ − ⟨x⟩², which is half the mean of (x¹ − x²)², averaged over x's entries."""
        within = self.summary.scatter[name].mean(axis=1) / self.schedule.draws
        return (within + self.summary.mean[name].var(axis=1, ddof=1)).mean(axis=-1)

    def mean(self, name: str) -> np.ndarray:
        """Estimate the posterior mean ⟨x⟩. For `prediction` it is the Bayes predictor."""
        return self.summary.mean[name].mean(axis=1)
