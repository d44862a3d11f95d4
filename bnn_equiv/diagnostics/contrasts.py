"""A contrast is one number for each dataset, and is symmetric about 0 if the chains are right.

Each changes sign when two exchangeable things swap places, and is scaled by something that the
swap leaves alone. Their test in `checks` therefore needs no assumption about their tails.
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
