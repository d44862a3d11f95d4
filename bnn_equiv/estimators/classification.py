"""How often the Bayes-optimal guess of a new label's sign is wrong.

That is E(1 − |m|)/2, where m is the posterior mean of the sign. The size of a chain's mean is too
large by its noise, and its sign times another chain's mean is too small by as much, to first
order. Their average is left with the square of half their difference.
"""

import math

import numpy as np

from bnn_equiv.model.channels import SIGN
from bnn_equiv.model.network import Model
from bnn_equiv.sampling.replicas import Replicas


def misclassification(replicas: Replicas, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The rate of each dataset, and how far the chains' noise moves either of its two halves."""
    own = faithfulness(model) * replicas.summary.mean["prediction"]
    others = (own.sum(axis=1, keepdims=True) - own) / (own.shape[1] - 1)
    high, low = (np.mean(np.sign(own) * each, axis=(1, 2)) for each in (own, others))
    return (1 - (high + low) / 2) / 2, (high - low) / 4


def faithfulness(model: Model) -> float:
    """The mean of a label's sign over the label's own mean, which noise after a sign lowers."""
    return math.erf((2 * model.noise) ** -0.5) if model.channel == SIGN else 1.0


def leftover_bias(rate: float, spread: float) -> float:
    """From the means over datasets of the two. Exact if m and the noise are Gaussian, as the
    truth is then the geometric mean of the halves."""
    gain = max(0.5 - rate, spread)
    return gain - math.sqrt(gain**2 - spread**2)
