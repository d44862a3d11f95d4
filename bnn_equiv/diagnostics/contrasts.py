"""Comparisons between chains, and between a chain and the teacher, with one number a dataset.

A *contrast* changes sign when two exchangeable things swap places, and is scaled by something that
the swap leaves alone. So it is symmetric about 0 if the chains are right, whatever its tails.

A *split* is the bias of an estimate when chains settle in different modes. Chains from the teacher
stay in its mode and agree with each other. Only those from the prior show that there are others.
"""

import numpy as np

from bnn_equiv.sampling.summary import Replicas


def nishimori(replicas: Replicas) -> dict[str, np.ndarray]:
    """Compare the teacher with the first chain's last draw. Reversibility makes them alike."""
    teacher = replicas.teacher
    draw = {name: value[:, 0] for name, value in replicas.summary.last.items()}
    predictor = replicas.summary.mean["prediction"][:, 1:].mean(axis=1)
    errors = [np.mean((side["prediction"] - predictor) ** 2, axis=-1) for side in (teacher, draw)]
    contrasts = {
        "nishimori_error": _relative(*errors),
        "nishimori_loss": _relative(teacher["loss"], draw["loss"]),
        "nishimori_norm": _relative(teacher["norm"], draw["norm"]),
    }
    if "work" in teacher:
        # This is the difference of the two sides' B, up to positive weights.
        contrasts["nishimori_b"] = np.tanh((teacher["work"] - draw["work"]) @ [-1, 1, 1])
    return contrasts


def start(from_teacher: Replicas, from_prior: Replicas) -> np.ndarray:
    """Give the cosine between two differences: a chain from the teacher less one from the prior.

    The mean of their product is the bias that the teacher leaves in a product of means, plus the
    square of the bias left by the prior.
    """
    difference = from_teacher.summary.mean["monitor"] - from_prior.summary.mean["monitor"]
    first, second = difference[:, 0], difference[:, 1]
    lengths = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return np.sum(first * second, axis=-1) / np.maximum(lengths, 1e-300)


def _relative(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first - second) / np.maximum(abs(first) + abs(second), 1e-300)


def split_in_error(from_teacher: Replicas, from_prior: Replicas, tau: float) -> np.ndarray:
    """Give the error's bias, which is minus the variance between modes that it misses. It is 0
    where the chains are not apart."""
    between, limit = _spreads((from_teacher, from_prior), "monitor", tau)
    own, other = (each.summary.mean["monitor"] for each in (from_teacher, from_prior))
    across = np.mean((own[:, :, None] - other[:, None]) ** 2, axis=(1, 2, 3)) / 2
    bias = from_teacher.weight * (own.var(axis=1, ddof=1).mean(axis=-1) - across)
    return np.where(between.mean(axis=-1) > limit.mean(axis=-1), bias, 0.0)


def split_in_observables(
    from_teacher: Replicas, from_prior: Replicas, tau: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, say how far the start shifts its mean, and whether the chains are apart."""
    between, limit = _spreads((from_teacher, from_prior), "observables", tau)
    shifts = from_teacher.mean("observables") - from_prior.mean("observables")
    return from_teacher.weight[:, None] * shifts, between > limit


def split_from_prior(from_prior: Replicas, tau: float) -> np.ndarray:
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
