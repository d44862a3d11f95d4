"""These functions measure the bias of an estimate when chains settle in different modes.

Chains from the teacher stay in its mode and agree with each other. Only those from the prior
show that there are others.
"""

import numpy as np

from bnn_equiv.sampling.summary import Replicas


def in_error(from_teacher: Replicas, from_prior: Replicas, tau: float) -> np.ndarray:
    """Give the error's bias, which is minus the variance between modes that it misses. It is 0
    where the chains are not apart."""
    between, limit = _spreads((from_teacher, from_prior), "monitor", tau)
    own, other = (each.summary.mean["monitor"] for each in (from_teacher, from_prior))
    across = np.mean((own[:, :, None] - other[:, None]) ** 2, axis=(1, 2, 3)) / 2
    bias = from_teacher.weight * (own.var(axis=1, ddof=1).mean(axis=-1) - across)
    return np.where(between.mean(axis=-1) > limit.mean(axis=-1), bias, 0.0)


def in_observables(
    from_teacher: Replicas, from_prior: Replicas, tau: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, say how far the start shifts its mean, and whether the chains are apart."""
    between, limit = _spreads((from_teacher, from_prior), "observables", tau)
    shifts = from_teacher.mean("observables") - from_prior.mean("observables")
    return from_teacher.weight[:, None] * shifts, between > limit


def between_modes(from_prior: Replicas, tau: float) -> np.ndarray:
    """Give the variance between chains if they are apart, and else 0. They need not have fallen
    into the modes in the right proportions, so the error may be off by about as much."""
    between, limit = (each.mean(axis=-1) for each in _spreads((from_prior,), "monitor", tau))
    return np.where(between > limit, between, 0.0)


def _spreads(groups: tuple[Replicas, ...], name: str, tau: float) -> tuple[np.ndarray, np.ndarray]:
    """Give the variance between all chains' means, and the most that mixing chains could have.

    They would have τ/draws times the variance within a chain. The limit is ten times that, and
    no less than the variance within a chain itself or than the rounding of float32.
    """
    summaries, draws = [each.summary for each in groups], groups[0].schedule.draws
    means = np.concatenate([summary.mean[name] for summary in summaries], axis=1)
    within = np.mean([summary.scatter[name] for summary in summaries], axis=(0, 2)) / draws
    limit = within * max(1, 10 * tau / draws) + 1e-10 * np.mean(means**2, axis=1)
    return means.var(axis=1, ddof=1), limit
