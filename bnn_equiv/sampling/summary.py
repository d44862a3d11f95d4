"""A chain keeps running moments of its statistics and a short trace, but never its draws."""

import math
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.sampling.schedule import LOCAL, MARKS, SEGMENTS, TEMPERED, Schedule

TRACE_LENGTH = 64

Statistics = dict[str, Any]
"""A draw's statistics are arrays by name. The short vector `probes` is traced as well."""
Shapes = tuple[tuple[str, tuple[int, ...]], ...]
"""The name and the shape of each statistic, in the order in which they are joined."""


class Running(NamedTuple):
    """These are the running moments of a chain's statistics, on the device. The statistics are
    joined into one vector, since the time to compile grows with the number of arrays."""

    mean: Array
    scatter: Array
    last: Array
    trace: Array
    history: Array | None = None
    """If the chain is traced from its start, all its statistics at each of the MARKS."""

    @classmethod
    def empty(cls, like: Statistics) -> "Running":
        zeros = jnp.zeros(sum(each.size for each in like.values()))
        return cls(zeros, zeros, zeros, jnp.zeros((TRACE_LENGTH, len(like["probes"]))))

    def update(self, statistics: Statistics, draw: Array, draws: Any) -> "Running":
        """Add draw number `draw` of `draws`, counted from 0, by Welford's update."""
        x = _joined(statistics)
        mean = self.mean + (x - self.mean) / (draw + 1)
        trace = self.trace.at[draw // _stride(draws)].set(statistics["probes"])
        return Running(mean, self.scatter + (x - self.mean) * (x - mean), x, trace, self.history)

    def marked(self, statistics: Statistics, transitions: Any) -> "Running":
        """Write the statistics after these `transitions` into the row of the next mark."""
        x = _joined(statistics)
        history = jnp.zeros((len(MARKS), len(x))) if self.history is None else self.history
        return self._replace(history=history.at[jnp.sum(transitions > MARKS[:-1])].set(x))


def _joined(statistics: Statistics) -> Array:
    return jnp.concatenate([statistics[name].ravel() for name in sorted(statistics)])


class ChainSummary(NamedTuple):
    """This summarises finished chains on the host. The leading axes are (posterior, chain)."""

    mean: Statistics
    scatter: Statistics
    """This is the sum over the draws of squared deviations from the mean."""
    last: Statistics
    trace: np.ndarray
    """It holds the probes of up to TRACE_LENGTH evenly spaced draws."""
    acceptance: np.ndarray
    """Like the next two, this is a sum over the warm-up and the draws."""
    moves: np.ndarray
    """An accepted tempered transition counts as one, wherever it ends."""
    divergences: np.ndarray
    tempered_acceptance: np.ndarray
    """This is the sum of the tempered transitions' acceptance probabilities."""
    annealing_acceptance: np.ndarray
    """Like the next, this is a sum over the temperatures in each segment of the schedule."""
    work: np.ndarray
    """This is Σ rise × ℓ. Its sum over the segments is the log weight of annealed importance
    sampling, whose exponential has the mean Z on the way forward and 1/Z on the way back."""
    history: Statistics | None = None
    """Of traced chains, with a third axis for the schedule's marks."""

    @classmethod
    def of(cls, moments: Running, counts: Array, like: Statistics, draws: int) -> "ChainSummary":
        """Bring the moments to the host. `like` holds one set of statistics for each posterior.
        With no draws only the counts and the work are kept, so a pilot's checkpoint is small."""

        def named(joined: Array) -> Statistics:
            return by_name(shapes_of(like), np.asarray(joined)) if draws else {}

        acceptance, moves, divergences, work = np.moveaxis(np.asarray(counts), -1, 0)
        return cls(
            named(moments.mean),
            named(moments.scatter),
            named(moments.last),
            np.asarray(moments.trace)[:, :, : -(-draws // _stride(draws))],
            acceptance[..., LOCAL],
            moves[..., LOCAL] + moves[..., TEMPERED],
            divergences[..., LOCAL],
            acceptance[..., TEMPERED],
            acceptance[..., SEGMENTS:],
            work[..., SEGMENTS:],
            named(moments.history) if draws and moments.history is not None else None,
        )


def shapes_of(like: Statistics) -> Shapes:
    """`like` holds one set of statistics for each posterior."""
    return tuple((name, like[name].shape[1:]) for name in sorted(like))


def by_name(shapes: Shapes, joined: Any) -> Statistics:
    """Cut up statistics that were joined along the last axis, on the host or on the device."""
    ends = accumulate((math.prod(shape) for _, shape in shapes), initial=0)
    return {
        name: joined[..., start:end].reshape(joined.shape[:-1] + shape)
        for (name, shape), (start, end) in zip(shapes, pairwise(ends), strict=True)
    }


def _stride(draws: Any) -> Any:
    return -(-draws // TRACE_LENGTH) + (draws == 0)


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
